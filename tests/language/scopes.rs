//! What the random programs do not reach: contexts, collectors, typed values and the shape of the IR.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use cranelift_sjlj::builder::Clause;
use cranelift_sjlj::codegen::ir::condcodes::IntCC;
use cranelift_sjlj::codegen::ir::types::{F32, F64, I8, I32X4, I64, I128};
use cranelift_sjlj::codegen::ir::{ExceptionTag, InstBuilder, MemFlagsData, Value};
use cranelift_sjlj::module::{FuncId, Module};
use cranelift_sjlj::runtime::{Exception, set_uncaught_hook, throw, throwing};
use cranelift_sjlj::{Config, Model};
use libtest_mimic::Trial;

use crate::cleanups::defer_count;
use crate::jit::{Body, Jit, MODELS};
use crate::moving::{MOVE, collect, collect_at, load_stack_maps};
use crate::support::trial;

pub fn trials() -> Vec<Trial> {
    type Test = fn(Model) -> Result<()>;
    let tests: [(&str, Test); 6] = [
        (
            "each_clause_has_its_own_context",
            each_clause_has_its_own_context,
        ),
        (
            "references_move_while_they_wait",
            references_move_while_they_wait,
        ),
        (
            "values_of_any_type_wait_for_a_finally",
            values_of_any_type_wait_for_a_finally,
        ),
        (
            "calls_share_a_pad_and_one_finally",
            calls_share_a_pad_and_one_finally,
        ),
        (
            "a_panic_runs_finally_and_no_typed_catch",
            a_panic_runs_finally_and_no_typed_catch,
        ),
        ("statements_nest_deeply", statements_nest_deeply),
    ];
    let in_each_model = |(name, test): (&'static str, Test)| {
        MODELS.map(|(label, model)| {
            trial(format!("scopes::{name}::{label}"), &[], move || test(model))
        })
    };
    let search = trial(
        "scopes::the_search_looks_past_cleanups",
        &[],
        the_search_looks_past_cleanups,
    );
    tests
        .into_iter()
        .flat_map(in_each_model)
        .chain([search])
        .collect()
}

/// Throws `tag` unless it is 0, and panics if it is 99.
extern "C" fn fail(tag: usize) {
    let body = || match tag {
        0 => Ok(()),
        99 => std::panic::resume_unwind(Box::new("from a helper")),
        _ => Err(Exception::new(tag as u32, [7, 8])),
    };
    // SAFETY: this frame owns nothing.
    unsafe { throwing(body) }
}

pub fn jit_with_fail(config: Config, symbols: &[(&str, *const u8)]) -> Result<(Jit, FuncId)> {
    let mut jit = Jit::new(config, "speed", &[symbols, &[("fail", fail as _)]].concat())?;
    let fail = jit.import("fail", &[I64])?;
    Ok((jit, fail))
}

fn tag(number: u32) -> ExceptionTag {
    ExceptionTag::from_u32(number)
}

fn param_is(f: &mut Body, number: i64) -> Value {
    f.b.ins().icmp_imm_s(IntCC::Equal, f.params[0], number)
}

fn add_to_memory(f: &mut Body, amount: i64) {
    let old = f.b.ins().load(I64, MemFlagsData::trusted(), f.params[1], 0);
    let new = f.b.ins().iadd_imm_s(old, amount);
    f.b.ins()
        .store(MemFlagsData::trusted(), new, f.params[1], 0);
}

fn each_clause_has_its_own_context(model: Model) -> Result<()> {
    extern "C" fn is_sum(context: usize, tag: u32, thrown: u32, _: usize, _: usize) -> bool {
        context + tag as usize == thrown as usize
    }
    let config = Config::default().model(model).matcher("is_sum");
    let (mut jit, fail) = jit_with_fail(config, &[("is_sum", is_sum as _)])?;
    let entry = jit.entry(|f| {
        let (dynamic, fixed) = (f.params[1], f.word(20));
        let statements: [&[Clause]; 3] = [
            &[
                Clause::CatchWithContext(tag(1), fixed),
                Clause::Catch(tag(2)),
            ],
            &[Clause::Finally],
            &[
                Clause::CatchWithContext(tag(1), dynamic),
                Clause::Catch(tag(1)),
            ],
        ];
        for clauses in statements {
            f.scopes.begin_try(&mut f.b, clauses)?;
        }
        f.call(fail, &[f.params[0]])?;
        for handlers in [&[1, 2][..], &[], &[3, 4]] {
            for &number in handlers {
                f.scopes.begin_catch(&mut f.b)?;
                let number = f.word(number);
                f.return_(number)?;
            }
            if handlers.is_empty() {
                f.scopes.begin_finally(&mut f.b)?;
            }
            f.scopes.end_try(&mut f.b)?;
        }
        f.return_(f.params[0])
    })?;
    let found = [0, 11, 1, 21, 2, 12].map(|thrown| entry.call(thrown, 10).map_err(|e| e.tag));
    assert_eq!(found, [Ok(0), Ok(1), Ok(2), Ok(3), Ok(4), Err(12)]);
    Ok(())
}

