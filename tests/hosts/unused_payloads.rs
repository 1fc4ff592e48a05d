//! An exception whose payload generated code never uses is released where it ends, exactly once.

use std::panic::resume_unwind;

use cranelift_sjlj::builder::Clause;
use cranelift_sjlj::codegen::ir::InstBuilder;
use cranelift_sjlj::runtime::{Exception, OwnedException};
use cranelift_sjlj::{Config, Model};

use crate::frames::{Frames, catch, throwing};
use crate::guide::front_end::{Writer, Written, catching, define, import, link};
use crate::jit::module;
use crate::kinds::Foreign;
use crate::owned::{Counted, catch_owned, counted, drops, number_in};

cases![
    a_handler_ends_an_owned_value_a_panic_and_a_foreign_exception,
    a_handler_in_plain_ir_does_too,
    a_handler_that_may_rethrow_ends_it_only_if_it_does_not,
    a_finally_that_returns_ends_it,
    a_cleanup_that_throws_ends_it,
    nested_finallys_end_each_that_they_hold,
    words_that_are_used_outlive_their_handler,
    a_matcher_is_not_shown_an_owned_payload,
    the_first_word_is_no_address,
];

type Closure<'a> = &'a dyn Fn();

extern "C" fn call(closure: &Closure) {
    closure();
}

/// It would crash on a payload that is no pointer.
extern "C" fn reads_payload(_: usize, clause: u32, _: u32, class: &u32, _: usize) -> bool {
    *class == clause
}

/// Throws a value with this number under the tag 1.
fn fail(number: u64) {
    throwing(|| Err(counted(1, number).into()))
}

/// Compiles a function of two closures and a word. `body` calls the closures by their indices.
fn compile_with(
    config: Config,
    body: impl FnOnce(&mut Writer, fn(&mut Writer, usize) -> Written) -> Written,
) -> impl Fn(Closure, Closure, u64) -> u64 {
    let imports = [("call", call as _), ("reads_payload", reads_payload as _)];
    let module = &mut module(config, &[], &imports);
    let id = define(module, "tested", 3, |f| {
        body(f, |f, index| {
            let call = import(f.module, "call", 1, 0);
            f.call(call, &[f.params[index]]).map(drop)
        })?;
        f.return_(&[f.params[2]])
    });
    // SAFETY: this is its signature.
    let code: extern "C" fn(&Closure, &Closure, u64) -> u64 = unsafe { link(module, id) };
    move |first, second, word| code(&first, &second, word)
}

fn compile(
    model: Model,
    body: impl FnOnce(&mut Writer, fn(&mut Writer, usize) -> Written) -> Written,
) -> impl Fn(Closure, Closure, u64) -> u64 {
    compile_with(Config::default().model(model), body)
}

/// Runs `exit` if the function's word is not zero.
fn exit_if_asked(f: &mut Writer, exit: impl FnOnce(&mut Writer) -> Written) -> Written {
    let [yes, no] = [(); 2].map(|()| f.b.create_block());
    f.b.ins().brif(f.params[2], yes, &[], no, &[]);
    f.b.switch_to_block(yes);
    exit(f)?;
    f.b.switch_to_block(no);
    Ok(())
}

fn thrown_by(body: impl FnOnce() -> u64) -> Option<u64> {
    number_in(&catch_owned(body).err()?)
}

fn a_handler_ends_an_owned_value_a_panic_and_a_foreign_exception(model: Model) {
    let swallow = compile(model, |f, call| {
        f.begin_try(&[Clause::CatchAll])?;
        call(f, 0)?;
        f.begin_catch()?;
        call(f, 1)?;
        f.end_try()
    });
    let panic = || throwing(|| resume_unwind(Box::new(Counted(Box::new(0)))));
    for thrower in [&(|| fail(0)) as Closure, &panic] {
        assert_eq!(swallow(thrower, &|| assert_eq!(drops(), 1), 7), 7);
    }
    let foreign = Foreign::new();
    swallow(&|| foreign.raise(), &|| (), 0);
    assert_eq!((foreign.is_deleted(), drops()), (true, 0));
}

fn a_handler_in_plain_ir_does_too(model: Model) {
    assert_eq!(Frames::new(model).count_throws(1000, || fail(0)), 1000);
    assert_eq!(drops(), 1000);
}

fn a_handler_that_may_rethrow_ends_it_only_if_it_does_not(model: Model) {
    let code = compile(model, |f, call| {
        f.begin_try(&[catching(1)])?;
        call(f, 0)?;
        f.begin_catch()?;
        call(f, 1)?;
        exit_if_asked(f, |f| f.scopes.rethrow(&mut f.b))?;
        f.end_try()
    });
    let is_alive = || assert_eq!(drops(), 0);
    assert_eq!(
        (thrown_by(|| code(&|| fail(5), &is_alive, 0)), drops()),
        (None, 1)
    );
    assert_eq!(
        (thrown_by(|| code(&|| fail(5), &is_alive, 1)), drops()),
        (Some(5), 1)
    );
    assert_eq!(
        (thrown_by(|| code(&|| fail(5), &|| fail(6), 1)), drops()),
        (Some(6), 2)
    );
}

