//! Which values must survive a landing, where to store each, and which may share a slot.
//!
//! A jump restores no register, so a value that is live into a pad is *spilled*. It gets a *home*:
//! a place in the function's spill slot, where it is *stored* once, or for a constant the instruction
//! that *rebuilds* it. After a landing each use of it is one of two kinds:
//!
//! - a *fetching use* reads the home just before the instruction, and costs the normal path a load
//!   if that runs it too;
//! - a *register use* expects the value as it always was, so every pad that leads there *reloads* it.
//!   The values that one pad reloads add to the *pressure* on the registers that survive its call.
//!
//! ```text
//!   v1 = ...                        | saved registers |
//!   store v1 ------------------.    | the spill slot: |
//!   call f - - - -> pad:       '--> |   v1            | --.
//!     |             v2 = reload <-- |   ...           |   |
//!     |               |             | the context     |   |
//!     |             use(fetch) <--------------------------'
//!     v               |             | outgoing args   | <- stack pointer
//!   join(v1 or v2) <--'
//!   use(join)
//! ```
//!
//! 1. List the uses after a landing, by value.
//! 2. For each value, walk its live range backwards, as register allocation will, to find its pads.
//! 3. Choose the store, and the kind of each use. If no register is left to cross the calls in, the
//!    uses that no landing reaches fetch the value too, or it would be stored a second time.
//! 4. Let values whose *intervals* in the slot do not overlap share a place. A block parameter takes the
//!    place of one of its arguments if it can, so that a variable keeps one.
//! 5. Choose the *common* places: those that many pads would load. The dispatch loads each once.
//!
//! `phase` has these steps, `ranges` carries out 2 and 3, `places` 4 and `common` 5.
//!
//! The walk has one budget to find a pad and one to go on. A value that exceeds either, or would need more
//! reloads than it has uses, is spilled with only fetching uses. So the work that spilling adds, and its output, are
//! linear in the number of uses.

mod common;
mod homes;
mod phase;
mod places;
mod ranges;

pub(crate) use homes::{Home, Spill, Spills, StorePoint};
pub(crate) use phase::plan_spills;
