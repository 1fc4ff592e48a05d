//! The example language, as the suite borrows it.

#![expect(dead_code, reason = "the suite does not need all of the example")]

#[path = "../../examples/toss/compiler/mod.rs"]
pub mod compiler;
#[path = "../../examples/toss/runtime/mod.rs"]
pub mod runtime;
