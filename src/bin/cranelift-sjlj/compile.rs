//! The commands that work for any target: `lower`, `compile` and `runtime`.

use std::fmt::Write as _;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use cranelift_sjlj::module::default_libcall_names;
use cranelift_sjlj::object::{ObjectBuilder, ObjectModule};
use cranelift_sjlj::{SjljModule, Stats, runtime_object};

use crate::args::{Input, Options};
use crate::expectation::expectations;
use crate::harness::define_main;
use crate::header::{Header, Purpose};
use crate::print;
use crate::program::{Program, plain};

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
            .map_err(|error| program.locate(definition, error.into()))?;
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
        eprint!("{stats}");
    }
    print(&texts.join("\n"))
}

pub fn compile(
    input: &Input,
    target: Option<String>,
    output: &Path,
    with_main: bool,
) -> Result<()> {
    let (program, mut module) = open(input, target)?;
    let ids = program.define(&mut module, input)?;
    if with_main {
        define_main(&mut module, &ids, &expectations(&program)?).context("cannot add `main`")?;
    }
    write_whole(
        output,
        &module
            .finish()
            .map_err(plain)
            .context(program.path)?
            .emit()?,
    )
}

pub fn runtime(options: &Options, target: Option<String>, output: &Path) -> Result<()> {
    let isa = Header::default().isa(&Purpose::Object(target), options)?;
    write_whole(
        output,
        &runtime_object(&*isa, &options.config()).map_err(plain)?,
    )
}

/// Replaces the file in one step, or not at all.
fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        // A link is followed, and a device such as /dev/null is written to, not replaced.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if path.exists() && !path.is_file() {
            return std::fs::write(path, bytes);
        }
        let folder = path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        // Unlike `tempfile`'s own, this file gets the usual permissions.
        let mut file =
            tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path))?;
        file.write_all(bytes)?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
