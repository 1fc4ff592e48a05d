//! `catch`, `throwing` and `throw` among generated frames, and panics.

use std::backtrace::Backtrace;
use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;

use cranelift_sjlj::Model;
use cranelift_sjlj::runtime::Exception;

use crate::frames::{Frames, ONE, TWO, catch, chain_head, throw, throwing};

cases![
    each_catcher_gets_each_throw,
    hosts_and_generated_code_nest,
    throwing_drops_values_first,
    cleanup_throws_and_catches,
    cleanup_replaces_the_exception,
    panic_in_a_helper,
    panic_in_the_closure,
    panic_crosses_nested_catches,
    handler_swallows_a_panic,
    a_throw_skips_no_panic_guard,
    forged_passengers_are_ordinary,
];

fn each_catcher_gets_each_throw(model: Model) {
    let frames = Frames::new(model);
    let throwers: [&dyn Fn(Exception); 3] =
        [&|e| frames.throw(e), &throw, &|e| throwing(|| Err(e))];
    for thrower in throwers {
        for thrown in [ONE, TWO, Exception::new(0, [0, 0])] {
            let body = || thrower(thrown);
            // The outer result is the host's, and the inner one the generated frame's.
            let caught_if = |matches| {
                if matches {
                    Ok(Err(thrown))
                } else {
                    Err(thrown)
                }
            };
            assert_eq!(catch(body), Err(thrown));
            assert_eq!(frames.catch_all(body), Err(thrown));
            assert_eq!(catch(|| frames.catch_one(body)), caught_if(thrown == ONE));
            assert_eq!(
                catch(|| frames.catch_all_but_one(body)),
                caught_if(thrown != ONE)
            );
            assert_eq!(chain_head(), 0);
        }
    }
    assert_eq!(catch(|| frames.catch_all(|| ())), Ok(Ok(())));
    assert_eq!(chain_head(), 0);
}

fn hosts_and_generated_code_nest(model: Model) {
    /// Each level is a generated frame around a helper, which counts itself in the payload.
    fn descend(frames: Frames, depth: usize) {
        frames.pass(|| {
            throwing(|| {
                let inner = if depth == 0 {
                    Err(TWO)
                } else {
                    catch(|| descend(frames, depth - 1))
                };
                inner.map_err(|e| Exception::new(e.tag, [e.payload[0] + 1, depth]))
            })
        });
    }
    let frames = Frames::new(model);
    for depth in [0, 1, 2, 500] {
        let expected = Exception::new(2, [TWO.payload[0] + depth + 1, depth]);
        assert_eq!(catch(|| descend(frames, depth)), Err(expected));
        assert_eq!(chain_head(), 0);
    }
}

fn throwing_drops_values_first(model: Model) {
    let frames = Frames::new(model);
    let shared = Rc::new(());
    let owners_in_cleanup = Cell::new(0);
    let helper = || {
        let captured = Rc::clone(&shared);
        throwing(move || {
            let _owned = [Rc::clone(&captured), Rc::clone(&captured)];
            catch(|| frames.throw(ONE))?;
            unreachable!()
        })
    };
    let cleanup = || owners_in_cleanup.set(Rc::strong_count(&shared));
    assert_eq!(
        frames.catch_one(|| frames.with_cleanup(helper, cleanup)),
        Err(ONE)
    );
    assert_eq!(owners_in_cleanup.get(), 1);

    let returned = catch(|| Rc::clone(&shared));
    assert_eq!(Rc::strong_count(&shared), 2);
    drop(returned);
    assert_eq!(Rc::strong_count(&shared), 1);
}

fn cleanup_throws_and_catches(model: Model) {
    let frames = Frames::new(model);
    let inner = RefCell::new(Vec::new());
    let cleanup = || {
        let caught = frames.catch_all(|| frames.with_cleanup(|| throw(TWO), || ()));
        inner.borrow_mut().push(caught);
    };
    let body = || frames.with_cleanup(|| frames.with_cleanup(|| throw(ONE), cleanup), cleanup);
    assert_eq!(frames.catch_one(body), Err(ONE));
    assert_eq!(*inner.borrow(), [Err(TWO), Err(TWO)]);
}

