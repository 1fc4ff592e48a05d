//! A JIT module whose functions are built with `Scopes`.

use anyhow::{Result, anyhow};
use cranelift_sjlj::builder::Scopes;
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{AbiParam, Block, InstBuilder, Signature, Type, Value};
use cranelift_sjlj::codegen::isa::CallConv;
use cranelift_sjlj::codegen::settings::{self, Configurable};
use cranelift_sjlj::frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_sjlj::jit::{JITBuilder, JITModule};
use cranelift_sjlj::module::{FuncId, Linkage, Module, default_libcall_names};
use cranelift_sjlj::runtime::{Exception, catch};
use cranelift_sjlj::{Config, Model, SjljModule};

pub const MODELS: [(&str, Model); 3] = [
    ("direct", Model::Direct),
    ("walk", Model::Walk),
    ("personality", Model::Personality),
];

pub struct Jit {
    pub module: SjljModule<JITModule>,
    /// Of the function defined last.
    pub context: Context,
}

/// A function that is being built.
pub struct Body<'a> {
    pub module: &'a mut SjljModule<JITModule>,
    pub b: FunctionBuilder<'a>,
    pub scopes: Scopes,
    pub params: Vec<Value>,
}

impl Jit {
    pub fn new(config: Config, opt_level: &str, symbols: &[(&str, *const u8)]) -> Result<Self> {
        let mut flags = settings::builder();
        flags.set("opt_level", opt_level)?;
        flags.enable("enable_llvm_abi_extensions")?;
        let isa = cranelift_native::builder().map_err(|reason| anyhow!(reason))?;
        let isa = isa.finish(settings::Flags::new(flags))?;
        let mut builder = JITBuilder::with_isa(isa, default_libcall_names());
        builder.symbols(symbols.iter().copied());
        let module = SjljModule::jit(builder, config.verify_input(true))?;
        Ok(Self {
            context: module.make_context(),
            module,
        })
    }

    pub fn import(&mut self, name: &str, params: &[Type]) -> Result<FuncId> {
        let signature = signature(self.module.isa().default_call_conv(), params, &[]);
        Ok(self
            .module
            .declare_function(name, Linkage::Import, &signature)?)
    }

    pub fn define(
        &mut self,
        signature: Signature,
        build: impl FnOnce(&mut Body) -> Result<()>,
    ) -> Result<FuncId> {
        self.build(signature, build)?;
        self.define_built()
    }

    /// Leaves a function in `context`, for passes to run on before it is defined.
    pub fn build(
        &mut self,
        signature: Signature,
        build: impl FnOnce(&mut Body) -> Result<()>,
    ) -> Result<()> {
        self.context.clear();
        self.context.func.signature = signature;
        let mut scratch = FunctionBuilderContext::new();
        let mut b = FunctionBuilder::new(&mut self.context.func, &mut scratch);
        let entry = b.create_block();
        b.append_block_params_for_function_params(entry);
        let mut body = Body {
            scopes: Scopes::new(&mut self.module, &mut b)?,
            module: &mut self.module,
            params: b.block_params(entry).to_vec(),
            b,
        };
        body.enter(entry);
        build(&mut body)?;
        body.scopes.finish()?;
        body.b.finalize(body.module.target_config());
        Ok(())
    }

    pub fn define_built(&mut self) -> Result<FuncId> {
        let signature = &self.context.func.signature;
        let id = self.module.declare_anonymous_function(signature)?;
        self.module.define_function(id, &mut self.context)?;
        Ok(id)
    }

    /// Defines a function from two words to one, which the host can call.
    pub fn entry(&mut self, build: impl FnOnce(&mut Body) -> Result<()>) -> Result<Entry> {
        let signature = signature(self.module.isa().default_call_conv(), &[I64; 2], &[I64]);
        let id = self.define(signature, build)?;
        self.module.finalize_definitions()?;
        Ok(Entry(self.module.get_finalized_function(id)))
    }
}

pub struct Entry(*const u8);

impl Entry {
    pub fn call(&self, x: usize, y: usize) -> Result<usize, Exception> {
        // SAFETY: the closure owns nothing.
        unsafe { catch(|| self.call_with_no_handler(x, y)) }
    }

    pub fn call_with_no_handler(&self, x: usize, y: usize) -> usize {
        type Code = extern "C-unwind" fn(usize, usize) -> usize;
        // SAFETY: `Jit::entry` gave it this signature, and its memory is never freed.
        unsafe { std::mem::transmute::<*const u8, Code>(self.0)(x, y) }
    }
}

impl Body<'_> {
    pub fn enter(&mut self, block: Block) {
        self.b.seal_block(block);
        self.b.switch_to_block(block);
    }

    pub fn word(&mut self, number: usize) -> Value {
        self.b.ins().iconst(I64, number as i64)
    }

    pub fn call(&mut self, callee: FuncId, args: &[Value]) -> Result<Vec<Value>> {
        let callee = self.module.declare_func_in_func(callee, self.b.func);
        Ok(self.scopes.call(&mut self.b, callee, args)?)
    }

    pub fn throw(&mut self, tag: u32, payload: [Value; 2]) -> Result<()> {
        let tag = self.b.ins().iconst(I32, i64::from(tag));
        Ok(self.scopes.throw(&mut self.b, tag, payload)?)
    }

    pub fn return_(&mut self, value: Value) -> Result<()> {
        Ok(self.scopes.return_(&mut self.b, &[value])?)
    }

    /// Runs `exit`, which ends its block, if `condition` holds, and goes on otherwise.
    pub fn exit_if(
        &mut self,
        condition: Value,
        exit: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (yes, no) = (self.b.create_block(), self.b.create_block());
        self.b.ins().brif(condition, yes, &[], no, &[]);
        self.enter(yes);
        exit(self)?;
        self.enter(no);
        Ok(())
    }
}

pub fn signature(call_conv: CallConv, params: &[Type], returns: &[Type]) -> Signature {
    let [params, returns] =
        [params, returns].map(|tys| tys.iter().map(|&ty| AbiParam::new(ty)).collect());
    Signature {
        params,
        returns,
        call_conv,
    }
}
