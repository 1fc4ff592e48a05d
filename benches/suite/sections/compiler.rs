//! Compiles functions of one shape, with this crate or with Cranelift alone.

use std::time::Duration;

use anyhow::{Result, anyhow};
use cranelift_codegen::Context;
use cranelift_module::Module;
use cranelift_object::{ObjectBuilder, ObjectModule};
use cranelift_sjlj::{Config, Model, SjljModule};
use object::{Object, ObjectSection, SectionKind};
use wasmtime_unwinder::ExceptionTableBuilder;

use crate::generate::{self, Handling, Program, Shape};
use crate::peers::cranelift::{check_contexts, object_builder};

#[derive(Clone, Copy)]
pub struct Input {
    pub shape: Shape,
    pub handling: Handling,
    pub functions: usize,
    /// In each function.
    pub calls: usize,
}

/// Who verifies the IR.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verifier {
    On,
    /// Cranelift's flag is off. By default this crate still verifies its input, once.
    Off,
    /// `Config::verify_input` is off too.
    Neither,
}

impl Verifier {
    pub const NOTE: &str = "With Cranelift's verifier on, this crate also proves its lowering.";

    pub fn name(self) -> &'static str {
        match self {
            Self::On => "verifier on",
            Self::Off => "verifier off",
            Self::Neither => "both off",
        }
    }
}

impl Input {
    pub fn name(self) -> String {
        self.shape.name().to_owned()
            + if self.handling == Handling::Tables {
                ", `tail`"
            } else {
                ""
            }
    }

    fn declare(self, module: &mut dyn Module) -> Result<Program> {
        Program::shapes(
            module,
            self.shape,
            self.handling,
            self.functions,
            self.calls,
        )
    }

    /// The least time that `define_function` took, and the object file.
    pub fn compile(self, model: Option<Model>, verifier: Verifier) -> Result<(Duration, Vec<u8>)> {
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

    pub fn wasmtime_table_bytes(self) -> Result<u64> {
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

pub fn builder(verifier: Verifier) -> Result<ObjectBuilder> {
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

pub fn bytes(object: &[u8], kind: SectionKind) -> Result<u64> {
    let file = object::File::parse(object)?;
    let sections = file.sections().filter(|section| section.kind() == kind);
    Ok(sections.map(|section| section.size()).sum())
}
