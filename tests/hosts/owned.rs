//! Exceptions that own a Rust value, which must be dropped exactly once.

use std::cell::RefCell;
use std::error::Error;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fmt, io, thread};

use anyhow::Context;
use cranelift_sjlj::Model;
use cranelift_sjlj::runtime::{self, Chain, Exception, OwnedException, helpers};

use crate::frames::{Frames, ONE, TWO, catch, throwing};

cases![
    taken_back_by_type,
    dropped_where_it_is_caught,
    passed_on_intact,
    copies_and_forgeries_own_nothing,
    handlers_release_values_and_panics,
    the_words_of_a_panic_convert_to_its_owner,
    taken_once_among_threads,
    a_destructor_may_throw_and_catch,
    errors_keep_their_type_and_message,
    plain_exceptions_are_unchanged,
];

unsafe extern "C" {
    safe fn sjlj_release(tag: u32, first: usize, second: usize);
}

fn release(Exception { tag, payload }: Exception) {
    sjlj_release(tag, payload[0], payload[1]);
}

/// Counts its drops in this process, which has one test.
#[derive(Debug)]
pub struct Counted(pub Box<u64>);

static DROPS: AtomicUsize = AtomicUsize::new(0);

impl Drop for Counted {
    fn drop(&mut self) {
        DROPS.fetch_add(1, Relaxed);
    }
}

/// Since the last call.
pub fn drops() -> usize {
    DROPS.swap(0, Relaxed)
}

pub fn counted(tag: u32, number: u64) -> OwnedException {
    OwnedException::new(tag, Counted(Box::new(number)))
}

pub fn number_in(exception: &OwnedException) -> Option<u64> {
    exception.downcast_ref().map(|Counted(number)| **number)
}

/// Under the contract of `frames`.
pub fn catch_owned<T>(body: impl FnOnce() -> T) -> Result<T, OwnedException> {
    // SAFETY: that contract.
    unsafe { runtime::catch_owned(body) }
}

fn fail(tag: u32, number: u64) {
    throwing(|| Err(counted(tag, number).into()))
}

fn taken_back_by_type(model: Model) {
    let frames = Frames::new(model);
    let body = || frames.with_cleanup(|| frames.pass(|| fail(2, 42)), || assert_eq!(drops(), 0));
    let caught = catch_owned(body).unwrap_err();
    assert_eq!((caught.tag(), caught.downcast_ref::<u64>()), (2, None));
    let value: Counted = caught.downcast::<u64>().unwrap_err().downcast().unwrap();
    assert_eq!((*value.0, drops()), (42, 0));
    drop(value);
    assert_eq!(drops(), 1);

    let chain = Chain::new();
    // SAFETY: only this stack uses the chain, and the closure owns nothing.
    let caught = unsafe { chain.catch_owned::<()>(|| chain.throw(counted(3, 43).into())) };
    assert_eq!(number_in(&caught.unwrap_err()), Some(43));
    assert_eq!(drops(), 1);
}

fn dropped_where_it_is_caught(model: Model) {
    let frames = Frames::new(model);
    let fails = || catch_owned(|| frames.pass(|| fail(2, 0)));
    assert!(fails().is_err());
    assert_eq!(drops(), 1);

    let in_anyhow = (|| anyhow::Ok(fails()?))().unwrap_err();
    let in_box = (|| Ok::<_, Box<dyn Error>>(fails()?))().unwrap_err();
    assert!(in_anyhow.is::<OwnedException>() && in_box.is::<OwnedException>());
    assert_eq!(drops(), 0);
    drop((in_anyhow, in_box));
    assert_eq!(drops(), 2);

    drop(counted(2, 0));
    assert_eq!(drops(), 1);
}

fn passed_on_intact(model: Model) {
    type Seen = RefCell<Vec<Exception>>;
    helpers! {
        fn descend(frames: &Frames, depth: u32, seen: &Seen) -> Result<(), OwnedException> {
            let depth = depth.checked_sub(1).ok_or_else(|| counted(2, 7))?;
            // SAFETY: the closures own nothing.
            let caught = catch_owned(|| frames.pass(|| unsafe { descend(frames, depth, seen) }));
            caught.inspect_err(|error| seen.borrow_mut().push(*error.as_exception()))?;
            unreachable!("it throws")
        }
    }
    let (frames, seen) = (Frames::new(model), Seen::default());
    // SAFETY: the closure owns nothing.
    let caught = catch_owned(|| unsafe { descend(&frames, 5, &seen) }).unwrap_err();
    assert_eq!(seen.take(), [*caught.as_exception(); 5]);
    assert_eq!((number_in(&caught), drops()), (Some(7), 0));

    // A plain `catch` passes the words on, and so does a handler that changes the tag.
    let words: Exception = caught.into();
    let retagged = || frames.throw(Exception { tag: 9, ..words });
    let caught = catch_owned(|| throwing(|| catch(retagged))).unwrap_err();
    assert_eq!((caught.tag(), number_in(&caught), drops()), (9, Some(7), 0));
}

