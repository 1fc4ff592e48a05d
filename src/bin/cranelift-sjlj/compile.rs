//! The commands that work for any target: `lower`, `compile` and `runtime`.

use std::fmt::Write as _;
use std::path::Path;

use anyhow::{Context, Result};
use cranelift_sjlj::module::default_libcall_names;
use cranelift_sjlj::object::{ObjectBuilder, ObjectModule};
use cranelift_sjlj::{SjljModule, Stats, runtime_object};

use crate::args::{Input, Options};
use crate::expectation::{Expectation, expectations};
use crate::harness::{declare_main, define_main};
use crate::header::{Header, Purpose};
use crate::output::{spare_input, write_whole};
use crate::program::{Program, plain};
use crate::{console, tls};

fn open(input: &Input, target: Option<String>) -> Result<(Program, SjljModule<ObjectModule>)> {
    let program = Program::read(input, &Purpose::Object(target))?;
    let name = input
        .path
        .file_name()
        .unwrap_or_default()
        .as_encoded_bytes();
    let builder =
        ObjectBuilder::new(program.isa.clone(), name, default_libcall_names()).map_err(plain);
    let builder =
        builder.with_context(|| format!("unsupported target {}", program.isa.triple()))?;
    Ok((program, SjljModule::object(builder, input.config())?))
}

pub fn lower(input: &Input, target: Option<String>, explain: bool) -> Result<()> {
    let (program, mut module) = open(input, target)?;
    program.declare(&mut module, input)?;
    let mut stats = Stats::default();
    let mut texts = Vec::new();
    for definition in &program.functions {
        let listing = module
            .compiler()
            .describe(&definition.func)
            .map_err(|error| tls::explain(&program, program.locate(definition, error.into())))?;
        let mut text = String::new();
        listing
            .explanation
            .iter()
            .filter(|_| explain)
            .try_for_each(|note| writeln!(text, "; {note}"))?;
        text += &listing.ir;
        listing
            .tables
            .lines()
            .try_for_each(|line| writeln!(text, "; {line}"))?;
        texts.push(text);
        stats += listing.stats;
    }
    if input.stats {
        console::report(stats);
    }
    console::print(&texts.join("\n"))
}

pub fn compile(
    input: &Input,
    target: Option<String>,
    output: &Path,
    with_main: bool,
) -> Result<()> {
    spare_input(&input.path, output)?;
    let (program, module) = open(input, target)?;
    let lines = with_main.then(|| expectations(&program)).transpose()?;
    let object = object(&program, module, input, lines.as_deref())
        .map_err(|error| tls::explain(&program, error))?;
    if let Some(lines) = &lines {
        warn_of_what_main_skips(&program, lines);
    }
    write_whole(output, &object)
}

/// With `lines`, the object has a `main` that checks them.
fn object(
    program: &Program,
    mut module: SjljModule<ObjectModule>,
    input: &Input,
    lines: Option<&[Expectation]>,
) -> Result<Vec<u8>> {
    let main = lines
        .map(|_| declare_main(&mut module, program))
        .transpose()?;
    let ids = program.define(&mut module, input)?;
    if let Some((main, lines)) = main.zip(lines) {
        define_main(&mut module, main, &ids, lines, input.options.poll_word())
            .with_context(|| format!("{}: cannot add `main`", program.path))?;
    }
    let product = module
        .finish()
        .map_err(plain)
        .context(program.path.clone())?;
    product
        .emit()
        .with_context(|| format!("{}: cannot write the object", program.path))
}

fn warn_of_what_main_skips(program: &Program, lines: &[Expectation]) {
    if let Some(Expectation { place, .. }) = lines.iter().find(|line| line.check.is_none()) {
        console::warn(format_args!(
            "{place}: `main` skips `; print:` lines; only `run` shows them"
        ));
    }
    if lines.iter().all(|line| line.check.is_none()) {
        console::warn(format_args!(
            "{}: `main` has nothing to run: the file has no `; run:` line",
            program.path
        ));
    }
}

pub fn runtime(options: &Options, target: Option<String>, output: &Path) -> Result<()> {
    let isa = Header::default().isa(&Purpose::Object(target), options)?;
    write_whole(
        output,
        &runtime_object(&*isa, &options.config()).map_err(plain)?,
    )
}
