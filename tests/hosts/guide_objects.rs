//! The guide's "Object files": each row of its table, linked by the command that the row gives.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use cranelift_sjlj::builder::Clause;
use cranelift_sjlj::codegen::ir::{InstBuilder, types::I32};
use cranelift_sjlj::codegen::isa::{self, OwnedTargetIsa};
use cranelift_sjlj::codegen::settings::{self, Configurable};
use cranelift_sjlj::module::default_libcall_names;
use cranelift_sjlj::object::{ObjectBuilder, ObjectModule};
use cranelift_sjlj::{Config, Model, SjljModule, runtime_object};
use libtest_mimic::Trial;

use crate::cases::JUMPING_MODELS;
use crate::guide::front_end::{define, import, install, words, write};
use crate::support::{
    self, AARCH64, Build, Need, Result, Run, RuntimeCrate, TARGETS, Target, X86_64, fixture, trial,
};

const PAGE: &str = include_str!("../../docs/guide/objects.md");

type Object = SjljModule<ObjectModule>;

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![trial(
        "guide::objects::personality_needs_the_crate",
        &[],
        personality_needs_the_crate,
    )];
    for target in TARGETS.into_iter().filter(|target| target.runner.is_some()) {
        let needs = target.needs(support::Model::Direct);
        let name = |row| format!("guide::objects::{row}::{}", target.name);
        trials.push(trial(name("one"), &needs, move || one(target)));
        trials.push(trial(name("several"), &needs, move || several(target)));
    }
    for target in [&X86_64, &AARCH64] {
        let needs = [
            target.needs(support::Model::Direct),
            vec![Need::RustFor(target.triple)],
        ];
        let name = format!("guide::objects::rust_library::{}", target.name);
        trials.push(trial(name, &needs.concat(), move || rust_library(target)));
    }
    trials
}

fn isa(target: &Target) -> Result<OwnedTargetIsa> {
    let mut flags = settings::builder();
    flags.enable("is_pic")?;
    Ok(isa::lookup_by_name(target.triple)?.finish(settings::Flags::new(flags))?)
}

fn object(target: &Target, model: Model) -> Result<Object> {
    let builder = ObjectBuilder::new(isa(target)?, "program", default_libcall_names())?;
    Ok(SjljModule::object(builder, Config::default().model(model))?)
}

/// `think() { throw Answer(42); }`
fn define_think(module: &mut Object) -> Result<()> {
    let answer = module.tag("Answer")?;
    define(module, "think", 0, |f| {
        let [tag, word] = [answer.as_u32().into(), 42].map(|word| f.int(word));
        f.throw(tag, word)
    });
    Ok(())
}

/// `main() { try { think(); return 1; } catch Answer(word) { return word; } }`
fn define_main(module: &mut Object) -> Result<()> {
    let (answer, think) = (module.tag("Answer")?, import(module, "think", 0, 1));
    let mut signature = words(module, 0, 1);
    signature.returns[0].value_type = I32;
    let main = write(module, "main", signature, |f| {
        f.begin_try(&[Clause::Catch(answer)])?;
        f.call(think, &[])?;
        let word = f.begin_catch()?;
        let status = f.b.ins().ireduce(I32, word);
        f.return_(&[status])?;
        f.end_try()?;
        let status = f.b.ins().iconst(I32, 1);
        f.return_(&[status])
    });
    install(module, main);
    Ok(())
}

/// Links by the row of the guide's table that has `words`, and runs the program.
fn link_and_run(build: &Build, words: &str) -> Result<()> {
    let row = PAGE
        .lines()
        .find(|line| line.starts_with('|') && line.contains(words));
    let (_, files) = row
        .and_then(|row| row.split_once("`cc "))
        .context("no such row")?;
    let files = files.trim_end_matches(['`', ' ', '|']).split(' ');
    let inputs: Vec<PathBuf> = files.map(|name| build.path(name)).collect();
    build
        .run(&build.link(&inputs, &[])?)?
        .exits_with(42)
        .map(drop)
}

fn one(target: &'static Target) -> Result<()> {
    let build = Build::new(target, support::Model::Direct)?;
    let mut module = object(target, Model::Direct)?;
    define_think(&mut module)?;
    define_main(&mut module)?;
    build.write("program.o", module.finish_with_runtime()?.emit()?)?;
    link_and_run(&build, "there is one object | `finish_with_runtime()`")
}

fn several(target: &'static Target) -> Result<()> {
    let build = Build::new(target, support::Model::Direct)?;
    let (mut a, mut b) = (
        object(target, Model::Direct)?,
        object(target, Model::Direct)?,
    );
    define_think(&mut a)?;
    define_main(&mut b)?;
    build.write("a.o", a.finish()?.emit()?)?;
    build.write("b.o", b.finish()?.emit()?)?;
    build.write(
        "runtime.o",
        runtime_object(&*isa(target)?, &Config::default())?,
    )?;
    link_and_run(
        &build,
        "there are several | `finish()`, and `runtime_object` once",
    )
}

/// The library's `think` catches what the object's `fail` throws, and throws the answer.
fn rust_library(target: &'static Target) -> Result<()> {
    let build = Build::new(target, support::Model::Direct)?;
    let mut rustc = RuntimeCrate::new(target.triple).rustc(&build.path(""))?;
    rustc.arg(fixture("hosts/rust/yours.rs"));
    rustc.arg("--crate-type=staticlib").run()?.clean()?;
    for &model in JUMPING_MODELS {
        let mut module = object(target, model)?;
        let answer = module.tag("Answer")?;
        define(&mut module, "fail", 0, |f| {
            let [tag, word] = [answer.as_u32().into(), 21].map(|word| f.int(word));
            f.throw(tag, word)
        });
        define_main(&mut module)?;
        build.write("program.o", module.finish()?.emit()?)?;
        link_and_run(&build, "uses `cranelift-sjlj-runtime` | `finish()`")?;
    }
    Ok(())
}

fn personality_needs_the_crate() -> Result<()> {
    let config = Config::default().model(Model::Personality);
    let errors = [
        object(&X86_64, Model::Personality)?
            .finish_with_runtime()
            .err(),
        runtime_object(&*isa(&X86_64)?, &config).err(),
    ];
    for error in errors {
        let message = error.context("it emitted a runtime")?.to_string();
        ensure!(message.contains("personality"), "{message}");
    }
    Ok(())
}
