//! What the random programs do not reach of cleanups: collectors, panics, depth and loose sealing.

use anyhow::Result;
use cranelift_sjlj::builder::{Clause, Cleanup};
use cranelift_sjlj::codegen::ir::condcodes::IntCC;
use cranelift_sjlj::codegen::ir::types::I64;
use cranelift_sjlj::codegen::ir::{InstBuilder, MemFlagsData};
use cranelift_sjlj::frontend::FunctionBuilder;
use cranelift_sjlj::module::Module;
use cranelift_sjlj::runtime::Exception;
use cranelift_sjlj::{Config, Model};
use libtest_mimic::Trial;

use crate::jit::{Body, MODELS};
use crate::moving::{MOVE, collect, collect_at, load_stack_maps};
use crate::scopes::jit_with_fail;
use crate::support::trial;

pub fn trials() -> Vec<Trial> {
    type Test = fn(Model) -> Result<()>;
    let tests: [(&str, Test); 6] = [
        (
            "references_move_while_they_wait",
            references_move_while_they_wait,
        ),
        ("an_owned_reference_moves", an_owned_reference_moves),
        ("a_panic_runs_cleanups", a_panic_runs_cleanups),
        (
            "many_exits_pass_a_later_cleanup",
            many_exits_pass_a_later_cleanup,
        ),
        ("scopes_nest_deeply", scopes_nest_deeply),
        (
            "blocks_may_be_filled_in_any_order",
            blocks_may_be_filled_in_any_order,
        ),
    ];
    let in_each_model = |(name, test): (&'static str, Test)| {
        MODELS.map(|(label, model)| {
            trial(format!("cleanups::{name}::{label}"), &[], move || {
                test(model)
            })
        })
    };
    tests.into_iter().flat_map(in_each_model).collect()
}

/// Defers adding 1 to the word that the second parameter points to.
pub fn defer_count(f: &mut Body) -> Result<Cleanup> {
    let (counter, flags) = (f.params[1], MemFlagsData::trusted());
    Ok(f.scopes.defer(&mut f.b, move |_, b| {
        let count = b.ins().load(I64, flags, counter, 0);
        let count = b.ins().iadd_imm_s(count, 1);
        b.ins().store(flags, count, counter, 0);
        Ok(())
    })?)
}

/// The exits go from one `finally` to the next together, across a scope that has no cleanup yet.
fn many_exits_pass_a_later_cleanup(model: Model) -> Result<()> {
    const EXITS: usize = 6;
    let (mut jit, _) = jit_with_fail(Config::default().model(model), &[])?;
    let entry = jit.entry(|f| {
        let blocks = [(); EXITS].map(|()| f.b.create_block());
        let labels = blocks.map(|block| f.scopes.label(block));
        f.scopes.begin_scope(&mut f.b)?;
        defer_count(f)?;
        f.scopes.begin_try(&mut f.b, &[Clause::Finally])?;
        f.scopes.begin_try(&mut f.b, &[Clause::Finally])?;
        for (number, label) in (0..).zip(labels) {
            let is_chosen = f.b.ins().icmp_imm_u(IntCC::Equal, f.params[0], number);
            f.exit_if(is_chosen, |f| Ok(f.scopes.jump(&mut f.b, label, &[])?))?;
        }
        f.scopes.begin_finally(&mut f.b)?;
        f.scopes.end_try(&mut f.b)?;
        defer_count(f)?;
        f.scopes.begin_finally(&mut f.b)?;
        f.scopes.end_try(&mut f.b)?;
        f.scopes.end_scope(&mut f.b)?;
        for block in blocks {
            f.return_(f.params[0])?;
            f.enter(block);
        }
        f.return_(f.params[0])
    })?;
    for exit in 0..=EXITS {
        let mut count = 0_usize;
        assert_eq!(entry.call(exit, &raw mut count as usize), Ok(exit));
        assert_eq!(count, 1 + usize::from(exit == EXITS), "exit {exit}");
    }
    Ok(())
}

/// A result, an argument, a yielded value and a payload, each in a function with that one exit.
fn references_move_while_they_wait(model: Model) -> Result<()> {
    let moved = [5 + MOVE, 5 + MOVE, 5 + 2 * MOVE, 7 + 3 * MOVE];
    for (way, expected) in moved.into_iter().enumerate() {
        let config = Config::default().model(model);
        let (mut jit, fail) = jit_with_fail(config, &[("collect", collect as _)])?;
        let collect = jit.import("collect", &[I64; 2])?;
        let entry = jit.entry(|f| {
            let collect = f.module.declare_func_in_func(collect, f.b.func);
            let (reference, exit) = (f.params[1], f.b.create_block());
            let (label, carried) = (f.scopes.label(exit), f.b.append_block_param(exit, I64));
            f.scopes.payload_needs_stack_map([true, false]);
            f.scopes.argument_needs_stack_map(reference);

            f.scopes.begin_try(&mut f.b, &[Clause::CatchAll; 2])?;
            (f.scopes).defer(&mut f.b, move |s, b| collect_at(s, b, collect, 1))?;
            let mut yielded = None;
            match way {
                0 => f.return_(reference)?,
                1 => f.scopes.jump(&mut f.b, label, &[reference])?,
                2 => yielded = Some(f.scopes.yield_(&mut f.b, &[reference])?[0]),
                _ => {
                    f.call(fail, &[f.params[0]])?;
                    f.return_(f.params[0])?;
                }
            }
            f.scopes.begin_catch(&mut f.b)?;
            (f.scopes).defer(&mut f.b, move |s, b| collect_at(s, b, collect, 2))?;
            f.scopes.decline(&mut f.b)?;
            let [thrown, _] = f.scopes.begin_catch(&mut f.b)?.payload;
            collect_at(&mut f.scopes, &mut f.b, collect, 3)?;
            f.return_(thrown)?;
            f.scopes.end_try(&mut f.b)?;
            collect_at(&mut f.scopes, &mut f.b, collect, 4)?;
            f.return_(yielded.unwrap_or(f.params[0]))?;
            f.enter(exit);
            f.return_(carried)
        })?;
        load_stack_maps(&jit);
        assert_eq!(entry.call(3, 5), Ok(expected), "way {way}");
    }
    Ok(())
}

