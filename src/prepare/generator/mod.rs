//! Turns a function that suspends into a state machine, as LLVM's coroutine splitting does.
//!
//! ```text
//!                                  entry: switch on the frame's state
//!   v1 = ...                         | new                  | 1
//!   v2 = suspend(frame, r)   =>    v1 = ...               resume(v2):
//!   use v1, v2                     frame.v1 = v1            use frame.v1, v2
//!                                  state = 1; return r
//! ```
//!
//! It needs to know nothing of `try` or of cleanups. What waits for a `finally` is a value like any other, and
//! each call has its own handlers. `dispatch` changes the control flow, and `frame` then moves values and stack
//! slots. Both are linear.

mod dispatch;
mod frame;
mod phase;

pub(super) use phase::{Generator, check_suspension};
