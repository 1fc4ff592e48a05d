//! The steps that one function goes through. Their order is the correctness argument:
//!
//! 1. **Prepare**: refuse bad input, and rewrite what the optimiser should see rewritten.
//! 2. **Optimise**, while the exceptional edges are real.
//! 3. **Lower** the remaining `try_call`s, and with the verifier on, prove the result.
//! 4. **Compile** with the optimiser off, because it would make values live into the landing.
//! 5. **Check** that there is no such value in what the back end was given.

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, FuncRef, Function};
use cranelift_codegen::isa::TargetIsa;

use crate::abi::names;
use crate::analysis::{Survey, changes_chain};
use crate::config::Config;
use crate::cranelift::{Returns, in_cranelift};
use crate::error::Fault;
use crate::facts::{Callee, Doubt, Escapes, Premises, Symbol};
use crate::ir::{Additions, Editor, edges};
use crate::model::walk::Anchor;
use crate::model::{Model, Tables};
use crate::plan::{Environment, Plan};
use crate::report::Report;
use crate::{assemble, check, lower, prepare};

/// What a compiler knows that bears on one function.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub(crate) env: Environment<'a>,
    pub(crate) model: &'a dyn Model,
    /// For the proof, which does not trust the plan.
    pub(crate) config: &'a Config,
    /// The routine that the front end named for the function.
    pub(crate) personality: Option<&'a str>,
    /// The names by which a call is sure to reach this very definition.
    pub(crate) own_symbols: &'a [Symbol],
}

/// A function that is ready for the back end.
pub(crate) struct Lowered<'a> {
    isa: &'a dyn TargetIsa,
    env: Environment<'a>,
    pub(crate) additions: Additions,
    pub(crate) tables: Option<Tables>,
    pub(crate) escapes: Escapes,
    pub(crate) premises: Premises,
    pub(crate) doubts: Vec<Doubt>,
}

/// Steps 1 to 3.
pub(crate) fn lower<'a>(
    job: Job<'a>,
    ctx: &mut Context,
    control: &mut ControlPlane,
    report: &mut Report<'_>,
) -> Result<Lowered<'a>, Fault> {
    let (env, mut survey) = Survey::supposing(&ctx.func, job.env.about(&ctx.func), job.own_symbols);
    prepare::validate(ctx, &survey, env)?;
    if let Some(routine) = job.personality {
        names::check_reference(routine)
            .map_err(|reason| Fault::new(format!("its personality {routine}: {reason}")))?;
    }
    let doubts = prepare::judge_suspects(&mut ctx.func, &mut survey, env)?;
    edges::drop_unused_tables(&mut ctx.func);
    let premises = Premises::of(&ctx.func, env.facts);

    let mut steps = Steps {
        job: Job { env, ..job },
        plan: env.plan,
        ctx,
        control,
        report,
        additions: Additions::default(),
        tables: None,
    };
    let isa = if survey.sites.is_empty() {
        steps.leave_alone()
    } else if survey.first_protected_call.is_none() {
        steps.without_context(&mut survey)?
    } else {
        steps.with_context(&mut survey)?
    };
    Ok(Lowered {
        isa,
        env,
        additions: steps.additions,
        tables: steps.tables,
        escapes: survey.escapes,
        premises,
        doubts,
    })
}

/// Steps 4 and 5. Returns where the calls return to that the function's tables have to list.
pub(crate) fn compile(
    lowered: &mut Lowered<'_>,
    ctx: &mut Context,
    control: &mut ControlPlane,
    report: &Report<'_>,
) -> Result<Returns, Fault> {
    let Additions {
        passage,
        protected_calls,
        ..
    } = &lowered.additions;
    let listed = (passage.iter().flat_map(|it| it.calls()))
        .chain(protected_calls.iter().flat_map(|it| it.calls()));
    // Cranelift tidies the IR even with the optimiser off, so the check comes second. It also says
    // better than a failure of the back end what was wrong.
    let compiled = Returns::of(listed, ctx, |ctx| {
        assemble::compile(ctx, lowered.isa, control)
    });
    check_structure(&ctx.func, report)?;
    let returns = compiled?;
    lower::count_frame(ctx, lowered.env, &mut lowered.additions)?;
    Ok(returns)
}

/// Step 5 alone.
pub(crate) fn check_structure(func: &Function, report: &Report<'_>) -> Result<(), Fault> {
    match report.stats.contexts {
        0 => Ok(()),
        _ => check::structure(func).map_err(Fault::internal),
    }
}

/// A valid function on its way through steps 1 to 3. Each of the three ways gives the ISA for step 4.
struct Steps<'a, 'f, 'r> {
    job: Job<'a>,
    plan: &'a Plan,
    ctx: &'f mut Context,
    control: &'f mut ControlPlane,
    report: &'f mut Report<'r>,
    additions: Additions,
    tables: Option<Tables>,
}

