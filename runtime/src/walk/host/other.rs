//! Platforms whose unwind tables a walk does not read.

use super::step::{End, Lifetime, Step};

pub(crate) fn find(_call: usize) -> Step {
    Step::last(End::NoTables)
}

/// The step is the same whatever is there.
pub(crate) fn lifetime_of(_address: usize) -> Lifetime {
    Lifetime::Permanent
}

pub(crate) fn libraries_unloaded() -> usize {
    0
}
