//! Operations that branch to the front end's own code where Cranelift's would trap or wrap.

mod cold;
mod division;
mod float;
mod integer;
mod overflow;

use std::error::Error;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, Type, Value};
use cranelift_codegen::isa::TargetIsa;
use cranelift_frontend::FunctionBuilder;

use crate::cranelift::{divides_i128, has_overflow_instructions};
pub(super) use cold::NO_OPEN_BLOCK;
pub use cold::{CheckError, Fault};
use cold::{Guard, Result};
use integer::Integer;
pub use integer::Sign;
use overflow::Operation;

/// Emits operations that can fail at run time: arithmetic, conversion, null and bounds checks.
///
/// Each method takes a closure, `cold`, that writes the *cold path*: the code that runs in place of
/// a trap. The closure is called at once, for each [`Fault`] that is possible, with the builder in
/// a new cold block. It must end that block, usually with a throw. Afterwards the builder is in
/// the block where the operation has succeeded, which may be a new one.
///
/// ```
/// use cranelift_sjlj::builder::{CheckError, Checks, Scopes, Sign};
/// use cranelift_sjlj::codegen::ir::{InstBuilder, Value, types::I32};
/// use cranelift_sjlj::frontend::FunctionBuilder;
///
/// fn divide(
///     checks: Checks,
///     scopes: &mut Scopes,
///     b: &mut FunctionBuilder,
///     [x, y]: [Value; 2],
/// ) -> Result<Value, CheckError> {
///     checks.div(b, Sign::Signed, x, y, |b, fault| {
///         let tag = b.ins().iconst(I32, fault as i64);
///         Ok(scopes.throw(b, tag, [x, y])?)
///     })
/// }
/// ```
///
/// Integer operands have one type, from `i8` to `i128`.
#[derive(Clone, Copy, Debug)]
pub struct Checks {
    has_overflow_instructions: bool,
    divides_i128: bool,
}

/// What a cold path's closure returns. `?` converts any error to it.
type Written = Result<(), Box<dyn Error + Send + Sync>>;

impl Checks {
    /// For code that `isa` will compile.
    pub fn new(isa: &dyn TargetIsa) -> Self {
        Self {
            has_overflow_instructions: has_overflow_instructions(isa),
            divides_i128: divides_i128(isa),
        }
    }

    /// `x + y`, or [`Fault::Overflow`].
    pub fn add(
        self,
        builder: &mut FunctionBuilder,
        sign: Sign,
        x: Value,
        y: Value,
        mut cold: impl FnMut(&mut FunctionBuilder, Fault) -> Written,
    ) -> Result<Value> {
        let guard = Guard::new(builder, &mut cold)?;
        self.arithmetic(guard, Operation::Add, sign, [x, y])
    }

    /// `x - y`, or [`Fault::Overflow`]. To negate, subtract from zero.
    pub fn sub(
        self,
        builder: &mut FunctionBuilder,
        sign: Sign,
        x: Value,
        y: Value,
        mut cold: impl FnMut(&mut FunctionBuilder, Fault) -> Written,
    ) -> Result<Value> {
        let guard = Guard::new(builder, &mut cold)?;
        self.arithmetic(guard, Operation::Subtract, sign, [x, y])
    }

    /// `x * y`, or [`Fault::Overflow`].
    pub fn mul(
        self,
        builder: &mut FunctionBuilder,
        sign: Sign,
        x: Value,
        y: Value,
        mut cold: impl FnMut(&mut FunctionBuilder, Fault) -> Written,
    ) -> Result<Value> {
        let guard = Guard::new(builder, &mut cold)?;
        self.arithmetic(guard, Operation::Multiply, sign, [x, y])
    }

