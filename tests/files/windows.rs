//! What only Windows has: its unwinder's rules, its thread-locals and its guard page.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, ensure};
use cranelift_sjlj_runtime::abi::symbol;
use libtest_mimic::Trial;
use object::{Object, ObjectSection};

use crate::cases::Case;
use crate::support::{
    Build, MSVC, Model, Need, Result, Run, WINDOWS, fixture, runtime_library, trial,
};
use crate::ways::Linked;

const MINGW: Linked = Linked::new(&WINDOWS, Model::Direct);
const LLD_LINK: Linked = Linked::new(&MSVC, Model::Direct);

const READOBJ: &str = "llvm-readobj-16";
const BY_CALL: &[&str] = &["--chain", "thread-local-by-call"];

pub fn trials() -> Vec<Trial> {
    let with_crate = MSVC.needs(Model::Personality);
    let mut trials = vec![
        trial("windows::epilogues", &MINGW.needs(), epilogues),
        trial(
            "windows::runtime_in_another_dll",
            &MINGW.needs(),
            runtime_in_another_dll,
        ),
        trial(
            "windows::chain_is_reached_inline",
            &[],
            chain_is_reached_inline,
        ),
        trial("windows::a_context_is_probed", &[], a_context_is_probed),
        trial(
            "windows::chained_entries",
            &[Need::Program(READOBJ)],
            chained_entries,
        ),
    ];
    type Runtime = fn(&Build) -> Result<PathBuf>;
    let runtimes: [(_, _, Runtime, _); _] = [
        ("emitted", MINGW, Build::runtime, MINGW.needs()),
        ("emitted", LLD_LINK, Build::runtime, LLD_LINK.needs()),
        ("crate", LLD_LINK, |_| runtime_library(&MSVC), with_crate),
    ];
    for (name, way, runtime, needs) in runtimes {
        for (place, in_dll) in [("executable", false), ("dll", true)] {
            let name = format!("windows::one_chain::{place}::{}::{name}", way.target.name);
            trials.push(trial(name, &needs, move || {
                let build = way.build()?;
                one_chain(&build, runtime(&build)?, in_dll)
            }));
        }
    }
    trials
}

fn source(name: &str) -> PathBuf {
    fixture("files/windows").join(name)
}

/// `linked/catchers.clif`, with a prefix on each function's name.
fn catchers(build: &Build, prefix: &str, options: &[&str]) -> Result<PathBuf> {
    let text = (Case::read("linked/catchers.clif").source)
        .replace("function %", &format!("function %{prefix}"))
        .replace("colocated %", &format!("colocated %{prefix}"));
    build.compile(
        build.write(&format!("{prefix}catchers.clif"), text)?,
        options,
    )
}

fn epilogues() -> Result<()> {
    let build = MINGW.build()?;
    let inputs = [
        source("epilogues.c"),
        catchers(&build, "", &[])?,
        build.compile(source("epilogues.clif"), &[])?,
        build.runtime()?,
    ];
    build.run(&build.link(&inputs, &[])?)?.clean().map(drop)
}

/// Microsoft allows a chained entry no steps but loads. One function has a frame that cannot be described so.
fn chained_entries() -> Result<()> {
    let build = LLD_LINK.build()?;
    let steps_in_chains = |source: &str| {
        let object = build.compile(build.write("frames.clif", source)?, &[])?;
        let dump = Command::new(READOBJ).arg("--unwind").arg(object).run()?;
        let dump = dump.clean()?.stdout;
        let chained = dump
            .split("RuntimeFunction {")
            .filter(|it| it.contains("ChainInfo"));
        let has_steps = Vec::from_iter(chained.map(|entry| !entry.contains("UnwindCodeCount: 0")));
        ensure!(!has_steps.is_empty(), "nothing is chained");
        Ok(has_steps.contains(&true))
    };
    let source = fs::read_to_string(fixture("foreign/clif/conventions.clif"))?;
    ensure!(steps_in_chains(&source)?);
    ensure!(!steps_in_chains(&source.replace("-> i64 tail", "-> i64"))?);
    Ok(())
}

fn chain_is_reached_inline() -> Result<()> {
    let build = LLD_LINK.build()?;
    for (options, calls) in [(&[][..], false), (BY_CALL, true)] {
        let bytes = fs::read(catchers(&build, "", options)?)?;
        let getter = object::File::parse(&*bytes)?
            .symbol_by_name(symbol::THREAD_CHAIN)
            .is_some();
        ensure!(getter == calls, "with {options:?}");
    }
    Ok(())
}

/// Code that reaches the chain inline and code that calls for it share each thread's.
fn one_chain(build: &Build, runtime: PathBuf, in_dll: bool) -> Result<()> {
    let mut inputs = vec![
        source("chains.c"),
        catchers(build, "", &[])?,
        catchers(build, "by_call_", BY_CALL)?,
        runtime,
    ];
    if in_dll {
        build.link_as("chains.dll", &inputs, &["-shared"])?;
        inputs = vec![source("load.c")];
    } else {
        inputs.push(build.write("main.c", "void check(void); int main(void) { check(); }")?);
    }
    let ran = build.run(&build.link(&inputs, &[])?)?;
    ran.clean()?.stdout_has("checked").map(drop)
}

/// GNU ld exports every symbol of a DLL that names none, and imports variables unasked.
fn runtime_in_another_dll() -> Result<()> {
    let build = MINGW.build()?;
    let runtime = build.link_as("runtime.dll", &[build.runtime()?], &["-shared"])?;
    let inputs = |object| {
        [
            fixture("files/linked/sentinels.c"),
            fixture("files/linked/sentinels-x86_64.S"),
            object,
            runtime.clone(),
        ]
    };
    for flags in [&[][..], &["-Wl,--gc-sections"]] {
        let mut linker = build.linker("inline.exe", &inputs(catchers(&build, "", &[])?));
        let refusal = linker.args(flags).run()?.failure()?;
        refusal.stderr_has("in_the_same_dll_or_exe")?;
    }
    let unpromised = build.compile_for_any_image(fixture("files/linked/catchers.clif"), &[])?;
    let by_call = build.link(&inputs(unpromised), &[])?;
    build.run(&by_call)?.clean().map(drop)
}

/// The frame is under a page until it has a context, so its author had no reason to ask for probes.
fn a_context_is_probed() -> Result<()> {
    const SUB_RSP_A_PAGE: [u8; 7] = [0x48, 0x81, 0xec, 0, 0x10, 0, 0];
    let build = LLD_LINK.build()?;
    let text = Case::read("windows/epilogues.clif").source;
    for (size, is_probed) in [("3000", false), ("4000", true)] {
        let text = format!(
            "set enable_probestack=false\n{}",
            text.replace("10000", size)
        );
        let bytes = fs::read(build.compile(build.write("frame.clif", text)?, &[])?)?;
        let object = object::File::parse(&*bytes)?;
        let code = object.section_by_name(".text").context("no code")?.data()?;
        let probes = code.windows(7).any(|bytes| bytes == SUB_RSP_A_PAGE);
        ensure!(probes == is_probed, "with a slot of {size} bytes");
    }
    Ok(())
}
