//! Asking Cranelift for code that is as long as a patch needs.

use cranelift_codegen::ir::{ExternalName, Function, GlobalValueData};
use cranelift_codegen::isa::TargetIsa;

use super::x86_64::PADDING_OFFSET;
use crate::names::local;

/// Position-independent code takes an address in seven bytes, and reading the thread pointer takes
/// nine. A symbol with an offset gets an `add` as well, which the patch overwrites too.
pub(in crate::cranelift) fn make_room(func: &mut Function, isa: &dyn TargetIsa) {
    if !isa.flags().is_pic() {
        return;
    }
    for global in func.global_values.values_mut() {
        if let GlobalValueData::Symbol {
            name: ExternalName::TestCase(name),
            offset,
            ..
        } = global
            && name.raw() == local::THREAD_POINTER.as_bytes()
        {
            *offset = i64::from(PADDING_OFFSET).into();
        }
    }
}
