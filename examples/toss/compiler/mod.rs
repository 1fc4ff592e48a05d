//! Toss to Cranelift IR. It emits standard `try_call`s, and leaves what becomes
//! of them to the module.

mod ast;
mod exception;
mod expression;
mod function;
mod generator;
mod globals;
mod helpers;
mod lexer;
mod ownership;
mod parser;
mod statement;
mod tables;

use anyhow::anyhow;
use cranelift_sjlj::SjljModule;
use cranelift_sjlj::builder::{CheckError, ScopeError};
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::codegen::ir::Function;
use cranelift_sjlj::codegen::isa::CallConv;
use cranelift_sjlj::frontend::FunctionBuilderContext;
use cranelift_sjlj::module::{DataId, FuncId, Linkage, Module, ModuleError};

use super::runtime;
use ast::{Position, Type};
use globals::Globals;
pub use helpers::declare_nothrow_helpers;

/// What Toss needs beyond a `Module`.
pub trait Backend: Module {
    /// For a generator's body, once that is defined.
    fn frame_size(&self, body: FuncId) -> u32;
}

impl<M: Module> Backend for SjljModule<M> {
    fn frame_size(&self, body: FuncId) -> u32 {
        self.frame_of(body).expect("each body suspends").size
    }
}

#[derive(Clone, Copy)]
pub struct Options {
    /// For the functions other than `main`.
    pub call_conv: CallConv,
    /// Whether the code polls. If not, it never throws `StackOverflow` or `Interrupted`.
    pub polls: bool,
    /// Runs on each function before it is defined.
    pub pass: fn(&mut Function),
}

/// Compiles `source` into `module`, and returns the [`runtime::Program`] that describes it.
pub fn compile(
    module: &mut dyn Backend,
    options: Options,
    path: &str,
    source: &str,
) -> anyhow::Result<DataId> {
    // Lines may end in CR LF, or in CR alone.
    let source = &source.replace("\r\n", "\n").replace('\r', "\n");
    define_program(module, options, path, source).map_err(|error| match error {
        Error::Source(at, message) => {
            anyhow!(
                "{path}:{}: {message}",
                runtime::line_number(source, at as usize)
            )
        }
        Error::Backend(error) => anyhow!("{path}: {error}"),
    })
}

fn define_program(
    module: &mut dyn Backend,
    options: Options,
    path: &str,
    source: &str,
) -> Result<DataId> {
    let program = parser::parse(source)?;
    let globals = Globals::declare(module, options.call_conv, &program)?;

    let mut context = module.make_context();
    let mut scratch = FunctionBuilderContext::new();
    for function in &program.functions {
        let named = globals.function(function.name)?.id;
        let mut id = named;
        if function.result == Type::Generator {
            let symbol = format!("{}{}.body", runtime::FUNCTION_PREFIX, function.name.text);
            id = module.declare_function(
                &symbol,
                Linkage::Local,
                &generator::body_signature(module),
            )?;
        }
        begin(module, &mut context, id);
        function::translate(
            module,
            &globals,
            options,
            function,
            &mut context.func,
            &mut scratch,
        )?;
        (options.pass)(&mut context.func);
        module.define_function(id, &mut context)?;

        if id != named {
            begin(module, &mut context, named);
            let body = (id, module.frame_size(id));
            generator::write_creator(module, body, &mut context.func, &mut scratch)?;
            module.define_function(named, &mut context)?;
        }
    }
    tables::program(module, &globals, &program.texts, path, source)
}

fn begin(module: &dyn Module, context: &mut Context, id: FuncId) {
    module.clear_context(context);
    context.func.signature = module
        .declarations()
        .get_function_decl(id)
        .signature
        .clone();
}

enum Error {
    Source(Position, String),
    Backend(anyhow::Error),
}

type Result<T = (), E = Error> = std::result::Result<T, E>;

impl Error {
    fn at(position: Position, message: impl Into<String>) -> Self {
        Self::Source(position, message.into())
    }
}

impl From<ModuleError> for Error {
    fn from(error: ModuleError) -> Self {
        Self::Backend(error.into())
    }
}

impl From<ScopeError> for Error {
    fn from(error: ScopeError) -> Self {
        Self::Backend(error.into())
    }
}

impl From<CheckError> for Error {
    fn from(error: CheckError) -> Self {
        Self::Backend(error.into())
    }
}