    /// `x / y` rounded towards zero, or [`Fault::DivisionByZero`], or [`Fault::Overflow`] for the
    /// least signed number divided by -1. What a constant operand rules out is not checked.
    ///
    /// Cranelift divides `i128` only on the newest s390x, so elsewhere that type is refused.
    pub fn div(
        self,
        builder: &mut FunctionBuilder,
        sign: Sign,
        x: Value,
        y: Value,
        mut cold: impl FnMut(&mut FunctionBuilder, Fault) -> Written,
    ) -> Result<Value> {
        let integer = self.divisible(builder, sign, [x, y])?;
        division::quotient(Guard::new(builder, &mut cold)?, integer, [x, y])
    }

    /// The remainder of [`div`](Self::div), or [`Fault::DivisionByZero`]. That of the least signed
    /// number and -1 is 0, which is no overflow.
    pub fn rem(
        self,
        builder: &mut FunctionBuilder,
        sign: Sign,
        x: Value,
        y: Value,
        mut cold: impl FnMut(&mut FunctionBuilder, Fault) -> Written,
    ) -> Result<Value> {
        let integer = self.divisible(builder, sign, [x, y])?;
        division::remainder(Guard::new(builder, &mut cold)?, integer, [x, y])
    }

    /// The `f32` or `f64` `x` rounded towards zero, as an integer of type `to`, from `i8` to `i64`.
    /// Or [`Fault::NotANumber`], or [`Fault::Overflow`] if the rounded number does not fit.
    pub fn float_to_int(
        self,
        builder: &mut FunctionBuilder,
        sign: Sign,
        to: Type,
        x: Value,
        mut cold: impl FnMut(&mut FunctionBuilder, Fault) -> Written,
    ) -> Result<Value> {
        float::to_integer(Guard::new(builder, &mut cold)?, Integer::new(to, sign)?, x)
    }

    /// [`Fault::Null`] if `pointer` is 0.
    pub fn not_null(
        self,
        builder: &mut FunctionBuilder,
        pointer: Value,
        cold: impl FnMut(&mut FunctionBuilder, Fault) -> Written,
    ) -> Result {
        self.require(builder, pointer, Fault::Null, cold)
    }

    /// [`Fault::OutOfBounds`] unless `index < length`. Both are read as unsigned, so a negative
    /// index is out of bounds.
    pub fn in_bounds(
        self,
        builder: &mut FunctionBuilder,
        index: Value,
        length: Value,
        mut cold: impl FnMut(&mut FunctionBuilder, Fault) -> Written,
    ) -> Result {
        Integer::of(builder, Sign::Unsigned, [index, length])?;
        let mut guard = Guard::new(builder, &mut cold)?;
        let is_inside = (guard.builder.ins()).icmp(IntCC::UnsignedLessThan, index, length);
        guard.require(is_inside, Fault::OutOfBounds)
    }

    /// `fault` if the integer `condition` is 0. This is for the checks that are a language's own.
    pub fn require(
        self,
        builder: &mut FunctionBuilder,
        condition: Value,
        fault: Fault,
        mut cold: impl FnMut(&mut FunctionBuilder, Fault) -> Written,
    ) -> Result {
        Integer::new(builder.func.dfg.value_type(condition), Sign::Unsigned)?;
        Guard::new(builder, &mut cold)?.require(condition, fault)
    }

    fn arithmetic(
        self,
        mut guard: Guard,
        operation: Operation,
        sign: Sign,
        operands: [Value; 2],
    ) -> Result<Value> {
        let integer = Integer::of(guard.builder, sign, operands)?;
        let native = (self.has_overflow_instructions)
            .then(|| operation.native(guard.builder, integer, operands));
        let (result, overflows) = (native.flatten())
            .unwrap_or_else(|| operation.portable(guard.builder, integer, operands));
        guard.forbid(overflows, Fault::Overflow)?;
        Ok(result)
    }

    fn divisible(
        self,
        builder: &FunctionBuilder,
        sign: Sign,
        operands: [Value; 2],
    ) -> Result<Integer> {
        let integer = Integer::of(builder, sign, operands)?;
        if integer.ty.bits() > 64 && !self.divides_i128 {
            return Err(CheckError::UnsupportedType(integer.ty));
        }
        Ok(integer)
    }
}
