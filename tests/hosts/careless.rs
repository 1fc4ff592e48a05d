//! Hosts that nest calls in the wrong order, or use the wrong chain.

use std::cell::Cell;

use corosensei::Coroutine;
use corosensei::stack::{DefaultStack, Stack};
use cranelift_sjlj::codegen::ir::SourceLoc;
use cranelift_sjlj::runtime::{Backtrace, Exception, Hooks, OwnedException, with_hooks};
use cranelift_sjlj::{ChainLocation, Config, Model};

use crate::cases::{Case, JUMPING_MODELS};
use crate::frames::{Frames, ONE, TWO, catch, scribble, throw, throwing};
use crate::guide::front_end::{catching, define, import, link};
use crate::jit::module;

cases![
    a_throw_ends_the_hooks_that_it_leaves,
    a_backtrace_keeps_every_line_and_one_line_a_frame,
];

stopping![
    a_throw_leaves_a_helpers_body => "has left the body of a helper",
    a_fiber_without_a_chain_is_suspended_in_a_try => "a fiber without a chain of its own",
    a_helper_throws_on_another_chain => "a try that is on another chain",
];

pub const SILENT_UNWIND: Case = cases!(@ an_unwind_passes_a_plain_catch in JUMPING_MODELS);

#[derive(Default)]
struct Counter(Cell<u32>);

impl Hooks for Counter {
    fn first_throw(&self, _: &Exception) {
        self.0.update(|count| count + 1);
    }
}

fn a_throw_ends_the_hooks_that_it_leaves(model: Model) {
    let (frames, [outer, inner]) = (Frames::new(model), <[Counter; 2]>::default());
    with_hooks(&outer, || {
        let nested = || with_hooks(&inner, || with_hooks(&inner, || frames.throw(ONE)));
        assert_eq!(
            (catch(nested), frames.catch_one(nested)),
            (Err(ONE), Err(ONE))
        );
        scribble();
        assert_eq!(catch(|| frames.throw(TWO)), Err(TWO));
    });
    scribble();
    assert_eq!(catch(|| frames.throw(TWO)), Err(TWO));
    assert_eq!([outer, inner].map(|hooks| hooks.0.get()), [1, 2]);
}

fn a_throw_leaves_a_helpers_body(model: Model) {
    let frames = Frames::new(model);
    let body = || {
        frames.throw(ONE);
        Ok(())
    };
    _ = catch(|| throwing(body));
}

pub fn ascending_stacks() -> [DefaultStack; 2] {
    let mut stacks = [(); 2].map(|()| DefaultStack::default());
    stacks.sort_by_key(Stack::base);
    stacks
}

/// A context at a higher address than the thrower looks like one in its own stack.
fn a_fiber_without_a_chain_is_suspended_in_a_try(model: Model) {
    let frames = Frames::new(model);
    let [low, high] = ascending_stacks();
    let mut fiber = Coroutine::<(), (), ()>::with_stack(low, move |yielder, ()| {
        // In the walk model only a host's try is on the chain.
        match model {
            Model::Walk => catch(|| yielder.suspend(())).unwrap(),
            _ => frames.pass(|| yielder.suspend(())),
        }
    });
    let mut thrower = Coroutine::<(), (), ()>::with_stack(high, move |_, ()| {
        _ = catch(|| {
            fiber.resume(());
            frames.throw(TWO);
        });
    });
    thrower.resume(());
}

fn a_helper_throws_on_another_chain(_: Model) {
    extern "C" fn fail() {
        throw(ONE);
    }
    let config = Config::default().chain(ChainLocation::Global);
    let module = &mut module(config, &[], &[("fail", fail as _)]);
    let fail = import(module, "fail", 0, 0);
    let id = define(module, "guard", 1, |f| {
        f.begin_try(&[catching(ONE.tag)])?;
        f.call(fail, &[])?;
        f.begin_catch()?;
        f.end_try()?;
        f.return_(&[f.params[0]])
    });
    // SAFETY: this is its signature.
    let guard: extern "C" fn(u64) -> u64 = unsafe { link(module, id) };
    _ = catch(|| guard(0));
}

fn an_unwind_passes_a_plain_catch(_: Model) {
    _ = catch(|| OwnedException::new(1, ()).unwind());
}

/// The second call's location is one less than the function's first, which Cranelift would lose.
fn a_backtrace_keeps_every_line_and_one_line_a_frame(model: Model) {
    extern "C" fn capture(seen: &mut Vec<String>) {
        seen.push(
            Backtrace::capture().frames()[0]
                .resolve()
                .unwrap()
                .to_string(),
        );
    }
    let config = Config::default().model(model).backtraces(true);
    let module = &mut module(config, &[], &[("capture", capture as _)]);
    let capture = import(module, "capture", 1, 0);
    let id = define(module, "two\nlines", 1, |f| {
        for line in [5, 4] {
            f.b.set_srcloc(SourceLoc::new(line));
            f.call(capture, &[f.params[0]])?;
        }
        f.return_(&[f.params[0]])
    });
    // SAFETY: this is its signature.
    let code: extern "C" fn(&mut Vec<String>) -> u64 = unsafe { link(module, id) };
    let mut seen = Vec::new();
    code(&mut seen);
    assert_eq!(seen, ["two\\nlines at @0005", "two\\nlines at @0004"]);
}
