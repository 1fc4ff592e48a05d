//! Generated functions, and defining them in a module.

use std::time::Duration;

use anyhow::{Result, bail};
use cranelift_codegen::Context;
use cranelift_codegen::ir::Function;
use cranelift_module::{FuncId, FuncOrDataId, Module};

use super::emitter::Handling;
use super::generator::Generator;
use super::offset::{Offset, Padded};
use super::shapes::{self, Shape};
use super::workloads;
use crate::measure::cpu_time;

/// Functions that are declared in a module and ready to be defined there.
pub struct Program {
    pub functions: Vec<(FuncId, Function)>,
    pub functions_with_a_try: usize,
}

impl Program {
    /// Every workload.
    pub fn workloads(module: &mut dyn Module, handling: Handling) -> Result<Self> {
        let mut generator = Generator::new(module, handling)?;
        workloads::generate(&mut generator)?;
        Ok(generator.into())
    }

    /// So many `functions` of one shape, with so many `calls` in each.
    pub fn shapes(
        module: &mut dyn Module,
        shape: Shape,
        handling: Handling,
        functions: usize,
        calls: usize,
    ) -> Result<Self> {
        let mut generator = Generator::new(module, handling)?;
        shapes::generate(&mut generator, shape, functions, calls)?;
        Ok(generator.into())
    }

    pub fn define_at(&self, module: &mut dyn Padded, offset: Offset) -> Result<()> {
        for (id, function) in &self.functions {
            offset.pad(module)?;
            module.define_function(*id, &mut Context::for_function(function.clone()))?;
        }
        Ok(())
    }

    /// Compiles every function, with one context as a front end would, and times the quickest.
    pub fn define(&self, module: &mut dyn Module) -> Result<Duration> {
        let (mut context, mut time) = (Context::new(), Duration::MAX);
        for (id, function) in &self.functions {
            context.clear();
            context.func.clone_from(function);
            let (result, spent) = cpu_time(|| module.define_function(*id, &mut context));
            result?;
            time = time.min(spent);
        }
        Ok(time)
    }
}

impl From<Generator<'_>> for Program {
    fn from(generator: Generator) -> Self {
        Self {
            functions: generator.functions,
            functions_with_a_try: generator.functions_with_a_try,
        }
    }
}

pub fn function_id(module: &dyn Module, name: &str) -> Result<FuncId> {
    match module.get_name(name) {
        Some(FuncOrDataId::Func(id)) => Ok(id),
        _ => bail!("no function is named `{name}`"),
    }
}
