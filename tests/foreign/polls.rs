//! Stack overflow and interrupts from C, with each runtime on each target that runs.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, ensure};
use libtest_mimic::Trial;

use crate::plug_ins::run_as_plug_in;
use crate::runtimes::{RUNTIMES, Runtime, VALGRIND, run_under_valgrind, source};
use crate::support::{
    Build, Model, Need, RISCV64, Result, Run, TARGETS, Target, X86_64, fixture, project_root, trial,
};

type Test = fn(&Build, Runtime) -> Result<()>;

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![trial("polls::the_guides_c_is_tested", &[], guide_is_tested)];
    for runtime in RUNTIMES {
        let mut add = |name: &str, target: &'static Target, needs: &[Need], test: Test| {
            let name = format!("polls::{name}::{}::{}", target.name, runtime.name());
            let needs = [needs, &runtime.needs(target)].concat();
            trials.push(trial(name, &needs, move || {
                test(&Build::new(target, runtime.model())?, runtime)
            }));
        };
        for target in TARGETS.into_iter().filter(|target| target.runner.is_some()) {
            if runtime.model() == Model::Direct || *target != RISCV64 {
                add("c", target, &[], |build, runtime| {
                    build.run(&link(build, runtime, &[])?)?.clean().map(drop)
                });
            }
        }
        if runtime.model() == Model::Direct {
            add("misuse_aborts", &X86_64, &[], misuse_aborts);
            add(
                "main_stacks",
                &X86_64,
                &[Need::Program("setarch")],
                main_stacks,
            );
            add("shared_library", &X86_64, &[], shared_library);
            add("plug_in", &X86_64, &[], |build, runtime| {
                let own = vec![source("polls.c"), source("plug_in.c")];
                run_as_plug_in(build, &[own, objects(build, runtime)?].concat(), &[]).map(drop)
            });
            add("valgrind", &X86_64, &[VALGRIND], |build, runtime| {
                let program = link(build, runtime, &[])?;
                run_under_valgrind(build, &program)
            });
        }
        if runtime == Runtime::Emitted {
            add("global_word", &X86_64, &[], global_word);
            add("beside_floats", &X86_64, &[], beside_floats);
            add("musl", &X86_64, &[Need::Program("musl-gcc")], with_musl);
        }
    }
    trials
}

/// The generated code and the runtime.
fn objects(build: &Build, runtime: Runtime) -> Result<Vec<PathBuf>> {
    objects_from(build, runtime, fixture("hosts/clif/polls.clif"))
}

/// A function with a float finds the poll word in another way.
pub fn objects_with_floats(build: &Build, runtime: Runtime) -> Result<Vec<PathBuf>> {
    let text = fs::read_to_string(fixture("hosts/clif/polls.clif"))?;
    let entry = "block0(v0: i64, v1: i64):";
    ensure!(text.contains(entry));
    let text = text.replace(entry, &format!("{entry}\n    v99 = fcvt_from_sint.f64 v1"));
    objects_from(build, runtime, build.write("floats.clif", text)?)
}

fn objects_from(build: &Build, runtime: Runtime, clif: PathBuf) -> Result<Vec<PathBuf>> {
    let object = build.compile(clif, &["--cleanup", "99"])?;
    let runtime = match runtime {
        Runtime::Emitted => vec![build.runtime_for_polls()?],
        _ => runtime.inputs(build)?,
    };
    Ok([vec![object], runtime].concat())
}

fn link(build: &Build, runtime: Runtime, flags: &[&str]) -> Result<PathBuf> {
    build.link(
        &[vec![source("polls.c")], objects(build, runtime)?].concat(),
        flags,
    )
}

