//! Releasing the exceptions that a function ends without having looked at their payload.
//!
//! A payload may stand for a Rust value, a panic or another language's exception, which only its two words
//! can release. A function that uses either word has taken charge of it. One that only passes them to its
//! own blocks, and perhaps throws them again, *holds* the exception for as long as such a throw is ahead.
//! Wherever the last one ceases to be, the words go to the runtime:
//!
//! - on the edge into a handler that has no throw ahead at all;
//! - on a branch away from the throw, as in a `finally` that returns;
//! - on the way out of a call that throws another exception. Such a call gets a cleanup for that.
//!
//! A foreign unwind must not end at all, and the runtime stops the process if it gets the words of one. So a function
//! that has taken charge of its exceptions is watched in the same places, and each is also watched at a suspension.
//!
//! `words` finds what is held where, and `rewrite` adds the code. Both cost in proportion to the blocks in
//! which something is held, for each exception that is held there.

mod rewrite;
mod words;

pub(super) use rewrite::run;