fn references_move_while_they_wait(model: Model) -> Result<()> {
    let (mut jit, fail) =
        jit_with_fail(Config::default().model(model), &[("collect", collect as _)])?;
    let collector = jit.import("collect", &[I64; 2])?;
    let collect_at = |f: &mut Body, site: u32| {
        let collector = f.module.declare_func_in_func(collector, f.b.func);
        collect_at(&mut f.scopes, &mut f.b, collector, site)
    };
    let entry = jit.entry(|f| {
        f.scopes.payload_needs_stack_map([true, false]);
        let (reference, variable) = (f.params[1], f.b.declare_var(I64));
        f.b.declare_var_needs_stack_map(variable);
        f.b.def_var(variable, reference);
        f.scopes.argument_needs_stack_map(reference);
        let exit = f.b.create_block();
        let carried = f.b.append_block_param(exit, I64);
        let label = f.scopes.label(exit);

        f.scopes
            .begin_try(&mut f.b, &[Clause::Catch(tag(4)), Clause::Finally])?;
        f.scopes.begin_try(&mut f.b, &[Clause::Finally])?;
        let [returns, jumps] = [1, 2].map(|mode| param_is(f, mode));
        f.exit_if(returns, |f| f.return_(reference))?;
        f.exit_if(jumps, |f| {
            Ok(f.scopes.jump(&mut f.b, label, &[reference])?)
        })?;
        f.call(fail, &[f.params[0]])?;
        f.scopes.begin_finally(&mut f.b)?;
        collect_at(f, 1)?;
        f.scopes.end_try(&mut f.b)?;

        let [thrown, _] = f.scopes.begin_catch(&mut f.b)?.payload;
        collect_at(f, 2)?;
        f.return_(thrown)?;
        f.scopes.begin_finally(&mut f.b)?;
        collect_at(f, 3)?;
        f.scopes.end_try(&mut f.b)?;

        let kept = f.b.use_var(variable);
        f.return_(kept)?;
        f.enter(exit);
        f.return_(carried)
    })?;

    let maps_at = load_stack_maps(&jit);
    // The collector here goes by the site, and would not miss the map of one copy of a `finally`.
    assert!(maps_at[&1] > 1 && maps_at[&3] > 1, "{maps_at:?}");
    for mode in 0..3 {
        assert_eq!(entry.call(mode, 5), Ok(5 + 2 * MOVE), "mode {mode}");
    }
    assert_eq!(entry.call(3, 5), Err(Exception::new(3, [7 + 2 * MOVE, 8])));
    assert_eq!(entry.call(4, 5), Ok(7 + 3 * MOVE));
    Ok(())
}

fn values_of_any_type_wait_for_a_finally(model: Model) -> Result<()> {
    let (mut jit, fail) = jit_with_fail(Config::default().model(model), &[])?;
    for ty in [I8, I128, F32, F64, I32X4] {
        let entry = jit.entry(|f| {
            let (flags, memory) = (MemFlagsData::new(), f.params[1]);
            let exit = f.b.create_block();
            let carried = f.b.append_block_param(exit, ty);
            let label = f.scopes.label(exit);

            f.scopes.begin_try(&mut f.b, &[Clause::Finally])?;
            f.call(fail, &[f.params[0]])?;
            let value = f.b.ins().load(ty, flags, memory, 0);
            f.scopes.jump(&mut f.b, label, &[value])?;
            f.scopes.begin_finally(&mut f.b)?;
            let zero = f.word(0);
            f.call(fail, &[zero])?;
            f.scopes.end_try(&mut f.b)?;

            assert!(f.b.is_unreachable());
            f.enter(exit);
            f.b.ins().store(flags, carried, memory, 16);
            f.return_(f.params[0])
        })?;
        let mut memory = [std::array::from_fn::<u8, 16, _>(|i| i as u8 + 1), [0; 16]];
        assert_eq!(
            entry.call(3, &raw mut memory as usize),
            Err(Exception::new(3, [7, 8]))
        );
        assert_eq!(entry.call(0, &raw mut memory as usize), Ok(0));
        let size = ty.bytes() as usize;
        assert_eq!(memory[0][..size], memory[1][..size], "{ty}");
    }
    Ok(())
}

