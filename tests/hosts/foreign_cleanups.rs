//! Cleanups in JIT code that run for a panic which nothing has converted.
#![cfg_attr(
    windows,
    allow(dead_code, reason = "there the first such cleanup stops the process")
)]

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use cranelift_sjlj::runtime::abi::UNWIND_MARK;
use cranelift_sjlj::runtime::{self, Exception, ExceptionKind, Hooks};
use cranelift_sjlj::{Config, Model};

use crate::cases::JUMPING_MODELS;
use crate::frames::{Frames, ONE, catch, chain_head, throw};
use crate::jit::{Program, module};

#[cfg(not(windows))]
cases!(
    they_run_in_order_among_the_drops,
    frames_of_every_model_mix,
    a_cleanup_can_unwind_and_throw_inside_itself,
    a_deep_stack_is_unwound,
    only_the_jump_hook_sees_it,
    a_matcher_cannot_catch_it,
    its_mark_means_nothing_with_another_tag,
);
#[cfg(windows)]
cases!(its_mark_means_nothing_with_another_tag);

#[cfg(not(windows))]
stopping! {
    a_cleanup_throws => "did not throw both of its words on",
    a_cleanup_suspends => "did not throw both of its words on",
}
#[cfg(windows)]
stopping! {
    they_run_in_order_among_the_drops => "would skip a cleanup",
}

fn panic_with(number: i32) {
    resume_unwind(Box::new(number));
}

/// The number of the panic that leaves `body`, which must leave the chain as it was.
fn unwound(body: impl FnOnce()) -> i32 {
    let head = chain_head();
    let panic = catch_unwind(AssertUnwindSafe(body)).unwrap_err();
    assert_eq!(chain_head(), head);
    *panic.downcast().unwrap()
}

fn they_run_in_order_among_the_drops(model: Model) {
    struct Noting<'a>(&'a dyn Fn());
    impl Drop for Noting<'_> {
        fn drop(&mut self) {
            self.0();
        }
    }
    let (frames, trace) = (Frames::new(model), RefCell::new(String::new()));
    let note = |event| trace.borrow_mut().push(event);
    let inner = || {
        let _dropped = Noting(&|| note('b'));
        _ = frames.catch_all(|| frames.with_cleanup(|| panic_with(7), || note('a')));
    };
    assert_eq!(unwound(|| frames.with_cleanup(inner, || note('c'))), 7);
    assert_eq!(*trace.borrow(), "abc");
}

fn frames_of_every_model_mix(model: Model) {
    let (outer, count) = (Frames::new(model), Cell::new(0));
    let step = |expected| assert_eq!(count.replace(expected + 1), expected);
    for &other in JUMPING_MODELS {
        let inner = Frames::new(other);
        let body = || inner.with_cleanup(|| panic_with(7), || step(0));
        assert_eq!(unwound(|| outer.with_cleanup(body, || step(1))), 7);
        assert_eq!(count.take(), 2);
    }
}

fn a_cleanup_can_unwind_and_throw_inside_itself(model: Model) {
    let (frames, count) = (Frames::new(model), Cell::new(0));
    let counted = || count.set(count.get() + 1);
    let cleanup = || {
        assert_eq!(
            unwound(|| frames.with_cleanup(|| panic_with(8), counted)),
            8
        );
        assert_eq!(
            catch(|| frames.with_cleanup(|| throw(ONE), counted)),
            Err(ONE)
        );
    };
    assert_eq!(
        unwound(|| frames.with_cleanup(|| panic_with(7), cleanup)),
        7
    );
    assert_eq!(count.get(), 2);
}

fn a_deep_stack_is_unwound(model: Model) {
    fn descend(frames: Frames, depth: u32, count: &Cell<u32>) {
        let deeper = || match depth {
            0 => panic_with(7),
            _ => descend(frames, depth - 1, count),
        };
        frames.with_cleanup(deeper, || assert_eq!(count.replace(depth + 1), depth));
    }
    let count = Cell::new(0);
    assert_eq!(unwound(|| descend(Frames::new(model), 2000, &count)), 7);
    assert_eq!(count.get(), 2001);
}

