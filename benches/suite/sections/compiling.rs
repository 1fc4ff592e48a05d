//! Compile time and code size, against Cranelift compiling the same functions by itself.

use anyhow::Result;
use object::SectionKind;

use super::comparison::{self, COMPILERS};
use super::compiler::{Input, Verifier, bytes};
use crate::generate::{Handling, JOINED_VALUES, Shape};
use crate::measure::{Sampler, Table};
use crate::peers::build::write_scratch;
use crate::report::{Report, figure};

/// They are all alike.
const FUNCTIONS: usize = 4;
const CALLS: usize = 48;

/// The convention matters to Cranelift: only with `tail` must it keep a handler's values in memory.
const INPUTS: [Input; 4] = [
    input(Shape::Catches, Handling::TryCall),
    input(Shape::Catches, Handling::Tables),
    input(Shape::Cleanups, Handling::TryCall),
    input(Shape::NoTry, Handling::TryCall),
];

/// The functions of [`Shape::Joins`] have this many tries.
const TRIES: usize = 50;

pub fn run(sampler: &mut Sampler, report: &mut Report) -> Result<()> {
    time(sampler, report)?;
    size(report)?;
    joins(report)
}

fn time(sampler: &mut Sampler, report: &mut Report) -> Result<()> {
    let variants = INPUTS
        .map(|input| [Verifier::On, Verifier::Off, Verifier::Neither].map(|v| (input, v)))
        .concat();
    let name =
        |(input, verifier): (Input, Verifier)| format!("{}, {}", input.name(), verifier.name());
    let title = "Compile time";
    let groups = variants
        .iter()
        .map(|&variant| comparison::group(&name(variant)));
    let table = Table {
        title,
        seconds: 10,
        groups: groups.collect(),
    };
    let best = sampler.measure(table, |index, _| {
        let (input, verifier) = variants[index / COMPILERS.len()];
        let (time, _) = input.compile(COMPILERS[index % COMPILERS.len()], verifier)?;
        Ok(time.as_secs_f64() * 1e6)
    })?;
    let mut rows = Vec::new();
    for (&variant, &times) in variants.iter().zip(best.values.as_chunks().0) {
        rows.push(comparison::row(&name(variant), times));
    }
    let caption = format!(
        "Microseconds for a function of {CALLS} calls. {} With it off this crate still verifies \
         its input, unless `verify_input` is off too (\"both off\"). {}",
        Verifier::NOTE,
        best.summary
    );
    report.table(title, &caption, &comparison::header("Cranelift"), &rows);
    Ok(())
}

fn size(report: &mut Report) -> Result<()> {
    let mut rows = Vec::new();
    for (number, input) in INPUTS.into_iter().enumerate() {
        let (mut code, mut all) = ([0; 4], [input.wasmtime_table_bytes()?, 0, 0, 0]);
        for (index, compiler) in COMPILERS.into_iter().enumerate() {
            let (_, object) = input.compile(compiler, Verifier::On)?;
            code[index] = bytes(&object, SectionKind::Text)?;
            all[index] += code[index]
                + bytes(&object, SectionKind::ReadOnlyData)?
                + bytes(&object, SectionKind::Data)?;
            let by = comparison::name(compiler);
            write_scratch(
                &format!("{:?}-{number}-{by}.o", input.shape).to_lowercase(),
                object,
            )?;
        }
        let row = |name: &str, sizes: [u64; 4]| {
            comparison::row(name, sizes.map(|size| size as f64 / FUNCTIONS as f64))
        };
        rows.push(row(&input.name(), code));
        if !matches!(input.shape, Shape::NoTry) {
            rows.push(row(&(input.name() + ", with tables"), all));
        }
    }
    let caption = "Bytes of x86-64 code for the same functions. Cranelift's tables are counted in \
        Wasmtime's format; the direct model has none, and the walk model's is its table of calls. Unwind info is left out for all.";
    report.table(
        "Code size",
        caption,
        &comparison::header("Cranelift"),
        &rows,
    );
    Ok(())
}

fn joins(report: &mut Report) -> Result<()> {
    let mut rows = Vec::new();
    for compiler in COMPILERS {
        let code = |passed| {
            let shape = Shape::Joins { passed };
            let input = Input {
                shape,
                handling: Handling::TryCall,
                functions: 1,
                calls: TRIES,
            };
            let (_, object) = input.compile(compiler, Verifier::On)?;
            anyhow::Ok(bytes(&object, SectionKind::Text)? as f64)
        };
        let (without, with) = (code(false)?, code(true)?);
        let figures = [without, with, with / without].map(Some).map(figure);
        rows.push([&[comparison::name(compiler)], &figures[..]].concat());
    }
    let caption = format!(
        "Bytes of x86-64 code for {TRIES} tries in a row, with and without {JOINED_VALUES} block \
         parameters at each join whose arguments are all one value."
    );
    report.table(
        "Needless block parameters",
        &caption,
        &["", "without", "with", "ratio"],
        &rows,
    );
    Ok(())
}

const fn input(shape: Shape, handling: Handling) -> Input {
    Input {
        shape,
        handling,
        functions: FUNCTIONS,
        calls: CALLS,
    }
}
