//! The ways of turning a CLIF program into a running one.

use std::path::PathBuf;

use crate::cases::options;
use crate::support::{
    AARCH64, Build, LD64_AARCH64, LD64_X86_64, MACOS_AARCH64, MACOS_X86_64, MSVC, Model, Need,
    Outcome, RISCV64, Result, Run, Target, WINDOWS, X86_64, fixture,
};
use crate::versions::SIGNED_WINCH_FAULTS;

/// An executable for some target.
#[derive(Clone, Copy)]
pub struct Linked {
    pub target: &'static Target,
    pub model: Model,
    /// With aarch64's branch target identification enforced, and return addresses signed.
    pub branch_protection: bool,
    /// With the runtime crate, where the model would do with the emitted runtime.
    pub prefers_crate: bool,
    /// With return addresses signed by the B key, as `cranelift-native` asks on Apple silicon.
    pub b_key: bool,
}

impl Linked {
    pub const RUNNABLE: [Self; 14] = [
        Self::new(&X86_64, Model::Direct),
        Self::new(&X86_64, Model::Personality),
        Self::new(&AARCH64, Model::Direct),
        Self::new(&AARCH64, Model::Personality),
        Self::protected(Model::Direct),
        Self::protected(Model::Personality),
        Self::new(&RISCV64, Model::Direct),
        Self::new(&WINDOWS, Model::Direct),
        Self::new(&MSVC, Model::Direct),
        Self::new(&MSVC, Model::Personality),
        Self::new(&X86_64, Model::Walk),
        Self::new(&AARCH64, Model::Walk),
        Self::protected(Model::Walk),
        Self::new(&MSVC, Model::Walk),
    ];

