//! "Run-time errors".

use cranelift_sjlj::Model;
use cranelift_sjlj::module::Module;
use cranelift_sjlj::runtime::{Exception, helpers};

use super::front_end::{catching, define, import, jit, link};
use crate::frames::catch;

cases![faults_are_thrown, faults_call_a_helper];

// The guide begins.
use cranelift_sjlj::builder::{CheckError, Checks, Fault, Scopes, Sign};
use cranelift_sjlj::codegen::ir::{InstBuilder, Value, types::I32};
use cranelift_sjlj::frontend::FunctionBuilder;

const ZERO_DIVISION: u32 = 1;
const ARITHMETIC_ERROR: u32 = 2;

/// `(x + y) / count`
fn mean(
    checks: Checks, // From `Checks::new(module.isa())`.
    scopes: &mut Scopes,
    b: &mut FunctionBuilder,
    [x, y, count]: [Value; 3],
) -> Result<Value, CheckError> {
    let mut throw = |b: &mut FunctionBuilder, fault| {
        let class = match fault {
            Fault::DivisionByZero => ZERO_DIVISION,
            _ => ARITHMETIC_ERROR,
        };
        let tag = b.ins().iconst(I32, i64::from(class));
        Ok(scopes.throw(b, tag, [x, y])?)
    };
    let sum = checks.add(b, Sign::Signed, x, y, &mut throw)?;
    checks.div(b, Sign::Signed, sum, count, &mut throw)
}
// The guide ends.

// The guide begins.
use cranelift_sjlj::codegen::ir::{FuncRef, MemFlagsData, TrapCode, types::I64};

/// `array[index]`, where an array is its length and then its bytes. `fail` is a helper that throws.
fn byte_at(
    checks: Checks,
    b: &mut FunctionBuilder,
    [array, index]: [Value; 2],
    fail: FuncRef,
) -> Result<Value, CheckError> {
    let call_helper = |b: &mut FunctionBuilder, fault| {
        let is_null = b.ins().iconst(I64, i64::from(fault == Fault::Null));
        b.ins().call(fail, &[is_null, index]);
        b.ins().trap(TrapCode::unwrap_user(1)); // The helper never returns.
        Ok(())
    };
    checks.not_null(b, array, call_helper)?;
    let length = b.ins().load(I64, MemFlagsData::new(), array, 0);
    checks.in_bounds(b, index, length, call_helper)?;
    let address = b.ins().iadd(array, index);
    Ok(b.ins().uload8(I64, MemFlagsData::new(), address, 8))
}
// The guide ends.

fn faults_are_thrown(model: Model) {
    let module = &mut jit(model, &[]);
    let checks = Checks::new(module.isa());
    let id = define(module, "mean", 3, |f| {
        f.begin_try(&[catching(ZERO_DIVISION)])?;
        let operands = f.params[..].try_into().unwrap();
        let mean = mean(checks, &mut f.scopes, &mut f.b, operands).unwrap();
        f.return_(&[mean])?;
        let x = f.begin_catch()?;
        f.return_(&[x])?;
        f.end_last_try()
    });
    // SAFETY: this is its signature.
    let mean: extern "C" fn(i64, i64, i64) -> i64 = unsafe { link(module, id) };
    let run = |x, y, count| catch(|| mean(x, y, count)).map_err(|thrown| thrown.tag);
    assert_eq!(run(-3, -5, 2), Ok(-4));
    assert_eq!(run(3, 5, -1), Ok(-8));
    assert_eq!(run(3, 5, 0), Ok(3));
    assert_eq!(run(i64::MAX, 1, 2), Err(ARITHMETIC_ERROR));
    assert_eq!(run(i64::MIN, 0, -1), Err(ARITHMETIC_ERROR));
}

fn faults_call_a_helper(model: Model) {
    helpers! {
        fn fail(is_null: usize, index: usize) -> Result<(), Exception> {
            Err(Exception::new(5, [is_null, index]))
        }
    }
    let module = &mut jit(model, &[("fail", fail as _)]);
    let (checks, fail) = (Checks::new(module.isa()), import(module, "fail", 2, 0));
    let id = define(module, "byte_at", 2, |f| {
        let (fail, operands) = (f.callee(fail), [f.params[0], f.params[1]]);
        let byte = byte_at(checks, &mut f.b, operands, fail).unwrap();
        f.return_(&[byte])
    });
    // SAFETY: this is its signature.
    let byte_at: extern "C" fn(Option<&[u64; 2]>, usize) -> u64 = unsafe { link(module, id) };
    let array = [2, u64::from_ne_bytes(*b"abcdefgh")];
    let run = |array, index| catch(|| byte_at(array, index)).map_err(|thrown| thrown.payload);
    assert_eq!(run(Some(&array), 1), Ok(b'b'.into()));
    assert_eq!(run(Some(&array), 2), Err([0, 2]));
    assert_eq!(run(None, 0), Err([1, 0]));
}
