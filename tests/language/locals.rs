//! A function with many owned locals, written with cleanups and with an error flag.
//!
//! The benchmark suite compiles this file too.

use anyhow::Result;
use cranelift_sjlj::builder::{Clause, Scopes};
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::codegen::control::ControlPlane;
use cranelift_sjlj::codegen::ir::types::{I8, I32, I64};
use cranelift_sjlj::codegen::ir::{
    AbiParam, ExtFuncData, ExternalName, FuncRef, Function, InstBuilder, MemFlagsData, Signature,
    Type, UserFuncName, Value,
};
use cranelift_sjlj::codegen::isa::{self, CallConv, OwnedTargetIsa};
use cranelift_sjlj::codegen::settings::{self, Configurable};
use cranelift_sjlj::frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_sjlj::{Compiler, Config};

pub const LOCALS: usize = 64;

/// How the function gets to its releases when a call fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Each call also returns a flag, which leads into one ladder of releases. Cranelift compiles it.
    Flag,
    Cleanups,
    /// A `try` with a `finally` for each local.
    Finally,
}

/// How a value is released. Neither way can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    Call,
    /// A decrement, and a call if that leaves zero.
    Inline,
}

pub struct Subject {
    style: Style,
    release: Release,
    isa: OwnedTargetIsa,
    compiler: Compiler,
}

impl Subject {
    /// `verifies` turns on Cranelift's verifier, and with it this crate's checks of input and output.
    pub fn new(style: Style, release: Release, verifies: bool) -> Result<Self> {
        let mut flags = settings::builder();
        flags.set("opt_level", "speed")?;
        flags.set("enable_verifier", &verifies.to_string())?;
        let isa = isa::lookup_by_name("x86_64-unknown-linux-gnu")?;
        let isa = isa.finish(settings::Flags::new(flags))?;
        let compiler = Compiler::new(&*isa, Config::default().verify_input(verifies))?;
        Ok(Self {
            style,
            release,
            isa,
            compiler,
        })
    }

    /// Builds and compiles the function, and returns the bytes of its code.
    pub fn compile(&self) -> Result<usize> {
        let mut context = Context::for_function(self.build()?);
        if self.style == Style::Flag {
            let code = context.compile(&*self.isa, &mut ControlPlane::default());
            return Ok(code.map_err(|error| error.inner)?.code_buffer().len());
        }
        let compiled = self.compiler.compile(&mut context)?;
        Ok(compiled.parts.iter().map(|part| part.bytes.len()).sum())
    }

    /// `let a = make(x); let b = make(a); ...; return make(z);`
    fn build(&self) -> Result<Function> {
        let results: &[Type] = match self.style {
            Style::Flag => &[I64, I8],
            Style::Cleanups | Style::Finally => &[I64],
        };
        let name = UserFuncName::testcase("f");
        let mut func = Function::with_name_signature(name, signature(&[I64], results));
        let make = import(&mut func, "make", &[I64], results);
        let (how, free) = (self.release, import(&mut func, "free", &[I64], &[]));
        let release = move |b: &mut FunctionBuilder, value| how.emit(b, free, value);

        let mut scratch = FunctionBuilderContext::new();
        let mut b = FunctionBuilder::new(&mut func, &mut scratch);
        let entry = b.create_block();
        b.append_block_params_for_function_params(entry);
        b.switch_to_block(entry);
        let first = b.block_params(entry)[0];
        b.seal_block(entry);
        match self.style {
            Style::Flag => with_flag(&mut b, make, first, release),
            Style::Cleanups => with_cleanups(&mut b, make, first, release)?,
            Style::Finally => with_finally(&mut b, make, first, release)?,
        }
        b.seal_all_blocks();
        b.finalize(self.isa.frontend_config());
        Ok(func)
    }
}

impl Release {
    fn emit(self, b: &mut FunctionBuilder, free: FuncRef, value: Value) {
        if self == Self::Call {
            b.ins().call(free, &[value]);
            return;
        }
        let [last, next] = [(); 2].map(|()| b.create_block());
        let count = b.ins().load(I64, MemFlagsData::trusted(), value, 0);
        let count = b.ins().iadd_imm_s(count, -1);
        b.ins().store(MemFlagsData::trusted(), count, value, 0);
        b.ins().brif(count, next, &[], last, &[]);
        b.switch_to_block(last);
        b.ins().call(free, &[value]);
        b.ins().jump(next, &[]);
        b.switch_to_block(next);
    }
}

