//! Where another unwinder may leave a function, and what it has to do there.
//!
//! As a rule it may leave anywhere, and the runtime compares the head with the context. Three kinds of function
//! list their calls instead. One with cleanups has the unwinder land at some. One that saves no registers has lost its
//! caller's once a throw has landed in it. And a chain in the `vmctx` or behind the pinned register can be found only
//! through a context that is linked.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, Inst};
use cranelift_sjlj_runtime::abi::{UnwindCall, symbol};

use super::form::Saving;
use crate::analysis::{Flow, Region, reached_by_a_landing};
use crate::inspect::callee_name;
use crate::ir::Editor;
use crate::plan::Plan;
use crate::unwind::{ContextKind, Entrance, Passage, UnwindPoints};

struct Call {
    inst: Inst,
    /// That of its `UnwindCall`.
    state: u32,
    follows_a_throw: bool,
}

pub(super) struct ForeignUnwind {
    /// Empty unless it may be of one of the three kinds.
    calls: Vec<Call>,
    kind: ContextKind,
    never_resumes: bool,
}

impl ForeignUnwind {
    /// Ask while the protected calls are still terminators. Those that are `cleaning` have a cleanup.
    pub(super) fn find(
        func: &Function,
        (flow, region): (&Flow<'_>, &Region),
        cleaning: &EntitySet<Inst>,
        plan: &Plan,
        (kind, saving): (ContextKind, Saving),
    ) -> Self {
        let (mut calls, never_resumes) = (Vec::new(), matches!(saving, Saving::Needless));
        let has_own_chain = matches!(kind, ContextKind::Behind { .. });
        if plan.wants_unwind_info && (never_resumes || has_own_chain || !cleaning.is_empty()) {
            let landed = reached_by_a_landing(func, flow);
            for block in flow.blocks() {
                let last = func.layout.last_inst(block);
                let pad = flow.pad_after(block);
                let insts = func.layout.block_insts(block).filter(|&inst| {
                    let opcode = func.dfg.insts[inst].opcode();
                    opcode.is_call() && !opcode.is_return()
                });
                for inst in insts {
                    let is_linked = region.is_linked_at_start(block)
                        || (Some(inst) == last && region.is_linked_at_end(block));
                    let cleanup = (pad.filter(|_| cleaning.contains(inst))).map_or(0, |pad| {
                        pad << UnwindCall::PAD_SHIFT | UnwindCall::CLEANS_UP
                    });
                    calls.push(Call {
                        inst,
                        state: cleanup | if is_linked { UnwindCall::LINKED } else { 0 },
                        // Only an unwinder's landing leads to that call.
                        follows_a_throw: landed.contains(block)
                            && callee_name(func, inst) != Some(symbol::RESUME_UNWIND),
                    });
                }
            }
        }
        Self {
            calls,
            kind,
            never_resumes,
        }
    }

    pub(super) fn describe(mut self, editor: &mut Editor<'_>, entrance: Entrance) {
        if !editor.plan.wants_unwind_info {
            return;
        }
        // The stub restores the registers, whether or not they are needed.
        let loses_registers = self.never_resumes && !matches!(entrance, Entrance::Stub(..));
        (self.calls).retain(|call| !(loses_registers && call.follows_a_throw));
        let cleans_up = (self.calls.iter()).any(|call| call.state & UnwindCall::CLEANS_UP != 0);
        let points =
            if cleans_up || loses_registers || matches!(self.kind, ContextKind::Behind { .. }) {
                UnwindPoints::At(self.calls.iter().map(|it| (it.inst, it.state)).collect())
            } else {
                UnwindPoints::Anywhere
            };
        let lands = cleans_up && editor.plan.target.has_resumable_unwinds;
        editor.additions.passage = Some(Passage {
            context: editor.frame().slot,
            kind: self.kind,
            points,
            entrance: lands.then_some(entrance),
        });
    }
}
