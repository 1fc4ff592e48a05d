//! The TLS descriptors through which x86-64 objects find the chain and the poll word, under each linker.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use cranelift_sjlj::codegen::{isa, settings};
use cranelift_sjlj::{ChainLocation, Config, runtime_object};
use libtest_mimic::Trial;
use object::{
    Object, ObjectSection, ObjectSymbol, Relocation, RelocationFlags, RelocationTarget, SymbolKind,
    elf,
};

use crate::runtimes::{frames, source};
use crate::support::{Build, Model, Need, Result, X86_64, fixture, trial};

/// Each linker's program, and the options that choose it.
const LINKERS: [(&str, &[&str]); 3] = [
    ("ld.bfd", &["-fuse-ld=bfd"]),
    ("ld.gold", &["-fuse-ld=gold"]),
    ("ld.lld-16", &["-fuse-ld=lld", "-B/usr/lib/llvm-16/bin"]),
];

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![trial(
        "descriptors::each_function_has_its_cheapest_safe_form",
        &[],
        each_function_has_its_cheapest_safe_form,
    )];
    let (name, needs) = ("descriptors::runtime_by_call", X86_64.needs(Model::Direct));
    trials.push(trial(name, &needs, in_a_runtime_for_a_chain_by_call));
    for (linker, choice) in LINKERS {
        let needs = [X86_64.needs(Model::Direct), vec![Need::Program(linker)]].concat();
        for kind in ["-pie", "-no-pie", "-static"] {
            let name = format!("descriptors::{linker}::{}", &kind[1..]);
            trials.push(trial(name, &needs, move || {
                in_executable(&[choice, &[kind]].concat(), Build::runtime_for_polls)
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

/// The thread-local relocations of each function, in order and without repeats.
fn accesses(object: PathBuf) -> Result<BTreeMap<String, Vec<u32>>> {
    let bytes = fs::read(object)?;
    let file = object::File::parse(&*bytes)?;
    let text = file.section_by_name(".text").context("it has no code")?;
    let is_thread_local = |relocation: &Relocation| {
        matches!(relocation.target(), RelocationTarget::Symbol(index)
            if file.symbol_by_index(index).is_ok_and(|it| it.kind() == SymbolKind::Tls))
    };
    let relocations = BTreeMap::from_iter(text.relocations().filter(|it| is_thread_local(&it.1)));
    let functions = (file.symbols()).filter(|it| it.section_index() == Some(text.index()));
    let mut accesses = BTreeMap::new();
    for function in functions {
        let kinds: &mut Vec<_> = accesses.entry(function.name()?.into()).or_default();
        for (_, it) in relocations.range(function.address()..function.address() + function.size()) {
            if let RelocationFlags::Elf { r_type } = it.flags()
                && !kinds.contains(&r_type)
            {
                kinds.push(r_type);
            }
        }
    }
    Ok(accesses)
}

fn each_function_has_its_cheapest_safe_form() -> Result<()> {
    const CALL: &[u32] = &[elf::R_X86_64_TLSGD];
    const DESCRIPTOR: &[u32] = &[elf::R_X86_64_GOTPC32_TLSDESC, elf::R_X86_64_TLSDESC_CALL];
    let build = Build::new(&X86_64, Model::Direct)?;
    let mut found = accesses(compiled(&build)?)?;
    found.extend(accesses(frames(&build, "", &[])?)?);
    for (function, expected) in [
        ("weigh_integers", DESCRIPTOR),
        ("weigh_floats", CALL),
        ("poll_integers", DESCRIPTOR),
        ("poll_floats", CALL),
        // Both pass one argument. The first saves every register, and the second none.
        ("catch_one", CALL),
        ("with_cleanup", DESCRIPTOR),
    ] {
        let kinds = &found[function];
        ensure!(kinds == expected, "{function} has {kinds:?}");
    }
    Ok(())
}

fn in_a_runtime_for_a_chain_by_call() -> Result<()> {
    in_executable(&[], |build| {
        let flags = settings::Flags::new(settings::builder());
        let isa = isa::lookup_by_name(X86_64.triple)?.finish(flags)?;
        let by_call = ChainLocation::ThreadLocalByCall;
        let config = Config::default().chain(by_call).poll_word(by_call);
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
    let inputs = [
        source("plug_in.c"),
        compiled(&build)?,
        build.runtime_for_polls()?,
    ];
    let flags = [flags, &["-shared", "-fPIC"]].concat();
    build.link_as("libplug_in.so", &inputs, &flags)?;
    let host = build.link(&[source("first_use.c")], &["-DDLOPEN"])?;
    build.run(&host)?.clean().map(drop)
}
