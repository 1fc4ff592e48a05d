//! The personality model among code that we did not compile. Only x86-64 has a clang with SjLj.

use std::path::PathBuf;
use std::process::Command;

use anyhow::ensure;
use cranelift_sjlj_runtime::abi::symbol;
use libtest_mimic::Trial;

use crate::runtimes::{
    PERSONALITY, Runtime, VALGRIND, compile_with, frames, run_under_valgrind, source,
};
use crate::support::{AARCH64, Build, Model, Need, Result, Run, X86_64, fixture, trial};

const CLANG: &str = "clang-16";

pub fn trials() -> Vec<Trial> {
    let with = |needs: &[Need]| [&PERSONALITY.needs(&X86_64), needs].concat();
    let clang = with(&[Need::Program(CLANG), VALGRIND]);
    let mut trials = vec![
        trial("personality::limits_of_cxx", &clang, limits_of_cxx),
        trial(
            "personality::uncaught_runs_no_cleanup",
            &with(&[]),
            uncaught_runs_no_cleanup,
        ),
        trial(
            "personality::wrong_runtime_does_not_link",
            &with(&[]),
            wrong_runtime_does_not_link,
        ),
        trial(
            "personality::routines_in_c::valgrind",
            &with(&[VALGRIND]),
            || {
                let build = Build::new(&X86_64, Model::Personality)?;
                run_under_valgrind(&build, &routines_in_c(&build)?)
            },
        ),
        trial(
            "personality::routines_in_c::aarch64",
            &PERSONALITY.needs(&AARCH64),
            || {
                let build = Build::new(&AARCH64, Model::Personality)?;
                build.run(&routines_in_c(&build)?)?.clean().map(drop)
            },
        ),
    ];
    trials.push(trial(
        "personality::default_routine_by_name",
        &with(&[VALGRIND]),
        default_routine_by_name,
    ));
    trials.push(trial(
        "personality::other_unwinders_cross_sjlj_try",
        &with(&[Need::Program("g++")]),
        other_unwinders_cross_sjlj_try,
    ));
    for file in ["interleaved.c", "unwinder.c", "destructors.cpp"] {
        for level in ["-O0", "-O2"] {
            trials.push(trial(
                format!("personality::clang::{file}::{level}"),
                &clang,
                move || {
                    let build = Build::new(&X86_64, Model::Personality)?;
                    let program = with_clang(&build, file, level)?;
                    // Valgrind's heap is below 4 GiB, which would hide a pointer that clang truncates.
                    build.run(&program)?.clean()?;
                    run_under_valgrind(&build, &program)
                },
            ));
        }
    }
    trials
}

/// Links a program that includes `stack.h`, and so has frames of both models.
fn with_clang(build: &Build, file: &str, level: &str) -> Result<PathBuf> {
    let object = compile_with(
        build,
        &[CLANG, "-fsjlj-exceptions", "-fexceptions", level],
        file,
    )?;
    let direct = Build::new(build.target, Model::Direct)?;
    let libraries: &[&str] = if file.ends_with(".cpp") {
        &["-lstdc++"]
    } else {
        &[]
    };
    PERSONALITY.link(
        build,
        &[object, frames(&direct, "direct_", &[])?],
        libraries,
    )
}

/// The C++ library throws through its own unwinder, which sees none of the handlers on the chain.
fn limits_of_cxx() -> Result<()> {
    let build = Build::new(&X86_64, Model::Personality)?;
    let program = with_clang(&build, "destructors.cpp", "-O2")?;
    for what in ["throw", "rethrow", "noexcept"] {
        let mut program = Command::new(&program);
        program
            .arg(what)
            .current_dir(build.path(""))
            .run()?
            .aborts()?
            .stderr_has("terminate called")?;
    }
    Ok(())
}

fn other_unwinders_cross_sjlj_try() -> Result<()> {
    let build = Build::new(&X86_64, Model::Personality)?;
    let object = compile_with(&build, &["g++", "-O2"], "other_unwinders.cpp")?;
    let program = PERSONALITY.link(&build, &[object], &["-lstdc++"])?;
    build.run(&program)?.clean().map(drop)
}

fn routines_in_c(build: &Build) -> Result<PathBuf> {
    let types = [
        "--type-info",
        "10=io_error",
        "--type-info",
        "20=error",
        "--personality",
        "catch_typed=by_class",
    ];
    let mut inputs = vec![
        source("personality.c"),
        build.compile(fixture("foreign/clif/typed.clif"), &types)?,
        frames(build, "", &["--personality", "wrapper"])?,
    ];
    inputs.extend(PERSONALITY.inputs(build)?);
    build.link(&inputs, &[])
}

/// Such a function unpacks the exception by itself, so the routine must not have done so already.
fn default_routine_by_name() -> Result<()> {
    let build = Build::new(&X86_64, Model::Personality)?;
    let frames = frames(&build, "", &["--personality", "sjlj_v1_personality"])?;
    run_under_valgrind(
        &build,
        &build.link(&[source("header.c"), frames, build.runtime()?], &[])?,
    )
}

fn uncaught_runs_no_cleanup() -> Result<()> {
    for (runtime, printed) in [
        (PERSONALITY, ""),
        (Runtime::Crate(Model::Direct), "cleanup\n"),
    ] {
        let build = Build::new(&X86_64, runtime.model())?;
        let ran = build.run(&runtime.link(&build, &[source("uncaught.c")], &[])?)?;
        ensure!(ran.stdout == printed, "{ran}");
        ran.aborts()?
            .stderr_has("uncaught exception with tag 2\n")?;
    }
    Ok(())
}

fn wrong_runtime_does_not_link() -> Result<()> {
    let build = Build::new(&X86_64, Model::Personality)?;
    let emitted = Build::new(&X86_64, Model::Direct)?.runtime()?;
    let mut inputs = vec![source("uncaught.c"), frames(&build, "", &[])?, emitted];
    build
        .linker("one", &inputs)
        .run()?
        .failure()?
        .stderr_has(symbol::PERSONALITY_MODEL)?;
    inputs.push(build.runtime()?);
    build
        .linker("both", &inputs)
        .run()?
        .failure()?
        .stderr_has("sjlj_link_only_one_runtime")?;
    Ok(())
}
