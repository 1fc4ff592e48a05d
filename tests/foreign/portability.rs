//! The runtime crate without `std`, and without a jump.

use libtest_mimic::Trial;

use crate::runtimes::frames;
use crate::support::{Build, Model, Result, Run, RuntimeCrate, X86_64, fixture, trial};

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

/// Builds a file of `rust/` that has no `std`.
pub fn build_without_std(build: &Build, file: &str, options: &[&str]) -> Result<()> {
    let runtime = RuntimeCrate::new(build.target.triple).without_std();
    let mut rustc = runtime.rustc(&build.path(""))?;
    // Link-time optimisation drops the prebuilt `core`'s references to Rust's own unwinder.
    rustc.args(["-O", "-Clto"]).args(options);
    rustc.arg(fixture("foreign/rust").join(file));
    rustc.run()?.clean().map(drop)
}

fn no_std_program() -> Result<()> {
    let build = Build::new(&X86_64, Model::Direct)?;
    let object = format!("-Clink-arg={}", frames(&build, "", &[])?.display());
    let linker = format!("-Clinker={}", X86_64.cc[0]);
    build_without_std(&build, "no_std.rs", &[&linker, &object])?;
    let ran = build.run(&build.path("no_std"))?;
    ran.aborts()?
        .stderr_has("panic handler: cranelift-sjlj: uncaught exception with tag 42")
        .map(drop)
}

/// The build script leaves `can_jump` and `can_walk` out on architectures that have only the abort model.
fn builds_without_a_jump() -> Result<()> {
    let build = Build::new(&X86_64, Model::Abort)?;
    let edit = |text: &str| text.replace("cargo::rustc-cfg=can_", "cannot ");
    let runtime = RuntimeCrate::new(X86_64.triple).edited(build.path("no_jump"), edit)?;
    runtime.rustc(&build.path(""))?;
    // The edit took effect: nothing can catch.
    let program = build.write("catches.rs", "pub use cranelift_sjlj_runtime::catch;")?;
    let mut rustc = runtime.without_std().rustc(&build.path(""))?;
    let refused = rustc
        .arg(program)
        .arg("--crate-type=lib")
        .run()?
        .failure()?;
    refused.stderr_has("no `catch` in the root").map(drop)
}
