//! Choosing the places that the dispatch loads once, on behalf of many pads.

use std::cmp::Reverse;

use cranelift_codegen::FxHashMap;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Type};
use cranelift_sjlj_runtime::abi::symbol::DISCARD;

use super::homes::{Home, Spill};
use crate::analysis::flow::Flow;
use crate::inspect::callee_name;

/// Every throw loads the common places, so there are no more than a machine has registers. With none, the
/// suite's function with a catch for each of 48 or 2,000 calls is a third larger.
const MOST_COMMON: usize = 32;
/// A common place saves more loads than this, and at least one for every so many pads. The same function
/// measures it.
const FEW_LOADS: usize = 4;

/// Finds the common places. A handler that starts at one pad and makes no call, but for a rare release,
/// then gets their values from that pad, instead of fetching them.
pub(super) fn choose_common(
    func: &Function,
    flow: &Flow<'_>,
    spills: &mut [Spill],
) -> Vec<(u32, Type)> {
    let pads = flow.pads.len();
    if pads <= FEW_LOADS {
        return Vec::new();
    }
    let mut follows_pad = SecondaryMap::<Block, bool>::new();
    for block in flow.blocks().filter(|&block| flow.is_handler_only(block)) {
        let is_call = |inst| {
            func.dfg.insts[inst].opcode().is_call() && callee_name(func, inst) != Some(DISCARD)
        };
        let mut from = flow.predecessors(block);
        let has_one_pad = match flow.is_matching(flow.dominator(block)) {
            true => from.count() == 1,
            false => follows_pad[flow.dominator(block)] && from.all(|it| follows_pad[it]),
        };
        follows_pad[block] =
            flow.is_pad(block) || (has_one_pad && !func.layout.block_insts(block).any(is_call));
    }
    let place = |spill: &Spill| match spill.home {
        Home::Slot { offset, .. } => Some((offset, func.dfg.value_type(spill.value))),
        Home::Rebuilt(_) => None,
    };

    let mut loads = FxHashMap::<(u32, Type), usize>::default();
    for (spill, place) in spills
        .iter()
        .filter_map(|spill| Some((spill, place(spill)?)))
    {
        let fetches = spill
            .fetching_uses
            .iter()
            .filter(|&&block| follows_pad[block]);
        *loads.entry(place).or_default() += spill.reloads + fetches.count();
    }
    let mut loads = Vec::from_iter(loads);
    loads.retain(|&(_, count)| count > FEW_LOADS && count * FEW_LOADS >= pads);
    loads.sort_unstable_by_key(|&((offset, ty), count)| (Reverse(count), offset, ty.index()));
    let common = Vec::from_iter(loads.iter().take(MOST_COMMON).map(|&(place, _)| place));

    for spill in spills {
        spill.common = place(spill).and_then(|place| common.iter().position(|&it| it == place));
        if spill.common.is_some() {
            let direct = spill
                .fetching_uses
                .extract_if(.., |block| follows_pad[*block]);
            spill.register_uses.extend(direct);
        }
    }
    common
}
