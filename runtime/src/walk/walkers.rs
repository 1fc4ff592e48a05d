//! Counting the walk-model code that can run. While there is any, no throw goes straight to the head of its chain.

#![cfg_attr(not(can_walk), allow(dead_code, reason = "there is never any"))]

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Acquire, SeqCst};

use crate::hooks::table::{self, Concern, HOOKS};

/// Those of them that place code by themselves.
static LOADERS: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Walker {
    /// An object or an `SjljModule`, whose unwind tables mark the functions that have handlers.
    Module,
    /// A loader of the user's.
    Loader,
}

pub(super) fn any_is_a_loader() -> bool {
    LOADERS.load(Acquire) != 0
}

pub(crate) fn add(walker: Walker) {
    LOADERS.fetch_add((walker == Walker::Loader).into(), AcqRel);
    table::activate(Concern::FarThrows);
    HOOKS.walkers.fetch_add(1, SeqCst);
    refuse_a_neighbour();
}

pub(crate) fn remove(walker: Walker) {
    HOOKS.walkers.fetch_sub(1, AcqRel);
    table::deactivate(Concern::FarThrows);
    LOADERS.fetch_sub((walker == Walker::Loader).into(), AcqRel);
}

/// A neighbour's throw knows of the tries on this runtime's chain, but not of these.
pub(crate) fn refuse_a_neighbour() {
    if table::has_walkers() && HOOKS.neighbours_chain.load(SeqCst) != 0 {
        crate::fatal::fatal(format_args!(
            "{}",
            crate::abi::message::WALK_WITH_TWO_RUNTIMES
        ))
    }
}
