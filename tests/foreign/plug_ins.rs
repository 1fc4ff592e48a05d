//! Libraries that are opened at run time, and have large thread-locals of their own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use libtest_mimic::Trial;

use crate::portability::build_without_std;
use crate::runtimes::{Runtime, source};
use crate::support::{
    AARCH64, Build, Model, Need, Outcome, RISCV64, Result, Run, Target, X86_64, examples, fixture,
    project_root, trial,
};

const MUSL: &str = "musl-gcc";
const SHARED: [&str; 2] = ["-shared", "-fPIC"];
const CRATE: Runtime = Runtime::Crate(Model::Direct);

pub fn trials() -> Vec<Trial> {
    let musl = [X86_64.needs(Model::Personality), vec![Need::Program(MUSL)]].concat();
    let mut trials = vec![
        trial("plug_ins::jit", &X86_64.needs(Model::Direct), jit),
        trial("plug_ins::musl::emitted", &musl, || {
            under_musl(Build::runtime_for_polls)
        }),
        trial("plug_ins::musl::crate", &musl, || under_musl(bare_crate)),
        trial("plug_ins::musl::jit", &musl, jit_under_musl),
    ];
    for target in [&X86_64, &AARCH64, &RISCV64] {
        let name = format!("plug_ins::glibc::{}", target.name);
        trials.push(trial(name, &CRATE.needs(target), || under_glibc(target)));
    }
    trials
}

/// Links a program that has a `main` as a library, and runs that from a host that opens it.
pub fn run_as_plug_in(build: &Build, inputs: &[PathBuf], flags: &[&str]) -> Result<Outcome> {
    let flags = [flags, &SHARED].concat();
    build.link_as("libplug_in.so", inputs, &flags)?;
    build
        .run(&build.link(&[source("open_main.c")], &[])?)?
        .clean()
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
    preloaded.clean()?.stdout_has("inline")?;
    // So has one that fits in the room that glibc keeps, also on the threads that were there before it.
    let mut roomy = Command::new(&host);
    roomy.env("GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=65536");
    let roomy = roomy.arg(&library).run()?;
    roomy.clean()?.stdout_has("inline").map(drop)
}

fn own_code(build: &Build, options: &[&str]) -> Result<Vec<PathBuf>> {
    let object = build.compile(fixture("foreign/clif/registers.clif"), options)?;
    Ok(vec![source("plug_in.c"), object])
}

fn under_glibc(target: &'static Target) -> Result<()> {
    let build = Build::new(target, Model::Direct)?;
    let inputs = [own_code(&build, &[])?, CRATE.inputs(&build)?].concat();
    build.link_as("libplug_in.so", &inputs, &SHARED)?;
    let host = build.link(&[source("first_use.c")], &["-DDLOPEN"])?;
    build.run(&host)?.clean().map(drop)
}

fn bare_crate(build: &Build) -> Result<PathBuf> {
    build_without_std(build, "bare.rs", &["--crate-type=staticlib"])?;
    Ok(build.path("libbare.a"))
}

fn link_for_musl(build: &Build, name: &str, inputs: &[PathBuf], flags: &[&str]) -> Result<PathBuf> {
    let mut cc = Command::new(MUSL);
    cc.arg("-I").arg(project_root().join("runtime/include"));
    cc.args(inputs).args(flags).arg("-o").arg(build.path(name));
    cc.run()?.clean().map(|_| build.path(name))
}

fn under_musl(runtime: fn(&Build) -> Result<PathBuf>) -> Result<()> {
    let build = Build::new(&X86_64, Model::Direct)?;
    let inputs = [own_code(&build, &[])?, vec![runtime(&build)?]].concat();
    link_for_musl(&build, "libplug_in.so", &inputs, &SHARED)?;
    let host = link_for_musl(&build, "host", &[source("first_use.c")], &["-DDLOPEN"])?;
    build.run(&host)?.clean().map(drop)
}

/// To build Cranelift for musl would take minutes, so this is the library that was built for glibc. Its
/// loader, thread-locals, threads and C library are musl's.
fn jit_under_musl() -> Result<()> {
    let build = Build::new(&X86_64, Model::Direct)?;
    let loader = [source("glibc_loader.c")];
    link_for_musl(&build, "ld-linux-x86-64.so.2", &loader, &SHARED)?;
    let libgcc = X86_64.cc().arg("-print-file-name=libgcc_s.so.1").run()?;
    fs::copy(libgcc.clean()?.stdout.trim(), build.path("libgcc_s.so.1"))?;

    let host = link_for_musl(&build, "host", &[source("plug_in_host.c")], &[])?;
    let mut host = Command::new(host);
    host.env("LD_LIBRARY_PATH", build.path(""));
    let opened = host.arg(examples()?.join("libplug_in.so")).run()?;
    opened.clean()?.stdout_has("by a call").map(drop)
}