impl<'a> Steps<'a, '_, '_> {
    fn leave_alone(&mut self) -> &'a dyn TargetIsa {
        self.report.note("prepare", || {
            "no context: it has no try_call and no intrinsic".into()
        });
        &*self.plan.isas.plain
    }

    /// Nothing can land, so only the tests of polls have to come after the optimiser.
    fn without_context(&mut self, survey: &mut Survey) -> Result<&'a dyn TargetIsa, Fault> {
        self.prepare(survey)?;
        self.report.note("prepare", || {
            "no context: no exception can land in it".into()
        });
        if !self.additions.polls {
            self.verify()?;
            return Ok(self.plan.isas.optimising_for(&self.ctx.func));
        }
        self.optimise()?;
        lower::lower_polls_alone(&mut self.editor());
        self.straighten()?;
        self.verify()?;
        Ok(self.plan.isas.back_end_for(&self.ctx.func))
    }

    fn with_context(&mut self, survey: &mut Survey) -> Result<&'a dyn TargetIsa, Fault> {
        self.additions.changes_chain = changes_chain(&self.ctx.func, self.job.env);
        self.prepare(survey)?;
        self.optimise()?;
        lower::write_poll_tests(&mut self.editor());
        if let Some((anchor, entrance)) = self.lower_and_prove()? {
            anchor.attach(&mut self.editor(), entrance);
        }
        self.inline_rethrows()?;
        self.straighten()?;
        self.verify()?;
        Ok(self.plan.isas.back_end_for(&self.ctx.func))
    }

    fn editor(&mut self) -> Editor<'_> {
        Editor::new(&mut self.ctx.func, self.job.env, &mut self.additions)
    }

    fn prepare(&mut self, survey: &mut Survey) -> Result<(), Fault> {
        let editor = &mut Editor::new(&mut self.ctx.func, self.job.env, &mut self.additions);
        prepare::run(editor, self.job.model, survey, self.report)?;
        // It may have given the function its first cleanup.
        self.job.env.has_finally = editor.env.has_finally;
        Ok(())
    }

    fn optimise(&mut self) -> Result<(), Fault> {
        in_cranelift(|| self.ctx.optimize(&*self.plan.isas.optimising, self.control))
    }

    fn lower_and_prove(&mut self) -> Result<Option<(Anchor, Block)>, Fault> {
        let (job, plan) = (self.job, self.plan);
        let original = (plan.has_verifier).then(|| (self.ctx.func.clone(), self.nothrow_callees()));
        let rest = lower::run(
            self.ctx,
            job.env,
            job.model,
            &mut self.additions,
            job.personality,
            self.report,
        )?;
        self.tables = rest.tables;
        let Some((original, nothrow)) = &original else {
            return Ok(rest.anchor);
        };
        let input = check::Input {
            original,
            lowered: &self.ctx.func,
            tables: self.tables.as_ref().map(Tables::encode),
            protected_calls: self.additions.protected_calls.as_ref(),
            isa: &*plan.isas.plain,
            config: job.config,
            tags: &job.env.facts.tags,
            nothrow,
            personality: job.personality,
            thread_head_offset: plan.patches.thread_head_offset,
            arch: plan.target.arch,
        };
        check::prove(&input).map_err(Fault::internal)?;
        Ok(rest.anchor)
    }

    /// The lowering reads the same facts by itself, so that the proof catches it misreading them.
    fn nothrow_callees(&self) -> EntitySet<FuncRef> {
        let (func, mut nothrow) = (&self.ctx.func, self.additions.nothrow.clone());
        let is_known =
            |&callee: &_| matches!(self.job.env.callee(func, callee), Callee::NoThrow(_));
        nothrow.extend(func.dfg.ext_funcs.keys().filter(is_known));
        nothrow
    }

    /// Comes after the proof, which therefore sees plain calls, and has a check of its own.
    fn inline_rethrows(&mut self) -> Result<(), Fault> {
        let throws = std::mem::take(&mut self.additions.rethrows);
        let blocks = self.ctx.func.dfg.num_blocks();
        let editor = &mut Editor::new(&mut self.ctx.func, self.job.env, &mut self.additions);
        self.job.model.inline_rethrows(editor, &throws, self.report);
        if self.plan.has_verifier && self.ctx.func.dfg.num_blocks() > blocks {
            check::rethrows(&self.ctx.func, self.plan.patches.thread_head_offset)
                .map_err(Fault::internal)?;
        }
        Ok(())
    }

    /// This too has a check of its own.
    fn straighten(&mut self) -> Result<(), Fault> {
        let func = &mut self.ctx.func;
        let order = self.plan.has_verifier.then(|| check::Order::of(func));
        lower::straighten(func, self.report);
        if let Some(order) = order {
            order.is_kept_in(func).map_err(Fault::internal)?;
        }
        func.dfg.resolve_all_aliases();
        Ok(())
    }

    fn verify(&mut self) -> Result<(), Fault> {
        self.ctx.cfg.clear();
        self.ctx.domtree.clear();
        if self.plan.has_verifier {
            let verified = self.ctx.verify(&*self.plan.isas.back_end);
            verified.map_err(|errors| Fault::from(errors).internal())?;
        }
        Ok(())
    }
}
