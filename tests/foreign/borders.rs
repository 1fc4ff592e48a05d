//! `sjlj::throwing` and `sjlj::catching`, under each C++ compiler.

use std::path::PathBuf;
use std::process::Command;

use libtest_mimic::Trial;

use crate::runtimes::{RUNTIMES, Runtime, VALGRIND, frames, run_under_valgrind, source};
use crate::support::{Build, Model, Need, Result, Run, WINDOWS, X86_64, project_root, trial};

pub fn trials() -> Vec<Trial> {
    let compilers = [
        (&X86_64, "g++", "-std=c++11"),
        (&X86_64, "clang++-16", "-std=c++20"),
        (&WINDOWS, "x86_64-w64-mingw32-g++", "-std=c++17"),
    ];
    let mut trials = Vec::new();
    for (target, compiler, standard) in compilers {
        for runtime in RUNTIMES {
            let name = format!("borders::{compiler}::{}", runtime.name());
            let needs = [runtime.needs(target), vec![Need::Program(compiler)]].concat();
            trials.push(trial(name, &needs, move || {
                let build = Build::new(target, runtime.model())?;
                let program = link(&build, runtime, compiler, standard)?;
                build.run(&program)?.clean()?;
                let careless = target.command(&program).arg("careless").run()?;
                (careless
                    .aborts()?
                    .stderr_has("has left the body of sjlj::throwing"))
                .map(drop)
            }));
        }
    }
    let gxx = Need::Program("g++");
    trials.push(trial("borders::valgrind", &[gxx, VALGRIND], || {
        let build = Build::new(&X86_64, Model::Direct)?;
        run_under_valgrind(&build, &link(&build, Runtime::Emitted, "g++", "-DNDEBUG")?)
    }));
    trials.push(trial("borders::an_owning_closure", &[gxx], || {
        let checked = (cxx("g++").args(["-fsyntax-only", "-DOWNING_CLOSURE"])).run()?;
        (checked.failure()?.stderr_has("capture by reference")).map(drop)
    }));
    trials.push(trial("borders::hidden_symbols", &[gxx], || {
        between_images(None, "2")
    }));
    // A library that binds its own symbols has a list of its own.
    trials.push(trial("borders::separate_lists", &[gxx], || {
        between_images(Some("-Wl,-Bsymbolic"), "e")
    }));
    trials
}

fn between_images(library_flag: Option<&str>, expected: &str) -> Result<()> {
    let build = Build::new(&X86_64, Model::Direct)?;
    let (library, program) = (build.path("libhidden.so"), build.path("program"));
    let compiler = || {
        let mut command = Command::new("g++");
        command.args(["-O2", "-fvisibility=hidden", "-fno-gnu-unique", "-I"]);
        command.args([project_root().join("runtime/include"), source("hidden.cpp")]);
        command
    };
    (compiler().args(["-DLIBRARY", "-shared", "-fPIC"]))
        .args(library_flag)
        .arg("-o")
        .arg(&library)
        .run()?
        .clean()?;
    (compiler().arg(format!("-DEXPECTED={expected:?}")))
        .args([&library, &build.runtime()?])
        .arg("-o")
        .arg(&program)
        .run()?
        .clean()?;
    build.run(&program)?.clean().map(drop)
}

fn cxx(compiler: &str) -> Command {
    let mut command = Command::new(compiler);
    command.args(["-O2", "-Wall", "-Wextra", "-Wshadow", "-pedantic", "-I"]);
    command.args([
        project_root().join("runtime/include"),
        source("borders.cpp"),
    ]);
    command
}

fn link(build: &Build, runtime: Runtime, compiler: &str, option: &str) -> Result<PathBuf> {
    let program = build.path("program.exe");
    cxx(compiler)
        .args([option, "-o"])
        .args([program.clone(), frames(build, "", &[])?])
        .args(runtime.inputs(build)?)
        .args((*build.target == WINDOWS).then_some("-static"))
        .run()?
        .clean()?;
    Ok(program)
}
