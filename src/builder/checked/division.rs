//! Division, with at most one branch on the way that succeeds.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, Value};

use super::cold::{Fault, Guard, Result};
use super::integer::{Integer, Sign};

pub(super) fn quotient(mut guard: Guard, integer: Integer, [x, y]: [Value; 2]) -> Result<Value> {
    let may_be = |value, number| (integer.known(guard.builder, value)).is_none_or(|n| n == number);
    let may_overflow = integer.sign == Sign::Signed && may_be(x, integer.least()) && may_be(y, -1);
    if !may_overflow {
        require_divisor(&mut guard, integer, y)?;
    } else if may_be(y, 0) {
        require_divisor_and_room(&mut guard, integer, [x, y])?;
    } else {
        let is_least = integer.compare(guard.builder, IntCC::Equal, x, integer.least());
        guard.forbid(is_least, Fault::Overflow)?;
    }
    Ok(match integer.sign {
        Sign::Signed => guard.builder.ins().sdiv(x, y),
        Sign::Unsigned => guard.builder.ins().udiv(x, y),
    })
}

/// Cranelift's `srem` of the least number and -1 is 0, on every target.
pub(super) fn remainder(mut guard: Guard, integer: Integer, [x, y]: [Value; 2]) -> Result<Value> {
    require_divisor(&mut guard, integer, y)?;
    Ok(match integer.sign {
        Sign::Signed => guard.builder.ins().srem(x, y),
        Sign::Unsigned => guard.builder.ins().urem(x, y),
    })
}

fn require_divisor(guard: &mut Guard, integer: Integer, y: Value) -> Result {
    match integer.known(guard.builder, y) {
        None | Some(0) => guard.require(y, Fault::DivisionByZero),
        Some(_) => Ok(()),
    }
}

/// One comparison finds both 0 and -1, and cold code tells them apart.
fn require_divisor_and_room(guard: &mut Guard, integer: Integer, [x, y]: [Value; 2]) -> Result {
    let [doubtful, minus_one, zero, overflow] = [(); 4].map(|()| guard.cold_block());
    let passed = guard.builder.create_block();

    let one = integer.constant(guard.builder, 1);
    let successor = guard.builder.ins().iadd(y, one);
    let is_harmless = (guard.builder.ins()).icmp(IntCC::UnsignedGreaterThan, successor, one);
    guard.branch(is_harmless, passed, doubtful);

    guard.enter(doubtful);
    guard.branch(y, minus_one, zero);

    guard.enter(minus_one);
    let is_least = integer.compare(guard.builder, IntCC::Equal, x, integer.least());
    guard.branch(is_least, overflow, passed);

    guard.fail_in(zero, Fault::DivisionByZero)?;
    guard.fail_in(overflow, Fault::Overflow)?;
    guard.enter(passed);
    Ok(())
}
