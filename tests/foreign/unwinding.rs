//! The system's unwinder in generated code: walking from every instruction, and unwinding past a try.

use std::fs;
use std::path::PathBuf;

use anyhow::ensure;
use cranelift_sjlj::runtime::abi::message;
use libtest_mimic::Trial;
use object::Object;

use crate::runtimes::{RUNTIMES, Runtime, frames, source};
use crate::support::{
    AARCH64, Build, Imitation, LD64_AARCH64, LD64_X86_64, Model, Need, RISCV64, Result, Run,
    TARGETS, Target, WINDOWS, X86_64, fixture, trial,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Unwinder {
    Cxx,
    ThreadExit,
    ThreadCancel,
}

type Test = Box<dyn FnOnce(&Build, Runtime) -> Result<()> + Send>;

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    let by_ld64 = [&LD64_X86_64, &LD64_AARCH64];
    for target in TARGETS.into_iter().chain(by_ld64) {
        for runtime in RUNTIMES {
            if runtime.model().needs_crate() && *target == RISCV64 {
                continue;
            }
            // The crate's tables are the assembler's work, for which one linker will do.
            if runtime != Runtime::Emitted && by_ld64.contains(&target) {
                continue;
            }
            let mut add = |name: &str, needs: &[Need], test: Test| {
                let name = format!("unwinding::{name}::{}::{}", target.name, runtime.name());
                let needs = [needs, &runtime.needs(target)].concat();
                trials.push(trial(name, &needs, move || {
                    test(&Build::new(target, runtime.model())?, runtime)
                }));
            };
            let is_emitted = runtime == Runtime::Emitted;
            let steps = |chain, isa| -> Test { Box::new(move |b, r| stepping(b, r, chain, isa)) };
            // A real Mac does not let a program put breakpoints in itself.
            if !target.is_macos() || Imitation::of(target).is_some() {
                add("steps", &[], steps("thread-local", ""));
            }
            match target.name {
                // Only with this chain does a handler there jump by itself.
                "windows" if is_emitted => add("steps_global", &[], steps("global", "")),
                "aarch64" if is_emitted => {
                    let signed = "aarch64 has_pauth sign_return_address sign_return_address_all";
                    add("steps_signed", &[], steps("thread-local", signed));
                }
                "macos_aarch64_ld64" if is_emitted => {
                    let signed =
                        "aarch64 has_pauth sign_return_address sign_return_address_with_bkey";
                    add("steps_signed", &[], steps("thread-local", signed));
                }
                "riscv64" if is_emitted => {
                    let compressed = "riscv64 has_zca has_zcd";
                    add("steps_compressed", &[], steps("thread-local", compressed));
                }
                _ => {}
            }
            for (name, unwinder, needs) in unwinders(target) {
                add(name, needs, Box::new(move |b, r| passing(b, r, unwinder)));
                let test = Box::new(move |b: &Build, r| cleanups(b, r, unwinder));
                add(&format!("{name}_cleanups"), needs, test);
                if runtime.model() == Model::Direct {
                    let test = Box::new(move |b: &Build, r| own_chains(b, r, unwinder));
                    add(&format!("{name}_own_chains"), needs, test);
                }
            }
            if *target == X86_64 {
                let test = Box::new(|b: &Build, r| cleanups(b, r, Unwinder::ThreadCancel));
                add("thread_cancel_cleanups", &[], test);
            }
            if is_emitted && target.is_linux() {
                add("no_unwinder_is_linked", &[], Box::new(no_unwinder));
            }
            if is_emitted && *target == X86_64 {
                add("no_unwinder_is_found", &[], Box::new(unfindable_unwinder));
            }
        }
    }
    trials
}

fn unwinders(target: &Target) -> Vec<(&'static str, Unwinder, &'static [Need])> {
    let exit = ("thread_exit", Unwinder::ThreadExit, &[][..]);
    match target.name {
        "x86_64" => vec![("cxx", Unwinder::Cxx, &[Need::Program("g++")]), exit],
        "windows" => vec![(
            "cxx",
            Unwinder::Cxx,
            &[Need::Program("x86_64-w64-mingw32-g++")],
        )],
        // There a thread ends without unwinding.
        _ if target.is_macos() => vec![("cxx", Unwinder::Cxx, &[])],
        _ => vec![exit],
    }
}