fn misuse_aborts(build: &Build, runtime: Runtime) -> Result<()> {
    let program = link(build, runtime, &[])?;
    for (how, message) in [
        ("leave", "not the one entered last\n"),
        ("order", "not the one entered last\n"),
        ("twice", "the limit is entered already\n"),
        ("small", "it needs 32 KiB\n"),
        ("elsewhere", "polls outside the stack of the limit"),
        ("unhandled", "the handler gave no exception\n"),
    ] {
        let mut command = build.target.command(&program);
        let outcome = command.arg(how).current_dir(build.path("")).run()?;
        outcome.aborts()?.stderr_has(message)?;
    }
    Ok(())
}

fn large_environment() -> [(&'static str, String); 4] {
    ["A", "B", "C", "D"].map(|name| (name, "x".repeat(100_000)))
}

/// The arguments and the environment count towards the main stack's size.
fn with_a_crowded_stack(program: PathBuf) -> Result<()> {
    for kilobytes in ["2048", "20000"] {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", "ulimit -S -s $1 && exec $0"])
            .arg(&program)
            .arg(kilobytes);
        shell.envs(large_environment());
        shell.run()?.clean()?;
    }
    Ok(())
}

fn main_stacks(build: &Build, runtime: Runtime) -> Result<()> {
    with_a_crowded_stack(link(build, runtime, &[])?)?;

    // With no randomisation, the libraries lie 128 MiB below the stack, whatever its limit becomes.
    let raised = link(build, runtime, &["-DRAISES_LIMIT"])?;
    let mut unrandomised = Command::new("setarch");
    unrandomised.arg("-R").arg(raised).run()?.clean()?;

    let mut loader = Command::new("/lib64/ld-linux-x86-64.so.2");
    loader
        .arg(link(build, runtime, &[])?)
        .envs(large_environment());
    loader.run()?.clean().map(drop)
}

fn with_musl(build: &Build, runtime: Runtime) -> Result<()> {
    let mut cc = Command::new("musl-gcc");
    cc.args(["-O2", "-static", "-I"])
        .arg(project_root().join("runtime/include"));
    cc.arg(source("polls.c")).args(objects(build, runtime)?);
    cc.arg("-o").arg(build.path("program")).run()?.success()?;
    with_a_crowded_stack(build.path("program"))
}

fn shared_library(build: &Build, runtime: Runtime) -> Result<()> {
    let objects = objects(build, runtime)?;
    let library = build.link_as("libpolls.so", &objects[..1], &["-shared"])?;
    let program = build.link(
        &[&[source("polls.c"), library], &objects[1..]].concat(),
        &[],
    )?;
    build.run(&program)?.clean().map(drop)
}

fn beside_floats(build: &Build, runtime: Runtime) -> Result<()> {
    let sources = vec![source("polls.c"), source("plug_in.c")];
    let inputs = [sources, objects_with_floats(build, runtime)?].concat();
    build.run(&build.link(&inputs, &[])?)?.clean()?;
    run_as_plug_in(build, &inputs, &[]).map(drop)
}

/// The tool's own `main` enters the limit.
fn global_word(build: &Build, _: Runtime) -> Result<()> {
    let options = ["--chain", "global", "--poll-word", "global"];
    let runtime = build.path("runtime.o");
    let mut tool = build.tool("runtime");
    tool.args(options).arg("-o").arg(&runtime).run()?.clean()?;
    let clif = fixture("files/run/poll-overflow.clif");
    let object = build.compile(clif, &["--chain", "global", "--with-main"])?;
    let program = build.link(&[object, runtime], &[])?;
    build.run(&program)?.clean().map(drop)
}

fn guide_is_tested() -> Result<()> {
    let guide = fs::read_to_string(project_root().join("docs/guide/overflow.md"))?;
    let snippet = (guide.split_once("```c\n")).and_then(|(_, rest)| rest.split_once("```"));
    let (snippet, _) = snippet.context("the guide has no C")?;
    ensure!(
        fs::read_to_string(source("polls.c"))?.contains(snippet),
        "no test has this snippet:\n{snippet}"
    );
    Ok(())
}
