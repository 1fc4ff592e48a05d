//! Functions that are built with `Scopes` or parsed, to be compiled for x86-64 and not run.

use anyhow::{Result, anyhow};
use cranelift_sjlj::builder::{Clause, Cleanup, Scopes};
use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{
    Block, ExceptionTag, ExtFuncData, ExternalName, FuncRef, Function, InstBuilder, Type,
    UserFuncName, Value,
};
use cranelift_sjlj::codegen::isa::{self, CallConv, OwnedTargetIsa};
use cranelift_sjlj::codegen::settings::{self, Configurable};
use cranelift_sjlj::frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use cranelift_sjlj::{Compiler, Config, Model, TagKind};

use crate::jit::signature;

/// A function from a word to a word that is being built. Its variable starts as the parameter.
pub struct Source<'a> {
    pub b: FunctionBuilder<'a>,
    pub scopes: Scopes,
    pub param: Value,
    pub variable: Variable,
    pub work: FuncRef,
    pub release: FuncRef,
}

pub type Build = fn(&mut Source) -> Result<()>;

/// What [`Source::build`] imports.
const PREAMBLE: &str = "function %f(i64) -> i64 system_v {
    sig0 = (i64) -> i64 system_v
    sig1 = (i64) system_v
    sig2 = (i32, i64, i64) system_v
    sig3 = () -> i32 system_v
    fn0 = %work sig0
    fn1 = %release sig1
    fn2 = %sjlj_throw sig2
    fn3 = %sjlj_caught_tag sig3";

impl Source<'_> {
    /// The function returns its variable, unless `body` ends it.
    pub fn build(body: impl FnOnce(&mut Source) -> Result<()>) -> Result<Function> {
        let own = signature(CallConv::SystemV, &[I64], &[I64]);
        let mut func = Function::with_name_signature(UserFuncName::testcase("f"), own);
        let mut import = |name, params: &[Type], returns: &[Type]| {
            let signature = func.import_signature(signature(CallConv::SystemV, params, returns));
            func.import_function(ExtFuncData {
                name: ExternalName::testcase(name),
                signature,
                colocated: false,
                patchable: false,
            })
        };
        let work = import("work", &[I64], &[I64]);
        let release = import("release", &[I64], &[]);
        let throw = import("sjlj_throw", &[I32, I64, I64], &[]);
        let scopes = Scopes::with_intrinsics(I64, throw, import("sjlj_caught_tag", &[], &[I32]));

        let mut scratch = FunctionBuilderContext::new();
        let mut b = FunctionBuilder::new(&mut func, &mut scratch);
        let entry = b.create_block();
        b.append_block_params_for_function_params(entry);
        b.switch_to_block(entry);
        b.seal_block(entry);
        let (param, variable) = (b.block_params(entry)[0], b.declare_var(I64));
        b.def_var(variable, param);
        let mut source = Source {
            b,
            scopes,
            param,
            variable,
            work,
            release,
        };
        body(&mut source)?;
        source.return_variable()?;
        // The compiler refuses whatever else this finds.
        _ = (source.scopes).check(source.b.func, |callee| callee == release);
        source.scopes.finish()?;
        source.b.finalize(target("none", false)?.frontend_config());
        Ok(func)
    }

    /// `variable = work(variable)`
    pub fn work(&mut self) -> Result<Value> {
        let arg = self.b.use_var(self.variable);
        let result = self.scopes.call(&mut self.b, self.work, &[arg])?[0];
        self.b.def_var(self.variable, result);
        Ok(result)
    }

    pub fn release(&mut self, value: Value) -> Result<()> {
        self.scopes.call(&mut self.b, self.release, &[value])?;
        Ok(())
    }

    /// Defers the release of a new value, by a call that has no handlers.
    pub fn own(&mut self) -> Result<Cleanup> {
        let (value, release) = (self.work()?, self.release);
        Ok(self.scopes.defer(&mut self.b, move |_, b| {
            b.ins().call(release, &[value]);
            Ok(())
        })?)
    }

    pub fn cancel(&mut self, cleanup: Cleanup) -> Result<()> {
        Ok(self.scopes.cancel(&mut self.b, cleanup)?)
    }

    pub fn scope(&mut self, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.scopes.begin_scope(&mut self.b)?;
        body(self)?;
        Ok(self.scopes.end_scope(&mut self.b)?)
    }

    /// Runs `then` unless the parameter is zero, and goes on in either case.
    pub fn maybe(&mut self, then: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let [yes, joined] = [(); 2].map(|()| self.b.create_block());
        self.b.ins().brif(self.param, yes, &[], joined, &[]);
        self.enter(yes);
        then(self)?;
        self.b.ins().jump(joined, &[]);
        self.enter(joined);
        Ok(())
    }

    pub fn return_variable(&mut self) -> Result<()> {
        let result = self.b.use_var(self.variable);
        Ok(self.scopes.return_(&mut self.b, &[result])?)
    }

    pub fn enter(&mut self, block: Block) {
        self.b.switch_to_block(block);
        self.b.seal_block(block);
    }

    /// Runs `exit`, which ends its block, unless `condition` is zero.
    pub fn exit_if(
        &mut self,
        condition: Value,
        exit: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let [yes, no] = [(); 2].map(|()| self.b.create_block());
        self.b.ins().brif(condition, yes, &[], no, &[]);
        self.enter(yes);
        exit(self)?;
        self.enter(no);
        Ok(())
    }

    pub fn try_finally(
        &mut self,
        body: impl FnOnce(&mut Self) -> Result<()>,
        finally: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.scopes.begin_try(&mut self.b, &[Clause::Finally])?;
        body(self)?;
        self.scopes.begin_finally(&mut self.b)?;
        finally(self)?;
        Ok(self.scopes.end_try(&mut self.b)?)
    }

    /// `try { body } finally { release(value) }`
    pub fn owning(&mut self, value: Value, body: Build) -> Result<()> {
        self.try_finally(body, |f| f.release(value))
    }
}

pub fn target(opt_level: &str, verifies: bool) -> Result<OwnedTargetIsa> {
    let mut flags = settings::builder();
    flags.set("opt_level", opt_level)?;
    flags.set("enable_verifier", &verifies.to_string())?;
    let isa = isa::lookup_by_name("x86_64-unknown-linux-gnu")?;
    Ok(isa.finish(settings::Flags::new(flags))?)
}

pub fn compiler(model: Model, opt_level: &str) -> Result<Compiler> {
    let mut compiler = Compiler::new(&*target(opt_level, true)?, Config::default().model(model))?;
    compiler.describe_tag(ExceptionTag::from_u32(0), TagKind::Cleanup);
    Ok(compiler)
}

/// The function with these blocks, in which `tag0` is a cleanup.
pub fn parse(blocks: &str) -> Result<Function> {
    let functions = cranelift_reader::parse_functions(&format!("{PREAMBLE}\n{blocks}\n}}"))?;
    functions.into_iter().next().ok_or(anyhow!("no function"))
}

/// How many copies of a `finally` were made.
pub fn copies_in(explanation: &[String]) -> usize {
    let is_copy = |note: &&String| note.starts_with("an exception has its own copy");
    explanation.iter().filter(is_copy).count()
}

/// How many cleanups have a flag, in a function with no one-byte slot of its own.
pub fn flags_in(func: &Function) -> usize {
    let slots = func.sized_stack_slots.values();
    slots.filter(|slot| slot.size == 1).count()
}
