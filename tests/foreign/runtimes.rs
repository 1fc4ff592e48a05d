//! The runtimes that a program can link, and the generated frames that most programs use.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{
    Build, Model, Need, RISCV64, Result, Run, Target, WINDOWS, fixture, library_with_own_std,
    project_root, runtime_library,
};

/// A runtime, and the model of the code beside it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runtime {
    Emitted,
    Crate(Model),
}

pub const PERSONALITY: Runtime = Runtime::Crate(Model::Personality);
pub const WALK: Runtime = Runtime::Crate(Model::Walk);
pub const RUNTIMES: [Runtime; 4] = [
    Runtime::Emitted,
    Runtime::Crate(Model::Direct),
    WALK,
    PERSONALITY,
];

/// Debian's `rustc-web` and `rust-web-src`, for targets that have no packaged standard library.
const RUSTC: &str = "/usr/bin/rustc";
const STD_SOURCES: [Need; 2] = [
    Need::Program(RUSTC),
    Need::Program("/usr/lib/rustlib/src/rust/library/Cargo.toml"),
];

impl Runtime {
    pub fn name(self) -> String {
        match self {
            Self::Emitted => "emitted".into(),
            Self::Crate(model) => format!("crate_{}", model.name()),
        }
    }

    pub fn model(self) -> Model {
        match self {
            Self::Emitted => Model::Direct,
            Self::Crate(model) => model,
        }
    }

    pub fn needs(self, target: &Target) -> Vec<Need> {
        let mut needs = target.needs(Model::Direct);
        match self {
            Self::Emitted => {}
            Self::Crate(_) if builds_own_std(target) => needs.extend(STD_SOURCES),
            Self::Crate(_) => needs = target.needs(Model::Personality),
        }
        needs
    }

    /// What goes at the end of the link line.
    pub fn inputs(self, build: &Build) -> Result<Vec<PathBuf>> {
        Ok(match self {
            Self::Emitted => vec![build.runtime()?],
            Self::Crate(_) if builds_own_std(build.target) => inputs_with_own_std(build.target)?,
            Self::Crate(_) => vec![runtime_library(build.target)?],
        })
    }

    /// Links `inputs` with the functions of `frames.clif` and this runtime.
    pub fn link(self, build: &Build, inputs: &[PathBuf], flags: &[&str]) -> Result<PathBuf> {
        build.link(
            &[inputs, &[frames(build, "", &[])?], &self.inputs(build)?].concat(),
            flags,
        )
    }
}

fn builds_own_std(target: &Target) -> bool {
    [&RISCV64, &WINDOWS].contains(&target)
}

fn inputs_with_own_std(target: &Target) -> Result<Vec<PathBuf>> {
    let library = library_with_own_std(target, env!("CARGO").as_ref(), RUSTC.as_ref())?;
    if *target != WINDOWS {
        return Ok(vec![library]);
    }
    // Wine 8 lacks the library from which `std` imports random numbers. The runtime wants none.
    let no_random = "-Wl,--defsym=ProcessPrng=abort,--defsym=__imp_ProcessPrng=abort";
    let system = ["-lntdll", "-luserenv", "-lws2_32"].map(PathBuf::from);
    Ok([no_random.into(), library]
        .into_iter()
        .chain(system)
        .collect())
}

/// Compiles `frames.clif`, with a prefix on each function's name.
pub fn frames(build: &Build, prefix: &str, options: &[&str]) -> Result<PathBuf> {
    let text = fs::read_to_string(fixture("hosts/clif/frames.clif"))?;
    let text = text.replace("function %", &format!("function %{prefix}"));
    let clif = build.write(&format!("{prefix}frames.clif"), text)?;
    build.compile(
        clif,
        &[&["--cleanup", "99", "--filter", "98=1"], options].concat(),
    )
}

pub fn source(name: &str) -> PathBuf {
    fixture("foreign/c").join(name)
}

/// Compiles a source with another compiler than the target's, given with its options.
pub fn compile_with(build: &Build, compiler: &[&str], name: &str) -> Result<PathBuf> {
    let object = build.path(name).with_extension("o");
    Command::new(compiler[0])
        .args(&compiler[1..])
        .args(["-Wall", "-Wextra", "-c", "-o"])
        .args([&object, &source(name)])
        .arg("-I")
        .arg(project_root().join("runtime/include"))
        .run()?
        .clean()?;
    Ok(object)
}

pub const VALGRIND: Need = Need::Program("valgrind");

/// Runs a program for this machine, which must succeed with no error and no leak.
pub fn run_under_valgrind(build: &Build, program: &Path) -> Result<()> {
    let leaks = match build.model {
        // Its tables stay in the index to the end, for the threads that are still running.
        Model::Walk => "--errors-for-leak-kinds=definite,indirect,possible",
        _ => "--errors-for-leak-kinds=all",
    };
    Command::new("valgrind")
        .args(["--quiet", "--error-exitcode=99", "--leak-check=full", leaks])
        .arg(program)
        .run()?
        .clean()
        .map(drop)
}
