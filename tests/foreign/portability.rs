//! The runtime crate without `std`, and without a jump.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Context;
use libtest_mimic::Trial;

use crate::runtimes::frames;
use crate::support::{Build, Model, Result, Run, X86_64, fixture, project_root, rustc_for, trial};

pub fn trials() -> Vec<Trial> {
    let needs = X86_64.needs(Model::Personality);
    vec![
        trial("portability::no_std_program", &needs, no_std_program),
        trial(
            "portability::builds_without_a_jump",
            &needs,
            builds_without_a_jump,
        ),
    ]
}

pub fn rustc(build: &Build, source: PathBuf, options: &[&str]) -> Result<()> {
    Command::new(rustc_for(build.target.triple).context("no Rust compiler")?)
        .arg(source)
        .args([
            "--edition=2024",
            "-Copt-level=2",
            "-Cpanic=abort",
            "--target",
            build.target.triple,
        ])
        .args(options)
        .current_dir(build.path(""))
        .run()?
        .clean()
        .map(drop)
}

pub fn build_runtime(build: &Build, options: &[&str]) -> Result<()> {
    let library = ["--crate-type=rlib", "--crate-name=cranelift_sjlj_runtime"];
    rustc(
        build,
        project_root().join("runtime/src/lib.rs"),
        &[&library, options].concat(),
    )
}

fn no_std_program() -> Result<()> {
    let build = Build::new(&X86_64, Model::Direct)?;
    build_runtime(&build, &["--cfg=can_jump"])?;
    let object = format!("-Clink-arg={}", frames(&build, "", &[])?.display());
    let linker = format!("-Clinker={}", X86_64.cc[0]);
    // Link-time optimisation drops the prebuilt `core`'s references to Rust's own unwinder.
    rustc(
        &build,
        fixture("foreign/rust/no_std.rs"),
        &[
            "-L.",
            "--extern=cranelift_sjlj_runtime",
            "-Clto",
            &linker,
            &object,
        ],
    )?;
    let ran = build.run(&build.path("no_std"))?;
    ran.aborts()?
        .stderr_has("panic handler: uncaught exception with tag 42")
        .map(drop)
}

/// The build script leaves `can_jump` out on architectures that have only the abort model.
fn builds_without_a_jump() -> Result<()> {
    let build = Build::new(&X86_64, Model::Abort)?;
    build_runtime(&build, &[])?;
    build_runtime(&build, &["--cfg=feature=\"std\""])
}
