//! Objects and runtimes either work together, or fail to link with a name that says why.

use std::fs;
use std::path::PathBuf;

use cranelift_sjlj_runtime::abi::symbol;
use libtest_mimic::Trial;
use regex::bytes::Regex;

use crate::support::{Build, Model, Result, Run, X86_64};
use crate::{PROGRAM, trials};

use Model::{Abort, Direct, Personality, Walk};

pub fn trials() -> Vec<Trial> {
    trials![&X86_64.needs(Personality) =>
            wrong_runtime,
            no_runtime,
            stale_object,
            abort_model_mixed_with_another,
            two_runtimes,
            models_that_catch_mix,
            walk_model_without_unwind_tables,
    some_runtimes_are_not_emitted,
        ]
}

/// [`PROGRAM`] as a thrower and a catcher with `main`, each compiled for its own model.
struct Halves {
    builds: [Build; 2],
    objects: [PathBuf; 2],
}

impl Halves {
    fn new(thrower: Model, catcher: Model) -> Result<Self> {
        let (first, second) = PROGRAM.split_at(PROGRAM.rfind("function").unwrap());
        let builds = [Build::new(&X86_64, thrower)?, Build::new(&X86_64, catcher)?];
        let objects = [
            builds[0].compile(builds[0].write("thrower.clif", first)?, &[])?,
            builds[1].compile(builds[1].write("catcher.clif", second)?, &["--with-main"])?,
        ];
        Ok(Self { builds, objects })
    }

    fn inputs(&self, runtimes: &[Model]) -> Result<Vec<PathBuf>> {
        let runtimes = runtimes
            .iter()
            .map(|&model| Build::new(&X86_64, model)?.runtime());
        self.objects
            .iter()
            .cloned()
            .map(Ok)
            .chain(runtimes)
            .collect()
    }

    fn fail_to_link(&self, runtimes: &[Model], symbol: &str) -> Result<()> {
        // The symbol must count even when the linker drops what nothing uses.
        for flags in [&[][..], &["-Wl,--gc-sections"]] {
            let mut linker = self.builds[0].linker("program", &self.inputs(runtimes)?);
            linker.args(flags).run()?.failure()?.stderr_has(symbol)?;
        }
        Ok(())
    }
}

fn runtime_for(model: Model) -> &'static str {
    match model {
        Direct => symbol::DIRECT_MODEL,
        Walk => symbol::WALK_MODEL,
        Personality => symbol::PERSONALITY_MODEL,
        Abort => symbol::ABORT_MODEL,
    }
}

/// An object of another ABI version differs from this one's in the version that its symbols have.
fn stale_object() -> Result<()> {
    let halves = Halves::new(Direct, Direct)?;
    let (prefix, _) = symbol::DIRECT_MODEL.split_once("recompile").unwrap();
    let stale_prefix = prefix.replace(|c: char| c.is_ascii_digit(), "0");
    let bytes = fs::read(&halves.objects[0])?;
    let stale = Regex::new(prefix)?.replace_all(&bytes, stale_prefix.as_bytes());
    fs::write(&halves.objects[0], stale)?;
    for runtime in [Direct, Personality] {
        halves.fail_to_link(&[runtime], &format!("{stale_prefix}recompile"))?;
    }
    Ok(())
}

fn wrong_runtime() -> Result<()> {
    for (code, runtime) in [
        (Direct, Abort),
        (Personality, Direct),
        (Personality, Abort),
        (Walk, Direct),
        (Walk, Abort),
        (Abort, Direct),
        (Abort, Personality),
    ] {
        Halves::new(code, code)?.fail_to_link(&[runtime], runtime_for(code))?;
    }
    Ok(())
}

fn no_runtime() -> Result<()> {
    Halves::new(Direct, Direct)?.fail_to_link(&[], runtime_for(Direct))
}

/// Either way round, this would skip a handler or abort under one.
fn abort_model_mixed_with_another() -> Result<()> {
    for (thrower, catcher) in [(Abort, Direct), (Direct, Abort)] {
        let halves = Halves::new(thrower, catcher)?;
        halves.fail_to_link(&[Direct], runtime_for(Abort))?;
        halves.fail_to_link(&[Abort], runtime_for(Direct))?;
    }
    Ok(())
}

fn two_runtimes() -> Result<()> {
    Halves::new(Direct, Abort)?.fail_to_link(&[Direct, Abort], "sjlj_link_only_one_runtime")?;
    Halves::new(Direct, Personality)?
        .fail_to_link(&[Direct, Personality], "sjlj_link_only_one_runtime")
}

fn models_that_catch_mix() -> Result<()> {
    let models = [Direct, Walk, Personality];
    for (thrower, catcher) in models
        .into_iter()
        .flat_map(|thrower| models.map(|catcher| (thrower, catcher)))
    {
        let halves = Halves::new(thrower, catcher)?;
        let build = &halves.builds[0];
        build
            .run(&build.link(&halves.inputs(&[Personality])?, &[])?)?
            .clean()?;
    }
    Ok(())
}

/// Its own code has a table of calls instead, but a throw could not leave another model's frames.
fn walk_model_without_unwind_tables() -> Result<()> {
    for thrower in [Walk, Direct] {
        let halves = Halves::new(thrower, Walk)?;
        let build = &halves.builds[0];
        build.compile(build.path("thrower.clif"), &["--no-unwind-info"])?;
        if thrower == Direct {
            halves.fail_to_link(&[Walk], symbol::WALK_IS_LINKED)?;
            build.compile(
                build.path("thrower.clif"),
                &["--no-unwind-info", "--backtraces"],
            )?;
        }
        build
            .run(&build.link(&halves.inputs(&[Walk])?, &[])?)?
            .clean()?;
    }
    Ok(())
}

/// The error gives the command that builds it.
fn some_runtimes_are_not_emitted() -> Result<()> {
    for model in ["walk", "personality"] {
        let ran = crate::run("", &format!("runtime --model {model} -o out.o"))?;
        ran.exits_with(1)?.stderr_has("staticlib")?;
    }
    Ok(())
}
