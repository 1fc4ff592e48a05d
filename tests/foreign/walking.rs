//! What is particular to the walk model's objects.

use std::fs;

use anyhow::ensure;
use libtest_mimic::Trial;
use object::{Object, ObjectSymbol};

use crate::runtimes::{WALK, frames, source};
use crate::support::{
    AARCH64, Build, Model, Outcome, RISCV64, Result, TARGETS, Target, X86_64, trial,
};

pub fn trials() -> Vec<Trial> {
    type Judge = fn(Outcome) -> Result<Outcome>;
    let cases: [(&str, &[&str], Judge); 3] = [
        ("a_fiber_and_a_signal_handler_catch", &[], Outcome::clean),
        ("a_throw_stays_on_its_fiber", &["-DESCAPES"], |ran| {
            ran.aborts()?.stderr_has("uncaught exception with tag 1")
        }),
        ("an_early_constructor_throws", &["-DEARLY"], |ran| {
            ran.aborts()?.stderr_has("constructor has not run")
        }),
    ];
    let mut trials = Vec::new();
    for target in [&X86_64, &AARCH64] {
        trials.extend(cases.map(|(name, flags, judge)| {
            let name = format!("walking::{name}::{}", target.name);
            trial(name, &WALK.needs(target), move || {
                let build = Build::new(target, Model::Walk)?;
                judge(build.run(&WALK.link(&build, &[source("walking.c")], flags)?)?).map(drop)
            })
        }));
    }
    for target in TARGETS.into_iter().filter(|&target| *target != RISCV64) {
        let name = format!("walking::no_thread_local::{}", target.name);
        trials.push(trial(name, &[], move || {
            let found = [
                finds_chain(target, Model::Direct)?,
                finds_chain(target, Model::Walk)?,
            ];
            ensure!(found == [true, false], "{found:?}");
            Ok(())
        }));
    }
    trials
}

/// Whether functions that catch, clean up and throw import anything of the thread's.
fn finds_chain(target: &'static Target, model: Model) -> Result<bool> {
    let bytes = fs::read(frames(&Build::new(target, model)?, "", &[])?)?;
    let file = object::File::parse(&*bytes)?;
    Ok((file.symbols()).any(|symbol| symbol.name().is_ok_and(|name| name.contains("_thread"))))
}
