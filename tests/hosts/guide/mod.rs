//! The recipes of the guide, the README and the page on migrating, each run against generated code.
//!
//! A file for each section has the guide's own text between two marks, and `guide_text.rs` fails
//! when the two differ.

mod adopting;
pub mod backtraces;
mod chain;
mod cleanups;
mod collectors;
mod emitter;
mod errors;
mod fibers;
pub mod front_end;
mod generators;
mod guards;
mod hooks;
mod hosts;
mod matcher;
mod migrating;
mod nothrow;
mod overflow;
mod parallel;
mod readme;
mod roots;
mod scopes;

pub const MODULES: &[&[crate::cases::Case]] = &[
    adopting::CASES,
    backtraces::CASES,
    chain::CASES,
    cleanups::CASES,
    collectors::CASES,
    emitter::CASES,
    errors::CASES,
    fibers::CASES,
    generators::CASES,
    guards::CASES,
    hooks::CASES,
    hosts::CASES,
    matcher::CASES,
    migrating::CASES,
    nothrow::CASES,
    overflow::CASES,
    parallel::CASES,
    readme::CASES,
    roots::CASES,
    scopes::CASES,
];