/// The new exception has a nearer handler than the one that the first was on its way to.
fn cleanup_replaces_the_exception(model: Model) {
    let frames = Frames::new(model);
    let cleanups = Cell::new(0);
    let replace = || frames.with_cleanup(|| throw(TWO), || throw(ONE));
    let body = || frames.with_cleanup(replace, || cleanups.update(|n| n + 1));
    assert_eq!(catch(|| frames.catch_one(body)), Ok(Err(ONE)));
    assert_eq!((cleanups.get(), chain_head()), (1, 0));
}

/// Panics without printing.
pub fn panic_with<T>(value: u32) -> T {
    resume_unwind(Box::new(value))
}

pub fn panic_of<T>(body: impl FnOnce() -> T) -> Option<u32> {
    catch_unwind(AssertUnwindSafe(body))
        .err()?
        .downcast_ref()
        .copied()
}

fn panic_in_a_helper(model: Model) {
    let frames = Frames::new(model);
    let shared = Rc::new(());
    let cleaned = Cell::new(false);
    let helper = || {
        throwing(|| {
            let _owned = Rc::clone(&shared);
            panic_with(7)
        })
    };
    let body = || frames.with_cleanup(|| frames.pass(helper), || cleaned.set(true));
    assert_eq!(panic_of(|| catch(body)), Some(7));
    assert!(cleaned.get());
    assert_eq!((Rc::strong_count(&shared), chain_head()), (1, 0));
}

fn panic_in_the_closure(model: Model) {
    let frames = Frames::new(model);
    let result = frames.catch_one(|| {
        let before = chain_head();
        assert_eq!(panic_of(|| catch(|| panic_with::<()>(8))), Some(8));
        assert_eq!(chain_head(), before);
        frames.throw(ONE);
    });
    assert_eq!(result, Err(ONE));
}

fn panic_crosses_nested_catches(model: Model) {
    fn descend(frames: Frames, depth: u32, cleanups: &Cell<u32>) {
        let inner = || {
            if depth == 0 {
                panic_with(9)
            } else {
                descend(frames, depth - 1, cleanups)
            }
        };
        frames.with_cleanup(|| throwing(|| catch(inner)), || cleanups.update(|n| n + 1));
    }
    let (frames, cleanups) = (Frames::new(model), Cell::new(0));
    assert_eq!(
        panic_of(|| catch(|| descend(frames, 19, &cleanups))),
        Some(9)
    );
    assert_eq!((cleanups.get(), chain_head()), (20, 0));
}

/// A catch-all sees a panic as an exception. Throwing that again resumes the panic, but only once.
fn handler_swallows_a_panic(model: Model) {
    let frames = Frames::new(model);
    let swallowed = frames
        .catch_all(|| throwing(|| panic_with(10)))
        .unwrap_err();
    assert_eq!(swallowed.tag, u32::MAX);
    assert_eq!(panic_of(|| catch(|| frames.throw(swallowed))), Some(10));
    assert_eq!(catch(|| frames.throw(swallowed)), Err(swallowed));
}

/// The first safety rule binds `catch` too: it puts no `catch_unwind` between itself and its body.
fn a_throw_skips_no_panic_guard(_: Model) {
    let guards = || {
        let frames = Backtrace::force_capture().to_string();
        let (skipped, _) = frames.split_once("catch_exceptions").unwrap();
        skipped.matches("catch_unwind").count()
    };
    assert_ne!(catch(|| catch_unwind(guards).unwrap()), Ok(0));
    assert_eq!(catch(guards), Ok(0));
}

/// The words of a foreign exception or a panic, with no such thing behind them.
fn forged_passengers_are_ordinary(model: Model) {
    let frames = Frames::new(model);
    for mark in [b"SJLJFRGN", b"SJLJPANC"] {
        for word in [0, 8, usize::MAX] {
            let forged = Exception::new(u32::MAX, [word, usize::from_be_bytes(*mark)]);
            let cleanups = Cell::new(0);
            let helper = || frames.pass(|| throwing(|| Err(forged)));
            let body = || frames.with_cleanup(helper, || cleanups.update(|n| n + 1));
            assert_eq!(catch(body), Err(forged));
            assert_eq!(frames.catch_all(body), Err(forged));
            assert_eq!((cleanups.get(), chain_head()), (2, 0));
        }
    }
}
