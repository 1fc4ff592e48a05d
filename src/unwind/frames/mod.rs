//! Describing a compiled function's frame at every instruction.
//!
//! Cranelift says where its prologue has saved what. The rest is read from the code, after the
//! patches: each architecture's file finds the epilogues, and the steps of a prologue that Cranelift
//! leaves out. A prologue that is not recognised is refused, since every rule would be in doubt. An epilogue that is not
//! keeps the rules of the function's body, which are right at every call.
//!
//! The growths that these files show are those of Cranelift up to 0.137. Later ones keep the frame pointer at a whole
//! frame record throughout, and so need no rules.

mod aarch64;
mod describe;
mod prologue;
mod riscv64;
mod windows;
mod x86_64;

pub(crate) use describe::describe;
