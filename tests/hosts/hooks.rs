//! The three hooks.

use std::cell::{Cell, RefCell};

use cranelift_sjlj::runtime::{Exception, set_jump_hook, set_throw_hook, set_uncaught_hook};
use cranelift_sjlj::{Config, Model};

use crate::frames::{Frames, ONE, TWO, catch, chain_head, stack_address, throw};
use crate::jit::{Program, module};

cases![
    throw_hook_sees_throws_and_rethrows,
    jump_hook_is_told_the_frame,
    hooks_see_a_throw_under_its_own_handler,
    hook_replaces_the_exception,
    hook_replaces_a_throw_under_its_own_handler,
    hook_throws_and_catches,
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Hook {
    Throw,
    Jump,
}

#[derive(Clone, Copy)]
struct Call {
    hook: Hook,
    exception: Exception,
    /// Where the hook itself ran.
    stack: usize,
    frame: usize,
}

/// What a hook does besides recording its call.
type Reaction = &'static dyn Fn(Hook, Exception);

thread_local! {
    static CALLS: RefCell<Vec<Call>> = const { RefCell::new(Vec::new()) };
    static REACTION: Cell<Option<Reaction>> = const { Cell::new(None) };
}

fn record(hook: Hook, exception: Exception, frame: usize) {
    let stack = stack_address();
    CALLS.with_borrow_mut(|calls| {
        calls.push(Call {
            hook,
            exception,
            stack,
            frame,
        })
    });
    if let Some(react) = REACTION.get() {
        react(hook, exception);
    }
}

extern "C" fn on_throw(exception: &Exception) {
    record(Hook::Throw, *exception, 0);
}

extern "C" fn on_jump(exception: &Exception, frame: *const u8) {
    record(Hook::Jump, *exception, frame as usize);
}

/// The calls of these hooks while `body` runs.
fn watch(hooks: &[Hook], body: impl FnOnce()) -> Vec<Call> {
    let (throw, jump) = (hooks.contains(&Hook::Throw), hooks.contains(&Hook::Jump));
    // SAFETY: the hooks accept any exception, and own nothing when they throw.
    unsafe {
        assert!(set_throw_hook(throw.then_some(on_throw)).is_none());
        assert!(set_jump_hook(jump.then_some(on_jump)).is_none());
        body();
        assert_eq!(set_throw_hook(None).is_some(), throw);
        assert_eq!(set_jump_hook(None).is_some(), jump);
    }
    assert_eq!(chain_head(), 0);
    REACTION.set(None);
    CALLS.take()
}

fn react(reaction: impl Fn(Hook, Exception) + 'static) {
    REACTION.set(Some(Box::leak(Box::new(reaction))));
}

fn tags(calls: &[Call]) -> Vec<(Hook, u32)> {
    calls
        .iter()
        .map(|call| (call.hook, call.exception.tag))
        .collect()
}

/// A frame that only passes the exception on is not a rethrow.
fn throw_hook_sees_throws_and_rethrows(model: Model) {
    let frames = Frames::new(model);
    let thrower_stack = Cell::new(0);
    let thrower = || {
        thrower_stack.set(stack_address());
        frames.throw(TWO);
    };
    let body = || frames.with_cleanup(|| frames.pass(|| frames.pass(thrower)), || ());
    let calls = watch(&[Hook::Throw], || assert_eq!(catch(body), Err(TWO)));
    let [throw, rethrow] = calls[..] else {
        panic!("{:?}", tags(&calls))
    };
    assert_eq!((throw.exception, rethrow.exception), (TWO, TWO));
    assert!(throw.stack < thrower_stack.get());
}

fn jump_hook_is_told_the_frame(model: Model) {
    let frames = Frames::new(model);
    let (outer, middle, inner) = (stack_address(), Cell::new(0), Cell::new(0));
    let thrower = || {
        inner.set(stack_address());
        frames.throw(ONE);
    };
    let body = || {
        middle.set(stack_address());
        frames.with_cleanup(thrower, || ());
    };
    let calls = watch(&[Hook::Jump], || {
        assert_eq!(frames.catch_one(body), Err(ONE))
    });
    let [cleanup, handler] = calls[..] else {
        panic!("{:?}", tags(&calls))
    };
    assert_eq!((cleanup.exception, handler.exception), (ONE, ONE));
    let upwards = [
        cleanup.stack,
        inner.get(),
        cleanup.frame,
        middle.get(),
        handler.frame,
        outer,
    ];
    assert!(upwards.is_sorted(), "{upwards:x?}");
}

/// The two ways in `own_handler.clif` to throw tag 1 with the payload 5.
fn own_handlers(model: Model) -> [Box<dyn Fn() -> u64>; 2] {
    let module = module(Config::default().model(model), &[], &[]);
    let program = Program::new(module, &[include_str!("clif/own_handler.clif")]);
    assert!(model != Model::Direct || program.stats.local_throws == 2);
    // SAFETY: these are the file's signatures.
    let (constant, variable): (extern "C" fn(u64) -> u64, extern "C" fn(u32, u64) -> u64) =
        unsafe { (program.function("throw_one"), program.function("throw_any")) };
    [
        Box::new(move || constant(5)),
        Box::new(move || variable(1, 5)),
    ]
}

fn hooks_see_a_throw_under_its_own_handler(model: Model) {
    for function in own_handlers(model) {
        for hooks in [
            &[][..],
            &[Hook::Throw],
            &[Hook::Jump],
            &[Hook::Throw, Hook::Jump],
        ] {
            let calls = watch(hooks, || assert_eq!(function(), 105));
            assert!(
                calls.iter().map(|call| &call.hook).eq(hooks),
                "{:?}",
                tags(&calls)
            );
            assert!(
                calls
                    .iter()
                    .all(|call| call.exception == Exception::new(1, [5, 5]))
            );
        }
    }
}

fn replace(hook: Hook, tag: u32, replacement: Exception) {
    react(move |running, exception| {
        if (running, exception.tag) == (hook, tag) {
            throw(replacement);
        }
    });
}

fn hook_replaces_the_exception(model: Model) {
    let frames = Frames::new(model);
    for hook in [Hook::Throw, Hook::Jump] {
        // The frame that would have caught the first exception passes the second on.
        replace(hook, 1, TWO);
        watch(&[hook], || {
            assert_eq!(catch(|| frames.catch_one(|| throw(ONE))), Err(TWO))
        });

        // It catches the second, after its cleanup has run once.
        replace(hook, 2, ONE);
        let cleanups = Cell::new(0);
        let body = || frames.with_cleanup(|| throw(TWO), || cleanups.update(|n| n + 1));
        let calls = watch(&[hook], || {
            assert_eq!(catch(|| frames.catch_one(body)), Ok(Err(ONE)))
        });
        assert_eq!(tags(&calls), [(hook, 2), (hook, 1), (hook, 1)]);
        assert_eq!(cleanups.get(), 1);
    }
}

fn hook_replaces_a_throw_under_its_own_handler(model: Model) {
    for function in own_handlers(model) {
        for hook in [Hook::Throw, Hook::Jump] {
            replace(hook, 1, Exception::new(3, [6, 0]));
            watch(&[hook], || assert_eq!(function(), 306));
            replace(hook, 1, TWO);
            watch(&[hook], || assert_eq!(catch(&function), Err(TWO)));
        }
    }
}

fn hook_throws_and_catches(model: Model) {
    let frames = Frames::new(model);
    react(move |_, exception| {
        if exception == ONE {
            assert_eq!(frames.catch_all(|| frames.throw(TWO)), Err(TWO));
        }
    });
    let (throw, jump) = (Hook::Throw, Hook::Jump);
    let calls = watch(&[throw, jump], || {
        assert_eq!(frames.catch_one(|| frames.throw(ONE)), Err(ONE))
    });
    assert_eq!(
        tags(&calls),
        [
            (throw, 1),
            (throw, 2),
            (jump, 2),
            (jump, 1),
            (throw, 2),
            (jump, 2)
        ]
    );
}

/// Ends the process: the uncaught hook throws another exception, and returns from that one.
pub fn nothing_catches(model: Model) {
    extern "C" fn on_uncaught(exception: &Exception) {
        println!("hook: {}", exception.tag);
        if *exception == TWO {
            throw(Exception::new(77, [0, 0]));
        }
    }
    let frames = Frames::new(model);
    // SAFETY: the hook accepts any exception, and owns nothing.
    assert!(unsafe { set_uncaught_hook(Some(on_uncaught)) }.is_none());
    frames.with_cleanup(|| frames.pass(|| frames.throw(TWO)), || println!("cleanup"));
}
