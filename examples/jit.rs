//! Exceptions in a JIT: a Rust helper throws, generated code catches one kind, and Rust the rest.
//!
//! ```text
//! cargo run --example jit --features jit
//! ```

use cranelift_sjlj::builder::{Clause, Scopes};
use cranelift_sjlj::codegen::ir::{AbiParam, ExceptionTag, InstBuilder, types::I64};
use cranelift_sjlj::frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_sjlj::jit::JITBuilder;
use cranelift_sjlj::module::{Linkage, Module, default_libcall_names};
use cranelift_sjlj::runtime::{Exception, catch, helpers};
use cranelift_sjlj::{Config, SjljModule};

const DIVISION_BY_ZERO: u32 = 1;
const OVERFLOW: u32 = 2;

helpers! {
    fn divide(x: i64, y: i64) -> Result<i64, Exception> {
        match y {
            0 => Err(Exception::new(DIVISION_BY_ZERO, [x as usize, 0])),
            _ => x.checked_div(y).ok_or(Exception::new(OVERFLOW, [0, 0])),
        }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut builder = JITBuilder::new(default_libcall_names())?;
    builder.symbol("divide", divide as *const u8);
    let mut module = SjljModule::jit(builder, Config::default())?;

    let mut context = module.make_context();
    let signature = &mut context.func.signature;
    signature.params = vec![AbiParam::new(I64); 2];
    signature.returns = vec![AbiParam::new(I64)];
    let divide = module.declare_function("divide", Linkage::Import, signature)?;
    let try_divide = module.declare_function("try_divide", Linkage::Export, signature)?;

    let mut scratch = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut context.func, &mut scratch);
    let divide = module.declare_func_in_func(divide, b.func);
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    b.seal_block(entry);
    let args = b.block_params(entry).to_vec();

    // try { return divide(x, y); } catch DivisionByZero(dividend) { return -dividend; }
    let mut scopes = Scopes::new(&mut module, &mut b)?;
    scopes.begin_try(
        &mut b,
        &[Clause::Catch(ExceptionTag::from_u32(DIVISION_BY_ZERO))],
    )?;
    let quotient = scopes.call(&mut b, divide, &args)?;
    scopes.return_(&mut b, &quotient)?;
    let [dividend, _] = scopes.begin_catch(&mut b)?.payload;
    let negated = b.ins().ineg(dividend);
    scopes.return_(&mut b, &[negated])?;
    scopes.end_try(&mut b)?;
    scopes.finish()?;

    b.finalize(module.target_config());
    module.define_function(try_divide, &mut context)?;
    module.finalize_definitions()?;

    let code = module.get_finalized_function(try_divide);
    // SAFETY: that is the signature it was given.
    let try_divide: extern "C" fn(i64, i64) -> i64 = unsafe { std::mem::transmute(code) };
    for (x, y) in [(84, 2), (84, 0), (i64::MIN, -1)] {
        // SAFETY: the closure owns nothing.
        let result = unsafe { catch(|| try_divide(x, y)) };
        println!(
            "{x} / {y}: {:?}",
            result.map_err(|uncaught| uncaught.to_string())
        );
    }
    Ok(())
}
