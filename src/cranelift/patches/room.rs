//! Asking Cranelift for code that is as long as a patch needs.

use cranelift_codegen::ir::{Function, GlobalValueData};
use cranelift_codegen::isa::TargetIsa;
use cranelift_sjlj_runtime::abi::symbol;

use super::choice::Patches;
use super::poll_descriptor;
use super::x86_64::PADDING_OFFSET;
use crate::abi::names::local;
use crate::inspect::text_of;

/// Position-independent code takes an address in seven bytes, which are too few to read the thread
/// pointer in. A symbol with an offset gets an `add` as well, which the patch overwrites too.
pub(in crate::cranelift) fn make_room(func: &mut Function, isa: &dyn TargetIsa, patches: Patches) {
    if !isa.flags().is_pic() {
        return;
    }
    for global in func.global_values.keys() {
        let GlobalValueData::Symbol { name, .. } = &func.global_values[global] else {
            continue;
        };
        let padding = match text_of(name) {
            Some(local::THREAD_POINTER) => PADDING_OFFSET,
            Some(symbol::THREAD_POLL_WORD) if patches.polls_by_descriptor => {
                poll_descriptor::make_room(func, global)
            }
            _ => continue,
        };
        if let GlobalValueData::Symbol { offset, .. } = &mut func.global_values[global] {
            *offset = i64::from(padding).into();
        }
    }
}
