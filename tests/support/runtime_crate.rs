//! Building the runtime crate, and Rust programs that use it, for any target.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result};

use super::build::once_per_run;
use super::macos::Imitation;
use super::{Outcome, Run, Target, project_root, rustc_for};

const LIBRARY: &str = "cranelift_sjlj_runtime";

/// The runtime crate as a static library, for a target whose standard library is installed.
pub fn runtime_library(target: &Target) -> Result<PathBuf> {
    if let Some(macos) = Imitation::of(target).filter(|macos| macos.builds_own_std()) {
        let [cargo, rustc] = macos.rust_tools();
        return library_with_own_std(target, &cargo, &rustc);
    }
    once_per_run(&format!("libruntime-{}.a", target.triple), |library| {
        RuntimeCrate::new(target.triple).static_library(library)
    })
}

/// The same, over an unoptimised standard library that `rustc` builds from its sources, and that later
/// runs reuse.
pub fn library_with_own_std(target: &Target, cargo: &Path, rustc: &Path) -> Result<PathBuf> {
    once_per_run(&format!("libruntime-{}.a", target.triple), |library| {
        let directory =
            (Path::new(env!("CARGO_TARGET_TMPDIR")).join("own-std")).join(target.triple);
        let built = Command::new(cargo)
            .args(["rustc", "--locked", "--package=cranelift-sjlj-runtime"])
            .args(["--target", target.triple, "--crate-type=staticlib"])
            .args(["-Zbuild-std=std", "-Zbuild-std-features=panic-unwind"])
            .arg("--config=profile.dev.package.\"*\".opt-level=0")
            .arg("--config=profile.dev.debug=false")
            .arg("--config=profile.dev.debug-assertions=false")
            .arg("--config=profile.dev.incremental=false")
            .args(["--", "-Copt-level=2"])
            .env("CARGO_TARGET_DIR", &directory)
            .env("RUSTC", rustc)
            .env("RUSTC_BOOTSTRAP", "1")
            .current_dir(project_root())
            .run()?
            .success()?;
        let outputs = directory.join(target.triple).join("debug");
        fs::copy(outputs.join(format!("lib{LIBRARY}.a")), library)?;
        Ok(built)
    })
}

/// One way to build the crate, with optimisations. Any warning is an error.
pub struct RuntimeCrate<'a> {
    triple: &'a str,
    workspace: PathBuf,
    has_std: bool,
    panic_strategy: &'static str,
}

impl<'a> RuntimeCrate<'a> {
    pub fn new(triple: &'a str) -> Self {
        Self {
            triple,
            workspace: project_root().into(),
            has_std: true,
            panic_strategy: "-Cpanic=unwind",
        }
    }

    pub fn without_std(mut self) -> Self {
        self.has_std = false;
        self.aborting_on_panic()
    }

    pub fn aborting_on_panic(mut self) -> Self {
        self.panic_strategy = "-Cpanic=abort";
        self
    }

    /// Builds a copy in the new folder `workspace`, with `edit` applied to every file. Cargo tells copies
    /// apart by that folder's name.
    pub fn edited(mut self, workspace: PathBuf, edit: fn(&str) -> String) -> Result<Self> {
        let root = project_root();
        let name = workspace.file_name().context("the folder has no name")?;
        copy_edited(&root.join("runtime"), &workspace.join(name), edit)?;
        let manifest = fs::read_to_string(root.join("Cargo.toml"))?;
        let (shared, _) = manifest.split_once("[package]").context("no package")?;
        let shared = (shared.replace("\".\", ", "")).replace("\"runtime\"", &format!("{name:?}"));
        let shared = shared.replace("[workspace]", "[workspace]\nresolver = \"3\"");
        fs::write(workspace.join("Cargo.toml"), shared)?;
        fs::copy(root.join("Cargo.lock"), workspace.join("Cargo.lock"))?;
        self.workspace = workspace;
        Ok(self)
    }

    pub fn static_library(&self, output: &Path) -> Result<Outcome> {
        let name = match self.triple.ends_with("msvc") {
            true => format!("{LIBRARY}.lib"),
            false => format!("lib{LIBRARY}.a"),
        };
        // Link-time optimisation drops most of `std`, which every later link would have to read.
        self.build(&["--crate-type=staticlib", "--", "-Clto"], &name, output)
    }

    /// Builds the crate in `directory`, and returns a compiler that runs there and can use it.
    pub fn rustc(&self, directory: &Path) -> Result<Command> {
        let name = format!("lib{LIBRARY}.rlib");
        self.build(&["--"], &name, &directory.join(&name))?;
        let mut rustc = Command::new(self.compiler()?);
        rustc
            .args(["--edition=2024", "--target", self.triple])
            .args([self.panic_strategy, &format!("--extern={LIBRARY}={name}")])
            .arg(format!("-Ldependency={}/deps", self.outputs().display()))
            .current_dir(directory);
        Ok(rustc)
    }

    fn compiler(&self) -> Result<&'static str> {
        rustc_for(self.triple).context("no Rust compiler for this target")
    }

    /// Each target has its own, as their compilers differ. It lasts from one run to the next.
    fn target_directory(&self) -> PathBuf {
        (Path::new(env!("CARGO_TARGET_TMPDIR")).join("runtime")).join(self.triple)
    }

    fn outputs(&self) -> PathBuf {
        self.target_directory().join(self.triple).join("release")
    }

    fn build(&self, options: &[&str], name: &str, output: &Path) -> Result<Outcome> {
        // Every way to build it has the same name in `outputs`.
        static OUTPUTS: Mutex<()> = Mutex::new(());
        let _held = OUTPUTS.lock().unwrap();
        let built = Command::new(env!("CARGO"))
            .args(["rustc", "--quiet", "--release", "--ignore-rust-version"])
            .args(["--package=cranelift-sjlj-runtime", "--target", self.triple])
            .args((!self.has_std).then_some("--no-default-features"))
            .args(options)
            .arg(self.panic_strategy)
            .env("CARGO_TARGET_DIR", self.target_directory())
            .env("RUSTC", self.compiler()?)
            .env("RUSTFLAGS", "-Cembed-bitcode=yes")
            .current_dir(&self.workspace)
            .run()?
            .clean()?;
        fs::copy(self.outputs().join(name), output)?;
        Ok(built)
    }
}

fn copy_edited(from: &Path, to: &Path, edit: fn(&str) -> String) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy_edited(&from, &to, edit)?;
        } else {
            fs::write(to, edit(&fs::read_to_string(from)?))?;
        }
    }
    Ok(())
}
