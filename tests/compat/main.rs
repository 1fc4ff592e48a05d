//! Objects compiled for version 1 of the ABI must work with the current runtimes, and beside
//! objects from the current compiler.
//!
//! `v1/make.sh` made them. Never remake them to get a test to pass: a change that breaks them needs
//! new versioned symbols, and a new directory here.

#[path = "../support/mod.rs"]
mod support;

use std::fs;

use cranelift_sjlj::runtime::abi::message::ABORT_MODEL;
use support::{
    AARCH64, Build, MACOS_AARCH64, MACOS_X86_64, MSVC, Model, Result, Target, X86_64, fixture,
    run_trials, trial,
};

fn main() {
    // The model of the objects, and the model whose usual runtime they are linked with.
    let pairs = [
        (Model::Direct, Model::Direct),
        (Model::Direct, Model::Personality),
        (Model::Personality, Model::Personality),
        (Model::Abort, Model::Abort),
    ];
    let targets = [&X86_64, &AARCH64, &MACOS_X86_64, &MACOS_AARCH64, &MSVC];
    run_trials(targets.into_iter().flat_map(|target| {
        pairs.map(|(old, current)| {
            let name = format!(
                "v1::{}::{}_with_current_{}",
                target.name,
                old.name(),
                current.name()
            );
            trial(name, &target.needs(current), move || {
                link_and_run(target, old, current)
            })
        })
    }))
}

fn link_and_run(target: &'static Target, old: Model, current: Model) -> Result<()> {
    let v1 = fixture("compat/v1");
    let build = Build::new(target, current)?;
    let renamed = fs::read_to_string(v1.join("library.clif"))?.replace("%old_", "%new_");
    let inputs = [
        v1.join("main.c"),
        v1.join(format!("{}-{}.o", target.name, old.name())),
        build.compile(build.write("new.clif", renamed)?, &["--cleanup", "9"])?,
        build.runtime()?,
    ];
    let outcome = build
        .run(&build.link(&inputs, &[])?)?
        .stdout_has("no throw so far")?;
    match old {
        Model::Abort => outcome.aborts()?.stderr_has(ABORT_MODEL).map(drop),
        _ => outcome.clean().map(drop),
    }
}
