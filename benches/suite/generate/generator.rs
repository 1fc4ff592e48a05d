//! Declares each function with the signature that its way of handling errors needs, and builds it.

use anyhow::Result;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Function, Type, UserFuncName, Value};
use cranelift_codegen::isa::CallConv;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_module::{FuncId, Linkage, Module};
use cranelift_sjlj::runtime::abi::symbol;

use super::emitter::{Emitter, Handling, Imports};
use super::target::signature;

/// What a function's signature must provide for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Fallible,
    Infallible,
    /// Infallible, and called by the host.
    Entry,
}

pub(super) struct Generator<'a> {
    module: &'a mut dyn Module,
    handling: Handling,
    imports: Imports,
    pub(super) functions: Vec<(FuncId, Function)>,
    pub(super) functions_with_a_try: usize,
}

impl<'a> Generator<'a> {
    pub(super) fn new(module: &'a mut dyn Module, handling: Handling) -> Result<Self> {
        let convention = module.isa().default_call_conv();
        let mut import = |name, parameters: &[Type], results: &[Type]| {
            let signature = signature(convention, parameters, results);
            anyhow::Ok(module.declare_function(name, Linkage::Import, &signature)?)
        };
        let imports = Imports {
            throw: import(symbol::THROW, &[I32, I64, I64], &[])?,
            caught_tag: import("sjlj_caught_tag", &[], &[I32])?,
            setjmp: import("_setjmp", &[I64], &[I32])?,
            longjmp: import("_longjmp", &[I64, I32], &[])?,
        };
        Ok(Self {
            module,
            handling,
            imports,
            functions: Vec::new(),
            functions_with_a_try: 0,
        })
    }

    pub(super) fn declare(
        &mut self,
        name: &str,
        kind: Kind,
        arity: usize,
        linkage: Linkage,
    ) -> Result<FuncId> {
        let (mut parameters, mut results) = (vec![I64; arity], vec![I64]);
        let mut convention = self.module.isa().default_call_conv();
        match (self.handling, kind) {
            (Handling::Flag, Kind::Fallible) => results.push(I32),
            (Handling::Setjmp, Kind::Fallible) => parameters.push(I64),
            (Handling::Tables, Kind::Fallible) => convention = CallConv::Tail,
            _ => {}
        }
        let signature = signature(convention, &parameters, &results);
        Ok(self.module.declare_function(name, linkage, &signature)?)
    }

    /// Adds a function of `N` integers. Its `body` also gets the function's own id.
    pub(super) fn function<const N: usize>(
        &mut self,
        name: &str,
        kind: Kind,
        body: impl FnOnce(&mut Emitter, FuncId, [Value; N]),
    ) -> Result<FuncId> {
        let linkage = if kind == Kind::Entry {
            Linkage::Export
        } else {
            Linkage::Hidden
        };
        let id = self.declare(name, kind, N, linkage)?;
        let signature = self
            .module
            .declarations()
            .get_function_decl(id)
            .signature
            .clone();
        let mut function =
            Function::with_name_signature(UserFuncName::user(0, id.as_u32()), signature);
        let mut scratch = FunctionBuilderContext::new();
        let mut builder = FunctionBuilder::new(&mut function, &mut scratch);
        let entry = builder.create_block();
        builder.append_block_params_for_function_params(entry);
        builder.switch_to_block(entry);
        let parameters = builder.block_params(entry).to_vec();

        let target = self.module.target_config();
        let mut emitter = Emitter {
            builder,
            module: self.module,
            handling: self.handling,
            imports: self.imports,
            jump_buffer: parameters.get(N).copied(),
            has_try: false,
        };
        body(
            &mut emitter,
            id,
            std::array::from_fn(|index| parameters[index]),
        );
        let needs_context = matches!(
            self.handling,
            Handling::Tables | Handling::TryCall | Handling::Finally
        );
        self.functions_with_a_try += usize::from(emitter.has_try && needs_context);
        emitter.builder.seal_all_blocks();
        emitter.builder.finalize(target);
        self.functions.push((id, function));
        Ok(id)
    }
}
