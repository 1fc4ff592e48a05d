//! What the tests that run the tool, linkers and emulators share.
//!
//! Include it with `#[path = "../support/mod.rs"] mod support;` in a test that has
//! `harness = false` and requires the `cli` feature.
//!
//! ```ignore
//! trial("hello::aarch64", &AARCH64.needs(Model::Direct), || {
//!     let build = Build::new(&AARCH64, Model::Direct)?;
//!     let object = build.compile(fixture("files/hello.clif"), &["--with-main"])?;
//!     let program = build.link(&[object, build.runtime()?], &[])?;
//!     build.run(&program)?.success()?;
//!     Ok(())
//! })
//! ```

#![allow(dead_code, unused_imports, reason = "each test uses its own part")]

mod build;
mod macos;
mod msvc;
mod process;
mod runtime_crate;
mod targets;
mod toolchains;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use libtest_mimic::{Arguments, Trial};

pub use anyhow::Result;
pub use build::{Build, Model, examples};
pub use macos::{Imitation, LD64_AARCH64, LD64_X86_64, MACOS_AARCH64, MACOS_X86_64};
pub use msvc::MSVC;
pub use process::{Outcome, Run, tool};
pub use runtime_crate::{RuntimeCrate, library_with_own_std, runtime_library};
pub use targets::{AARCH64, RISCV64, TARGETS, Target, WINDOWS, X86_64};
pub use toolchains::{Installed, LIBUNWIND, LINKERS, UNWINDERS};

/// Something outside the project that a test cannot do without.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    /// A file or directory under the project's root.
    Path(&'static str),
    /// A program on the `PATH`.
    Program(&'static str),
    /// A Rust compiler with a standard library for this triple.
    RustFor(&'static str),
    /// The Cargo that built this test, which is out of reach under Wine.
    Cargo,
    /// A system that has `fork`.
    Unix,
    Linux,
    /// The runtime has some checks only there.
    DebugBuild,
}

impl Need {
    pub fn is_met(self) -> bool {
        match self {
            Self::Path(path) => project_root().join(path).exists(),
            Self::Program(name) => {
                env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|directory| {
                    directory
                        .join(format!("{name}{}", env::consts::EXE_SUFFIX))
                        .is_file()
                })
            }
            Self::RustFor(triple) => rustc_for(triple).is_some(),
            Self::Cargo => env!("CARGO").ends_with(env::consts::EXE_SUFFIX),
            Self::Unix => cfg!(unix),
            Self::DebugBuild => cfg!(debug_assertions),
            Self::Linux => cfg!(target_os = "linux"),
        }
    }
}

/// The Rust compiler that can build for `triple`: the usual one, Debian's, or conda-forge's.
pub fn rustc_for(triple: &str) -> Option<&'static str> {
    static FOUND: build::Memo<Option<&str>> = build::Memo::new();
    FOUND.get(triple, || {
        let conda = project_root().join("target/tools/bin/rustc");
        let conda: &str = conda.display().to_string().leak();
        ["rustc", "/usr/bin/rustc", conda]
            .into_iter()
            .find(|rustc| {
                std::process::Command::new(rustc)
                    .args(["--print", "target-libdir", "--target", triple])
                    .run()
                    .is_ok_and(|printed| Path::new(printed.stdout.trim()).is_dir())
            })
    })
}

/// A test that is ignored when something it needs is missing, and fails instead when `CI` is set.
pub fn trial(
    name: impl Into<String>,
    needs: &[Need],
    test: impl FnOnce() -> Result<()> + Send + 'static,
) -> Trial {
    let missing: Vec<Need> = needs.iter().copied().filter(|n| !n.is_met()).collect();
    let ignored = !missing.is_empty() && env::var_os("CI").is_none();
    let checked = move || {
        ensure!(missing.is_empty(), "not installed: {missing:?}");
        test()
    };
    Trial::test(
        name,
        || Ok(checked().map_err(|error| format!("{error:#}"))?),
    )
    .with_ignored_flag(ignored)
}

/// Whether to run the large matrices whole, as `.ci/evidence matrices` does, and not a sample of each.
pub fn runs_whole_matrices() -> bool {
    env::var_os("SJLJ_WHOLE_MATRICES").is_some()
}

/// Runs the tests that the command line selects, and exits.
pub fn run_trials(trials: impl IntoIterator<Item = Trial>) -> ! {
    libtest_mimic::run(&Arguments::from_args(), trials.into_iter().collect()).exit()
}

/// A path under `tests/`.
pub fn fixture(path: impl AsRef<Path>) -> PathBuf {
    project_root().join("tests").join(path)
}

/// The top of the source tree, which is above the manifest for a later Cranelift.
pub fn project_root() -> &'static Path {
    let mut folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    (folders.find(|folder| folder.join("tests/support").is_dir())).expect("this file is there")
}
