//! Each checked operation as a function, with its inputs and what Rust makes of them.

use anyhow::{Result, ensure};
use cranelift_sjlj::builder::{CheckError, Checks, Fault, Sign};
use cranelift_sjlj::codegen::ir::types::{F32, F64, I8, I16, I32, I64, I128};
use cranelift_sjlj::codegen::ir::{Endianness, InstBuilder, MemFlagsData, Type, Value};
use cranelift_sjlj::frontend::FunctionBuilder;
use cranelift_sjlj::module::Module;

use crate::jit::{Body, Jit, signature};

pub const INTEGERS: [Type; 5] = [I8, I16, I32, I64, I128];
pub const SIGNS: [Sign; 2] = [Sign::Signed, Sign::Unsigned];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    FromFloat(Type),
}

/// An operation whose result has this type and sign.
#[derive(Clone, Copy, Debug)]
pub struct Case(pub Op, pub Type, pub Sign);

/// The bits of the result, or the number of the fault.
pub type Outcome = Result<u128, u32>;

impl Case {
    pub fn all(ops: &[Op], types: &[Type]) -> Vec<Self> {
        let typed = |&op| {
            types
                .iter()
                .flat_map(move |&ty| SIGNS.map(|sign| Self(op, ty, sign)))
        };
        ops.iter().flat_map(typed).collect()
    }

    pub fn arithmetic() -> Vec<Self> {
        let divisions = Self::all(&[Op::Div, Op::Rem], &INTEGERS[..4]);
        [
            Self::all(&[Op::Add, Op::Sub, Op::Mul], &INTEGERS),
            divisions,
        ]
        .concat()
    }

    pub fn conversions() -> Vec<Self> {
        Self::all(&[F32, F64].map(Op::FromFloat), &INTEGERS[..4])
    }

    /// Writes `f(words) -> i32`, which returns 0 or a fault's number plus 1. The operands are the
    /// first two of three little-endian `u128`s, or else the `known` constants, and the result is the third.
    pub fn write(
        self,
        checks: Checks,
        b: &mut FunctionBuilder,
        words: Value,
        known: [Option<u128>; 2],
    ) -> Result<(), CheckError> {
        let (Self(op, ty, sign), flags) = (
            self,
            MemFlagsData::new().with_endianness(Endianness::Little),
        );
        let [x, y] = [0, 1].map(|index| match (known[index], op) {
            (Some(bits), _) => b.ins().iconst(ty, bits as i64),
            (None, Op::FromFloat(float)) => b.ins().load(float, flags, words, 0),
            (None, _) => b.ins().load(ty, flags, words, 16 * index as i32),
        });
        let cold = |b: &mut FunctionBuilder, fault| {
            let code = b.ins().iconst(I32, fault as i64 + 1);
            b.ins().return_(&[code]);
            Ok(())
        };
        let result = match op {
            Op::Add => checks.add(b, sign, x, y, cold),
            Op::Sub => checks.sub(b, sign, x, y, cold),
            Op::Mul => checks.mul(b, sign, x, y, cold),
            Op::Div => checks.div(b, sign, x, y, cold),
            Op::Rem => checks.rem(b, sign, x, y, cold),
            Op::FromFloat(_) => checks.float_to_int(b, sign, ty, x, cold),
        }?;
        b.ins().store(flags, result, words, 32);
        let zero = b.ins().iconst(I32, 0);
        b.ins().return_(&[zero]);
        Ok(())
    }

    pub fn define(
        self,
        jit: &mut Jit,
        checks: Checks,
        known: [Option<u128>; 2],
    ) -> Result<impl Fn(u128, u128) -> Outcome + use<>> {
        let signature = signature(jit.module.isa().default_call_conv(), &[I64], &[I32]);
        let write = |f: &mut Body| Ok(self.write(checks, &mut f.b, f.params[0], known)?);
        let id = jit.define(signature, write)?;
        jit.module.finalize_definitions()?;
        // SAFETY: this is its signature, and its memory is never freed.
        let code: extern "C" fn(&mut [u128; 3]) -> u32 =
            unsafe { std::mem::transmute(jit.module.get_finalized_function(id)) };
        Ok(move |x, y| {
            let mut words = [x, y, 0];
            match code(&mut words) {
                0 => Ok(words[2]),
                code => Err(code - 1),
            }
        })
    }

