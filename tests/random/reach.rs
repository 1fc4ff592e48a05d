//! Shows that the usual run's programs have each shape, do each thing when they run, and meet each
//! of the lowering's optimisations.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use cranelift_sjlj::Model;
use cranelift_sjlj::codegen::dominator_tree::DominatorTree;
use cranelift_sjlj::codegen::flowgraph::ControlFlowGraph;
use cranelift_sjlj::codegen::ir::{Block, Function, Opcode};
use cranelift_sjlj::codegen::settings::OptLevel;
use target_lexicon::Triple;

use crate::abort;
use crate::case::{Case, Nothrow};
use crate::generate::{Chain, conventions};
use crate::listing::{self, Lowered, insts};
use crate::oracle::Outcome;
use crate::seeds;

type Feature<T> = (&'static str, fn(&T) -> bool);

/// Looks through the usual programs until each wanted thing has been `found` in one.
fn reach(
    wanted: impl IntoIterator<Item = impl Into<String>>,
    found: impl Fn(&Case) -> Result<Vec<String>>,
) -> Result<()> {
    reach_within(seeds::USUAL_COUNT, wanted, found)
}

fn reach_within(
    programs: u64,
    wanted: impl IntoIterator<Item = impl Into<String>>,
    found: impl Fn(&Case) -> Result<Vec<String>>,
) -> Result<()> {
    let mut missing = BTreeSet::from_iter(wanted.into_iter().map(Into::into));
    for case in seeds::to_search(programs)? {
        for feature in found(&case?)? {
            missing.remove(&feature);
        }
        if missing.is_empty() {
            return Ok(());
        }
    }
    bail!("no program reaches {missing:#?}")
}

fn present<T>(features: &[Feature<T>], items: &[T]) -> Vec<String> {
    let present = features.iter().filter(|(_, test)| items.iter().any(test));
    present.map(|&(name, _)| name.to_owned()).collect()
}

/// The pattern, with each item of the list in place of its `*`.
fn each(pattern: &str, list: &str) -> Vec<String> {
    Vec::from_iter(list.split(", ").map(|item| pattern.replace('*', item)))
}

/// What the oracle saw happen.
pub fn events() -> Result<()> {
    let wanted = [
        each(
            "* survives a catch",
            "i8, i16, i32, i64, i128, f16, f32, f64, f128, i8x16, i32x4, i64x2, f32x4, f64x2",
        ),
        each(
            "catch by *",
            "tag, tag in a context, default, cleanup, filter, native clause",
        ),
        each(
            "sjlj_rethrow by *",
            "call, call_indirect, try_call, try_call_indirect",
        ),
        each("the matcher is *", "spared, asked about the reserved tag"),
        each("catch with *", "sret, many results, stack arguments"),
        each(
            "throw out of *",
            "call, call_indirect, try_call, try_call_indirect, return_call, return_call_indirect",
        ),
        each(
            "*",
            "rethrow, no handler matches, second catch in one frame, a native clause is passed by",
        ),
        Vec::from_iter(
            conventions(&Triple::host())
                .iter()
                .map(|c| format!("catch in {c}")),
        ),
        Vec::from_iter(Chain::ALL.iter().map(|chain| format!("throw on {chain:?}"))),
    ];
    reach(wanted.concat(), |case| {
        let throws = case
            .expected
            .iter()
            .any(|(_, outcome)| !outcome.throws.is_empty());
        let chain = throws.then(|| format!("throw on {:?}", case.dialect.chain));
        Ok(case.events.iter().cloned().chain(chain).collect())
    })
}

/// What the oracle saw of each feature, and under which chains and flags.
pub fn features() -> Result<()> {
    let wanted = [
        each(
            "chain changed by *",
            "call (ThreadLocal), call_indirect (ThreadLocal), try_call (ThreadLocal), \
             call (ThreadLocalByCall), call (Global), store (Global), atomic_rmw (Global), \
             store (VmContext), atomic_rmw (VmContext), store (PinnedRegister), \
             atomic_rmw (PinnedRegister), set_pinned_reg (PinnedRegister)",
        ),
        each(
            "catch on another chain (*)",
            "ThreadLocal, ThreadLocalByCall, Global, VmContext, PinnedRegister, inlines",
        ),
        each(
            "*",
            "own throw on another chain, catch on a restored chain, \
             chain changed in a loop with a catch, garbage in the pinned register after a catch",
        ),
        each("throw out of an inlined *", "call, try_call"),
        each(
            "*",
            "an inlined tail call, a tag with no context follows an inlined one",
        ),
        each(
            "a tail call *",
            "with a try and many results, (no frame pointers)",
        ),
        each(
            "a reference moves under a try_call that *",
            "returns, throws, throws (inlines), throws (single_pass)",
        ),
        each("a catcher finds itself on *", "a trimmed shadow stack"),
        each("* survives a catch (single_pass)", "i64, i128, f64"),
    ];
    reach(wanted.concat(), |case| {
        let (features, chain) = (case.dialect.features, format!("{:?}", case.dialect.chain));
        let circumstances = [
            (chain.as_str(), true),
            ("inlines", !case.program.inlined.is_empty()),
            ("single_pass", features.single_pass),
            ("no frame pointers", !features.frame_pointers),
        ];
        let mut found = Vec::from_iter(case.events.iter().cloned());
        for (circumstance, _) in circumstances.iter().filter(|(_, holds)| *holds) {
            found.extend(case.events.iter().map(|e| format!("{e} ({circumstance})")));
        }
        Ok(found)
    })
}

/// The abort model's programs end in both ways, and abort where the others would catch.
pub fn abort_model() -> Result<()> {
    const ENDINGS: &[Feature<Outcome>] = &[
        ("no throw", |run| run.throws.is_empty()),
        ("a throw that a handler would catch", |run| {
            !run.throws.is_empty() && run.escaped.is_none()
        }),
        ("a tag with its top bit set", |run| {
            run.throws.first().is_some_and(|e| e.tag >> 31 == 1)
        }),
    ];
    let wanted = ENDINGS.iter().map(|ending| ending.0);
    reach_within(abort::USUAL_COUNT, wanted, |case| {
        let runs = Vec::from_iter(case.expected.iter().map(|(_, run)| run.clone()));
        Ok(present(ENDINGS, &runs))
    })
}

pub fn control_flow() -> Result<()> {
    const SHAPES: &[Feature<Function>] = &[
        ("a natural loop", |f| back_edges(f).contains(&true)),
        ("an irreducible loop", |f| back_edges(f).contains(&false)),
        ("a br_table", |f| {
            insts(f).any(|inst| f.dfg.insts[inst].opcode() == Opcode::BrTable)
        }),
        ("a handler that two calls share", |f| {
            let handlers = Vec::from_iter(tables(f).flat_map(|(_, handlers)| handlers));
            BTreeSet::from_iter(&handlers).len() < handlers.len()
        }),
        ("a handler that is its call's normal successor", |f| {
            tables(f).any(|(normal, handlers)| handlers.contains(&normal))
        }),
        ("an empty table", |f| {
            tables(f).any(|(_, handlers)| handlers.is_empty())
        }),
    ];
    reach(SHAPES.iter().map(|shape| shape.0), |case| {
        Ok(present(SHAPES, &case.program.to_compile))
    })
}

/// For each edge that closes a cycle, whether its target dominates its source.
fn back_edges(function: &Function) -> Vec<bool> {
    let cfg = ControlFlowGraph::with_function(function);
    let tree = DominatorTree::with_function(function, &cfg);
    let mut seen = BTreeSet::new();
    let mut edges = Vec::new();
    for &from in tree.cfg_rpo() {
        seen.insert(from);
        let targets = cfg.succ_iter(from).filter(|to| seen.contains(to));
        edges.extend(targets.map(|to| tree.block_dominates(to, from)));
    }
    edges
}

/// Each `try_call`'s normal successor and handlers.
fn tables(function: &Function) -> impl Iterator<Item = (Block, BTreeSet<Block>)> {
    let dfg = &function.dfg;
    dfg.exception_tables.values().map(|table| {
        let mut targets = table
            .all_branches()
            .iter()
            .map(|edge| edge.block(&dfg.value_lists));
        (targets.next_back().unwrap(), targets.collect())
    })
}

pub fn optimisations() -> Result<()> {
    const OPTIMISATIONS: &[Feature<Lowered>] = &[
        ("a context linked after the entry block", |f| {
            let link = f
                .stores()
                .find(|&(store, _)| f.offset_in(f.context, store) == Some(0));
            link.is_some_and(|(store, _)| {
                f.function.layout.inst_block(store) != f.function.layout.entry_block()
            })
        }),
        ("an inline setjmp", |f| {
            f.listing.ir.contains("get_exception_handler_address")
        }),
        ("a stub, for an early exit", |f| {
            explains(f, "it can return without a context")
        }),
        (
            "no stub, as the prologue saves most registers anyway",
            |f| explains(f, "a stub would cost more"),
        ),
        ("no saved registers, in a frame that never resumes", |f| {
            explains(f, "its context saves no registers")
        }),
        ("a stub, for the frames of tail calls", |f| {
            explains(f, "among its stack arguments")
        }),
        ("joined blocks", |f| explains(f, "joined to the only jump")),
        ("an inlined rethrow", |f| explains(f, "jumps by itself")),
        ("a link around each call, for a change of chain", |f| {
            explains(f, "it changes its chain")
        }),
        ("a throw as a branch", |f| f.listing.stats.local_throws > 0),
        ("a pad that calls share", |f| {
            let stats = f.listing.stats;
            let protected = stats.calls_replaced - stats.nothrow_calls - stats.local_throws;
            (1..protected).contains(&stats.landing_pads) && every_block_is_reachable(&f.original)
        }),
        ("a context with no call-site store", |f| {
            f.listing.stats.contexts > 0 && f.listing.stats.call_site_stores == 0
        }),
        ("a spill stored after its definition's block", |f| {
            f.stores().any(|(store, value)| {
                let block = |inst| f.function.layout.inst_block(inst);
                f.offset_in(f.spills, store).is_some()
                    && f.definition(value)
                        .is_some_and(|inst| block(inst) != block(store))
            })
        }),
        ("a constant rebuilt after a landing", |f| {
            explains(f, "rebuilt after a landing")
        }),
        ("a slot that spills share", |f| {
            let offsets = Vec::from_iter(
                f.stores()
                    .filter_map(|(store, _)| f.offset_in(f.spills, store)),
            );
            BTreeSet::from_iter(&offsets).len() < offsets.len()
        }),
        ("a spill reloaded at a use on the normal path", |f| {
            insts(&f.function).any(|inst| {
                let layout = &f.function.layout;
                f.function.dfg.insts[inst].opcode() == Opcode::Load
                    && f.offset_in(f.spills, inst).is_some()
                    && layout
                        .inst_block(inst)
                        .is_some_and(|block| !layout.is_cold(block))
            })
        }),
        ("a parameter with one value, removed", |f| {
            explains(f, "is no longer a parameter")
        }),
        ("a reload that the dispatch makes for all pads", |f| {
            explains(f, "the dispatch reloads")
        }),
        ("a merge block for many handlers", |f| {
            explains(f, "through memory")
        }),
        ("more spills than there are registers", |f| {
            f.listing.stats.values_spilled > 32
        }),
        ("a wrapper for the return area", |f| {
            explains(f, "it gets a wrapper")
        }),
        #[cfg(target_arch = "x86_64")]
        ("a return by jump", |f| {
            f.listing.ir.contains("sjlj_return_by_jump")
        }),
    ];
    reach(OPTIMISATIONS.iter().map(|feature| feature.0), |case| {
        Ok(present(OPTIMISATIONS, &listing::lower(case)?))
    })
}

fn explains(lowered: &Lowered, phrase: &str) -> bool {
    lowered
        .listing
        .explanation
        .iter()
        .any(|line| line.contains(phrase))
}

fn every_block_is_reachable(function: &Function) -> bool {
    let tree = DominatorTree::with_function(function, &ControlFlowGraph::with_function(function));
    function
        .layout
        .blocks()
        .all(|block| tree.is_reachable(block))
}

/// Each way to learn that a callee cannot throw makes more calls plain than knowing nothing does.
pub fn nothrow_inference() -> Result<()> {
    let ways = [Nothrow::CalleesFirst, Nothrow::CallGraph, Nothrow::Assumed];
    reach(ways.map(|way| format!("{way:?}")), |case| {
        let plain_calls = |way| {
            anyhow::Ok(
                case.check_in(Model::Direct, OptLevel::None, way)?
                    .nothrow_calls,
            )
        };
        let helps = plain_calls(case.nothrow)? > plain_calls(Nothrow::Unknown)?;
        Ok(Vec::from_iter(helps.then(|| format!("{:?}", case.nothrow))))
    })
}
