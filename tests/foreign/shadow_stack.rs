//! The jump hook's `frame`, with each runtime on each target that runs, and among clang's frames.

use std::path::PathBuf;

use libtest_mimic::Trial;

use crate::runtimes::{PERSONALITY, RUNTIMES, Runtime, compile_with, source};
use crate::support::{Build, Model, Need, RISCV64, Result, TARGETS, X86_64, fixture, trial};

const HOST: &str = "shadow_stack.c";

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for runtime in RUNTIMES {
        for target in TARGETS.into_iter().filter(|target| target.runner.is_some()) {
            if runtime.model() == Model::Direct || *target != RISCV64 {
                let name = format!("shadow_stack::{}::{}", target.name, runtime.name());
                trials.push(trial(name, &runtime.needs(target), move || {
                    run(&Build::new(target, runtime.model())?, runtime, source(HOST))
                }));
            }
        }
    }
    let needs = [PERSONALITY.needs(&X86_64), vec![Need::Program("clang-16")]].concat();
    for level in ["-O0", "-O2"] {
        let name = format!("shadow_stack::clang::{level}");
        trials.push(trial(name, &needs, move || {
            let build = Build::new(&X86_64, Model::Personality)?;
            let clang = [
                "clang-16",
                "-fsjlj-exceptions",
                "-fexceptions",
                "-DSJLJ_FRAMES",
                level,
            ];
            run(&build, PERSONALITY, compile_with(&build, &clang, HOST)?)
        }));
    }
    trials
}

fn run(build: &Build, runtime: Runtime, host: PathBuf) -> Result<()> {
    let roots = build.compile(fixture("hosts/clif/roots.clif"), &["--cleanup", "99"])?;
    let inputs = [vec![host, roots], runtime.inputs(build)?].concat();
    build.run(&build.link(&inputs, &[])?)?.clean().map(drop)
}
