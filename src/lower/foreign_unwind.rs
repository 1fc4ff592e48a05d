//! Where another unwinder may leave a function, and whether the context is then on the chain.
//!
//! As a rule it may leave anywhere, and the runtime compares the head with the context. There are two
//! exceptions. A function that saves no registers has lost its caller's once it has landed. And a chain
//! in the `vmctx` or behind the pinned register can be found only through a context that is linked.

use cranelift_codegen::ir::{Function, Inst};

use super::form::Saving;
use crate::analysis::{Flow, Region, reached_by_a_landing};
use crate::ir::Editor;
use crate::model::Protocol;
use crate::plan::Plan;
use crate::unwind::{ChainWord, Unlinking, UnwindPoints};

struct Call {
    inst: Inst,
    is_linked: bool,
    may_have_landed: bool,
}

pub(super) struct ForeignUnwind {
    /// Empty unless one of the exceptions may apply.
    calls: Vec<Call>,
    never_resumes: bool,
}

impl ForeignUnwind {
    /// Ask while the protected calls are still terminators.
    pub(super) fn find(
        func: &Function,
        flow: &Flow<'_>,
        region: &Region,
        plan: &Plan,
        saving: Saving,
    ) -> Self {
        let (mut calls, never_resumes) = (Vec::new(), matches!(saving, Saving::Needless));
        let has_own_chain =
            !plan.walks() && (plan.chain.is_in_vmctx() || plan.chain.is_behind_pinned_register());
        if plan.wants_unwind_info && (never_resumes || has_own_chain) {
            let landed = reached_by_a_landing(func, flow);
            for block in flow.blocks() {
                let last = func.layout.last_inst(block);
                let insts = func.layout.block_insts(block).filter(|&inst| {
                    let opcode = func.dfg.insts[inst].opcode();
                    opcode.is_call() && !opcode.is_return()
                });
                calls.extend(insts.map(|inst| Call {
                    inst,
                    is_linked: region.is_linked_at_start(block)
                        || (Some(inst) == last && region.is_linked_at_end(block)),
                    may_have_landed: landed.contains(block),
                }));
            }
        }
        Self {
            calls,
            never_resumes,
        }
    }

    pub(super) fn describe(self, editor: &mut Editor<'_>, protocol: &dyn Protocol, has_stub: bool) {
        if !editor.plan.wants_unwind_info {
            return;
        }
        let chain = protocol.links().chain_word(editor.plan);
        // The stub restores the registers, whether or not they are needed.
        let loses_registers = self.never_resumes && !has_stub;
        let points = if loses_registers || matches!(chain, ChainWord::Behind { .. }) {
            let calls = self.calls.iter();
            let intact = calls.filter(|call| !(loses_registers && call.may_have_landed));
            UnwindPoints::At(intact.map(|call| (call.inst, call.is_linked)).collect())
        } else {
            UnwindPoints::Anywhere
        };
        editor.additions.unlinking = Some(Unlinking {
            context: editor.frame().slot,
            chain,
            points,
        });
    }
}