fn runtime_for(build: &Build, runtime: Runtime, chain: &str) -> Result<Vec<PathBuf>> {
    if runtime != Runtime::Emitted || chain == "thread-local" {
        return runtime.inputs(build);
    }
    let (object, mut tool) = (build.path("runtime.o"), build.tool("runtime"));
    tool.args(["--chain", chain, "-o"]).arg(&object);
    tool.run()?.clean()?;
    Ok(vec![object])
}

/// The generated functions and the runtime. `isa` is a CLIF `target` line's words, or empty.
pub fn generated(build: &Build, runtime: Runtime, chain: &str, isa: &str) -> Result<Vec<PathBuf>> {
    let mut text = fs::read_to_string(fixture("foreign/clif/shapes.clif"))?;
    if !isa.is_empty() {
        text = text.replacen("=inline\n", &format!("=inline\ntarget {isa}\n"), 1);
    }
    let options = ["--chain", chain];
    let shapes = build.compile(build.write("shapes.clif", text)?, &options)?;
    let mut objects = vec![shapes, frames(build, "", &options)?];
    if build.target.architecture() == "x86_64" {
        objects.push(build.compile(fixture("foreign/clif/conventions.clif"), &options)?);
    }
    Ok([objects, runtime_for(build, runtime, chain)?].concat())
}

fn stepping(build: &Build, runtime: Runtime, chain: &str, isa: &str) -> Result<()> {
    let mut flags = vec!["-fasynchronous-unwind-tables"];
    // Linkers give the stubs that lead to other libraries no unwind rules there.
    flags.extend(
        [&AARCH64, &RISCV64]
            .contains(&build.target)
            .then_some("-static"),
    );
    flags.extend((build.model == Model::Walk).then_some("-DWALK_MODEL"));
    flags.extend(isa.contains("sign").then_some("-DSIGNED"));
    let inputs = generated(build, runtime, chain, isa)?;
    if build.target.is_macos() {
        return crate::macos_steps::run(build, &inputs, &flags);
    }
    // Some of `std` draws warnings from a static link.
    let mut linker = build.linker("steps.exe", &[vec![source("stepping.c")], inputs].concat());
    linker.args(flags).run()?.success()?;
    build.run(&build.path("steps.exe"))?.clean().map(drop)
}

fn link(
    build: &Build,
    unwinder: Unwinder,
    main: &str,
    rest: Vec<PathBuf>,
    flags: &[&str],
) -> Result<PathBuf> {
    let stand_in = Imitation::cxx_library();
    let stand_in = stand_in.each_ref().map(String::as_str);
    let (language, libraries): (_, &[&str]) = match unwinder {
        Unwinder::Cxx if Imitation::of(build.target).is_some() => ("-xc++", &stand_in),
        Unwinder::Cxx if build.target.is_macos() => ("-xc++", &["-lc++"]),
        Unwinder::Cxx if *build.target == WINDOWS => ("-xc++", &["-lstdc++", "-static"]),
        Unwinder::Cxx => ("-xc++", &["-lstdc++"]),
        Unwinder::ThreadExit => ("-xc", &["-fexceptions"]),
        Unwinder::ThreadCancel => ("-xc", &["-fexceptions", "-DCANCEL"]),
    };
    let main = vec![language.into(), source(main), "-xnone".into()];
    build.link(&[main, rest].concat(), &[libraries, flags].concat())
}

fn passing(build: &Build, runtime: Runtime, unwinder: Unwinder) -> Result<()> {
    let inputs = generated(build, runtime, "thread-local", "")?;
    let program = link(build, unwinder, "passing.c", inputs, &[])?;
    build.run(&program)?.clean()?;
    let mut command = build.target.command(&program);
    let stopped = command.arg("landed").current_dir(build.path("")).run()?;
    stopped
        .failure()?
        .stderr_has(message::CANNOT_PASS)
        .map(drop)
}

