//! The rewrites that come before the optimiser, so that it can profit from them.
//!
//! Afterwards no intrinsic is left, and every `try_call` is a protected call.

mod caught_tag;
mod conventions;
mod local_throw;
mod rejoin;
mod return_area;
mod throws;
mod validate;
mod wrap;

pub use conventions::with_verifiable_calls;
pub(crate) use throws::{needs_thunk, thunk};
pub(crate) use validate::{intrinsic_address, validate};

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::Inst;

use crate::analysis::{Role, Survey};
use crate::error::Fault;
use crate::ir::{Clause, Editor, Test};
use crate::report::Report;
use crate::{Intrinsic, Model};

pub(crate) fn run(
    editor: &mut Editor<'_>,
    survey: &Survey,
    report: &mut Report<'_>,
) -> Result<(), Fault> {
    let sites_of = |wanted| {
        survey
            .sites
            .iter()
            .filter(move |&&(_, role)| role == wanted)
            .map(|&(inst, _)| inst)
    };
    let model = editor.compiler.config.model;

    // 1. Drop the handlers that no exception can reach.
    let mut former_try_calls = EntitySet::new();
    let mut can_catch = false;
    let mut has_cleanups = false;
    for &(inst, role) in &survey.sites {
        let Some(table) = editor.pos.func.dfg.insts[inst].exception_table() else {
            continue;
        };
        report.stats.calls_replaced += 1;
        former_try_calls.insert(inst);
        let clauses = Clause::list(editor.pos.func, table, editor.compiler);
        if matches!(
            role,
            Role::TryCall {
                callee_may_throw: false
            } | Role::Call(Intrinsic::CaughtTag)
        ) {
            report.stats.nothrow_calls += 1;
            report.note("prepare", || {
                format!(
                    "{} is a plain call: its callee cannot throw",
                    editor.quote(inst)
                )
            });
            editor.drop_handlers(inst);
        } else if model == Model::Abort || clauses.is_empty() {
            editor.drop_handlers(inst);
        } else {
            can_catch = true;
            has_cleanups |= clauses.iter().any(|clause| clause.test == Test::Cleanup);
        }
    }

    // 2. Replace the intrinsics.
    let tag_readers: Vec<Inst> = sites_of(Role::Call(Intrinsic::CaughtTag)).collect();
    caught_tag::replace(editor, &tag_readers, can_catch);
    if model == Model::Personality
        && has_cleanups
        // What a search found on one chain says nothing about another.
        && !editor.additions.changes_chain
        && sites_of(Role::Call(Intrinsic::Throw)).next().is_some()
    {
        throws::remember_searches(editor);
    }
    for inst in sites_of(Role::Call(Intrinsic::Throw)) {
        report.stats.throws += 1;
        if model == Model::Direct && editor.pos.func.dfg.insts[inst].exception_table().is_some() {
            report.stats.local_throws += 1;
            report.note("prepare", || {
                format!(
                    "{} is a branch: it throws under its own handlers",
                    editor.quote(inst)
                )
            });
            local_throw::replace(editor, inst, !tag_readers.is_empty());
        } else {
            throws::replace_call(editor, inst);
        }
    }
    for inst in sites_of(Role::Address(Intrinsic::Throw)) {
        throws::replace_address(editor, inst);
    }

    // 3. Leave no trace of the tries, where the model promises the same code as without them.
    if model == Model::Abort {
        rejoin::after(editor, &former_try_calls);
    }

    // 4. Bring into the open the values that Cranelift would keep hidden from the spiller.
    if survey.first_protected_call.is_some() {
        return_area::expose(editor, report)?;
    }
    Ok(())
}
