//! The calls in compiled code.

use cranelift_codegen::CompiledCode;
use cranelift_codegen::ir::SourceLoc;

use super::versions::code::absolute;

/// The offset that each call returns to, in order, and its instruction's location. No patch moves
/// a call.
pub(crate) fn call_sites(code: &CompiledCode) -> Vec<(u32, SourceLoc)> {
    let ranges = code.buffer.get_srclocs_sorted();
    let located = |offset: u32| {
        let before = &ranges[..ranges.partition_point(|range| range.start < offset)];
        let range = before.last().filter(|range| offset <= range.end);
        (
            offset,
            range.map(|range| absolute(range.loc)).unwrap_or_default(),
        )
    };
    let mut sites = Vec::from_iter(code.buffer.call_sites().map(|call| located(call.ret_addr)));
    sites.sort_unstable_by_key(|&(offset, _)| offset);
    sites
}