/// A call that fails returns the error in place of its result.
fn with_flag(
    b: &mut FunctionBuilder,
    make: FuncRef,
    mut last: Value,
    release: impl Fn(&mut FunctionBuilder, Value),
) {
    let (mut locals, mut rungs) = (Vec::new(), Vec::new());
    for _ in 0..=LOCALS {
        let [failed, next] = [(); 2].map(|()| b.create_block());
        rungs.push((failed, b.append_block_param(failed, I64)));
        b.set_cold_block(failed);
        let call = b.ins().call(make, &[last]);
        let [result, flag] = [0, 1].map(|index| b.inst_results(call)[index]);
        b.ins().brif(flag, failed, &[result.into()], next, &[]);
        b.switch_to_block(next);
        locals.push(result);
        last = result;
    }
    locals.pop();
    locals.iter().rev().for_each(|&local| release(b, local));
    let succeeded = b.ins().iconst(I8, 0);
    b.ins().return_(&[last, succeeded]);

    for (index, &(rung, error)) in rungs.iter().enumerate().rev() {
        b.switch_to_block(rung);
        if let Some(below) = index.checked_sub(1) {
            release(b, locals[below]);
            b.ins().jump(rungs[below].0, &[error.into()]);
        } else {
            let failed = b.ins().iconst(I8, 1);
            b.ins().return_(&[error, failed]);
        }
    }
}

fn with_cleanups(
    b: &mut FunctionBuilder,
    make: FuncRef,
    mut last: Value,
    release: impl Fn(&mut FunctionBuilder, Value) + Copy + Send + Sync + 'static,
) -> Result<()> {
    let mut scopes = scopes(b.func);
    scopes.begin_scope(b)?;
    for _ in 0..LOCALS {
        last = scopes.call(b, make, &[last])?[0];
        scopes.defer(b, move |_, b| {
            release(b, last);
            Ok(())
        })?;
    }
    let result = scopes.call(b, make, &[last])?;
    scopes.return_(b, &result)?;
    scopes.end_scope(b)?;
    scopes.check(b.func, |callee| callee != make)?;
    Ok(scopes.finish()?)
}

fn with_finally(
    b: &mut FunctionBuilder,
    make: FuncRef,
    mut last: Value,
    release: impl Fn(&mut FunctionBuilder, Value),
) -> Result<()> {
    let (mut scopes, mut locals) = (scopes(b.func), Vec::new());
    for _ in 0..LOCALS {
        last = scopes.call(b, make, &[last])?[0];
        locals.push(last);
        scopes.begin_try(b, &[Clause::Finally])?;
    }
    let result = scopes.call(b, make, &[last])?;
    scopes.return_(b, &result)?;
    for local in locals.into_iter().rev() {
        scopes.begin_finally(b)?;
        release(b, local);
        scopes.end_try(b)?;
    }
    scopes.check(b.func, |callee| callee != make)?;
    Ok(scopes.finish()?)
}

fn scopes(func: &mut Function) -> Scopes {
    let throw = import(func, "sjlj_throw", &[I32, I64, I64], &[]);
    Scopes::with_intrinsics(I64, throw, import(func, "sjlj_caught_tag", &[], &[I32]))
}

fn signature(params: &[Type], returns: &[Type]) -> Signature {
    let abi = |types: &[Type]| types.iter().copied().map(AbiParam::new).collect();
    Signature {
        params: abi(params),
        returns: abi(returns),
        call_conv: CallConv::SystemV,
    }
}

fn import(func: &mut Function, name: &str, params: &[Type], returns: &[Type]) -> FuncRef {
    let signature = func.import_signature(signature(params, returns));
    func.import_function(ExtFuncData {
        name: ExternalName::testcase(name),
        signature,
        colocated: true,
        patchable: false,
    })
}
