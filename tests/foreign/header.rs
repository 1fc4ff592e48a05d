//! `sjlj.h` from C and C++, with each runtime on each target that runs.

use std::path::PathBuf;

use libtest_mimic::Trial;

use crate::runtimes::{
    PERSONALITY, RUNTIMES, Runtime, VALGRIND, compile_with, run_under_valgrind, source,
};
use crate::support::{
    Build, Imitation, Model, Need, RISCV64, Result, Run, TARGETS, Target, X86_64, fixture, trial,
};

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for runtime in RUNTIMES {
        let mut add = |name: &str,
                       target: &'static Target,
                       needs: &[Need],
                       test: fn(&Build, Runtime) -> Result<()>| {
            let name = format!("header::{name}::{}::{}", target.name, runtime.name());
            let needs = [needs, &runtime.needs(target)].concat();
            trials.push(trial(name, &needs, move || {
                test(&Build::new(target, runtime.model())?, runtime)
            }));
        };
        for target in TARGETS.into_iter().filter(|target| target.runner.is_some()) {
            if runtime.model() == Model::Direct || *target != RISCV64 {
                add("c", target, &[], from_c);
            }
            if runtime.model() == Model::Direct {
                // In Mach-O, an emitted runtime serves either that chain or the thread's.
                if !target.is_macos() || runtime != Runtime::Emitted {
                    add("vmctx_chain", target, &[], vmctx_chain);
                }
                add("global_chain", target, &[], global_chain);
            }
        }
        add("cxx", &X86_64, &[Need::Program("g++")], from_cxx);
        add("valgrind", &X86_64, &[VALGRIND], |build, runtime| {
            run_under_valgrind(build, &in_c(build, runtime)?)
        });
        if runtime == PERSONALITY {
            add("a_hundred_million_throws", &X86_64, &[], many_throws);
        }
    }
    trials
}

/// The imitation's C library and loader are not in Mach-O, so its unwinder has no tables for them.
fn walks_without_system_tables(build: &Build) -> bool {
    build.model == Model::Walk && Imitation::of(build.target).is_some()
}

fn in_c(build: &Build, runtime: Runtime) -> Result<PathBuf> {
    let mut flags = vec!["-std=c11", "-pedantic"];
    flags.extend(walks_without_system_tables(build).then_some("-DLIBC_HAS_TABLES=0"));
    runtime.link(build, &[source("header.c")], &flags)
}

fn from_c(build: &Build, runtime: Runtime) -> Result<()> {
    let ran = build.run(&in_c(build, runtime)?)?;
    match walks_without_system_tables(build) {
        // That is its last throw, which nothing catches.
        true => ran
            .success()?
            .stderr_has("with tag 7 cannot look for")
            .map(drop),
        false => ran.clean().map(drop),
    }
}

fn from_cxx(build: &Build, runtime: Runtime) -> Result<()> {
    let object = compile_with(
        build,
        &["g++", "-O2", "-std=c++11", "-pedantic", "-xc++"],
        "header.c",
    )?;
    build
        .run(&runtime.link(build, &[object], &[])?)?
        .clean()
        .map(drop)
}

fn many_throws(build: &Build, runtime: Runtime) -> Result<()> {
    build
        .run(&runtime.link(build, &[source("many_throws.c")], &[])?)?
        .clean()
        .map(drop)
}

fn own_chain(build: &Build, chain: &str, runtime: Vec<PathBuf>, flags: &[&str]) -> Result<()> {
    let object = build.compile(fixture("foreign/clif/own_chain.clif"), &["--chain", chain])?;
    let program = build.link(
        &[vec![source("own_chain.c"), object], runtime].concat(),
        flags,
    )?;
    build.run(&program)?.clean().map(drop)
}

fn vmctx_chain(build: &Build, runtime: Runtime) -> Result<()> {
    own_chain(build, "vmctx:8", runtime.inputs(build)?, &[])
}

fn global_chain(build: &Build, runtime: Runtime) -> Result<()> {
    if runtime != Runtime::Emitted {
        return own_chain(build, "global", runtime.inputs(build)?, &["-DGLOBAL"]);
    }
    let object = build.path("runtime.o");
    build
        .tool("runtime")
        .args(["--chain", "global", "-o"])
        .arg(&object)
        .run()?
        .clean()?;
    own_chain(build, "global", vec![object], &["-DGLOBAL"])
}