fn calls_share_a_pad_and_one_finally(model: Model) -> Result<()> {
    let (mut jit, fail) = jit_with_fail(Config::default().model(model), &[])?;
    let mut ir = String::new();
    let entry = jit.entry(|f| {
        f.scopes.begin_try(&mut f.b, &[Clause::Finally])?;
        for mode in 1..=10 {
            let (returns, tag) = (param_is(f, -mode), param_is(f, mode));
            f.exit_if(returns, |f| f.return_(f.params[0]))?;
            let tag = f.b.ins().uextend(I64, tag);
            f.call(fail, &[tag])?;
        }
        f.scopes.begin_finally(&mut f.b)?;
        add_to_memory(f, 1);
        f.scopes.end_try(&mut f.b)?;
        ir = f.b.func.to_string();
        f.return_(f.params[0])
    })?;
    assert_eq!(
        (ir.matches("try_call").count(), ir.matches("store").count()),
        (10, 1),
        "{ir}"
    );
    assert_eq!(jit.module.stats().landing_pads, 1);

    let mut runs = 0usize;
    let found =
        [0, 6, -6].map(|mode: isize| entry.call(mode as usize, &raw mut runs as usize).is_ok());
    assert_eq!((found, runs), ([true, false, true], 3));
    Ok(())
}

fn a_panic_runs_finally_and_no_typed_catch(model: Model) -> Result<()> {
    let (mut jit, fail) = jit_with_fail(Config::default().model(model), &[])?;
    let entry = jit.entry(|f| {
        f.scopes
            .begin_try(&mut f.b, &[Clause::Catch(tag(99)), Clause::Finally])?;
        f.call(fail, &[f.params[0]])?;
        f.scopes.begin_catch(&mut f.b)?;
        add_to_memory(f, 10);
        f.scopes.begin_finally(&mut f.b)?;
        add_to_memory(f, 1);
        f.scopes.end_try(&mut f.b)?;
        f.return_(f.params[0])
    })?;
    let mut runs = 0usize;
    let address = &raw mut runs as usize;
    let panic = std::panic::catch_unwind(|| entry.call(99, address)).unwrap_err();
    assert_eq!((panic.downcast_ref(), runs), (Some(&"from a helper"), 1));
    Ok(())
}

fn statements_nest_deeply(model: Model) -> Result<()> {
    const DEPTH: usize = 1000;
    let (mut jit, fail) = jit_with_fail(Config::default().model(model), &[])?;
    let entry = jit.entry(|f| {
        for _ in 0..DEPTH {
            f.scopes.begin_try(&mut f.b, &[Clause::Finally])?;
        }
        f.call(fail, &[f.params[0]])?;
        f.return_(f.params[0])?;
        for _ in 0..DEPTH {
            f.scopes.begin_finally(&mut f.b)?;
            add_to_memory(f, 1);
            f.scopes.end_try(&mut f.b)?;
        }
        Ok(())
    })?;
    let mut runs = 0usize;
    let found = [0, 3].map(|tag| entry.call(tag, &raw mut runs as usize));
    assert_eq!(
        (found, runs),
        ([Ok(0), Err(Exception::new(3, [7, 8]))], 2 * DEPTH)
    );
    Ok(())
}

/// In the personality model a `finally` is no handler, and hides none.
fn the_search_looks_past_cleanups() -> Result<()> {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C" fn replace(_: &Exception) {
        // SAFETY: only this test has no handler, and its frames own nothing.
        unsafe { throw(Exception::new(5, [100 + RUNS.load(Relaxed), 0])) }
    }
    let (mut jit, fail) = jit_with_fail(Config::default().model(Model::Personality), &[])?;
    let entry = jit.entry(|f| {
        f.scopes.begin_try(&mut f.b, &[Clause::Catch(tag(5))])?;
        defer_count(f)?;
        f.scopes.begin_try(&mut f.b, &[Clause::Finally])?;
        defer_count(f)?;
        f.call(fail, &[f.params[0]])?;
        f.scopes.begin_finally(&mut f.b)?;
        add_to_memory(f, 1);
        f.scopes.end_try(&mut f.b)?;
        f.return_(f.params[0])?;
        let [word, _] = f.scopes.begin_catch(&mut f.b)?.payload;
        f.return_(word)?;
        Ok(f.scopes.end_try(&mut f.b)?)
    })?;
    // SAFETY: see the hook.
    unsafe { set_uncaught_hook(Some(replace)) };
    // Tag 3 reaches the hook before any cleanup or `finally` has run, and tag 5 never does.
    let found = [3, 5].map(|tag| entry.call_with_no_handler(tag, RUNS.as_ptr() as usize));
    assert_eq!((found, RUNS.load(Relaxed)), ([100, 7], 6));
    Ok(())
}
