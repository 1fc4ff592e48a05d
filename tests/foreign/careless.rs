//! C programs that `longjmp` past a try, or throw through a library that has another runtime.

use std::path::Path;

use libtest_mimic::Trial;

use crate::libraries::library;
use crate::runtimes::{RUNTIMES, Runtime, WALK, source};
use crate::support::{AARCH64, Build, Outcome, Result, Run, X86_64, trial};

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for target in [&X86_64, &AARCH64] {
        for runtime in RUNTIMES {
            let name = format!("{}::{}", target.name, runtime.name());
            let (needs, build) = (runtime.needs(target), move || {
                Build::new(target, runtime.model())
            });
            trials.push(trial(
                format!("careless::longjmp::{name}"),
                &needs,
                move || after_a_longjmp(&build()?, runtime),
            ));
            trials.push(trial(
                format!("careless::two_runtimes::{name}"),
                &needs,
                move || two_runtimes(&build()?, runtime),
            ));
        }
    }
    trials
}

fn run(build: &Build, program: &Path, how: &str) -> Result<Outcome> {
    let mut command = build.target.command(program);
    command.arg(how).current_dir(build.path("")).run()
}

fn after_a_longjmp(build: &Build, runtime: Runtime) -> Result<()> {
    let program = runtime.link(build, &[source("careless.c")], &[])?;
    for how in ["longjmp", "longjmp+scribble"] {
        let ran = run(build, &program, how)?;
        match runtime {
            // The try that was skipped had linked nothing, so the throw is caught.
            WALK => ran.exits_with(1)?,
            _ => (ran.aborts()?).stderr_has("cranelift-sjlj: the newest try is not running")?,
        };
    }
    Ok(())
}

fn two_runtimes(build: &Build, runtime: Runtime) -> Result<()> {
    for other in [runtime, Runtime::Emitted] {
        library(build, "first", other)?;
        let program = runtime.link(build, &[source("careless.c")], &["-Wl,--gc-sections"])?;
        // The walk model cannot tell later whether a throw would skip a try.
        let refused = (runtime == WALK).then_some("apart");
        if refused.is_none() {
            run(build, &program, "apart")?.clean()?;
        }
        for how in ["library", "executable"].into_iter().chain(refused) {
            (run(build, &program, how)?.aborts()?)
                .stderr_has("link the executable with -rdynamic")?;
        }
        let program = runtime.link(build, &[source("careless.c")], &["-rdynamic"])?;
        for how in ["library", "executable"] {
            run(build, &program, how)?.clean()?;
        }
    }
    Ok(())
}
