//! Compiling, linking and running one program in a directory of its own.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result, anyhow};
use tempfile::TempDir;

use super::macos::Imitation;
use super::{MSVC, Need, Outcome, Run, Target, msvc, project_root, runtime_library, tool};

/// The tool's `--model`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Model {
    Direct,
    Walk,
    Personality,
    Abort,
}

impl Model {
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Walk => "walk",
            Self::Personality => "personality",
            Self::Abort => "abort",
        }
    }

    /// Whether no runtime is emitted for it.
    pub fn needs_crate(self) -> bool {
        matches!(self, Self::Walk | Self::Personality)
    }
}

/// A scratch directory for one target and model. Any warning from a compiler or linker is an error.
pub struct Build {
    pub target: &'static Target,
    pub model: Model,
    /// Whether [`Self::runtime`] is the crate, as it must be for some models.
    pub links_crate: bool,
    directory: TempDir,
}

impl Build {
    pub fn new(target: &'static Target, model: Model) -> Result<Self> {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        Ok(Self {
            target,
            model,
            links_crate: model.needs_crate(),
            directory,
        })
    }

    /// A path in the scratch directory.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        fs::write(self.path(name), contents)?;
        Ok(self.path(name))
    }

    /// A subcommand of the tool, set to this target and model.
    pub fn tool(&self, subcommand: &str) -> Command {
        let mut tool = tool();
        tool.args([
            subcommand,
            "--target",
            self.target.triple,
            "--model",
            self.model.name(),
        ]);
        tool
    }

    /// Compiles a CLIF file to an object that is to be linked beside its runtime.
    pub fn compile(&self, clif: impl AsRef<Path>, options: &[&str]) -> Result<PathBuf> {
        self.compile_for_any_image(clif, &[options, &["--runtime-in-same-image"]].concat())
    }

    pub fn compile_for_any_image(
        &self,
        clif: impl AsRef<Path>,
        options: &[&str],
    ) -> Result<PathBuf> {
        let clif = clif.as_ref();
        let object = self
            .path(clif.file_name().context("no file name")?)
            .with_added_extension("o");
        self.tool("compile")
            .arg(clif)
            .args(options)
            .arg("-o")
            .arg(&object)
            .run()?
            .clean()?;
        Ok(object)
    }

    /// The emitted object, or the library.
    pub fn runtime(&self) -> Result<PathBuf> {
        if self.links_crate {
            return runtime_library(self.target);
        }
        once_per_run(
            &format!("{}-{}.o", self.target.name, self.model.name()),
            |object| self.tool("runtime").arg("-o").arg(object).run()?.clean(),
        )
    }

    /// The same, for a program that polls the thread's word.
    pub fn runtime_for_polls(&self) -> Result<PathBuf> {
        if self.links_crate {
            return self.runtime();
        }
        let name = format!("{}-{}-polls.o", self.target.name, self.model.name());
        once_per_run(&name, |object| {
            let mut tool = self.tool("runtime");
            tool.args(["--poll-word", "thread-local", "-o"]).arg(object);
            tool.run()?.clean()
        })
    }

    /// Links objects, libraries and C or assembly sources into an executable.
    pub fn link(&self, inputs: &[PathBuf], flags: &[&str]) -> Result<PathBuf> {
        self.link_as(
            if self.target.is_windows() {
                "program.exe"
            } else {
                "program"
            },
            inputs,
            flags,
        )
    }

    /// Like [`Self::link`], for an output of any name.
    pub fn link_as(&self, name: &str, inputs: &[PathBuf], flags: &[&str]) -> Result<PathBuf> {
        let mut linker = self.linker(name, inputs);
        if let Some(macos) = Imitation::of(self.target) {
            macos.add_libraries(&mut linker, inputs)?;
        }
        linker.args(flags).run()?.clean()?;
        Ok(self.path(name))
    }

    /// The command behind [`Self::link_as`], for links that should fail.
    pub fn linker(&self, name: &str, inputs: &[PathBuf]) -> Command {
        let mut cc = self.target.cc();
        cc.args(["-O2", "-Wall", "-Wextra", "-funwind-tables", "-o"])
            .arg(self.path(name))
            .args(inputs);
        if *self.target == MSVC {
            msvc::add_libraries(&mut cc);
        }
        if let Some(macos) = Imitation::of(self.target) {
            macos.add_linker(&mut cc);
        }
        cc
    }

    /// Runs an executable, in the scratch directory so that core files go with it.
    pub fn run(&self, executable: &Path) -> Result<Outcome> {
        self.target
            .command(executable)
            .current_dir(&self.directory)
            .run()
    }
}

/// The folder of the examples. `cargo test --test` does not build them, so this does, once.
pub fn examples() -> Result<PathBuf> {
    let profile = PathBuf::from(tool().get_program()).with_file_name("");
    if !Need::Cargo.is_met() {
        // Whoever cross-compiled this test has built them too.
        return Ok(profile.join("examples"));
    }
    once_per_run("examples", |_| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(project_root());
        cargo.args(["build", "--examples", "--all-features", "--target-dir"]);
        cargo.arg(profile.parent().context("no target directory")?);
        cargo.args(profile.ends_with("release").then_some("--release"));
        cargo.run()?.success()
    })?;
    Ok(profile.join("examples"))
}

/// A file that the first test to want it makes, and the others share.
pub(super) fn once_per_run(
    name: &str,
    make: impl FnOnce(&Path) -> Result<Outcome>,
) -> Result<PathBuf> {
    static MADE: Memo<Result<(), String>> = Memo::new();
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(env!("CARGO_CRATE_NAME"));
    fs::create_dir_all(&directory)?;
    let path = directory.join(name);
    let made = MADE.get(name, || {
        make(&path).map(drop).map_err(|error| format!("{error:#}"))
    });
    made.map(|()| path).map_err(|message| anyhow!(message))
}

/// Values computed once per key. Threads wait only for the key that they ask for.
pub(super) struct Memo<T>(Mutex<BTreeMap<String, Arc<OnceLock<T>>>>);

impl<T: Clone> Memo<T> {
    pub(super) const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub(super) fn get(&self, key: &str, compute: impl FnOnce() -> T) -> T {
        let cell = Arc::clone(self.0.lock().unwrap().entry(key.to_owned()).or_default());
        cell.get_or_init(compute).clone()
    }
}