    pub const MACOS: [Self; 12] = [
        Self::new(&MACOS_X86_64, Model::Direct),
        Self::new(&MACOS_X86_64, Model::Direct).with_crate(),
        Self::new(&MACOS_X86_64, Model::Personality),
        Self::new(&LD64_X86_64, Model::Direct),
        Self::new(&MACOS_AARCH64, Model::Direct),
        Self::new(&MACOS_AARCH64, Model::Direct)
            .with_crate()
            .with_b_key(),
        Self::new(&MACOS_AARCH64, Model::Personality),
        Self::new(&LD64_AARCH64, Model::Direct).with_b_key(),
        Self::new(&LD64_AARCH64, Model::Personality),
        Self::new(&MACOS_X86_64, Model::Walk),
        Self::new(&MACOS_AARCH64, Model::Walk).with_b_key(),
        Self::new(&LD64_AARCH64, Model::Walk),
    ];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::RUNNABLE.into_iter().chain(Self::MACOS)
    }

    pub const fn new(target: &'static Target, model: Model) -> Self {
        Self {
            target,
            model,
            branch_protection: false,
            prefers_crate: false,
            b_key: false,
        }
    }

    const fn with_crate(mut self) -> Self {
        self.prefers_crate = true;
        self
    }

    const fn with_b_key(mut self) -> Self {
        self.b_key = true;
        self
    }

    pub const fn protected(model: Model) -> Self {
        Self {
            branch_protection: true,
            ..Self::new(&AARCH64, model)
        }
    }

    pub fn name(self) -> String {
        let protection = if self.branch_protection { "_bti" } else { "" };
        let signing = if self.b_key { "_bkey" } else { "" };
        let runtime = if self.prefers_crate { "_crate" } else { "" };
        let (target, model) = (self.target.name, self.model.name());
        format!("{target}{protection}{signing}{runtime}_{model}")
    }

    pub fn needs(self) -> Vec<Need> {
        self.target.needs(match self.prefers_crate {
            true => Model::Personality,
            false => self.model,
        })
    }

    pub fn build(self) -> Result<Build> {
        let mut build = Build::new(self.target, self.model)?;
        build.links_crate |= self.prefers_crate;
        Ok(build)
    }

    /// Compiles a program, with the ISA flags that this way calls for.
    pub fn compile(self, build: &Build, source: &str, options: &[&str]) -> Result<PathBuf> {
        let target_line = if self.branch_protection
            && source.contains(" tail")
            && source.contains("func_addr")
        {
            // When it signs, Cranelift starts a `tail` function with `paciaz`, which is no branch target.
            "target aarch64 use_bti\n"
        } else if self.branch_protection {
            "target aarch64 use_bti sign_return_address sign_return_address_all\n"
        } else if self.b_key && SIGNED_WINCH_FAULTS && source.contains(" winch") {
            ""
        } else if self.b_key {
            "target aarch64 has_lse has_pauth sign_return_address sign_return_address_with_bkey\n"
        } else if *self.target == RISCV64 {
            "target riscv64 has_v zvl128b\n"
        } else {
            ""
        };
        // It must follow any `set` lines.
        let (header, functions) =
            source.split_at(source.find("\nfunction ").map_or(0, |at| at + 1));
        let clif = build.write("program.clif", [header, target_line, functions].concat())?;
        build.compile(clif, options)
    }

    /// Links an object with the runtime and with sources from `linked/`.
    pub fn link(self, build: &Build, object: PathBuf, sources: &[&str]) -> Result<PathBuf> {
        self.link_to(build, [object, build.runtime()?], sources)
    }

    fn link_to(
        self,
        build: &Build,
        [object, runtime]: [PathBuf; 2],
        sources: &[&str],
    ) -> Result<PathBuf> {
        let source = |name: &&str| fixture("files/linked").join(name);
        let mut inputs: Vec<PathBuf> = sources.iter().map(source).collect();
        let flags = Vec::from_iter((self.model == Model::Walk).then_some("-DWALK_MODEL"));
        if !self.branch_protection {
            inputs.extend([object, runtime]);
            return build.link(&inputs, &flags);
        }
        let (start, end) = (source(&"guard-start.s"), source(&"guard-end.s"));
        inputs.extend(match build.links_crate {
            // Stable Rust cannot emit branch targets, so its library stays outside the guard.
            true => [start, object, end, runtime],
            false => [start, object, runtime, end],
        });
        build.link(&inputs, &flags)
    }

    /// Builds a program whose `main` checks its `; run:` lines.
    pub fn link_with_main(self, build: &Build, source: &str) -> Result<PathBuf> {
        let options = [options(source), vec!["--with-main"]].concat();
        let object = self.compile(build, source, &options)?;
        let runtime = match source.contains("%sjlj_poll") {
            true => build.runtime_for_polls()?,
            false => build.runtime()?,
        };
        self.link_to(build, [object, runtime], &[])
    }

    pub fn run(self, source: &str) -> Result<Outcome> {
        let build = self.build()?;
        build.run(&self.link_with_main(&build, source)?)
    }
}

/// The tool's `run` command.
#[derive(Clone, Copy)]
pub struct Jit {
    pub model: Model,
    pub opt_level: &'static str,
}

impl Jit {
    pub fn all() -> impl Iterator<Item = Self> {
        [Model::Direct, Model::Walk, Model::Personality]
            .into_iter()
            .flat_map(|model| {
                ["none", "speed", "speed_and_size"].map(|opt_level| Self { model, opt_level })
            })
    }

    pub fn name(self) -> String {
        format!("jit_{}_{}", self.model.name(), self.opt_level)
    }

    pub fn run(self, source: &str) -> Result<Outcome> {
        let directory = tempfile::tempdir()?;
        // Under Wine, a process that overflows its stack can end with the status of success.
        let end = "\nfunction %the_end() {\nblock0:\nreturn\n}\n; print: %the_end()\n";
        std::fs::write(
            directory.path().join("program.clif"),
            [source, end].concat(),
        )?;
        let ran = (crate::support::tool().current_dir(&directory))
            .args([
                "run",
                "program.clif",
                "--model",
                self.model.name(),
                "--opt-level",
                self.opt_level,
            ])
            .args(options(source))
            .run()?;
        match ran.status.success() {
            true => ran.stdout_has("%the_end()"),
            false => Ok(ran),
        }
    }
}