fn copies_and_forgeries_own_nothing(model: Model) {
    let frames = Frames::new(model);
    let words = frames.catch_one(|| fail(1, 5)).unwrap_err();
    let rethrow = |words| catch_owned(|| frames.throw(words)).unwrap_err();
    let [ticket, mark] = words.payload;
    for payload in [
        [ticket + 1, mark],
        [usize::MAX, mark],
        [ticket, 0],
        [mark, ticket],
    ] {
        assert_eq!(number_in(&rethrow(Exception::new(1, payload))), None);
    }
    let (first, second) = (rethrow(words), rethrow(words));
    assert_eq!([&first, &second].map(number_in), [Some(5), None]);
    release(words);
    assert_eq!(drops(), 0);
    drop((first, second));
    assert_eq!(drops(), 1);

    // Old words never come to stand for a newer value.
    let newer = frames.catch_one(|| fail(1, 6)).unwrap_err();
    assert_eq!(number_in(&rethrow(words)), None);
    assert_eq!(number_in(&rethrow(newer)), Some(6));
}

fn handlers_release_values_and_panics(model: Model) {
    let frames = Frames::new(model);
    let panic = || throwing(|| std::panic::resume_unwind(Box::new(Counted(Box::new(0)))));
    for thrower in [&panic as &dyn Fn(), &|| fail(2, 0)] {
        let swallowed = frames.catch_all(thrower).unwrap_err();
        release(ONE);
        assert_eq!(drops(), 0);
        release(swallowed);
        assert_eq!(drops(), 1);
        release(swallowed);
        assert_eq!(
            (catch(|| frames.throw(swallowed)), drops()),
            (Err(swallowed), 0)
        );
    }
}

fn the_words_of_a_panic_convert_to_its_owner(model: Model) {
    let frames = Frames::new(model);
    let panic = || throwing(|| std::panic::resume_unwind(Box::new(Counted(Box::new(7)))));
    let owner = OwnedException::from(frames.catch_all(panic).unwrap_err());
    assert_eq!(drops(), 0);
    drop(owner);
    assert_eq!(drops(), 1);

    let words = frames.catch_all(panic).unwrap_err();
    let passed_on: Exception = OwnedException::from(words).into();
    assert_eq!((passed_on, drops()), (words, 0));
    let resumed = std::panic::catch_unwind(AssertUnwindSafe(|| catch(|| frames.throw(passed_on))));
    assert_eq!(*resumed.unwrap_err().downcast::<Counted>().unwrap().0, 7);
    assert_eq!(drops(), 1);

    // The ticket of an ordinary value is no panic's, and the value stays where it was.
    let value: Exception = counted(2, 9).into();
    let forged = Exception::new(words.tag, [value.payload[0], words.payload[1]]);
    assert_eq!(catch(|| frames.throw(forged)), Err(forged));
    assert_eq!(number_in(&value.into()), Some(9));
}

/// Every thread is given the words of every value, and there are more threads than shelves.
fn taken_once_among_threads(model: Model) {
    let frames = Frames::new(model);
    let throw = move |number| frames.catch_one(|| fail(1, number)).unwrap_err();
    let throwers = (0..200).map(|number| thread::spawn(move || throw(number)));
    let words: Arc<[Exception]> = throwers.map(|thread| thread.join().unwrap()).collect();
    let takers = [(); 4].map(|()| {
        let words = Arc::clone(&words);
        let take = move |&words: &Exception| number_in(&catch_owned(|| frames.throw(words)).err()?);
        thread::spawn(move || Vec::from_iter(words.iter().filter_map(take)))
    });
    let mut taken = takers.map(|thread| thread.join().unwrap()).concat();
    taken.sort();
    assert_eq!((taken, drops()), (Vec::from_iter(0..200), 200));
}

/// So no lock is held while it runs.
fn a_destructor_may_throw_and_catch(model: Model) {
    struct Finalizer(Frames);
    impl Drop for Finalizer {
        fn drop(&mut self) {
            catch_owned(|| self.0.pass(|| fail(2, 0))).unwrap_err();
        }
    }
    release(OwnedException::new(1, Finalizer(Frames::new(model))).into());
    assert_eq!(drops(), 1);
}

fn errors_keep_their_type_and_message(model: Model) {
    let frames = Frames::new(model);
    let travel = |error: OwnedException| {
        let words = error.into();
        catch_owned(|| frames.throw(words)).unwrap_err()
    };
    let cause = || io::Error::other("no disk");

    let plain = travel(OwnedException::error(2, cause()));
    assert_eq!(plain.to_string(), "no disk");
    assert!(format!("{plain:?}").contains("no disk"));
    assert!(plain.downcast::<io::Error>().is_ok());

    let boxed: Box<dyn Error + Send + Sync> = cause().into();
    let boxed = travel(OwnedException::error(2, boxed));
    assert_eq!(boxed.to_string(), "no disk");
    assert!((boxed.downcast::<Box<dyn Error + Send + Sync>>().unwrap()).is::<io::Error>());

    let wrapped = Err::<(), _>(cause()).context("cannot save").unwrap_err();
    let wrapped = anyhow::Error::from(travel(OwnedException::error(2, wrapped)));
    assert_eq!(format!("{wrapped:#}"), "cannot save: no disk");
    let wrapped: OwnedException = wrapped.downcast().unwrap();
    assert!((wrapped.downcast::<anyhow::Error>().unwrap()).is::<io::Error>());

    let value = travel(OwnedException::new(2, fmt::Alignment::Left));
    assert_eq!(
        value.to_string(),
        "exception with tag 2 (core::fmt::Alignment)"
    );
    assert!(value.source().is_none());
}

fn plain_exceptions_are_unchanged(model: Model) {
    let frames = Frames::new(model);
    let caught = catch_owned(|| frames.throw(TWO)).unwrap_err();
    assert_eq!(caught.to_string(), TWO.to_string());
    assert_eq!(TWO, caught.downcast::<()>().unwrap_err().into());
}
