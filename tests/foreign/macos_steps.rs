//! Stepping through a Mach-O program, which must be told where the code is that we describe.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use object::{Object, ObjectSymbol, SymbolKind};

use crate::runtimes::source;
use crate::support::{Build, Result, Run};

/// Parts of the mangled names of the runtime crate's functions in assembly.
const ASSEMBLY: [&str; 3] = ["11finish_jump", "17call_with_landing", "6thread7address"];

/// `inputs` are objects of generated code, and perhaps the runtime crate.
pub fn run(build: &Build, inputs: &[PathBuf], flags: &[&str]) -> Result<()> {
    let (mut generated, mut has_crate) = (BTreeSet::new(), false);
    for input in inputs {
        if input.extension().is_some_and(|kind| kind == "o") {
            generated.extend(functions(&object::File::parse(&*fs::read(input)?)?)?.into_values());
        } else {
            has_crate = true;
        }
    }

    let program = build.link(&[&[source("stepping.c")], inputs].concat(), flags)?;
    let bytes = fs::read(&program)?;
    let file = object::File::parse(&*bytes)?;
    let header = file.symbol_by_name("__mh_execute_header");
    let (base, linked) = (header.context("no header")?.address(), functions(&file)?);
    for part in ASSEMBLY.into_iter().filter(|_| has_crate) {
        ensure!(linked.values().any(|name| name.contains(part)), "no {part}");
    }

    let mut ranges = String::new();
    for ((start, name), end) in linked.iter().zip(linked.keys().skip(1)) {
        if generated.contains(name) || ASSEMBLY.iter().any(|part| name.contains(part)) {
            write!(ranges, " {} {}", start - base, end - base)?;
        }
    }
    let mut command = build.target.command(&program);
    command.env("OWN_CODE", ranges).current_dir(build.path(""));
    command.run()?.clean().map(drop)
}

/// By their addresses.
fn functions(file: &object::File<'_>) -> Result<BTreeMap<u64, String>> {
    (file.symbols())
        .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition())
        .map(|symbol| Ok((symbol.address(), symbol.name()?.to_owned())))
        .collect()
}
