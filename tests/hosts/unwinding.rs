//! Exceptions that leave a Rust callback.

use std::cmp::Ordering;
use std::panic::{self, AssertUnwindSafe};

use cranelift_sjlj::Model;
use cranelift_sjlj::runtime::{Chain, OwnedException};

use crate::catching::{panic_of, panic_with};
use crate::frames::{Frames, ONE, catch, chain_head, throwing};
use crate::owned::{Counted, catch_owned, counted, drops, number_in};

cases![
    up_to_a_helper,
    up_to_a_catch,
    through_nested_callbacks,
    a_panic_stays_a_panic,
    other_guards_get_the_exception,
];

/// Sorts three counted values with a comparison that calls `generated`. Nothing may be printed.
fn sort(generated: impl Fn()) {
    panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(1)
    }));
    let mut values = Vec::from([3, 1, 2].map(|number| Counted(Box::new(number))));
    values.sort_by(|_, _| {
        catch_owned(&generated).unwrap_or_else(|exception| exception.unwind());
        Ordering::Equal
    });
}

fn in_helper(body: impl FnOnce()) {
    throwing(|| {
        body();
        Ok(())
    })
}

fn up_to_a_helper(model: Model) {
    let frames = Frames::new(model);
    let caught = frames.catch_one(|| in_helper(|| sort(|| frames.throw(ONE))));
    assert_eq!((caught, drops(), chain_head()), (Err(ONE), 3, 0));

    let owned = || throwing(|| Err(counted(1, 9).into()));
    let caught = frames.catch_one(|| in_helper(|| sort(owned)));
    let caught = OwnedException::from(caught.unwrap_err());
    assert_eq!((number_in(&caught), drops()), (Some(9), 3));
    assert!(!std::thread::panicking());
}

fn up_to_a_catch(model: Model) {
    let (frames, chain) = (Frames::new(model), Chain::new());
    // It passes a plain `catch`, as any unwinding does.
    let caught = catch_owned(|| catch(|| sort(|| frames.throw(ONE)))).unwrap_err();
    assert_eq!(*caught.as_exception(), ONE);
    assert_eq!((drops(), chain_head()), (3, 0));

    // SAFETY: nothing is thrown on this chain.
    let caught = unsafe { chain.catch_owned(|| sort(|| counted(2, 9).unwind())) }.unwrap_err();
    assert_eq!((caught.tag(), number_in(&caught)), (2, Some(9)));
    assert_eq!((drops(), chain.is_empty()), (3, true));
}

fn through_nested_callbacks(model: Model) {
    fn descend(frames: Frames, depth: u32) {
        frames.pass(|| match depth {
            0 => throwing(|| Err(counted(2, 9).into())),
            _ => in_helper(|| sort(|| descend(frames, depth - 1))),
        })
    }
    let frames = Frames::new(model);
    let caught = catch_owned(|| descend(frames, 10)).unwrap_err();
    assert_eq!((number_in(&caught), drops()), (Some(9), 30));
}

fn a_panic_stays_a_panic(model: Model) {
    let frames = Frames::new(model);
    let broken = || frames.pass(|| in_helper(|| panic_with(4)));
    let run = || catch_owned(|| frames.pass(|| in_helper(|| sort(broken))));
    assert_eq!((panic_of(run), drops()), (Some(4), 3));
}

fn other_guards_get_the_exception(model: Model) {
    let frames = Frames::new(model);
    let stopped = panic::catch_unwind(AssertUnwindSafe(|| sort(|| frames.throw(ONE))));
    let payload = stopped.unwrap_err();
    let exception: &OwnedException = payload.downcast_ref().unwrap();
    assert_eq!(*exception.as_exception(), ONE);
    // As a thread pool does, when it passes a worker's panic on.
    let caught = catch_owned::<()>(|| panic::resume_unwind(payload)).unwrap_err();
    assert_eq!(*caught.as_exception(), ONE);
}
