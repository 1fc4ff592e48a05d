//! Toss to Cranelift IR, for any `Module`. It emits standard `try_call`s, and leaves what becomes
//! of them to the module.

mod ast;
mod expression;
mod function;
mod globals;
mod lexer;
mod parser;
mod statement;
mod tables;

use anyhow::anyhow;
use cranelift_sjlj::builder::ScopeError;
use cranelift_sjlj::codegen::isa::CallConv;
use cranelift_sjlj::frontend::FunctionBuilderContext;
use cranelift_sjlj::module::{DataId, Module, ModuleError};

use super::runtime;
use ast::Position;
use globals::Globals;

/// Compiles `source` into `module`, and returns the [`runtime::Program`] that describes it.
///
/// Functions other than `main` get `call_conv`. The module's ISA must preserve frame pointers,
/// which backtraces follow.
pub fn compile(
    module: &mut dyn Module,
    call_conv: CallConv,
    path: &str,
    source: &str,
) -> anyhow::Result<DataId> {
    define_program(module, call_conv, path, source).map_err(|error| match error {
        Error::Source(at, message) => {
            anyhow!(
                "{path}:{}: {message}",
                runtime::line_number(source, at as usize)
            )
        }
        Error::Module(error) => anyhow!("{path}: {error}"),
        Error::Scope(error) => anyhow!("{path}: {error}"),
    })
}

fn define_program(
    module: &mut dyn Module,
    call_conv: CallConv,
    path: &str,
    source: &str,
) -> Result<DataId> {
    let program = parser::parse(source)?;
    let globals = Globals::declare(module, call_conv, &program)?;

    let mut context = module.make_context();
    let mut scratch = FunctionBuilderContext::new();
    let mut functions = Vec::new();
    for function in &program.functions {
        let id = globals.function(function.name)?.id;
        module.clear_context(&mut context);
        context.func.signature = module
            .declarations()
            .get_function_decl(id)
            .signature
            .clone();
        function::translate(module, &globals, function, &mut context.func, &mut scratch)?;
        module.define_function(id, &mut context)?;
        functions.extend(tables::function(module, id, function.name, &context)?);
    }
    tables::program(module, &globals, &functions, path, source)
}

enum Error {
    Source(Position, String),
    Module(Box<ModuleError>),
    Scope(ScopeError),
}

type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    fn at(position: Position, message: impl Into<String>) -> Self {
        Self::Source(position, message.into())
    }
}

impl From<ModuleError> for Error {
    fn from(error: ModuleError) -> Self {
        Self::Module(Box::new(error))
    }
}

impl From<ScopeError> for Error {
    fn from(error: ScopeError) -> Self {
        Self::Scope(error)
    }
}
