//! Compile time and code size, against Cranelift compiling the same functions by itself.

use std::time::Duration;

use anyhow::{Result, anyhow};
use cranelift_codegen::Context;
use cranelift_module::Module;
use cranelift_object::{ObjectBuilder, ObjectModule};
use cranelift_sjlj::{Config, Model, SjljModule};
use object::{Object, ObjectSection, SectionKind};
use wasmtime_unwinder::ExceptionTableBuilder;

use super::comparison::{self, COMPILERS};
use crate::generate::{self, Handling, Program, Shape};
use crate::measure::best_of;
use crate::peers::build::write_scratch;
use crate::peers::cranelift::{check_contexts, object_builder};
use crate::report::Report;

/// They are all alike.
const FUNCTIONS: usize = 4;
const CALLS: usize = 48;

/// The convention matters to Cranelift: only with `tail` must it keep a handler's values in memory.
const INPUTS: [Input; 4] = [
    Input(Shape::Catches, Handling::TryCall),
    Input(Shape::Catches, Handling::Tables),
    Input(Shape::Cleanups, Handling::TryCall),
    Input(Shape::NoTry, Handling::TryCall),
];

#[derive(Clone, Copy)]
struct Input(Shape, Handling);

/// Who verifies the IR.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verifier {
    On,
    /// Cranelift's flag is off. By default this crate still verifies its input, once.
    Off,
    /// `Config::verify_input` is off too.
    Neither,
}

pub fn run(report: &mut Report, budget: Duration) -> Result<()> {
    time(report, budget)?;
    size(report)
}

fn time(report: &mut Report, budget: Duration) -> Result<()> {
    let variants = INPUTS
        .map(|input| [Verifier::On, Verifier::Off, Verifier::Neither].map(|v| (input, v)))
        .concat();
    let best = best_of(budget, variants.len() * COMPILERS.len(), |index, _| {
        let (input, verifier) = variants[index / COMPILERS.len()];
        let (time, _) = input.compile(COMPILERS[index % COMPILERS.len()], verifier)?;
        Ok(time.as_secs_f64() * 1e6)
    })?;
    let mut rows = Vec::new();
    for ((input, verifier), &times) in variants.into_iter().zip(best.values.as_chunks().0) {
        let limit = if input.0 == Shape::NoTry { 1.05 } else { 1.25 };
        let name = input.name()
            + match verifier {
                Verifier::On => ", verifier on",
                Verifier::Off => ", verifier off",
                Verifier::Neither => ", both off",
            };
        rows.push(comparison::row(
            report,
            "compile time / Cranelift's",
            &name,
            times,
            limit,
        ));
    }
    let caption = format!(
        "Microseconds for a function of {CALLS} calls. With Cranelift's verifier off this crate \
         still verifies its input, unless `verify_input` is off too. {}",
        best.summary
    );
    report.table(
        "Compile time",
        &caption,
        &comparison::header("Cranelift"),
        &rows,
    );
    Ok(())
}

fn size(report: &mut Report) -> Result<()> {
    let mut rows = Vec::new();
    for (number, input) in INPUTS.into_iter().enumerate() {
        let (mut code, mut all) = ([0; 3], [input.wasmtime_table_bytes()?, 0, 0]);
        for (index, compiler) in COMPILERS.into_iter().enumerate() {
            let (_, object) = input.compile(compiler, Verifier::On)?;
            code[index] = bytes(&object, SectionKind::Text)?;
            all[index] += code[index] + bytes(&object, SectionKind::ReadOnlyData)?;
            let by = compiler.map_or("Cranelift".into(), |model| format!("{model:?}"));
            write_scratch(
                &format!("{:?}-{number}-{by}.o", input.0).to_lowercase(),
                object,
            )?;
        }
        let (variants, limit) = match input.0 {
            Shape::NoTry => (&[("", code)][..], 1.0),
            _ => (&[("", code), (", with tables", all)][..], 1.25),
        };
        for (suffix, sizes) in variants {
            let (name, sizes) = (
                input.name() + suffix,
                sizes.map(|n| n as f64 / FUNCTIONS as f64),
            );
            rows.push(comparison::row(
                report,
                "code size / Cranelift's",
                &name,
                sizes,
                limit,
            ));
        }
    }
    let caption = "Bytes of x86-64 code for the same functions. Cranelift's tables are counted in \
        Wasmtime's format; the direct model has none. Unwind info is left out for all.";
    report.table(
        "Code size",
        caption,
        &comparison::header("Cranelift"),
        &rows,
    );
    Ok(())
}

impl Input {
    fn name(self) -> String {
        self.0.name().to_owned()
            + if self.1 == Handling::Tables {
                ", `tail`"
            } else {
                ""
            }
    }

    fn declare(self, module: &mut dyn Module) -> Result<Program> {
        Program::shapes(module, self.0, self.1, FUNCTIONS, CALLS)
    }

    /// The least time that `define_function` took, and the object file.
    fn compile(self, model: Option<Model>, verifier: Verifier) -> Result<(Duration, Vec<u8>)> {
        let (time, product) = if let Some(model) = model {
            let config = Config::default()
                .model(model)
                .verify_input(verifier != Verifier::Neither);
            let mut module = SjljModule::object(builder(verifier)?, config)?;
            let program = self.declare(&mut module)?;
            let time = program.define(&mut module)?;
            check_contexts(&program, module.stats())?;
            (time, module.finish()?)
        } else {
            let mut module = ObjectModule::new(builder(verifier)?);
            (
                self.declare(&mut module)?.define(&mut module)?,
                module.finish(),
            )
        };
        Ok((time, product.emit()?))
    }

    fn wasmtime_table_bytes(self) -> Result<u64> {
        let mut module = ObjectModule::new(builder(Verifier::On)?);
        let (mut tables, mut offset) = (ExceptionTableBuilder::default(), 0);
        for (id, function) in self.declare(&mut module)?.functions {
            let mut context = Context::for_function(function);
            module.define_function(id, &mut context)?;
            let code = &context.compiled_code().expect("it is defined").buffer;
            tables
                .add_func(offset, code.call_sites())
                .map_err(|error| anyhow!("{error}"))?;
            offset += code.total_size();
        }
        Ok(tables.to_vec().len() as u64)
    }
}

fn builder(verifier: Verifier) -> Result<ObjectBuilder> {
    let settings = [
        (
            "enable_verifier",
            if verifier == Verifier::On {
                "on"
            } else {
                "off"
            },
        ),
        ("log2_min_function_alignment", "0"),
        // This crate would write it into the object, and Cranelift alone would not.
        ("unwind_info", "off"),
    ];
    object_builder(generate::host()?, &settings)
}

fn bytes(object: &[u8], kind: SectionKind) -> Result<u64> {
    let file = object::File::parse(object)?;
    let sections = file.sections().filter(|section| section.kind() == kind);
    Ok(sections.map(|section| section.size()).sum())
}
