//! A try in a signal handler, wherever the signal arrives and wherever the handler's stack is.

use std::cell::RefCell;

use corosensei::Coroutine;
use cranelift_sjlj::Model;
use cranelift_sjlj::runtime::{Chain, Hooks, Limit, with_chain, with_hooks};

use crate::cases::JUMPING_MODELS;
use crate::frames::{Frames, ONE, TWO, catch, scribble, stack_address, throw};
use crate::stepped;
use crate::trap_flag::{stepping, stepping_on};

cases!(
    a_handler_catches_at_every_instruction,
    a_handler_catches_on_a_lower_stack,
    a_handler_catches_on_a_higher_stack;
    direct_only: a_handler_catches_as_a_limit_comes_and_goes,
);

const STACK_SIZE: usize = 256 << 10;

struct NoHooks;

impl Hooks for NoHooks {}

/// Links a context of every kind, installs hooks, and resumes a fiber that is suspended in a try.
fn interrupted_code() -> impl Fn() {
    let throws = Vec::from_iter(JUMPING_MODELS.iter().copied().map(stepped::throws));
    let fiber = RefCell::new(Coroutine::<(), (), ()>::new(|yielder, ()| {
        loop {
            catch(|| yielder.suspend(())).unwrap();
        }
    }));
    // The fiber is never unwound, since that would need its chain.
    let (fiber, chain) = (&*Box::leak(Box::new(fiber)), Chain::new());
    move || {
        throws.iter().for_each(|throws| throws());
        with_hooks(&NoHooks, || catch(|| {})).unwrap();
        // SAFETY: the fiber's chain is current exactly while its stack runs.
        unsafe { with_chain(&chain, || fiber.borrow_mut().resume(())) };
    }
}

/// Catches in `model` what a helper throws through a cleanup of each model.
fn handler(model: Model) -> impl Fn(usize) {
    let frames = Frames::new(model);
    let all = Vec::from_iter(JUMPING_MODELS.iter().copied().map(Frames::new));
    move |_| {
        for inner in &all {
            let caught = frames.catch_one(|| inner.with_cleanup(|| throw(ONE), || {}));
            assert_eq!(caught, Err(ONE));
        }
        assert_eq!(catch(|| frames.throw(TWO)), Err(TWO));
    }
}

fn check(model: Model, step: impl FnOnce(&dyn Fn(), &dyn Fn(usize)) -> usize) {
    let (body, handler) = (interrupted_code(), handler(model));
    // A first walk through a frame asks the unwinder, whose lock holds back any signal but a step's.
    body();
    // No context is to find its words left over from that.
    scribble();
    assert!(step(&body, &handler) > 1000);
}

fn a_handler_catches_at_every_instruction(model: Model) {
    check(model, stepping);
}

fn a_handler_catches_on_a_lower_stack(model: Model) {
    let stack = &mut vec![0; STACK_SIZE];
    assert!(stack.as_ptr().addr() < stack_address());
    check(model, |body, handler| stepping_on(stack, body, handler));
}

fn a_handler_catches_on_a_higher_stack(model: Model) {
    let stack = &mut [0; STACK_SIZE];
    check(model, |body, handler| stepping_on(stack, body, handler));
}

/// A `catch` on a chain of one's own looks for a limit that the throw has left.
fn a_handler_catches_as_a_limit_comes_and_goes(_: Model) {
    let (limit, chain) = (Limit::for_thread().unwrap(), Chain::new());
    // SAFETY: neither closure owns anything.
    let enter = || unsafe { limit.enter(|_| Ok(()), || {}) };
    // SAFETY: the closure owns nothing, and the chain is the handler's alone.
    let handler = |_| assert_eq!(unsafe { chain.catch::<()>(|| chain.throw(ONE)) }, Err(ONE));
    assert!(stepping(&enter, &handler) > 50);
    assert!(stepping_on(&mut [0; STACK_SIZE], &enter, &handler) > 50);
}
