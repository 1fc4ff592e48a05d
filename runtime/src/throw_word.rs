//! The word that holds the throw hook, which is also how every throw learns of the other hooks
//! that watch it.
//!
//! Compiled code tests that word and the jump hook's, and calls the runtime only if one is set. So
//! while another hook has to see throws, and the program has no throw hook, a stand-in fills it.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::Exception;
use crate::storage::{HOOKS, MORE_HOOKS};

extern "C" fn stand_in(_: &Exception) {}

/// Sets the program's throw hook, and returns the old one.
pub(crate) fn replace_throw_hook(hook: usize) -> usize {
    MORE_HOOKS.lock.with(|()| {
        let old = programs_hook();
        publish(hook, is_needed());
        old
    })
}

/// The same for its first-throw hook.
pub(crate) fn replace_first_throw_hook(hook: usize) -> usize {
    MORE_HOOKS.lock.with(|()| {
        let old = MORE_HOOKS.first_throw.swap(hook, AcqRel);
        publish(programs_hook(), is_needed());
        old
    })
}

/// Keeps the word set while it lives. Only the first to come and the last to go take the lock.
#[cfg(feature = "std")]
pub(crate) struct Watch(());

#[cfg(feature = "std")]
impl Watch {
    pub(crate) fn new() -> Self {
        let join = |count| (count > 0).then_some(count + 1);
        if (MORE_HOOKS.scopes.fetch_update(AcqRel, Acquire, join)).is_err() {
            MORE_HOOKS.lock.with(|()| {
                // In this order, since whoever joins without the lock relies on the word.
                publish(programs_hook(), true);
                MORE_HOOKS.scopes.fetch_add(1, AcqRel);
            });
        }
        Self(())
    }
}

#[cfg(feature = "std")]
impl Drop for Watch {
    fn drop(&mut self) {
        let leave = |count| (count > 1).then(|| count - 1);
        if (MORE_HOOKS.scopes.fetch_update(AcqRel, Acquire, leave)).is_err() {
            MORE_HOOKS.lock.with(|()| {
                MORE_HOOKS.scopes.fetch_sub(1, AcqRel);
                publish(programs_hook(), is_needed());
            });
        }
    }
}

/// The stand-in may be that of another copy of the runtime, even one that has been unloaded, so a
/// throw does not call it. Without the lock this can still return one that is just being replaced.
pub(crate) fn programs_hook() -> usize {
    match HOOKS.throw.load(Acquire) {
        word if word == MORE_HOOKS.stand_in.load(Relaxed) => 0,
        word => word,
    }
}

// The rest is called with the lock held.

fn is_needed() -> bool {
    MORE_HOOKS.first_throw.load(Relaxed) | MORE_HOOKS.scopes.load(Relaxed) != 0
}

fn publish(programs_hook: usize, is_needed: bool) {
    let stand_in = stand_in as *const () as usize;
    MORE_HOOKS.stand_in.store(stand_in, Relaxed);
    let word = match programs_hook {
        0 if is_needed => stand_in,
        hook => hook,
    };
    HOOKS.throw.store(word, Release);
}
