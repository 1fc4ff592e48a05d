//! Conversion of a float to an integer.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::{F32, F64, I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_frontend::FunctionBuilder;

use super::cold::{CheckError, Fault, Guard, Result};
use super::integer::{Integer, Sign};

pub(super) fn to_integer(mut guard: Guard, to: Integer, x: Value) -> Result<Value> {
    let (from, bits) = (guard.builder.func.dfg.value_type(x), to.ty.bits());
    let digits = match from {
        _ if bits > 64 => return Err(CheckError::UnsupportedType(to.ty)),
        F32 => f32::MANTISSA_DIGITS,
        F64 => f64::MANTISSA_DIGITS,
        _ => return Err(CheckError::UnsupportedType(from)),
    };
    let (least, past_greatest) = match to.sign {
        Sign::Signed => (to.least(), -to.least()),
        Sign::Unsigned => (0, 1 << bits),
    };
    // Both are 0 or a power of two, and so exact. All that is above `least - 1` rounds into range,
    // and where that number is no float, none lies between it and `least`.
    let (above, floor) = if to.sign == Sign::Unsigned || bits <= digits {
        (FloatCC::GreaterThan, least - 1)
    } else {
        (FloatCC::GreaterThanOrEqual, least)
    };

    let [low_or_nan, nan, overflow] = [(); 3].map(|()| guard.cold_block());
    let [not_low, passed] = [(); 2].map(|()| guard.builder.create_block());
    let is_not_low = compare(guard.builder, above, x, floor);
    guard.branch(is_not_low, not_low, low_or_nan);

    guard.enter(not_low);
    let is_not_high = compare(guard.builder, FloatCC::LessThan, x, past_greatest);
    guard.branch(is_not_high, passed, overflow);

    guard.enter(low_or_nan);
    let is_nan = guard.builder.ins().fcmp(FloatCC::Unordered, x, x);
    guard.branch(is_nan, nan, overflow);

    guard.fail_in(nan, Fault::NotANumber)?;
    guard.fail_in(overflow, Fault::Overflow)?;
    guard.enter(passed);
    Ok(convert(guard.builder, to, x))
}

fn compare(builder: &mut FunctionBuilder, condition: FloatCC, x: Value, exact: i128) -> Value {
    let border = match builder.func.dfg.value_type(x) {
        F32 => builder.ins().f32const(exact as f32),
        _ => builder.ins().f64const(exact as f64),
    };
    builder.ins().fcmp(condition, x, border)
}

/// `x` is in range. x86-64 has no narrow conversions, and no quick unsigned ones.
fn convert(builder: &mut FunctionBuilder, to: Integer, x: Value) -> Value {
    let wide = match (to.ty, to.sign) {
        (I64, Sign::Unsigned) => return builder.ins().fcvt_to_uint_sat(I64, x),
        (I64 | I32, Sign::Signed) => return builder.ins().fcvt_to_sint_sat(to.ty, x),
        (I32, Sign::Unsigned) => I64,
        _ => I32,
    };
    let converted = builder.ins().fcvt_to_sint_sat(wide, x);
    builder.ins().ireduce(to.ty, converted)
}
