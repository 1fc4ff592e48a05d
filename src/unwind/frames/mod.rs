//! Describing a compiled function's frame at every instruction.
//!
//! Cranelift says where its prologue has saved what. The rest is read from the code, after the
//! patches: each architecture's file finds the epilogues, and the steps of a prologue that Cranelift
//! leaves out. Code that is not recognised keeps the rules of the function's body, which are right at
//! every call.

mod aarch64;
mod describe;
mod prologue;
mod riscv64;
mod windows;
mod x86_64;

pub(crate) use describe::describe;
