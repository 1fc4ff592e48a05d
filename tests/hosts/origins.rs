//! Telling a first throw from a rethrow.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering};

use cranelift_sjlj::runtime::abi::{HookTable, symbol};
use cranelift_sjlj::runtime::jit::Code;
use cranelift_sjlj::runtime::{self, Chain, Exception, ExceptionKind, OwnedException, helpers};
use cranelift_sjlj::runtime::{set_first_throw_hook, set_throw_hook};
use cranelift_sjlj::{Config, Model};

use crate::frames::{Frames, ONE, TWO, catch, throw, throwing};
use crate::jit::{Program, module};
use crate::kinds::{Foreign, Rethrowers, expect_the_panic, panic_in_a_helper};
use crate::owned::{catch_owned, counted};

cases![
    cleanups_rethrow,
    a_cleanup_throws_while_another_is_in_flight,
    hosts_rethrow,
    helpers_rethrow_what_they_have_caught,
    panics_and_foreign_exceptions_start_once,
    the_hook_alone_sees_a_throw_under_its_own_handler,
    the_hook_replaces_the_exception,
    the_setters_hide_the_stand_in,
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Seen {
    First(Exception),
    Any(Exception),
}
use Seen::{Any, First};

thread_local!(static SEEN: RefCell<Vec<Seen>> = const { RefCell::new(Vec::new()) });

extern "C" fn on_first(exception: &Exception) {
    SEEN.with_borrow_mut(|seen| seen.push(First(*exception)));
}

extern "C" fn on_any(exception: &Exception) {
    SEEN.with_borrow_mut(|seen| seen.push(Any(*exception)));
}

fn set_hooks(first: bool, any: bool) -> [bool; 2] {
    // SAFETY: the hooks accept any exception.
    unsafe {
        [
            set_first_throw_hook(first.then_some(on_first)).is_some(),
            set_throw_hook(any.then_some(on_any)).is_some(),
        ]
    }
}

/// What both hooks see of `body`.
fn watch(body: impl FnOnce()) -> Vec<Seen> {
    set_hooks(true, true);
    body();
    SEEN.take()
}

/// Whether compiled code finds that it need not call the runtime for a throw.
pub fn throws_are_fast() -> bool {
    let address = Code::Jumping.symbol(symbol::HOOKS).unwrap();
    // SAFETY: that symbol is the table, which lasts as long as the process.
    let table = unsafe { &*address.cast::<HookTable<AtomicUsize>>() };
    let [active, walkers] =
        [&table.active, &table.walkers].map(|count| count.load(Ordering::Relaxed));
    active == walkers * HookTable::HIGH_UNIT
}

fn rethrowers(model: Model) -> Rethrowers {
    Rethrowers::new(Config::default().model(model))
}

fn cleanups_rethrow(model: Model) {
    let frames = rethrowers(model);
    let body = || frames.clean_up(|| frames.clean_up(|| throw(ONE), || ()), || ());
    let seen = watch(|| assert_eq!(catch(body), Err(ONE)));
    assert_eq!(seen, [First(ONE), Any(ONE), Any(ONE), Any(ONE)]);
}

/// Even one with the same three words.
fn a_cleanup_throws_while_another_is_in_flight(model: Model) {
    let frames = rethrowers(model);
    for other in [TWO, ONE] {
        let inner = || frames.clean_up(|| throw(other), || ());
        let cleanup = || assert_eq!(catch(inner), Err(other));
        let seen =
            watch(|| assert_eq!(catch(|| frames.clean_up(|| throw(ONE), cleanup)), Err(ONE)));
        let nested = [First(other), Any(other), Any(other)];
        assert_eq!(
            seen,
            [&[First(ONE), Any(ONE)][..], &nested, &[Any(ONE)]].concat()
        );
    }
}

fn hosts_rethrow(model: Model) {
    let (frames, chain) = (Frames::new(model), Chain::new());
    // SAFETY: the closures own nothing, and only this stack uses the chain.
    let seen = watch(|| unsafe {
        assert_eq!(frames.catch_one(|| runtime::rethrow(ONE)), Err(ONE));
        assert_eq!(chain.catch::<()>(|| chain.rethrow(TWO)), Err(TWO));
        assert_eq!(chain.catch::<()>(|| chain.throw(TWO)), Err(TWO));
    });
    assert_eq!(seen, [Any(ONE), Any(TWO), First(TWO), Any(TWO)]);
}

fn helpers_rethrow_what_they_have_caught(model: Model) {
    /// An error type of the program's own, which may replace the exception.
    struct Failure(OwnedException, Option<Exception>);
    impl From<Failure> for Exception {
        fn from(Failure(passing, replacement): Failure) -> Self {
            replacement.unwrap_or(passing.into())
        }
    }
    helpers! {
        fn fail(error: &Make<'_>) -> Result<(), Failure> {
            Err(error())
        }
    }
    type Make<'a> = &'a dyn Fn() -> Failure;

    let frames = Frames::new(model);
    let caught = || catch_owned(|| frames.throw(ONE)).unwrap_err();
    // SAFETY: the closure owns nothing.
    let seen_in = |error: Make| watch(|| _ = catch_owned(|| unsafe { fail(&error) }));
    let (first, passed_on) = ([First(ONE), Any(ONE)], [First(ONE), Any(ONE), Any(ONE)]);
    assert_eq!(seen_in(&|| Failure(caught(), None)), passed_on);
    let replaced = [first, [First(TWO), Any(TWO)]].concat();
    assert_eq!(seen_in(&|| Failure(caught(), Some(TWO))), replaced);

    // The same words are a new exception, whatever was converted before.
    let _: Exception = caught().into();
    SEEN.take();
    assert_eq!(seen_in(&|| Failure(ONE.into(), None)), first);

    let owned = || catch_owned(|| throwing::<()>(|| Err(counted(1, 9).into()))).unwrap_err();
    let seen = seen_in(&|| Failure(owned(), None));
    assert!(matches!(seen[..], [First(_), Any(_), Any(_)]), "{seen:?}");

    let unwinding = |error: &dyn Fn() -> OwnedException| {
        watch(|| assert_eq!(catch(|| throwing::<()>(|| error().unwind())), Err(ONE)))
    };
    assert_eq!(unwinding(&caught), passed_on);
    assert_eq!(unwinding(&|| ONE.into()), first);
    assert_eq!(seen_in(&|| caught().unwind()), passed_on);
    // This one has met a `catch_owned` without ever being thrown.
    let unthrown = || catch_owned(|| OwnedException::from(ONE).unwind()).unwrap_err();
    assert_eq!(seen_in(&|| Failure(unthrown(), None)), first);
}

fn panics_and_foreign_exceptions_start_once(model: Model) {
    let (frames, foreign) = (rethrowers(model), Foreign::new());
    let twice = |body: &dyn Fn()| frames.clean_up(|| frames.clean_up(body, || ()), || ());

    let seen = watch(|| expect_the_panic(|| twice(&panic_in_a_helper)));
    let First(panic) = seen[0] else {
        panic!("{seen:?}")
    };
    assert_eq!(panic.kind(), ExceptionKind::Panic);
    assert_eq!(seen[1..], [Any(panic); 3]);

    // The raise itself is no throw of ours.
    let seen = watch(|| foreign.expect(|| twice(&|| foreign.raise())));
    let First(raised) = seen[0] else {
        panic!("{seen:?}")
    };
    assert_eq!(raised.kind(), ExceptionKind::Foreign);
    assert_eq!(seen[1..], [Any(raised); 2]);
}

fn the_hook_alone_sees_a_throw_under_its_own_handler(model: Model) {
    let throws = include_str!("clif/own_handler.clif");
    let rethrows = throws.replace("sjlj_throw", "sjlj_rethrow");
    let thrown = Exception::new(1, [5, 5]);
    for (source, first) in [(throws, &[First(thrown)][..]), (&rethrows, &[])] {
        let program = Program::new(module(Config::default().model(model), &[], &[]), &[source]);
        assert!(model != Model::Direct || program.stats.local_throws == 2);
        // SAFETY: this is its signature.
        let function: extern "C" fn(u64) -> u64 = unsafe { program.function("throw_one") };
        set_hooks(true, false);
        assert_eq!((function(5), &SEEN.take()[..]), (105, first));
        set_hooks(false, true);
        assert_eq!((function(5), SEEN.take()), (105, vec![Any(thrown)]));
    }
}

fn the_hook_replaces_the_exception(model: Model) {
    extern "C" fn replace(exception: &Exception) {
        if *exception == TWO {
            throw(ONE);
        }
    }
    let frames = Frames::new(model);
    set_hooks(false, true);
    // SAFETY: the hook accepts any exception, and owns nothing.
    unsafe { set_first_throw_hook(Some(replace)) };
    assert_eq!(frames.catch_one(|| frames.throw(TWO)), Err(ONE));
    assert_eq!(SEEN.take(), [Any(ONE)]);
}

fn the_setters_hide_the_stand_in(_: Model) {
    let states = [[false, false], [true, false], [false, true], [true, true]];
    for before in states {
        for after @ [first, any] in states {
            set_hooks(before[0], before[1]);
            assert_eq!(set_hooks(first, any), before);
            assert_eq!(throws_are_fast(), after == [false, false]);
            assert_eq!(catch(|| throw(ONE)), Err(ONE));
            let expected = [first.then_some(First(ONE)), any.then_some(Any(ONE))];
            assert_eq!(SEEN.take(), Vec::from_iter(expected.into_iter().flatten()));
        }
    }
}
