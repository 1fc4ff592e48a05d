//! Telling the system's unwinder of a JIT's code.

use cranelift_jit::JITModule;
use cranelift_module::{FuncId, Module};
use cranelift_sjlj_runtime::jit::{UnwindTable, UnwindTables};

use super::linker::Linker;
use crate::compiled::Part;
use crate::sjlj_module::SjljModule;
use crate::sjlj_module::inner::Inner;
use crate::unwind::{self, Unwinding};

impl<M> SjljModule<M> {
    pub(in crate::sjlj_module) fn with_unwind_codes(&self, mut parts: Vec<Part>) -> Vec<Part> {
        for part in &mut parts {
            if let (Inner::Jit(_), Some(unwinding)) = (&self.inner, &mut part.unwinding) {
                let alignment = unwind::jit::append_to_code(unwinding, &mut part.bytes);
                part.alignment = part.alignment.max(alignment);
            }
        }
        parts
    }
}

/// Registers those of the `waiting` parts that have been linked.
#[expect(unsafe_code, reason = "the unwinder trusts the tables")]
pub(super) fn register(
    linker: &mut Linker<JITModule>,
    waiting: &mut Vec<(FuncId, Unwinding)>,
    registered: &mut UnwindTables,
) {
    let data = linker.take_linked_data();
    if !linker.isa().flags().unwind_info() {
        return;
    }
    let linked = waiting.extract_if(.., |(part, _)| linker.extent(*part).is_some());
    let tables = linked.filter_map(|(part, unwinding)| {
        unwind::jit::table(unwinding, linker.isa(), linker.extent(part)?)
    });
    let tables = Vec::from_iter(tables.chain(data.into_iter().map(UnwindTable::Data)));
    // SAFETY: they describe linked code, which stays until `free_memory` has removed them.
    unsafe { registered.add(tables) }
}
