//! The steps, in order.

use std::cmp::Reverse;

use cranelift_codegen::ir::Function;
use cranelift_codegen::loop_analysis::LoopAnalysis;

use super::common::choose_common;
use super::homes::Spills;
use super::places::{Interval, assign_offsets};
use super::ranges::{Planner, defining_block, uses_in};
use crate::analysis::flow::Flow;
use crate::plan::Plan;
use crate::target::preserved_registers;

pub(crate) fn plan_spills(
    func: &Function,
    flow: &Flow<'_>,
    loops: &LoopAnalysis,
    plan: &Plan,
) -> Spills {
    // 1. List the uses. Values that change in a loop get registers first: a load would lengthen
    // their chain, and costs the suite's loop 13%.
    let uses = uses_in(func, flow, |block| flow.is_after_landing(block));
    let mut by_value: Vec<_> = uses.chunk_by(|a, b| a.0 == b.0).collect();
    by_value.sort_by_cached_key(|uses| {
        Reverse(defining_block(func, uses[0].0).map(|block| loops.loop_level(block)))
    });

    // 2 and 3. Walk each live range, and choose the store and the kinds of use.
    let registers = preserved_registers(plan.target.jumping_arch(), &*plan.isas.plain);
    let mut planner = Planner::new(func, flow, loops, registers, by_value.len());
    let (mut values, mut intervals) = (Vec::new(), Vec::new());
    for uses in by_value {
        if let Some((spill, last)) = planner.plan(uses[0].0, uses.iter().map(|&(_, block)| block)) {
            intervals.extend(Interval::of(
                func,
                flow,
                &plan.isas,
                (values.len(), &spill),
                last,
            ));
            values.push(spill);
        }
    }

    // 4. Share out the places.
    let bytes = assign_offsets(intervals, &mut values);

    // 5. Choose the common ones.
    let common = choose_common(func, flow, &mut values);
    Spills {
        values,
        bytes,
        common,
    }
}
