//! Exceptions in an object file that has the runtime in it, and so links with nothing else.
//!
//! ```text
//! cargo run --example object
//! cc answer.o -o answer && ./answer; echo $?    # 42
//! ```
//!
//! A copy of it also needs the crates `anyhow` and `cranelift-native`.

use anyhow::{Result, anyhow};
use cranelift_sjlj::builder::{Clause, Scopes};
use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{AbiParam, InstBuilder};
use cranelift_sjlj::codegen::settings::{self, Configurable};
use cranelift_sjlj::frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_sjlj::module::{FuncId, Linkage, Module, default_libcall_names};
use cranelift_sjlj::object::ObjectBuilder;
use cranelift_sjlj::{Config, SjljModule};

fn main() -> Result<()> {
    let mut flags = settings::builder();
    flags.set("opt_level", "speed")?;
    flags.enable("is_pic")?;
    let isa = cranelift_native::builder().map_err(|reason| anyhow!(reason))?;
    let isa = isa.finish(settings::Flags::new(flags))?;
    let builder = ObjectBuilder::new(isa, "answer", default_libcall_names())?;
    let mut module = SjljModule::object(builder, Config::default())?;

    // The same name gives the same tag in every object.
    let answer = module.tag("Answer")?;

    // int think() { throw Answer(42); }
    let think = define(&mut module, "think", |_, b, scopes| {
        let tag = b.ins().iconst(I32, i64::from(answer.as_u32()));
        let payload = [42, 0].map(|word| b.ins().iconst(I64, word));
        Ok(scopes.throw(b, tag, payload)?)
    })?;

    // int main() { try { return think(); } catch Answer(value) { return value; } }
    define(&mut module, "main", |module, b, scopes| {
        let think = module.declare_func_in_func(think, b.func);
        scopes.begin_try(b, &[Clause::Catch(answer)])?;
        let results = scopes.call(b, think, &[])?;
        scopes.return_(b, &results)?;
        let [value, _] = scopes.begin_catch(b)?.payload;
        let status = b.ins().ireduce(I32, value);
        scopes.return_(b, &[status])?;
        Ok(scopes.end_try(b)?)
    })?;

    std::fs::write("answer.o", module.finish_with_runtime()?.emit()?)?;
    Ok(())
}

/// Defines `int name()`.
fn define<M: Module>(
    module: &mut M,
    name: &str,
    body: impl FnOnce(&mut M, &mut FunctionBuilder, &mut Scopes) -> Result<()>,
) -> Result<FuncId> {
    let mut context = module.make_context();
    context.func.signature.returns.push(AbiParam::new(I32));
    let id = module.declare_function(name, Linkage::Export, &context.func.signature)?;

    let mut scratch = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut context.func, &mut scratch);
    let entry = b.create_block();
    b.switch_to_block(entry);
    b.seal_block(entry);
    let mut scopes = Scopes::new(module, &mut b)?;
    body(module, &mut b, &mut scopes)?;
    scopes.finish()?;
    b.finalize(module.target_config());

    module.define_function(id, &mut context)?;
    Ok(id)
}
