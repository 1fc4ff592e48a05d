//! The recipes of the guide, each run against generated code.
//!
//! A file for each section has the guide's own text between two marks, and `guide_text.rs` fails
//! when the two differ.

mod adopting;
mod backtraces;
mod chain;
mod collectors;
mod errors;
mod fibers;
pub mod front_end;
mod hooks;
mod hosts;
mod matcher;
mod nothrow;
mod parallel;
mod scopes;

pub const MODULES: &[&[crate::cases::Case]] = &[
    adopting::CASES,
    backtraces::CASES,
    chain::CASES,
    collectors::CASES,
    errors::CASES,
    fibers::CASES,
    hooks::CASES,
    hosts::CASES,
    matcher::CASES,
    nothrow::CASES,
    parallel::CASES,
    scopes::CASES,
];
