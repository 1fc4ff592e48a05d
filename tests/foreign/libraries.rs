//! Two shared libraries that each carry a runtime.

use std::path::PathBuf;

use libtest_mimic::Trial;

use crate::runtimes::{PERSONALITY, Runtime, WALK, frames, source};
use crate::support::{AARCH64, Build, Model, Outcome, Result, Target, X86_64, trial};

/// The ways to load the second library, and the flags for `two_libraries.c` that choose them.
const LINKED: (&str, &[&str]) = ("linked", &[]);
const DLOPEN: (&str, &[&str]) = ("dlopen", &["-DDLOPEN"]);
const LATE: (&str, &[&str]) = ("dlopen_after_a_throw", &["-DDLOPEN", "-DLATE"]);

pub fn trials() -> Vec<Trial> {
    let (emitted, direct) = (Runtime::Emitted, Runtime::Crate(Model::Direct));
    let works: fn(Outcome) -> Result<Outcome> = Outcome::clean;
    // The emitted runtime says that it has no unwinder, rather than skip a handler.
    let no_unwinder = |ran: Outcome| {
        ran.aborts()?
            .stderr_has("cannot unwind a personality-model frame")
    };
    let cases = [
        (&X86_64, [emitted; 2], &[LINKED, LATE][..], works),
        (&X86_64, [PERSONALITY; 2], &[LINKED, LATE], works),
        (&X86_64, [direct, emitted], &[LINKED, LATE], works),
        (&X86_64, [direct, PERSONALITY], &[LINKED, LATE], works),
        (&X86_64, [emitted, direct], &[LINKED, DLOPEN, LATE], works),
        (
            &X86_64,
            [emitted, PERSONALITY],
            &[LINKED, DLOPEN],
            no_unwinder,
        ),
        (&X86_64, [WALK; 2], &[LINKED, DLOPEN, LATE], works),
        (&X86_64, [WALK, PERSONALITY], &[LINKED, LATE], works),
        (&X86_64, [direct, WALK], &[LINKED, LATE], works),
        (&X86_64, [emitted, WALK], &[LINKED, DLOPEN, LATE], works),
        (&X86_64, [WALK, emitted], &[LINKED, DLOPEN, LATE], works),
        (&AARCH64, [emitted, WALK], &[LATE], works),
        (&AARCH64, [emitted; 2], &[LINKED, LATE], works),
        (&AARCH64, [PERSONALITY; 2], &[LINKED, LATE], works),
        (&AARCH64, [emitted, direct], &[LATE], works),
    ];
    let mut trials = Vec::new();
    for (target, pair, ways, judge) in cases {
        for &(way, flags) in ways {
            let [first, second] = pair.map(Runtime::name);
            let name = format!("libraries::{way}::{}::{first}_and_{second}", target.name);
            let needs = pair.map(|runtime| runtime.needs(target)).concat();
            trials.push(trial(name, &needs, move || {
                judge(throw_through(target, pair, flags)?).map(drop)
            }));
        }
    }
    for runtime in [emitted, direct, WALK] {
        let name = format!("libraries::dlclose::{}", runtime.name());
        trials.push(trial(name, &runtime.needs(&X86_64), move || {
            let build = Build::new(&X86_64, Model::Direct)?;
            library(&build, "first", runtime)?;
            library(&build, "second", emitted)?;
            let program = build.link(&[source("unloading.c")], &[])?;
            build.run(&program)?.clean().map(drop)
        }));
    }
    trials
}

fn throw_through(
    target: &'static Target,
    runtimes: [Runtime; 2],
    flags: &[&str],
) -> Result<Outcome> {
    let build = Build::new(target, Model::Direct)?;
    let mut inputs = vec![source("two_libraries.c")];
    for (name, runtime) in ["first", "second"].into_iter().zip(runtimes) {
        let library = library(&build, name, runtime)?;
        inputs.extend((flags == LINKED.1).then_some(library));
    }
    build.run(&build.link(&inputs, flags)?)
}

pub fn library(output: &Build, name: &str, runtime: Runtime) -> Result<PathBuf> {
    let build = Build::new(output.target, runtime.model())?;
    let inputs = [
        vec![source("library.c"), frames(&build, "", &[])?],
        runtime.inputs(&build)?,
    ]
    .concat();
    let flags = ["-shared", "-fPIC", "-Wl,-z,defs", &format!("-DNAME={name}")];
    output.link_as(&format!("lib{name}.so"), &inputs, &flags)
}