fn a_finally_that_returns_ends_it(model: Model) {
    // The longer one is not copied for its exception.
    for calls in [1, 1000] {
        let code = compile(model, |f, call| {
            f.begin_try(&[Clause::Finally])?;
            call(f, 0)?;
            f.begin_finally()?;
            (0..calls).try_for_each(|_| call(f, 1))?;
            exit_if_asked(f, |f| f.return_(&[f.params[2]]))?;
            f.end_try()
        });
        assert_eq!((thrown_by(|| code(&|| (), &|| (), 1)), drops()), (None, 0));
        assert_eq!(
            (thrown_by(|| code(&|| fail(5), &|| (), 1)), drops()),
            (None, 1)
        );
        assert_eq!(
            (thrown_by(|| code(&|| fail(5), &|| (), 0)), drops()),
            (Some(5), 1)
        );
        assert_eq!(
            (thrown_by(|| code(&|| fail(5), &|| fail(6), 0)), drops()),
            (Some(6), 2)
        );
    }
}

fn a_cleanup_that_throws_ends_it(model: Model) {
    let code = compile(model, |f, call| {
        f.scopes.begin_scope(&mut f.b)?;
        let callee = import(f.module, "call", 1, 0);
        let (callee, second) = (f.callee(callee), f.params[1]);
        for _ in 0..3 {
            (f.scopes).defer(&mut f.b, move |s, b| s.call(b, callee, &[second]).map(drop))?;
        }
        call(f, 0)?;
        f.scopes.end_scope(&mut f.b)
    });
    assert_eq!(
        (thrown_by(|| code(&|| fail(5), &|| fail(6), 0)), drops()),
        (Some(6), 4)
    );

    let frames = Frames::new(model);
    let caught = catch_owned(|| frames.with_cleanup(|| fail(5), || fail(6))).unwrap_err();
    assert_eq!((number_in(&caught), drops()), (Some(6), 1));
}

fn nested_finallys_end_each_that_they_hold(model: Model) {
    const DEPTH: usize = 40;
    let code = compile(model, |f, call| {
        for _ in 0..DEPTH {
            f.begin_try(&[Clause::Finally])?;
            call(f, 0)?;
            f.begin_finally()?;
        }
        call(f, 1)?;
        exit_if_asked(f, |f| f.return_(&[f.params[2]]))?;
        (0..DEPTH).try_for_each(|_| f.end_try())
    });
    assert_eq!(
        (thrown_by(|| code(&|| fail(5), &|| (), 0)), drops()),
        (Some(5), DEPTH)
    );
    assert_eq!(
        (thrown_by(|| code(&|| fail(5), &|| (), 1)), drops()),
        (None, DEPTH)
    );
    assert_eq!(
        (thrown_by(|| code(&|| fail(5), &|| fail(6), 0)), drops()),
        (Some(6), DEPTH + 1)
    );
}

fn words_that_are_used_outlive_their_handler(model: Model) {
    let stored = Frames::new(model).catch_one(|| fail(5)).unwrap_err();
    let caught = catch(|| fail(6)).unwrap_err();
    assert_eq!(drops(), 0);
    let numbers = [stored, caught].map(|words| number_in(&OwnedException::from(words)));
    assert_eq!((numbers, drops()), ([Some(5), Some(6)], 2));
}

fn a_matcher_is_not_shown_an_owned_payload(model: Model) {
    let config = Config::default().model(model).matcher("reads_payload");
    let code = compile_with(config, |f, call| {
        f.begin_try(&[catching(2), catching(1)])?;
        call(f, 0)?;
        for clause in [2, 1] {
            f.begin_catch()?;
            let clause = f.int(clause);
            f.return_(&[clause])?;
        }
        f.end_try()
    });
    static CLASS: u32 = 2;
    let object = Exception::new(1, [&raw const CLASS as usize, 0]);
    assert_eq!(code(&|| throwing(|| Err(object)), &|| (), 0), 2);
    assert_eq!((code(&|| fail(5), &|| (), 0), drops()), (1, 1));
    crate::kinds::expect_the_panic(|| code(&crate::kinds::panic_in_a_helper, &|| (), 0));
}

/// A collector that scans it must not take it for one.
fn the_first_word_is_no_address(_: Model) {
    assert!(counted(1, 0).as_exception().payload[0] < 1 << 32);
}
