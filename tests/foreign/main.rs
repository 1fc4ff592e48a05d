//! Linked programs in which generated code meets C, C++, other runtimes and a debugger.

#[path = "../support/mod.rs"]
mod support;

mod android;
mod backtraces;
mod borders;
mod careless;
mod debugger;
mod descriptors;
mod hardware_stack;
mod header;
mod libraries;
mod macos_steps;
mod personality;
mod plug_ins;
mod polls;
mod portability;
mod runtimes;
mod shadow_stack;
mod tables;
mod toolchains;
mod unwinding;
mod walking;

fn main() {
    let modules = [
        android::trials,
        backtraces::trials,
        borders::trials,
        careless::trials,
        debugger::trials,
        descriptors::trials,
        hardware_stack::trials,
        header::trials,
        libraries::trials,
        personality::trials,
        polls::trials,
        plug_ins::trials,
        portability::trials,
        shadow_stack::trials,
        tables::trials,
        toolchains::trials,
        unwinding::trials,
        walking::trials,
    ];
    support::run_trials(modules.into_iter().flat_map(|trials| trials()))
}
