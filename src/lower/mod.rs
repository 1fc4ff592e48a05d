//! Replaces the protected calls of an optimised function by a context, call-site stores, a landing
//! with its dispatch, and spills. `docs/lowering.md` shows the IR before and after.

mod landing;
mod link;
mod pads;
mod returns;
mod setjmp;
mod spill;
mod transitions;

use cranelift_codegen::Context;
use cranelift_codegen::ir::{Block, Function, Inst};

use crate::analysis::{CallSites, Flow, Region, plan_spills};
use crate::error::Fault;
use crate::facts::Callee;
use crate::ir::{Additions, Editor, direct_callee};
use crate::report::Report;
use crate::{Compiler, Model};
use landing::Landing;
use link::Linker;
use setjmp::Setjmp;

pub(crate) fn run(
    ctx: &mut Context,
    compiler: &Compiler,
    additions: &mut Additions,
    personality: Option<&str>,
    report: &mut Report<'_>,
) -> Result<(), Fault> {
    let two_phase = compiler.config.model == Model::Personality;

    // 1. Give the calls that have the same handlers one pad, which holds the matching code.
    ctx.eliminate_unreachable_code(&*compiler.target.back_end_isa)?;
    let groups = pads::group_calls(&ctx.func, compiler);
    let Some(first) = groups.first() else {
        report.note("lower", || {
            "no context: its protected calls can never run".into()
        });
        return Ok(());
    };
    let first_matching_block = ctx.func.dfg.num_blocks();
    let mut editor = Editor::new(&mut ctx.func, compiler, additions);
    report.note("lower", || {
        format!(
            "it has a context because {} may throw",
            editor.quote(first.calls[0])
        )
    });
    let linker = Linker::new(&mut editor, personality);
    let mut landing = Landing::new(&mut editor, groups.len());
    let mut pads = pads::write(&mut editor, groups, &mut landing, &linker);

    // 2. Analyse, on a graph where each call has one exceptional edge, to its pad.
    ctx.flowgraph();
    ctx.eliminate_unreachable_code(&*compiler.target.back_end_isa)?;
    ctx.compute_loop_analysis();
    let Context {
        func,
        cfg,
        domtree,
        loop_analysis,
        ..
    } = ctx;
    pads.retain(|pad| func.layout.is_block_inserted(pad.block));
    let flow = Flow::new(
        func,
        cfg,
        domtree,
        pads.iter().map(|pad| pad.block).collect(),
        first_matching_block,
    );
    let changes_chain = additions.changes_chain;
    if changes_chain {
        report.note("lower", || {
            "it links around each protected call: it changes its chain".into()
        });
    }
    let region = Region::find(
        func,
        &flow,
        two_phase,
        changes_chain,
        landing.pass_on_block(func),
    );
    let sites = CallSites::find(func, &flow, &region, two_phase, |call| {
        may_throw(func, call, compiler, additions)
    });
    let (spills, spill_bytes) = plan_spills(func, &flow, loop_analysis, &compiler.target);
    let handler_only: Vec<Block> = flow
        .blocks()
        .filter(|&block| flow.is_handler_only(block))
        .collect();
    report.stats.contexts = 1;
    report.stats.landing_pads = pads.len();
    report.stats.call_site_stores = sites.stores.len() + sites.initial.len();

    // 3. Save and restore the values that are live into pads.
    let mut editor = Editor::new(func, compiler, additions);
    spill::apply(&mut editor, &flow, &spills, spill_bytes, report)?;

    // 4. Make the calls plain, and store their numbers.
    let late_links = transitions::late_links(&editor, &flow, &region);
    let numbering = landing::Numbering::new(compiler.config.model, pads.len());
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
    linker.keep_chain(&mut editor);
    let mut setjmp = Setjmp::choose(&mut editor, region.has_early_exit, report);
    for (before, block) in transitions::apply(&mut editor, &flow, &region, &linker)
        .into_iter()
        .chain(late_links)
    {
        editor.goto(before);
        linker.link(&mut editor);
        if let Some(&site) = sites.initial.get(&block) {
            numbering.store(&mut editor, site);
        }
        setjmp.insert(&mut editor, before, landing.dispatch);
    }

    // 6. Write the dispatch block, which leads from the landing to the pads.
    landing.write_dispatch(
        &mut editor,
        &pads,
        &linker,
        region.pads_are_linked,
        sites.has_no_action,
    );
    returns::mark(&mut editor, &handler_only);
    Ok(())
}

fn may_throw(func: &Function, call: Inst, compiler: &Compiler, additions: &Additions) -> bool {
    direct_callee(func, call).is_none_or(|callee| {
        !additions.nothrow.contains(callee)
            && !matches!(compiler.facts.callee(func, callee), Callee::NoThrow(_))
    })
}
