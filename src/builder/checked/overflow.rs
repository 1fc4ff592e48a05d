//! Sums, differences and products, each as the wrapped result and whether it overflowed.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I64, I128};
use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_frontend::FunctionBuilder;

use super::integer::Integer;
use super::integer::Sign::{Signed, Unsigned};

#[derive(Clone, Copy)]
pub(super) enum Operation {
    Add,
    Subtract,
    Multiply,
}

impl Operation {
    /// With Cranelift's instruction for it, if there is one.
    pub(super) fn native(
        self,
        b: &mut FunctionBuilder,
        integer: Integer,
        [x, y]: [Value; 2],
    ) -> Option<(Value, Value)> {
        Some(match (self, integer.sign) {
            (Self::Add, Signed) => b.ins().sadd_overflow(x, y),
            (Self::Add, Unsigned) => b.ins().uadd_overflow(x, y),
            (Self::Subtract, Signed) => b.ins().ssub_overflow(x, y),
            (Self::Subtract, Unsigned) => b.ins().usub_overflow(x, y),
            (Self::Multiply, _) if integer.ty == I128 => return None,
            (Self::Multiply, Signed) => b.ins().smul_overflow(x, y),
            (Self::Multiply, Unsigned) => b.ins().umul_overflow(x, y),
        })
    }

    /// With instructions that every target has.
    pub(super) fn portable(
        self,
        b: &mut FunctionBuilder,
        integer: Integer,
        [x, y]: [Value; 2],
    ) -> (Value, Value) {
        let result = match self {
            Self::Add => b.ins().iadd(x, y),
            Self::Subtract => b.ins().isub(x, y),
            Self::Multiply => b.ins().imul(x, y),
        };
        let overflows = match (self, integer.sign) {
            (Self::Add, Unsigned) => b.ins().icmp(IntCC::UnsignedLessThan, result, x),
            (Self::Subtract, Unsigned) => b.ins().icmp(IntCC::UnsignedLessThan, x, y),
            (Self::Add, Signed) => sign_differs_from_both(b, integer, result, [x, y]),
            // `x` is the sum of the other two.
            (Self::Subtract, Signed) => sign_differs_from_both(b, integer, x, [result, y]),
            (Self::Multiply, _) => product_overflows(b, integer, result, [x, y]),
        };
        (result, overflows)
    }
}

fn sign_differs_from_both(
    b: &mut FunctionBuilder,
    integer: Integer,
    sum: Value,
    terms: [Value; 2],
) -> Value {
    let [first, second] = terms.map(|term| b.ins().bxor(sum, term));
    let both = b.ins().band(first, second);
    integer.compare(b, IntCC::SignedLessThan, both, 0)
}

fn product_overflows(
    b: &mut FunctionBuilder,
    integer: Integer,
    product: Value,
    [x, y]: [Value; 2],
) -> Value {
    match (integer.ty, integer.sign) {
        (I128, Unsigned) => wide_product_overflows(b, [x, y]),
        (I128, Signed) => {
            // The product of the magnitudes may reach 2^127 only if the result is negative.
            let magnitudes = [x, y].map(|factor| magnitude(b, factor));
            let wraps = wide_product_overflows(b, magnitudes);
            let size = b.ins().imul(magnitudes[0], magnitudes[1]);
            let signs = b.ins().bxor(x, y);
            let is_negative = b.ins().ushr_imm_u(signs, 127);
            let greatest = integer.constant(b, i128::MAX);
            let limit = b.ins().iadd(greatest, is_negative);
            let is_too_large = b.ins().icmp(IntCC::UnsignedGreaterThan, size, limit);
            b.ins().bor(wraps, is_too_large)
        }
        (I64, Unsigned) => b.ins().umulhi(x, y),
        (I64, Signed) => {
            let (high, sign) = (b.ins().smulhi(x, y), b.ins().sshr_imm_u(product, 63));
            b.ins().icmp(IntCC::NotEqual, high, sign)
        }
        (_, sign) => {
            let [x, y, product] = [x, y, product].map(|narrow| match sign {
                Signed => b.ins().sextend(I64, narrow),
                Unsigned => b.ins().uextend(I64, narrow),
            });
            let exact = b.ins().imul(x, y);
            b.ins().icmp(IntCC::NotEqual, exact, product)
        }
    }
}

/// The absolute value of an `i128`, as an unsigned one.
fn magnitude(b: &mut FunctionBuilder, x: Value) -> Value {
    let sign = b.ins().sshr_imm_u(x, 127);
    let flipped = b.ins().bxor(x, sign);
    b.ins().isub(flipped, sign)
}

/// For unsigned `i128` factors.
fn wide_product_overflows(b: &mut FunctionBuilder, factors: [Value; 2]) -> Value {
    let [(x_low, x_high), (y_low, y_high)] = factors.map(|factor| b.ins().isplit(factor));
    let x_is_wide = b.ins().icmp_imm_u(IntCC::NotEqual, x_high, 0);
    let y_is_wide = b.ins().icmp_imm_u(IntCC::NotEqual, y_high, 0);
    let both_are_wide = b.ins().band(x_is_wide, y_is_wide);

    // Otherwise one cross product is 0, and the other must fit the high half with the carry.
    let high = b.ins().bor(x_high, y_high);
    let low = b.ins().select(x_is_wide, y_low, x_low);
    let lost = b.ins().umulhi(high, low);
    let cross_wraps = b.ins().icmp_imm_u(IntCC::NotEqual, lost, 0);
    let (cross, carry) = (b.ins().imul(high, low), b.ins().umulhi(x_low, y_low));
    let sum = b.ins().iadd(cross, carry);
    let sum_wraps = b.ins().icmp(IntCC::UnsignedLessThan, sum, carry);

    let wraps = b.ins().bor(cross_wraps, sum_wraps);
    b.ins().bor(both_are_wide, wraps)
}
