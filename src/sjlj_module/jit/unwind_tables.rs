//! Telling the system's unwinder of a JIT's code.

use std::collections::BTreeMap;
use std::ops::Range;

use cranelift_codegen::isa::TargetIsa;
use cranelift_module::{FuncId, FuncOrDataId};
use cranelift_sjlj_runtime::jit::{UnwindTable, UnwindTables};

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

/// Registers what has just been linked, and takes its parts out of `waiting`.
#[expect(unsafe_code, reason = "the unwinder trusts the tables")]
pub(super) fn register(
    linked: &[(FuncOrDataId, Range<usize>)],
    isa: &dyn TargetIsa,
    waiting: &mut BTreeMap<FuncId, Unwinding>,
    registered: &mut UnwindTables,
) {
    if !isa.flags().unwind_info() {
        return;
    }
    let table = |(id, addresses): (_, Range<usize>)| match id {
        FuncOrDataId::Func(part) => {
            let extent = (addresses.start, addresses.len() as u32);
            unwind::jit::table(waiting.remove(&part)?, isa, extent)
        }
        FuncOrDataId::Data(_) => Some(UnwindTable::Data(addresses)),
    };
    let tables = linked.iter().cloned().filter_map(table).collect();
    // SAFETY: they describe linked code, which stays until `free_memory` has removed them.
    unsafe { registered.add(tables) }
}
