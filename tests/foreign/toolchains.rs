//! The same programs with each linker, which collects garbage, and with each unwinder.

use std::fs;
use std::path::PathBuf;

use libtest_mimic::Trial;

use crate::runtimes::{PERSONALITY, Runtime, WALK, frames, source};
use crate::support::{
    Build, Installed, LINKERS, Model, Need, Result, Run, UNWINDERS, X86_64, fixture, trial,
};
use crate::{polls, unwinding};

/// What to give the C compiler.
type Program = fn(&Build, Runtime) -> Result<Vec<PathBuf>>;

const PROGRAMS: [(&str, Program); 3] = [
    ("header", |build, runtime| {
        let own = vec![source("header.c"), frames(build, "", &[])?];
        Ok([own, runtime.inputs(build)?].concat())
    }),
    ("polls", |build, runtime| {
        Ok([
            vec![source("polls.c")],
            polls::objects_with_floats(build, runtime)?,
        ]
        .concat())
    }),
    ("cxx", cxx_passes),
];

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for runtime in [Runtime::Emitted, WALK, PERSONALITY] {
        let needs = |tool: Installed| {
            [
                runtime.needs(&X86_64),
                vec![tool.need(), Need::Program("g++")],
            ]
            .concat()
        };
        let build = move || Build::new(&X86_64, runtime.model());
        for linker in LINKERS {
            trials.extend(PROGRAMS.map(|(name, program)| {
                let name = format!("toolchains::{}::{name}::{}", linker.name, runtime.name());
                trial(name, &needs(linker), move || {
                    let build = build()?;
                    as_executable_and_library(&build, linker, &program(&build, runtime)?)
                })
            }));
        }
        trials.extend(UNWINDERS.map(|unwinder| {
            let name = format!("toolchains::{}::{}", unwinder.name, runtime.name());
            trial(name, &needs(unwinder), move || {
                let build = build()?;
                let program = build.link(&cxx_passes(&build, runtime)?, &[])?;
                let mut command = X86_64.command(&program);
                command
                    .env("LD_PRELOAD", unwinder.path())
                    .run()?
                    .clean()
                    .map(drop)
            })
        }));
    }
    trials.extend(LINKERS.map(|linker| {
        let name = format!("toolchains::{}::interposed", linker.name);
        let needs = [X86_64.needs(Model::Direct), vec![linker.need()]].concat();
        trial(name, &needs, move || interposed(linker))
    }));
    trials
}

fn cxx_passes(build: &Build, runtime: Runtime) -> Result<Vec<PathBuf>> {
    let main = vec!["-xc++".into(), source("passing.c"), "-xnone".into()];
    let generated = unwinding::generated(build, runtime, "thread-local", "")?;
    Ok([main, generated, vec!["-lstdc++".into()]].concat())
}

fn as_executable_and_library(build: &Build, linker: Installed, inputs: &[PathBuf]) -> Result<()> {
    let [folder, choice] = linker.as_linker();
    let flags = [&*folder, &choice, "-Wl,--gc-sections"];
    build.run(&build.link(inputs, &flags)?)?.clean()?;
    // It has `main` too.
    let library = build.link_as(
        "libprogram.so",
        inputs,
        &[&flags[..], &["-shared", "-fPIC"]].concat(),
    )?;
    build
        .run(&build.link(&[library], &flags)?)?
        .clean()
        .map(drop)
}

/// The executable has a function that throws, by the name of one in the library that does not.
fn interposed(linker: Installed) -> Result<()> {
    let build = Build::new(&X86_64, Model::Direct)?;
    let [folder, choice] = linker.as_linker();
    let text = fs::read_to_string(fixture("foreign/clif/interposed.clif"))?;
    for text in [text.replace("colocated ", ""), text] {
        let inputs = [
            build.compile(build.write("library.clif", text)?, &[])?,
            build.runtime()?,
        ];
        let library = build.link_as("libinterposed.so", &inputs, &[&folder, &choice, "-shared"])?;
        let program = build.link(&[source("interposing.c"), library], &[&folder, &choice])?;
        build.run(&program)?.clean()?;
    }
    Ok(())
}
