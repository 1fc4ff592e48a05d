//! Cranelift IR for the peers that Cranelift compiles. All come from one description of each workload.

mod emitter;
mod shapes;
mod workloads;

use std::time::Duration;

use anyhow::Result;
use cranelift_codegen::Context;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{AbiParam, Function, Signature, Type, UserFuncName, Value};
use cranelift_codegen::isa::{self, CallConv, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_module::{FuncId, Linkage, Module};
use cranelift_sjlj::runtime::abi::symbol;

use crate::measure::cpu_time;
use emitter::Emitter;
pub use shapes::Shape;
pub use workloads::{GUARDED, LEAF};

/// How far into a cache line every function starts. Where a loop falls in its lines can change its
/// speed by a fifth, so each peer is built at every offset and its best counts.
#[derive(Clone, Copy, Default)]
pub struct Offset(pub usize);

impl Offset {
    pub const ALL: [Self; 4] = [Self(0), Self(16), Self(32), Self(48)];
    /// The alignment that all of them keep.
    pub const STEP: u64 = 16;
    pub const LINE: usize = 64;

    /// Pads `module` so that its next function starts here.
    pub fn pad(self, module: &mut dyn Module) -> Result<()> {
        let padding = module.declare_anonymous_function(&module.make_signature())?;
        let bytes = vec![0; Self::LINE + self.0];
        Ok(module.define_function_bytes(padding, Self::LINE as u64, &bytes, &[])?)
    }
}

/// How generated code deals with failure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handling {
    /// The callees of [`Self::TryCall`], with no try anywhere.
    None,
    /// A second result, tested after each call.
    Flag,
    /// The C library's `_setjmp` and `_longjmp`.
    Setjmp,
    /// `try_call` of `tail` callees, the only ones that Wasmtime's unwinder can throw out of.
    Tables,
    /// `try_call` in the platform's convention.
    TryCall,
}

/// An optimising ISA for `target`, with these settings besides.
pub fn isa(target: isa::Builder, extra: &[(&str, &str)]) -> Result<OwnedTargetIsa> {
    let alignment = Offset::STEP.ilog2().to_string();
    let common = [
        ("opt_level", "speed"),
        ("preserve_frame_pointers", "true"),
        ("log2_min_function_alignment", &alignment),
    ];
    let mut flags = settings::builder();
    for (name, value) in common.iter().chain(extra) {
        flags.set(name, value)?;
    }
    Ok(target.finish(settings::Flags::new(flags))?)
}

pub fn host() -> Result<isa::Builder> {
    cranelift_native::builder().map_err(anyhow::Error::msg)
}

/// Functions that are declared in a module and ready to be defined there.
#[derive(Default)]
pub struct Program {
    pub functions: Vec<(FuncId, Function)>,
    pub functions_with_a_try: usize,
}

impl Program {
    /// Every workload. With `external_guard`, [`GUARDED`] has that linkage and is left undefined.
    pub fn workloads(
        module: &mut dyn Module,
        handling: Handling,
        external_guard: Option<Linkage>,
    ) -> Result<Self> {
        let mut generator = Generator::new(module, handling)?;
        workloads::generate(&mut generator, external_guard)?;
        Ok(generator.program)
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
        Ok(generator.program)
    }

    pub fn define_at(&self, module: &mut dyn Module, offset: Offset) -> Result<()> {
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

#[derive(Clone, Copy)]
struct Imports {
    throw: FuncId,
    setjmp: FuncId,
    longjmp: FuncId,
}

/// What a function's signature must provide for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Fallible,
    Infallible,
    /// Infallible, and called by the host.
    Entry,
}

struct Generator<'a> {
    module: &'a mut dyn Module,
    handling: Handling,
    imports: Imports,
    program: Program,
}

impl<'a> Generator<'a> {
    fn new(module: &'a mut dyn Module, handling: Handling) -> Result<Self> {
        let convention = module.isa().default_call_conv();
        let mut import = |name, parameters: &[Type], results: &[Type]| {
            let signature = signature(convention, parameters, results);
            anyhow::Ok(module.declare_function(name, Linkage::Import, &signature)?)
        };
        let imports = Imports {
            throw: import(symbol::THROW, &[I32, I64, I64], &[])?,
            setjmp: import("_setjmp", &[I64], &[I32])?,
            longjmp: import("_longjmp", &[I64, I32], &[])?,
        };
        Ok(Self {
            module,
            handling,
            imports,
            program: Program::default(),
        })
    }

    fn declare(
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
    fn function<const N: usize>(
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
        self.program.functions_with_a_try += usize::from(emitter.has_try);
        emitter.builder.seal_all_blocks();
        emitter.builder.finalize(target);
        self.program.functions.push((id, function));
        Ok(id)
    }
}

pub fn signature(call_conv: CallConv, parameters: &[Type], results: &[Type]) -> Signature {
    let abi = |types: &[Type]| types.iter().copied().map(AbiParam::new).collect();
    Signature {
        params: abi(parameters),
        returns: abi(results),
        call_conv,
    }
}
