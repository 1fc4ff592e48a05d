//! Libraries that are opened at run time, and have large thread-locals of their own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::ensure;
use libtest_mimic::Trial;
use object::{Object, ObjectSymbol, SymbolKind};

use crate::portability::{build_runtime, rustc};
use crate::runtimes::{Runtime, source};
use crate::support::{
    AARCH64, Build, Model, Need, RISCV64, Result, Run, Target, X86_64, examples, fixture,
    project_root, tool, trial,
};

const MUSL: &str = "musl-gcc";
const CRATE: Runtime = Runtime::Crate(Model::Direct);

pub fn trials() -> Vec<Trial> {
    let musl = [X86_64.needs(Model::Personality), vec![Need::Program(MUSL)]].concat();
    let mut trials = vec![
        trial("plug_ins::jit", &X86_64.needs(Model::Direct), jit),
        trial("plug_ins::musl::emitted", &musl, || {
            under_musl(Build::runtime)
        }),
        trial("plug_ins::musl::crate", &musl, || under_musl(bare_crate)),
        trial("plug_ins::android", &CRATE.needs(&AARCH64), android),
    ];
    for target in [&X86_64, &AARCH64, &RISCV64] {
        let name = format!("plug_ins::glibc::{}", target.name);
        trials.push(trial(name, &CRATE.needs(target), || under_glibc(target)));
    }
    trials
}

fn jit() -> Result<()> {
    let library = examples()?.join("libplug_in.so");
    let build = Build::new(&X86_64, Model::Direct)?;
    let host = build.link(&[source("plug_in_host.c")], &[])?;
    let opened = Command::new(&host).arg(&library).run()?;
    opened.clean()?.stdout_has("by a call")?;
    // A library that is there from the start has its thread-locals at a fixed place.
    let mut preloaded = Command::new(&host);
    let preloaded = preloaded.arg(&library).env("LD_PRELOAD", &library).run()?;
    preloaded.clean()?.stdout_has("inline").map(drop)
}

fn own_code(build: &Build, options: &[&str]) -> Result<Vec<PathBuf>> {
    let object = build.compile(fixture("foreign/clif/registers.clif"), options)?;
    Ok(vec![source("plug_in.c"), object])
}

fn under_glibc(target: &'static Target) -> Result<()> {
    let build = Build::new(target, Model::Direct)?;
    let inputs = [own_code(&build, &[])?, CRATE.inputs(&build)?].concat();
    build.link_as("libplug_in.so", &inputs, &["-shared", "-fPIC"])?;
    let host = build.link(&[source("first_use.c")], &["-DDLOPEN"])?;
    build.run(&host)?.clean().map(drop)
}

fn bare_crate(build: &Build) -> Result<PathBuf> {
    build_runtime(build, &["--cfg=can_jump"])?;
    let options = ["-L.", "-Clto", "--crate-type=staticlib"];
    rustc(build, fixture("foreign/rust/bare.rs"), &options)?;
    Ok(build.path("libbare.a"))
}

fn under_musl(runtime: fn(&Build) -> Result<PathBuf>) -> Result<()> {
    let build = Build::new(&X86_64, Model::Direct)?;
    let link = |name, inputs: &[PathBuf], flags: &[&str]| {
        let mut cc = Command::new(MUSL);
        cc.arg("-I").arg(project_root().join("runtime/include"));
        cc.args(inputs).args(flags).arg("-o").arg(build.path(name));
        cc.run()?.clean()
    };
    let inputs = [own_code(&build, &[])?, vec![runtime(&build)?]].concat();
    link("libplug_in.so", &inputs, &["-shared", "-fPIC"])?;
    link("host", &[source("first_use.c")], &["-DDLOPEN"])?;
    build.run(&build.path("host"))?.clean().map(drop)
}

/// The runtime crate has no thread-local to offer there. Its functions are the same as on Linux.
fn android() -> Result<()> {
    let build = Build::new(&AARCH64, Model::Direct)?;
    let object = build.path("android.o");
    let mut compile = tool();
    compile.args(["compile", "--target", "aarch64-linux-android", "-o"]);
    compile.args([&object, &fixture("foreign/clif/registers.clif")]);
    compile.run()?.clean()?;
    let bytes = fs::read(&object)?;
    let file = object::File::parse(&*bytes)?;
    let thread_local = file.symbols().find(|it| it.kind() == SymbolKind::Tls);
    ensure!(thread_local.is_none(), "{thread_local:?}");

    let own = vec![source("first_use.c"), source("plug_in.c"), object];
    let program = build.link(&[own, CRATE.inputs(&build)?].concat(), &[])?;
    build.run(&program)?.clean().map(drop)
}
