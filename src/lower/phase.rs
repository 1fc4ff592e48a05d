//! The lowering's steps, in order.

use cranelift_codegen::Context;
use cranelift_codegen::ir::{Block, Function, Inst};

use super::foreign_unwind::ForeignUnwind;
use super::form::{Form, Saving};
use super::setjmp::Setjmp;
use super::{landing, merges, pads, returns, spill, transitions};
use crate::analysis::{CallSites, Flow, Region, plan_spills};
use crate::error::Fault;
use crate::facts::Callee;
use crate::inspect::{always_throws, direct_callee};
use crate::ir::{Additions, Editor};
use crate::model::{Model, Tables};
use crate::plan::Environment;
use crate::report::Report;

/// Returns the function's tables, if its model has any.
pub(crate) fn run(
    ctx: &mut Context,
    env: Environment<'_>,
    model: &dyn Model,
    additions: &mut Additions,
    personality: Option<&str>,
    report: &mut Report<'_>,
) -> Result<Option<Tables>, Fault> {
    let plan = env.plan;

    // 1. Give the calls that have the same handlers one pad, which holds the matching code.
    ctx.eliminate_unreachable_code(&*plan.isas.back_end)?;
    let mut groups = pads::group_calls(&ctx.func, env);
    let Some(first) = groups.first() else {
        report.note("lower", || {
            "no context: its protected calls can never run".into()
        });
        return Ok(None);
    };
    let first_matching_block = ctx.func.dfg.num_blocks();
    let mut editor = Editor::new(&mut ctx.func, env, additions);
    report.note("lower", || {
        format!(
            "it has a context because {} may throw",
            editor.quote(first.calls[0])
        )
    });
    let mut protocol = model.begin(&mut editor, &mut groups, personality);
    let mut pads = pads::write(&mut editor, groups, &mut *protocol);
    let matching = first_matching_block..editor.pos.func.dfg.num_blocks();
    merges::insert(&mut editor, first_matching_block, report);

    // 2. Analyse, on a graph where each call has one exceptional edge, to its pad.
    ctx.flowgraph();
    ctx.eliminate_unreachable_code(&*plan.isas.back_end)?;
    ctx.compute_loop_analysis();
    let Context {
        func,
        cfg,
        domtree,
        loop_analysis,
        ..
    } = ctx;
    pads.retain(|&pad| func.layout.is_block_inserted(pad));
    let flow = Flow::new(func, cfg, domtree, pads, matching);
    let changes_chain = additions.changes_chain;
    if changes_chain {
        report.note("lower", || {
            "it links around each protected call: it changes its chain".into()
        });
    }
    let region = Region::find(
        func,
        &flow,
        plan.has_unwinder(),
        changes_chain,
        protocol.pass_on(),
    );
    let sites = CallSites::find(func, &flow, &region, plan.has_unwinder(), |call| {
        may_throw(func, call, env, additions)
    });
    let spills = plan_spills(func, &flow, loop_analysis, plan);
    let handler_only: Vec<Block> = flow
        .blocks()
        .filter(|&block| flow.is_handler_only(block))
        .collect();
    let saving = Saving::of(func, &flow, &region);
    let foreign_unwind = ForeignUnwind::find(func, &flow, &region, plan, saving);
    let in_handlers = (handler_only.iter()).flat_map(|&block| func.layout.block_insts(block));
    additions.rethrows = in_handlers
        .filter(|&inst| always_throws(func, inst))
        .collect();
    report.stats.contexts = 1;
    report.stats.landing_pads = flow.pads.len();
    report.stats.call_site_stores = sites.stores.len() + sites.initial.len();

    // 3. Save and restore the values that are live into pads.
    let mut editor = Editor::new(func, env, additions);
    let reloads = spill::apply(&mut editor, &flow, &spills, report)?;

    // 4. Make the calls plain, and store their numbers.
    let late_links = transitions::late_links(&editor, &flow, &region);
    let numbering = protocol.numbering(flow.pads.len());
    for &(call, site) in &sites.stores {
        editor.goto(call);
        numbering.store(&mut editor, site);
    }
    for block in flow.pads.iter().flat_map(|&pad| flow.predecessors(pad)) {
        editor.drop_handlers(editor.terminator(block));
    }

    // 5. Link and unlink at the region's borders, with a setjmp at each link.
    handler_only
        .iter()
        .for_each(|&block| editor.pos.func.layout.set_cold(block));
    protocol.links().keep_chain(&mut editor);
    let form = Form::choose(editor.pos.func, plan, saving, report);
    foreign_unwind.describe(&mut editor, &*protocol, &form);
    let mut setjmp = Setjmp::new(&mut editor, form);
    let links = transitions::apply(&mut editor, &flow, &region, &*protocol);
    for (before, block) in links.into_iter().chain(late_links) {
        editor.goto(before);
        protocol.link(&mut editor);
        if let Some(&site) = sites.initial.get(&block) {
            numbering.store(&mut editor, site);
        }
        setjmp.insert(&mut editor, before, protocol.dispatch());
    }

    // 6. Write the dispatch block, which leads from the landing to the pads.
    landing::write_dispatch(
        &mut editor,
        &mut *protocol,
        &flow.pads,
        &reloads,
        region.pads_are_linked,
        sites.has_no_action,
    );
    returns::mark(&mut editor, &handler_only);
    Ok(protocol.finish())
}

fn may_throw(func: &Function, call: Inst, env: Environment<'_>, additions: &Additions) -> bool {
    direct_callee(func, call).is_none_or(|callee| {
        !additions.nothrow.contains(callee)
            && !matches!(env.callee(func, callee), Callee::NoThrow(_))
    })
}
