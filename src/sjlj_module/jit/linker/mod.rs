//! Linking for a JIT that outlives its mistakes.
//!
//! `JITModule` panics on a symbol that is missing or out of reach, forgets the rest of its queue,
//! and cannot take a definition back. So it never learns what a definition refers to. Each
//! *reference* is an *alias*, an import with a made-up name whose address we choose when linking:
//!
//! - the target's, as a rule;
//! - that of a *veneer* behind the definition's code, if an x86-64 call cannot reach the target;
//! - the definition's own, if it is *blocked*: it needs, directly or not, something that cannot be
//!   had. Nobody is given that copy's address, and another is *placed* once the definition can link.
//!   Until then it is *parked*.
//!
//! Position-independent code loads addresses from *GOT entries*. Those for symbols from outside the
//! module are words behind the definition's code too.
//!
//! The declarations that users see are ours, and the JIT's are private.

mod definition;
mod link;
mod lookup;
mod obstacle;
mod parked;
mod shared;
mod state;

pub(crate) use state::Linker;