fn only_the_jump_hook_sees_it(model: Model) {
    struct Seen(RefCell<Vec<ExceptionKind>>);
    impl Hooks for Seen {
        fn throw(&self, _: &Exception) {
            unreachable!("nothing is thrown");
        }
        fn jump(&self, exception: &Exception, _: *const u8) {
            self.0.borrow_mut().push(exception.kind());
        }
    }
    let (frames, seen) = (Frames::new(model), Seen(RefCell::default()));
    let body = || frames.pass(|| frames.with_cleanup(|| panic_with(7), || {}));
    unwound(|| runtime::with_hooks(&seen, body));
    assert_eq!(*seen.0.borrow(), [ExceptionKind::Foreign]);
}

extern "C-unwind" fn panics() {
    panic_with(7);
}

fn a_matcher_cannot_catch_it(model: Model) {
    const SOURCE: &str = "function %guarded(i64, i64) {
        sig0 = ()
        fn0 = %sjlj_caught_tag() -> i32
        fn1 = %sjlj_rethrow(i32, i64, i64)
    block0(v0: i64, v1: i64):
        try_call_indirect v0(), sig0, block1, [ tag1: block1, tag99: block2(exn0, exn1) ]
    block1:
        return
    block2(v2: i64, v3: i64):
        v4 = call fn0()
        store v4, v1
        call fn1(v4, v2, v3)
        trap user1
    }";
    extern "C" fn takes_all(_: usize, _: u32, _: u32, _: usize, _: usize) -> bool {
        true
    }
    let config = Config::default().model(model).matcher("takes_all");
    let imports = [("takes_all", takes_all as _)];
    let program = Program::new(
        module(config.spare_matcher(false), &[], &imports),
        &[SOURCE],
    );
    // SAFETY: that is its signature.
    let guarded: extern "C-unwind" fn(extern "C-unwind" fn(), &mut u32) =
        unsafe { program.function("guarded") };
    let mut tag = 0;
    assert_eq!((unwound(|| guarded(panics, &mut tag)), tag), (7, u32::MAX));
}

fn its_mark_means_nothing_with_another_tag(model: Model) {
    let (frames, forged) = (
        Frames::new(model),
        Exception::new(1, [8, UNWIND_MARK as usize]),
    );
    let body = || frames.with_cleanup(|| throw(forged), || {});
    assert_eq!(frames.catch_all(body), Err(forged));
    assert_eq!(frames.count_throws(1, body), 1);
}

fn a_cleanup_throws(model: Model) {
    let frames = Frames::new(model);
    unwound(|| _ = catch(|| frames.with_cleanup(|| panic_with(7), || throw(ONE))));
}

fn a_cleanup_suspends(model: Model) {
    const SOURCE: &str = "function %generator(i64, i64) {
        sig0 = ()
        fn0 = %sjlj_caught_tag() -> i32
        fn1 = %sjlj_rethrow(i32, i64, i64)
        fn2 = %sjlj_suspend(i64) -> i64, i64
    block0(v0: i64, v1: i64):
        try_call_indirect v0(), sig0, block1, [ tag99: block2(exn0, exn1) ]
    block1:
        return
    block2(v2: i64, v3: i64):
        v4 = call fn0()
        v5, v6 = call fn2(v1)
        call fn1(v4, v2, v3)
        trap user1
    }";
    let program = Program::new(module(Config::default().model(model), &[], &[]), &[SOURCE]);
    // SAFETY: that is its signature, and the frame has room.
    let generator: extern "C-unwind" fn(extern "C-unwind" fn(), &mut [u64; 16]) =
        unsafe { program.function("generator") };
    unwound(|| generator(panics, &mut [0; 16]));
}