fn cleanups(build: &Build, runtime: Runtime, unwinder: Unwinder) -> Result<()> {
    let run = |more: &[&str], flags| {
        let options = [&["--cleanup", "99", "--filter", "98=1"], more].concat();
        let cleanups = build.compile(fixture("foreign/clif/cleanups.clif"), &options)?;
        let inputs = [
            vec![cleanups, frames(build, "", &[])?],
            runtime.inputs(build)?,
        ];
        let program = link(build, unwinder, "cleanups.c", inputs.concat(), flags)?;
        build.run(&program)?.clean().map(|_| program)
    };
    if build.model == Model::Personality {
        run(&["--personality", "own_routine"], &["-DOWN_ROUTINE"])?;
    }
    let program = run(&[], &[])?;

    let (names, message): (&[&str], _) = if *build.target == WINDOWS {
        let names = &["by_default", "past_catch_all", "with_stub"];
        (names, message::SKIPS_CLEANUP)
    } else {
        let names = &[
            "returns",
            "may_return",
            "is_displaced",
            "looks_and_returns",
            "looks_and_may_return",
            "looks_and_is_displaced",
            "drops_a_word",
            "changes_tag",
            "changes_word",
        ];
        (names, message::ABANDONED)
    };
    for name in names {
        let mut command = build.target.command(&program);
        let stopped = command.arg(name).current_dir(build.path("")).run()?;
        stopped.failure()?.stderr_has(message)?;
    }
    Ok(())
}

fn own_chains(build: &Build, runtime: Runtime, unwinder: Unwinder) -> Result<()> {
    for chain in ["global", "vmctx:8", "pinned:8"] {
        let mut text = fs::read_to_string(fixture("foreign/clif/passing_own_chain.clif"))?;
        if !chain.starts_with("pinned") {
            let lines = text.lines().filter(|line| !line.contains("pinned_reg"));
            text = Vec::from_iter(lines).join("\n");
        } else if *build.target == RISCV64 {
            continue;
        }
        let mut options = vec!["--chain", chain];
        options.extend((*build.target != WINDOWS).then_some("--cleanup=99"));
        let object = build.compile(build.write("own.clif", text)?, &options)?;
        let inputs = [vec![object], runtime_for(build, runtime, chain)?].concat();
        let flags = Vec::from_iter((chain == "global").then_some("-DGLOBAL"));
        let program = link(build, unwinder, "passing_own_chain.c", inputs, &flags)?;
        build.run(&program)?.clean()?;
    }
    Ok(())
}

fn no_unwinder(build: &Build, runtime: Runtime) -> Result<()> {
    let program = runtime.link(build, &[source("exiting.c")], &[])?;
    let bytes = fs::read(&program)?;
    let file = object::File::parse(&*bytes)?;
    let names = file
        .section_by_name(".dynstr")
        .map(|names| object::ObjectSection::data(&names));
    let names = String::from_utf8_lossy(names.transpose()?.unwrap_or_default()).into_owned();
    ensure!(
        names.contains("libc.so") && !names.contains("libgcc"),
        "it needs {names:?}"
    );
    build.run(&program)?.clean().map(drop)
}

/// The thread's chain can still be emptied. The global one may have other threads' contexts, and a cleanup would be
/// skipped.
fn unfindable_unwinder(build: &Build, runtime: Runtime) -> Result<()> {
    let run = |chain, mode| {
        let inputs = [
            vec![source("exiting.c")],
            generated(build, runtime, chain, "")?,
        ];
        let program = build.link(&inputs.concat(), &["-DUNFINDABLE"])?;
        build.target.command(&program).arg(mode).run()
    };
    run("thread-local", "try")?.clean()?;
    for (chain, mode) in [("global", "try"), ("thread-local", "cleanup")] {
        (run(chain, mode)?.aborts()?).stderr_has(message::NO_ACCESSORS)?;
    }
    Ok(())
}
