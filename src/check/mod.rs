//! The two checks of lowered IR. Neither shares any analysis with the lowering.
//!
//! [`structure`] always runs. It sees only the lowered function, and shows that Cranelift can
//! compile it although a setjmp returns twice. [`prove`] runs when Cranelift's verifier is on, and
//! shows that the lowered function does what the original does. It relies on the first check, and
//! on the verifier's rule that a definition dominates its uses.
//!
//! # Words
//!
//! - The *original* is the optimised function just before the lowering, which keeps the numbers of
//!   its blocks, instructions, values and slots. Whatever has a higher number is *added*.
//! - A *landing* is the block that a jump resumes at.
//! - A *cell* is a range of bytes in the context or in an added stack slot.
//! - A *term* says where a value of the lowered function came from: "the number 3", "the original's
//!   v7", "whatever this cell held at that point".
//! - A *meaning* says what a value has to be: "the original's v7", "the chain's address".
//! - A *claim* is that a term has a meaning, on every path.
//! - The *trace* is the graph of what can really happen. It has the edges from each call to its
//!   handlers, which the lowered function no longer shows.
//!
//! # Rules
//!
//! 1. From each original block, the lowered function runs the original's instructions in order,
//!    each operand meaning the original operand, and each edge leads to the original's target with
//!    the original's arguments. Constants may be made anywhere, and a block that returns may be
//!    copied.
//! 2. Added code only writes cells and the chain's head, and calls nothing but the runtime and the
//!    matcher.
//! 3. A call that has handlers and may throw is made while the context is linked. At every linked
//!    call that may throw, the context has what the runtime and the landing will read. In the walk model nothing is
//!    linked, and the table of calls gives such a call a number instead.
//! 4. From the landing, with the call's number, each exception reaches the first clause of the
//!    call's table that takes it, with that clause's arguments and the pinned register as it was at
//!    the call. Any other is passed on, unchanged and with the context unlinked. A matcher that is
//!    spared is asked only about native exceptions, and one that reads the payload about no owned value.
//! 5. In the personality model, the call's row of the tables lists those same clauses.
//!
//! # Method
//!
//! `proof` drives. `lockstep` walks both functions once, and `throws` groups the calls that it meets
//! by table and call-site number. For each group, `runtime` plays the throw and `landing` walks on
//! to the handlers. They all have `machine` run the added code on terms. That builds the trace, and
//! leaves the claims about cells and about added block parameters, which `claims` then proves
//! backwards. Nothing keeps a state for each block and value.

mod claims;
mod clauses;
mod copies;
mod decision;
mod frame;
mod input;
mod joins;
mod landing;
mod lockstep;
mod machine;
mod meaning;
mod path;
mod proof;
mod rethrows;
mod runtime;
mod structure;
mod tables;
mod term;
#[cfg(test)]
mod tests;
mod throws;
mod trace;

pub(crate) use input::Input;
pub(crate) use joins::Order;
pub(crate) use proof::prove;
pub(crate) use rethrows::rethrows;
pub(crate) use structure::structure;
