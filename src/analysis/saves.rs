//! What bears on saving the callee-saved registers. Linear in the size of the function.
//!
//! A jump leaves anything in them. A function *resumes* if it can go on to its caller after a
//! landing, and only then does it owe that caller their old values. One that only cleans up and
//! throws again owes nothing: whichever frame does resume has saved its own caller's. Saving them
//! anyway makes the suite's return-10 41% slower, and its finally-10 32%.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Value};
use cranelift_codegen::packed_option::PackedOption;
use cranelift_codegen::{FxHashMap, FxHashSet};

use super::flow::Flow;
use crate::inspect::{always_throws, closure};

/// A value is counted at no more than this many of the calls before each use, which keeps the count linear.
/// It is only an estimate: the suite's code is the same with no count at all.
const MOST_CALLS_CROSSED: usize = 4;

/// Whether a pad leads anywhere that no throw can follow. A trap or an endless loop counts as much as
/// a return, for a call before it may be meant to leave by another unwinder, which needs the registers.
/// So does a way back to the normal path, or no unwinder could leave that.
pub(crate) fn resumes(func: &Function, flow: &Flow<'_>) -> bool {
    let reached = reached_by_a_landing(func, flow);
    let throws = |&block: &Block| throws(func, block);
    let can_throw = closure(reached.iter().filter(throws), |block| {
        flow.predecessors(block)
    });
    (reached.iter()).any(|block| !can_throw.contains(block) || !flow.is_handler_only(block))
}

/// The blocks that a pad leads to, up to the next throw.
pub(crate) fn reached_by_a_landing(func: &Function, flow: &Flow<'_>) -> EntitySet<Block> {
    closure(flow.pads.iter().copied(), |block| {
        let goes_on = !throws(func, block);
        flow.cfg.succ_iter(block).filter(move |_| goes_on)
    })
}

fn throws(func: &Function, block: Block) -> bool {
    (func.layout.block_insts(block)).any(|inst| always_throws(func, inst))
}

/// The most integers that the normal path keeps across one call, or somewhat fewer. The prologue
/// saves a register for each, whatever a context asks of it.
pub(crate) fn integers_across_a_call(func: &Function, flow: &Flow<'_>) -> usize {
    // For each of these, the nearest call that dominates it.
    let mut before_end = SecondaryMap::<Block, PackedOption<Inst>>::new();
    let mut before_call = SecondaryMap::<Inst, PackedOption<Inst>>::new();
    let mut before_value = SecondaryMap::<Value, PackedOption<Inst>>::new();

    let dfg = &func.dfg;
    // The back end folds these into their users.
    let is_folded = |inst| matches!(dfg.insts[inst].opcode(), Opcode::Iconst | Opcode::StackAddr);
    let takes_register = |&value: &Value| {
        dfg.value_type(value).is_int() && !dfg.value_def(value).inst().is_some_and(is_folded)
    };
    let mut crossings = FxHashSet::default();
    for block in flow.blocks().filter(|&block| !flow.is_handler_only(block)) {
        let mut latest = before_end[flow.dominator(block)];
        for &param in dfg.block_params(block) {
            before_value[param] = latest;
        }
        for inst in func.layout.block_insts(block) {
            for value in dfg.inst_values(inst).filter(takes_register) {
                let born = before_value[value].expand();
                let calls =
                    std::iter::successors(latest.expand(), |&call| before_call[call].expand());
                let crossed = calls
                    .take(MOST_CALLS_CROSSED)
                    .take_while(|&call| Some(call) != born);
                crossings.extend(crossed.map(|call| (call, value)));
            }
            if dfg.insts[inst].opcode().is_call() {
                before_call[inst] = std::mem::replace(&mut latest, inst.into());
            }
            for &result in dfg.inst_results(inst) {
                before_value[result] = latest;
            }
        }
        before_end[block] = latest;
    }

    let mut counts = FxHashMap::<Inst, usize>::default();
    for (call, _) in crossings {
        *counts.entry(call).or_default() += 1;
    }
    counts.into_values().max().unwrap_or(0)
}