    fn expected(self, x: u128, y: u128) -> Outcome {
        let Self(op, ty, sign) = self;
        macro_rules! as_type {
            ($type:ty) => {{
                let float = match op {
                    Op::FromFloat(F32) => f32::from_bits(x as u32).into(),
                    _ => f64::from_bits(x as u64),
                };
                let (x, y) = (x as $type, y as $type);
                let result = match op {
                    Op::Add => x.checked_add(y),
                    Op::Sub => x.checked_sub(y),
                    Op::Mul => x.checked_mul(y),
                    Op::Div | Op::Rem if y == 0 => return Err(Fault::DivisionByZero as u32),
                    Op::Div => x.checked_div(y),
                    Op::Rem => Some(x.wrapping_rem(y)),
                    Op::FromFloat(_) if float.is_nan() => return Err(Fault::NotANumber as u32),
                    Op::FromFloat(_) => <$type>::try_from(float as i128).ok(),
                };
                result.map(|result| result as u128 & mask(ty))
            }};
        }
        match (ty.bits(), sign) {
            (8, Sign::Signed) => as_type!(i8),
            (16, Sign::Signed) => as_type!(i16),
            (32, Sign::Signed) => as_type!(i32),
            (64, Sign::Signed) => as_type!(i64),
            (_, Sign::Signed) => as_type!(i128),
            (8, _) => as_type!(u8),
            (16, _) => as_type!(u16),
            (32, _) => as_type!(u32),
            (64, _) => as_type!(u64),
            (_, _) => as_type!(u128),
        }
        .ok_or(Fault::Overflow as u32)
    }

    /// Operands at the borders, and seeded ones.
    pub fn inputs(self) -> Vec<[u128; 2]> {
        let random = fastrand::Rng::with_seed(12);
        match self {
            Self(Op::FromFloat(ty), ..) => floats(ty, random),
            Self(_, ty, _) => integers(ty, random),
        }
    }

    pub fn check(self, run: impl Fn(u128, u128) -> Outcome, x: u128, y: u128) -> Result<()> {
        let (got, expected) = (run(x, y), self.expected(x, y));
        ensure!(
            got == expected,
            "{self:?} of {x:#x} and {y:#x}: {got:x?}, not {expected:x?}"
        );
        Ok(())
    }
}

pub fn mask(ty: Type) -> u128 {
    u128::MAX >> (128 - ty.bits())
}

/// Every `i8`. For the others, the neighbours of 0, of the extremes and of their square roots.
pub fn borders(ty: Type) -> Vec<u128> {
    if ty == I8 {
        return (0..256).collect();
    }
    let (top, half) = (1u128 << (ty.bits() - 1), 1u128 << (ty.bits() / 2));
    let near = |n: u128| (-2..=2).map(move |step| n.wrapping_add_signed(step));
    let points = [0, top, top / 2, top / 3, top.isqrt(), half, half / 2];
    let signed = (points.into_iter().flat_map(near)).flat_map(|n| [n, n.wrapping_neg()]);
    signed.map(|n| n & mask(ty)).collect()
}

fn integers(ty: Type, mut random: fastrand::Rng) -> Vec<[u128; 2]> {
    let borders = borders(ty);
    let with_each = |&x: &u128| borders.iter().map(move |&y| [x, y]);
    let mut inputs = Vec::from_iter(borders.iter().flat_map(with_each));
    for _ in 0..2000 {
        // A factor of any size, and one that brings the product close to an extreme.
        let x = (random.u128(..) & mask(ty)) >> random.u32(..ty.bits());
        let close = (mask(ty) >> random.u32(..2)) / x.max(1);
        let y = close.wrapping_add_signed(random.i128(-1..=1));
        let [x, y] = [x, y].map(|n| if random.bool() { n.wrapping_neg() } else { n });
        inputs.extend([y, random.u128(..)].map(|y| [x & mask(ty), y & mask(ty)]));
    }
    inputs
}

fn floats(ty: Type, mut random: fastrand::Rng) -> Vec<[u128; 2]> {
    let bits = |n: f64| match ty {
        F32 => u64::from((n as f32).to_bits()),
        _ => n.to_bits(),
    };
    let powers = [0, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64].map(|power| (1u128 << power) as f64);
    let near = |n: f64| [-1.0, -0.5, 0.0, 0.5, 1.0].map(|step| n + step);
    let points = (powers.into_iter().flat_map(near)).chain([f64::MAX, f64::INFINITY, f64::NAN]);
    // Adjacent floats have adjacent bits.
    let neighbours = |n: f64| (-2..=2).map(move |step| bits(n).wrapping_add_signed(step));
    let mut inputs = Vec::from_iter(points.flat_map(|n| [n, -n]).flat_map(neighbours));
    for _ in 0..1000 {
        let any_size = (random.f64() - 0.5) * 2f64.powi(random.i32(0..68));
        inputs.extend([random.u64(..), bits(any_size)]);
    }
    inputs.into_iter().map(|x| [x.into(), 0]).collect()
}
