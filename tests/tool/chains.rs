//! Objects that disagree about where the chain lives do not link.

use std::path::PathBuf;
use std::process::Command;

use cranelift_sjlj_runtime::abi::symbol;
use libtest_mimic::Trial;

use crate::support::{
    Build, MACOS_AARCH64, MACOS_X86_64, Model, Need, Result, Run, TARGETS, WINDOWS, X86_64,
    runtime_library, trial,
};

const THROWER: &str = "
function %thrower(i64 vmctx) {
    fn0 = %sjlj_throw(i32, i64, i64)
block0(v0: i64):
    v1 = iconst.i32 1
    call fn0(v1, v0, v0)
    trap user1
}";

const CATCHER: &str = "
function %catcher(i64 vmctx) -> i32 {
    sig0 = (i64 vmctx)
    fn0 = %thrower sig0
block0(v0: i64):
    try_call fn0(v0), sig0, block1, [tag1: block2]
block1:
    trap user1
block2:
    v1 = iconst.i32 0
    return v1
}";

const MAIN: &str =
    "int catcher(void *); int main(void) { static void *vm[4]; return catcher(vm); }";

const CLASH: &str = "sjlj_link_only_one_chain_location";

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for target in TARGETS.into_iter().filter(|target| !target.is_macos()) {
        let name = format!("chains::objects_must_agree::{}", target.name);
        trials.push(trial(name, &target.needs(Model::Direct), || {
            let build = Build::new(target, Model::Direct)?;
            objects_must_agree(&build, &build.runtime()?)
        }));
    }
    let needs = X86_64.needs(Model::Personality);
    trials.push(trial(
        "chains::objects_must_agree::runtime_crate",
        &needs,
        || {
            objects_must_agree(
                &Build::new(&X86_64, Model::Direct)?,
                &runtime_library(&X86_64)?,
            )
        },
    ));
    trials.push(trial(
        "chains::objects_must_agree::lld_link",
        &[Need::Program("lld-link-16")],
        lld_link,
    ));
    for target in [&MACOS_X86_64, &MACOS_AARCH64] {
        let name = format!("chains::runtime_must_agree::{}", target.name);
        trials.push(trial(name, &target.needs(Model::Direct), || {
            runtime_must_agree(&Build::new(target, Model::Direct)?)
        }));
    }
    trials
}

fn objects(build: &Build, [thrower, catcher]: [&str; 2]) -> Result<Vec<PathBuf>> {
    Ok(vec![
        build.compile(build.write("thrower.clif", THROWER)?, &["--chain", thrower])?,
        build.compile(build.write("catcher.clif", CATCHER)?, &["--chain", catcher])?,
    ])
}

fn program(build: &Build, chains: [&str; 2], runtime: &std::path::Path) -> Result<Vec<PathBuf>> {
    let rest = vec![build.write("main.c", MAIN)?, runtime.into()];
    Ok([objects(build, chains)?, rest].concat())
}

fn objects_must_agree(build: &Build, runtime: &std::path::Path) -> Result<()> {
    for chains in [["thread-local"; 2], ["vmctx:8"; 2]] {
        let linked = build.link(&program(build, chains, runtime)?, &[])?;
        build.run(&linked)?.clean()?;
    }
    for chains in [
        ["vmctx", "thread-local"],
        ["thread-local", "vmctx"],
        ["vmctx:8", "vmctx:16"],
        ["global", "thread-local"],
    ] {
        let mut linker = build.linker("mixed", &program(build, chains, runtime)?);
        linker
            .arg("-Wl,--gc-sections")
            .run()?
            .failure()?
            .stderr_has(CLASH)?;
    }
    Ok(())
}

fn lld_link() -> Result<()> {
    let build = Build::new(&WINDOWS, Model::Direct)?;
    let link = |chains| {
        Command::new("lld-link-16")
            .args(["/dll", "/noentry", "/nodefaultlib", "/force:unresolved"])
            .arg(format!("/out:{}", build.path("program.dll").display()))
            .args(objects(&build, chains)?)
            .run()
    };
    link(["vmctx:8"; 2])?.success()?;
    link(["vmctx:8", "thread-local"])?
        .failure()?
        .stderr_has(CLASH)
        .map(drop)
}

/// Mach-O has no section groups, so there it is the runtime that an object clashes with.
fn runtime_must_agree(build: &Build) -> Result<()> {
    let runtime = build.path("runtime.o");
    for (chain, other, missing) in [
        ("thread-local", "vmctx", symbol::PROGRAMS_OWN_CHAIN),
        ("vmctx", "thread-local", "sjlj_throw"),
        ("global", "vmctx", symbol::PROGRAMS_OWN_CHAIN),
    ] {
        build
            .tool("runtime")
            .args(["--chain", chain, "-o"])
            .arg(&runtime)
            .run()?
            .clean()?;
        let linked = build.link(&program(build, [chain; 2], &runtime)?, &[])?;
        build.run(&linked)?.clean()?;
        let mut linker = build.linker("mixed", &program(build, [other, chain], &runtime)?);
        linker.run()?.failure()?.stderr_has(missing)?;
    }
    Ok(())
}
