//! The rewrites, in order. Afterwards no intrinsic is left, and every `try_call` is a protected call.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode};

use super::generator::Generator;
use super::unwinds::{Unwinds, divert_rethrows, guard_catches};
use super::{caught_tag, finally, polls, redundant_params, release, return_area};
use crate::abi::origin::Origin;
use crate::analysis::{Role, Survey};
use crate::error::Fault;
use crate::facts::Intrinsic;
use crate::inspect::edges_of;
use crate::ir::{
    ClauseKind, Editor, clause_edges, edges, join_blocks, remove_unreachable, spread_cold,
};
use crate::model::{Model, Throws};
use crate::report::Report;

pub(crate) fn run(
    editor: &mut Editor<'_>,
    model: &dyn Model,
    survey: &mut Survey,
    report: &mut Report<'_>,
) -> Result<(), Fault> {
    let generator = Generator::of(editor.pos.func, survey);
    let has_context = survey.first_protected_call.is_some();

    // 1. Drop the handlers that no exception can reach, and all that only those lead to.
    let (mut former_try_calls, mut tables) = (EntitySet::new(), EntitySet::new());
    let mut catching = Vec::new();
    for &(inst, role) in &survey.sites {
        let Some(table) = editor.pos.func.dfg.insts[inst].exception_table() else {
            continue;
        };
        // The later steps and Cranelift's optimiser change a table for the sake of one call.
        if !tables.insert(table) {
            edges::make_private(editor.pos.func, inst);
        }
        report.stats.calls_replaced += 1;
        former_try_calls.insert(inst);
        let kinds = || clause_edges(editor.pos.func, inst, editor.env).map(|(kind, _)| kind);
        let has_clause = kinds().next().is_some();
        let has_cleanup = kinds().find(|kind| kind.takes_all()) == Some(ClauseKind::Cleanup);
        if !role.may_throw() {
            report.stats.nothrow_calls += 1;
            report.note("prepare", || {
                format!(
                    "{} is a plain call: its callee cannot throw",
                    editor.quote(inst)
                )
            });
            editor.drop_handlers(inst);
        } else if editor.plan.rules.catching.is_none() || !has_clause {
            editor.drop_handlers(inst);
        } else {
            catching.push((inst, has_cleanup));
        }
    }
    let func = &mut *editor.pos.func;
    for &test in &survey.idle_tests {
        func.dfg.insts[test] = InstructionData::Jump {
            opcode: Opcode::Jump,
            destination: edges_of(func, test)[1],
        };
    }
    if survey.has_dead_blocks {
        remove_unreachable(func);
        survey
            .sites
            .retain(|&(inst, _)| func.layout.inst_block(inst).is_some());
        catching.retain(|&(inst, _)| func.layout.inst_block(inst).is_some());
    }
    // The back end then gets the function that it would have got without the tries.
    if !has_context && !former_try_calls.is_empty() {
        join_blocks(func, |func, jump, blocks| {
            (func.layout.prev_inst(jump)).is_some_and(|call| former_try_calls.contains(call))
                && func.layout.is_cold(blocks[0]) == func.layout.is_cold(blocks[1])
        });
    }
    let (can_catch, has_cleanups) = (!catching.is_empty(), catching.iter().any(|it| it.1));

    // 2. Copy each `finally` for its exception, and end the exceptions that nothing else can. The copies
    // keep that off the normal path.
    let is_throw = |&&(_, role): &&(_, Role)| matches!(role, Role::Call(_)) && role.may_throw();
    report.stats.throws = survey.sites.iter().filter(is_throw).count();
    let (mut unwinds, mut resurveyed) = (Unwinds::default(), None);
    if has_context {
        let has_copied = finally::copy_for_exceptions(editor, report);
        editor.pos.func.dfg.resolve_all_aliases();
        unwinds = Unwinds::of(editor, report);
        if release::run(editor, &survey.judged_callees, &mut unwinds, report)? || has_copied {
            resurveyed = Some(Survey::of(editor.pos.func, editor.env));
        }
    }
    let survey = resurveyed.as_ref().unwrap_or(survey);
    let sites_of = |wanted| -> Vec<Inst> {
        let sites = survey.sites.iter().filter(|&&(_, role)| role == wanted);
        sites.map(|&(inst, _)| inst).collect()
    };

    // 3. Replace the intrinsics. Until now a suspension has been a call, across which exceptions stay held.
    if let Some(generator) = generator {
        let suspensions = sites_of(Role::Call(Intrinsic::Suspend));
        editor.additions.generator = Some(generator.split(editor, &suspensions, report)?);
    }
    let mut tag_readers = sites_of(Role::Call(Intrinsic::CaughtTag));
    if editor.env.has_finally {
        finally::read_tags_late(editor.pos.func, &mut tag_readers, report);
    }
    caught_tag::replace(editor, &tag_readers, can_catch);
    let throws_in = |role: fn(Intrinsic) -> Role| {
        survey.sites.iter().filter_map(move |&(inst, found)| {
            let (Role::Call(intrinsic) | Role::Address(intrinsic)) = found else {
                return None;
            };
            (found == role(intrinsic)).then_some((inst, intrinsic.origin()?))
        })
    };
    let mut calls = Vec::from_iter(throws_in(Role::Call));
    let layout = &editor.pos.func.layout;
    let has_cold_throw = (calls
        .iter()
        .filter_map(|&(call, _)| layout.inst_block(call)))
    .any(|block| layout.is_cold(block));
    let polls = sites_of(Role::Call(Intrinsic::Poll));
    let from_polls = polls::replace(editor, &polls, has_context, report);
    calls.extend(from_polls.into_iter().map(|call| (call, Origin::Throw)));
    let mut throws = Throws {
        calls,
        former_try_calls,
        has_cleanups,
        tag_is_read: !tag_readers.is_empty(),
    };
    divert_rethrows(editor, &unwinds, &mut throws);
    model.replace_throws(editor, &throws, report);
    for (inst, origin) in throws_in(Role::Address) {
        editor.replace_throw_address(inst, origin);
    }

    // 4. Bring into the open the values that Cranelift would keep hidden from the spiller, and leave each
    // value one name, so that it is spilled once.
    if has_context {
        return_area::expose(editor, report)?;
        guard_catches(editor, &unwinds);
        redundant_params::remove(editor.pos.func, report);
    }

    // 5. Keep the matching and the handlers of a failed check out of the loop that it is in.
    if has_cold_throw && report.stats.local_throws > 0 {
        spread_cold(editor.pos.func);
    }
    Ok(())
}
