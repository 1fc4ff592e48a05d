//! The TLS descriptors through which x86-64 objects find the chain, under each linker.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::ensure;
use cranelift_sjlj::codegen::{isa, settings};
use cranelift_sjlj::{ChainLocation, Config, runtime_object};
use libtest_mimic::Trial;
use object::{Object, ObjectSection, RelocationFlags, elf};

use crate::runtimes::source;
use crate::support::{Build, Model, Need, Result, X86_64, fixture, trial};

/// Each linker's program, and the options that choose it.
const LINKERS: [(&str, &[&str]); 3] = [
    ("ld.bfd", &["-fuse-ld=bfd"]),
    ("ld.gold", &["-fuse-ld=gold"]),
    ("ld.lld-16", &["-fuse-ld=lld", "-B/usr/lib/llvm-16/bin"]),
];

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![trial(
        "descriptors::only_integer_code_has_them",
        &[],
        only_integer_code_has_them,
    )];
    let (name, needs) = ("descriptors::runtime_by_call", X86_64.needs(Model::Direct));
    trials.push(trial(name, &needs, in_a_runtime_for_a_chain_by_call));
    for (linker, choice) in LINKERS {
        let needs = [X86_64.needs(Model::Direct), vec![Need::Program(linker)]].concat();
        for kind in ["-pie", "-no-pie", "-static"] {
            let name = format!("descriptors::{linker}::{}", &kind[1..]);
            trials.push(trial(name, &needs, move || {
                in_executable(&[choice, &[kind]].concat(), Build::runtime)
            }));
        }
        let name = format!("descriptors::{linker}::plug_in");
        trials.push(trial(name, &needs, move || in_plug_in(choice)));
    }
    trials
}

fn compiled(build: &Build) -> Result<PathBuf> {
    build.compile(fixture("foreign/clif/registers.clif"), &[])
}

fn only_integer_code_has_them() -> Result<()> {
    let bytes = fs::read(compiled(&Build::new(&X86_64, Model::Direct)?)?)?;
    let file = object::File::parse(&*bytes)?;
    let relocations = file.sections().flat_map(|section| section.relocations());
    let mut kinds = Vec::from_iter(
        BTreeMap::from_iter(relocations.filter_map(
            |(offset, relocation)| match relocation.flags() {
                RelocationFlags::Elf {
                    r_type: kind @ (elf::R_X86_64_TLSDESC_CALL | elf::R_X86_64_TLSGD),
                } => Some((offset, kind)),
                _ => None,
            },
        ))
        .into_values(),
    );
    kinds.dedup();
    ensure!(
        kinds == [elf::R_X86_64_TLSDESC_CALL, elf::R_X86_64_TLSGD],
        "{kinds:?}"
    );
    Ok(())
}

fn in_a_runtime_for_a_chain_by_call() -> Result<()> {
    in_executable(&[], |build| {
        let flags = settings::Flags::new(settings::builder());
        let isa = isa::lookup_by_name(X86_64.triple)?.finish(flags)?;
        let config = Config::default().chain(ChainLocation::ThreadLocalByCall);
        build.write("runtime.o", runtime_object(&*isa, &config)?)
    })
}

fn in_executable(flags: &[&str], runtime: fn(&Build) -> Result<PathBuf>) -> Result<()> {
    let build = Build::new(&X86_64, Model::Direct)?;
    let inputs = [
        source("first_use.c"),
        source("plug_in.c"),
        compiled(&build)?,
        runtime(&build)?,
    ];
    build.run(&build.link(&inputs, flags)?)?.clean().map(drop)
}

fn in_plug_in(flags: &[&str]) -> Result<()> {
    let build = Build::new(&X86_64, Model::Direct)?;
    let inputs = [source("plug_in.c"), compiled(&build)?, build.runtime()?];
    let flags = [flags, &["-shared", "-fPIC"]].concat();
    build.link_as("libplug_in.so", &inputs, &flags)?;
    let host = build.link(&[source("first_use.c")], &["-DDLOPEN"])?;
    build.run(&host)?.clean().map(drop)
}
