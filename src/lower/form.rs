//! Choosing the form of a function's setjmp: by what is possible, and then by what is cheaper.

use cranelift_codegen::ir::{Function, Signature};
use cranelift_codegen::isa::CallConv;

use crate::analysis::{Flow, Region, integers_across_a_call, resumes};
use crate::cranelift::may_nest_a_frame;
use crate::inspect::{call_signature, insts};
use crate::plan::Plan;
use crate::report::Report;
use crate::target::{Stub, clobbering_signature, inline_setjmp_obstacle, ordinary_signature};

/// What a function's registers need, and would cost.
#[derive(Clone, Copy)]
pub(super) enum Saving {
    /// It never resumes.
    Needless,
    /// Each call of it that returns has linked.
    Always,
    /// It can return without linking, and the prologue saves this many integer registers anyway.
    Sometimes { in_use: usize },
}

impl Saving {
    /// A cleanup that catches and goes on may be running for another unwinder, which then wants the registers.
    pub(super) fn of(
        func: &Function,
        flow: &Flow<'_>,
        region: &Region,
        catches_in_cleanup: bool,
    ) -> Self {
        if !catches_in_cleanup && !resumes(func, flow) {
            Self::Needless
        } else if region.has_early_exit {
            let in_use = integers_across_a_call(func, flow);
            Self::Sometimes { in_use }
        } else {
            Self::Always
        }
    }

    fn why_inline(self) -> Option<&'static str> {
        match self {
            Self::Needless => Some("its context saves no registers: every handler ends in a throw"),
            Self::Always => None,
            Self::Sometimes { .. } => {
                Some("the prologue saves the registers: a stub would cost more")
            }
        }
    }
}

pub(super) enum Form {
    Inline {
        /// Of the call that never runs. It decides what the prologue saves.
        callee: Signature,
    },
    Stub {
        stub: Stub,
        /// Whether the buffer is to have the lowest stack slot for its stack pointer. A jump hook
        /// takes everything below that address for frames that vanish.
        raises_stack_pointer: bool,
    },
}

impl Form {
    pub(super) fn choose(
        func: &Function,
        plan: &Plan,
        saving: Saving,
        report: &mut Report<'_>,
    ) -> Self {
        let (arch, convention) = (plan.target.jumping_arch(), func.signature.call_conv);
        let stub = arch.setjmp_stub(convention);
        let stub_pays = match (saving, convention) {
            // Winch has nothing to save, and `preserve_all` far more than the stub knows.
            (Saving::Needless | Saving::Always, _)
            | (_, CallConv::Winch | CallConv::PreserveAll) => false,
            // With no profile to go by, every other call is taken to link. The stub takes a quarter off the
            // suite's early exit. It adds a fifth to a function that keeps three integers across its call.
            (Saving::Sometimes { in_use }, _) => {
                let (by_prologue, by_stub) = arch.cost_of_saving(stub, in_use);
                by_stub < 2 * by_prologue
            }
        };
        let must_save = !matches!(saving, Saving::Needless);
        let raises_stack_pointer = has_nested_frames(func);
        let why_stub = inline_setjmp_obstacle(func, arch, &*plan.isas.plain, must_save)
            .or(raises_stack_pointer
                .then_some("a tail call may put a frame among its stack arguments"))
            .or(stub_pays.then_some("it can return without a context"));
        if let Some(reason) = why_stub {
            report.note("lower", || {
                format!("a stub saves the registers, not the prologue: {reason}")
            });
            return Self::Stub {
                stub,
                raises_stack_pointer,
            };
        }
        if let Some(note) = saving.why_inline() {
            report.note("lower", || note.into());
        }
        let callee = if must_save {
            clobbering_signature()
        } else {
            ordinary_signature()
        };
        Self::Inline { callee }
    }
}

fn has_nested_frames(func: &Function) -> bool {
    insts(func)
        .filter(|&inst| !func.dfg.insts[inst].opcode().is_return())
        .filter_map(|inst| call_signature(func, inst))
        .any(|callee| may_nest_a_frame(&func.dfg.signatures[callee]))
}
