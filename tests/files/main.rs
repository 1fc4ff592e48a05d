//! CLIF files, compiled by the tool and run in every way that it supports.
//!
//! | Directory | Holds | Driver |
//! |---|---|---|
//! | `run/` | programs with `; run:` lines | [`behaviour`] |
//! | `templates/` | the same, to be filled in for each type and calling convention | [`cases`] |
//! | `linked/` | programs with parts in C or assembly | [`linked`], [`macos`] |
//! | `windows/` | the same, for what only Windows has | [`windows`] |
//! | `abort/` | programs for the abort model | [`abort`] |
//! | `lower/` | functions and the IR that they are lowered to | [`snapshots`] |
//!
//! A new file in `run/` or `lower/` is a new test. `SNAPSHOTS=overwrite` rewrites the expected IR.

#[path = "../support/mod.rs"]
mod support;
#[path = "../../src/cranelift/versions/for_tests.rs"]
mod versions;

mod abort;
mod behaviour;
mod cases;
mod linked;
mod macos;
mod snapshots;
mod ways;
mod windows;

fn main() {
    let suites = [
        behaviour::trials,
        linked::trials,
        macos::trials,
        abort::trials,
        snapshots::trials,
        windows::trials,
    ];
    support::run_trials(suites.into_iter().flat_map(|trials| trials()))
}
