//! The abort model: a try costs nothing, and a throw ends the program.

use std::fs;

use anyhow::{Context, ensure};
use cranelift_sjlj::runtime::abi::message::ABORT_MODEL;
use libtest_mimic::Trial;
use object::{Object, ObjectSection};

use crate::cases::Case;
use crate::support::{Build, Model, Outcome, Result, TARGETS, Target, fixture, trial};
use crate::ways::{Jit, Linked};

/// No other model supports it, and nothing here can link for it.
const S390X: Target = Target {
    name: "s390x",
    triple: "s390x-unknown-linux-gnu",
    cc: &[],
    runner: None,
};

pub fn trials() -> Vec<Trial> {
    let jit = Jit {
        model: Model::Abort,
        opt_level: "speed",
    };
    let mut trials = vec![
        trial("abort::only_a_throw_aborts::jit", &[], move || {
            only_a_throw_aborts(|source| jit.run(source))
        }),
        trial("abort::an_overflow_aborts::jit", &[], move || {
            an_overflow_aborts(|source| jit.run(source))
        }),
        trial("abort::polls_compile::s390x", &[], || {
            let build = Build::new(&S390X, Model::Abort)?;
            build.compile(fixture("files/abort/polls.clif"), &["--with-main"])?;
            build.runtime_for_polls().map(drop)
        }),
        trial("abort::runtime_compiles::s390x", &[], || {
            let runtime = fs::read(Build::new(&S390X, Model::Abort)?.runtime()?)?;
            ensure!(
                object::File::parse(&*runtime)?
                    .symbol_by_name("sjlj_throw")
                    .is_some()
            );
            Ok(())
        }),
    ];
    for target in TARGETS.into_iter().chain([&S390X]) {
        trials.push(trial(
            format!("abort::same_code_as_without_a_try::{}", target.name),
            &[],
            || same_code_as_without_a_try(target),
        ));
    }
    for target in TARGETS.into_iter().filter(|target| target.runner.is_some()) {
        let way = Linked::new(target, Model::Abort);
        trials.push(trial(
            format!("abort::only_a_throw_aborts::{}", target.name),
            &way.needs(),
            move || only_a_throw_aborts(|source| way.run(source)),
        ));
        trials.push(trial(
            format!("abort::an_overflow_aborts::{}", target.name),
            &way.needs(),
            move || an_overflow_aborts(|source| way.run(source)),
        ));
    }
    trials
}

fn only_a_throw_aborts(run: impl Fn(&str) -> Result<Outcome>) -> Result<()> {
    let source = Case::read("abort/throws.clif").source;
    run(&source)?.clean()?;
    let throwing = source + "; run: %catches(1234) == 0\n";
    for intrinsic in ["sjlj_throw", "sjlj_rethrow"] {
        run(&throwing.replace("sjlj_throw", intrinsic))?
            .aborts()?
            .stderr_has(&format!("{ABORT_MODEL}1234"))?;
    }
    Ok(())
}

fn an_overflow_aborts(run: impl Fn(&str) -> Result<Outcome>) -> Result<()> {
    let source = Case::read("abort/polls.clif").source;
    run(&source)?.clean()?;
    run(&(source + "; run: %dive(-1) == 0\n"))?
        .aborts()?
        .stderr_has(&format!("{ABORT_MODEL}1000000"))?;
    Ok(())
}

fn same_code_as_without_a_try(target: &'static Target) -> Result<()> {
    let code = |name: &str| -> Result<Vec<u8>> {
        let object = fs::read(
            Build::new(target, Model::Abort)?.compile(fixture("files/abort").join(name), &[])?,
        )?;
        let object = object::File::parse(&*object)?;
        Ok(object
            .section_by_name(".text")
            .context("no code")?
            .data()?
            .to_vec())
    };
    let (with, without) = (code("with-try.clif")?, code("without-try.clif")?);
    ensure!(
        !with.is_empty() && with == without,
        "with a try: {with:02x?}\nwithout: {without:02x?}"
    );
    Ok(())
}
