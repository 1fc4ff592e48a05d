//! Running cleanups for another language's unwinder.
//!
//! That unwinder lands in a function as an exception would, with the reserved tag and a mark for the second word. But
//! its search has seen no handler there, so two things differ:
//!
//! ```text
//!                        a thrown exception          a foreign unwind
//!   at a call            the first clause that       the first cleanup, also after a catch-all;
//!                        matches                     a *guard* on each catch before that leads there
//!   at a cleanup's       is thrown again             goes to the rethrow's own first cleanup,
//!   rethrow                                          or else back to the unwinder
//! ```
//!
//! A *cleanup* is a clause that is declared as one, or a `default` whose handler does something and then always throws
//! its exception again. `cleanups` finds them, with `rethrows` for the second kind, and `rewrite` adds the code, which
//! only an exception reaches. They cost in proportion to the live ranges of the words and of the parameters that are tested.

mod cleanups;
mod origins;
mod rethrows;
mod rewrite;
mod selectors;

pub(super) use cleanups::Unwinds;
pub(super) use rewrite::{divert_rethrows, guard_catches};
