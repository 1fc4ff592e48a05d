//! The lowering's steps, in order.

use cranelift_codegen::Context;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, Inst};

use super::foreign_unwind::ForeignUnwind;
use super::form::{Form, Saving};
use super::setjmp::Setjmp;
use super::{landing, merges, pads, returns, spill, transitions};
use crate::analysis::{CallSites, Flow, Region, plan_spills};
use crate::assemble::ProtectedCalls;
use crate::error::Fault;
use crate::facts::Callee;
use crate::inspect::{always_throws, direct_callee, terminators};
use crate::ir::{Additions, Editor};
use crate::model::walk::{Anchor, write_entrance};
use crate::model::{Model, Protocol, Tables};
use crate::plan::{Environment, Plan};
use crate::report::Report;
use crate::unwind::Entrance;

/// What is left to do once the function is lowered.
#[derive(Default)]
pub(crate) struct Rest {
    /// The function's tables, if its model has any.
    pub(crate) tables: Option<Tables>,
    /// In the walk model, the edge that is still to be added, and its target.
    pub(crate) anchor: Option<(Anchor, Block)>,
}

pub(crate) fn run(
    ctx: &mut Context,
    env: Environment<'_>,
    model: &dyn Model,
    additions: &mut Additions,
    personality: Option<&str>,
    report: &mut Report<'_>,
) -> Result<Rest, Fault> {
    let plan = env.plan;

    // 1. Give the calls that have the same handlers one pad, which holds the matching code.
    ctx.eliminate_unreachable_code(&*plan.isas.back_end)?;
    let mut groups = pads::group_calls(&ctx.func, env);
    let Some(first) = groups.first() else {
        report.note("lower", || {
            "no context: its protected calls can never run".into()
        });
        return Ok(Rest::default());
    };
    let cleaning = calls_with_cleanups(&ctx.func, additions);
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
    let region = find_region(
        func,
        &flow,
        plan,
        additions.changes_chain,
        &*protocol,
        report,
    );
    let anchor = plan
        .walks()
        .then(|| Anchor::choose(func, &flow, loop_analysis));
    let sites = CallSites::find(func, &flow, &region, plan.has_unwinder(), |call| {
        may_throw(func, call, env, additions)
    });
    let spills = plan_spills(func, &flow, loop_analysis, plan);
    let handler_only: Vec<Block> = flow
        .blocks()
        .filter(|&block| flow.is_handler_only(block))
        .collect();
    let saving = Saving::of(func, &flow, &region, additions.catches_in_cleanup);
    let context = (protocol.links().context_kind(plan), saving);
    let foreign_unwind = ForeignUnwind::find(func, (&flow, &region), &cleaning, plan, context);
    let in_handlers = (handler_only.iter()).flat_map(|&block| func.layout.block_insts(block));
    additions.rethrows = in_handlers
        .filter(|&inst| always_throws(func, inst) && !additions.rare_throws.contains(inst))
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
    let mut protected = Vec::new();
    for (number, &pad) in (0..).zip(&flow.pads) {
        protected.extend(
            flow.predecessors(pad)
                .map(|block| (editor.terminator(block), number)),
        );
    }
    protected
        .iter()
        .for_each(|&(call, _)| editor.drop_handlers(call));

    // 5. Link and unlink at the region's borders, with a setjmp at each link. The walk model has one entrance instead.
    handler_only
        .iter()
        .for_each(|&block| editor.pos.func.layout.set_cold(block));
    protocol.links().keep_chain(&mut editor);
    let mut anchored = None;
    let entrance = if plan.walks() {
        let resumes = !matches!(saving, Saving::Needless);
        let (first, marker) = write_entrance(&mut editor, protocol.dispatch(), resumes);
        editor.additions.protected_calls = Some(ProtectedCalls::new(protected, marker)?);
        anchored = Some(first);
        Entrance::Marker(marker)
    } else {
        let form = Form::choose(editor.pos.func, plan, saving, report);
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
        setjmp.entrance()
    };
    foreign_unwind.describe(&mut editor, entrance);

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
    Ok(Rest {
        tables: protocol.finish(),
        anchor: anchor.zip(anchored),
    })
}

fn calls_with_cleanups(func: &Function, additions: &Additions) -> EntitySet<Inst> {
    let cleans_up = |&call: &Inst| {
        (func.dfg.insts[call].exception_table()).is_some_and(|it| additions.cleanups.contains(it))
    };
    let mut calls = EntitySet::new();
    calls.extend(terminators(func).filter(cleans_up));
    calls
}

fn find_region(
    func: &Function,
    flow: &Flow<'_>,
    plan: &Plan,
    changes_chain: bool,
    protocol: &dyn Protocol,
    report: &mut Report<'_>,
) -> Region {
    if plan.walks() {
        return Region::default();
    }
    if changes_chain {
        report.note("lower", || {
            "it links around each protected call: it changes its chain".into()
        });
    }
    Region::find(
        func,
        flow,
        plan.has_unwinder(),
        changes_chain,
        protocol.pass_on(),
    )
}

fn may_throw(func: &Function, call: Inst, env: Environment<'_>, additions: &Additions) -> bool {
    direct_callee(func, call).is_none_or(|callee| {
        !additions.nothrow.contains(callee)
            && !matches!(env.callee(func, callee), Callee::NoThrow(_))
    })
}