/// The cleanup sees it where the collector has put it, in a variable and in a value.
fn an_owned_reference_moves(model: Model) -> Result<()> {
    for is_variable in [false, true] {
        let config = Config::default().model(model);
        let (mut jit, fail) = jit_with_fail(config, &[("collect", collect as _)])?;
        let collect = jit.import("collect", &[I64; 2])?;
        let entry = jit.entry(|f| {
            let collect = f.module.declare_func_in_func(collect, f.b.func);
            let (reference, variable) =
                (f.b.ins().iadd_imm_s(f.params[0], 50), f.b.declare_var(I64));
            if is_variable {
                f.b.declare_var_needs_stack_map(variable);
                f.b.def_var(variable, reference);
            } else {
                f.b.declare_value_needs_stack_map(reference);
            }
            let read = move |b: &mut FunctionBuilder| match is_variable {
                true => b.use_var(variable),
                false => reference,
            };
            let seen = f.params[1];
            f.scopes.begin_scope(&mut f.b)?;
            f.scopes.defer(&mut f.b, move |_, b| {
                let reference = read(b);
                b.ins().store(MemFlagsData::trusted(), reference, seen, 0);
                Ok(())
            })?;
            collect_at(&mut f.scopes, &mut f.b, collect, 1)?;
            f.call(fail, &[f.params[0]])?;
            f.scopes.end_scope(&mut f.b)?;
            f.return_(f.params[0])
        })?;
        load_stack_maps(&jit);
        for tag in [0, 3] {
            let mut seen = 0usize;
            let has_thrown = entry.call(tag, &raw mut seen as usize).is_err();
            assert_eq!((has_thrown, seen), (tag != 0, tag + 50 + MOVE));
        }
    }
    Ok(())
}

fn a_panic_runs_cleanups(model: Model) -> Result<()> {
    let (mut jit, fail) = jit_with_fail(Config::default().model(model), &[])?;
    let entry = jit.entry(|f| {
        f.scopes.begin_scope(&mut f.b)?;
        defer_count(f)?;
        f.call(fail, &[f.params[0]])?;
        f.scopes.end_scope(&mut f.b)?;
        f.return_(f.params[0])
    })?;
    let mut runs = 0usize;
    let address = &raw mut runs as usize;
    let panic = std::panic::catch_unwind(|| entry.call(99, address)).unwrap_err();
    assert_eq!((panic.downcast_ref(), runs), (Some(&"from a helper"), 1));
    Ok(())
}

fn scopes_nest_deeply(model: Model) -> Result<()> {
    const DEPTH: usize = 500;
    let (mut jit, fail) = jit_with_fail(Config::default().model(model), &[])?;
    let entry = jit.entry(|f| {
        for _ in 0..DEPTH {
            f.scopes.begin_scope(&mut f.b)?;
            defer_count(f)?;
        }
        f.call(fail, &[f.params[0]])?;
        f.return_(f.params[0])?;
        (0..DEPTH).try_for_each(|_| Ok(f.scopes.end_scope(&mut f.b)?))
    })?;
    let mut runs = 0usize;
    let found = [0, 3].map(|tag| entry.call(tag, &raw mut runs as usize));
    assert_eq!(found, [Ok(0), Err(Exception::new(3, [7, 8]))]);
    assert_eq!(runs, 2 * DEPTH);
    Ok(())
}

/// A call is emitted before the move that leads to it, and the blocks are sealed only at the end.
fn blocks_may_be_filled_in_any_order(model: Model) -> Result<()> {
    let (mut jit, fail) = jit_with_fail(Config::default().model(model), &[])?;
    let entry = jit.entry(|f| {
        let [moves, calls, after] = [(); 3].map(|()| f.b.create_block());
        f.scopes.begin_scope(&mut f.b)?;
        let cleanup = defer_count(f)?;
        let is_moved = f.b.ins().icmp_imm_u(IntCC::Equal, f.params[0], 4);
        f.b.ins().brif(is_moved, moves, &[], calls, &[]);
        f.b.switch_to_block(calls);
        f.call(fail, &[f.params[0]])?;
        f.b.ins().jump(after, &[]);
        f.b.switch_to_block(moves);
        f.scopes.cancel(&mut f.b, cleanup)?;
        f.b.ins().jump(calls, &[]);
        f.b.switch_to_block(after);
        f.scopes.end_scope(&mut f.b)?;
        f.b.seal_all_blocks();
        f.return_(f.params[0])
    })?;
    for (tag, expected) in [(0, 1), (3, 1), (4, 0)] {
        let mut runs = 0usize;
        let has_thrown = entry.call(tag, &raw mut runs as usize).is_err();
        assert_eq!((has_thrown, runs), (tag != 0, expected), "tag {tag}");
    }
    Ok(())
}
