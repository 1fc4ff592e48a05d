//! Compile time and code size, against Cranelift compiling the same functions by itself.

use std::time::Duration;

use anyhow::Result;
use cranelift_object::ObjectModule;
use cranelift_sjlj::{Config, Model, SjljModule};
use object::{Object, ObjectSection, SectionKind};

use super::comparison::{self, COMPILERS};
use crate::generate::{self, Program, Shape};
use crate::measure::best_of;
use crate::peers::build::write_scratch;
use crate::peers::cranelift::{check_contexts, object_builder};
use crate::report::Report;

const FUNCTIONS: usize = 4;
const CALLS: usize = 48;
pub const SHAPES: [(&str, Shape); 3] = [
    ("a catch for each call", Shape::Catches),
    ("a cleanup for every 8 calls", Shape::Cleanups),
    ("no try", Shape::NoTry),
];

pub fn run(report: &mut Report, budget: Duration) -> Result<()> {
    let variants = SHAPES.map(|shape| [(shape, "off"), (shape, "on")]).concat();
    let best = best_of(budget, variants.len() * COMPILERS.len(), |index, _| {
        let ((_, shape), verifier) = variants[index / COMPILERS.len()];
        let (time, _) = compile(shape, COMPILERS[index % COMPILERS.len()], verifier)?;
        Ok(time.as_secs_f64() * 1e6 / FUNCTIONS as f64)
    })?;
    let mut rows = Vec::new();
    for (((name, shape), verifier), &times) in variants.into_iter().zip(best.values.as_chunks().0) {
        let limit = if shape == Shape::NoTry { 1.05 } else { 1.25 };
        let name = format!("{name}, verifier {verifier}");
        rows.push(comparison::row(
            report,
            "compile time / Cranelift's",
            &name,
            times,
            limit,
        ));
    }
    let header = comparison::header("Cranelift");
    let caption = format!(
        "Microseconds for a function of {CALLS} calls. {}",
        best.summary
    );
    report.table("Compile time", &caption, &header, &rows);

    rows.clear();
    for (name, shape) in SHAPES {
        let mut sizes = [0.0; 3];
        for (size, compiler) in sizes.iter_mut().zip(COMPILERS) {
            let (_, object) = compile(shape, compiler, "on")?;
            *size = code_size(&object)? as f64 / FUNCTIONS as f64;
            let by = compiler.map_or("Cranelift".into(), |model| format!("{model:?}"));
            write_scratch(&format!("{shape:?}-{by}.o").to_lowercase(), object)?;
        }
        let limit = if shape == Shape::NoTry { 1.0 } else { 1.25 };
        rows.push(comparison::row(
            report,
            "code size / Cranelift's",
            name,
            sizes,
            limit,
        ));
    }
    let caption = "Bytes of x86-64 code for the same functions, not counting anyone's tables.";
    report.table("Code size", caption, &header, &rows);
    Ok(())
}

/// The time spent in `define_function`, and the object file.
fn compile(shape: Shape, model: Option<Model>, verifier: &str) -> Result<(Duration, Vec<u8>)> {
    let settings = [
        ("enable_verifier", verifier),
        ("log2_min_function_alignment", "0"),
    ];
    let builder = object_builder(generate::host()?, &settings)?;
    let (time, product) = if let Some(model) = model {
        let mut module = SjljModule::object(builder, Config::default().model(model))?;
        let program = Program::shapes(&mut module, shape, FUNCTIONS, CALLS)?;
        let time = program.define(&mut module)?;
        check_contexts(&program, module.stats())?;
        (time, module.finish()?)
    } else {
        let mut module = ObjectModule::new(builder);
        let program = Program::shapes(&mut module, shape, FUNCTIONS, CALLS)?;
        (program.define(&mut module)?, module.finish())
    };
    Ok((time, product.emit()?))
}

fn code_size(object: &[u8]) -> Result<u64> {
    let file = object::File::parse(object)?;
    let code = file
        .sections()
        .filter(|section| section.kind() == SectionKind::Text);
    Ok(code.map(|section| section.size()).sum())
}
