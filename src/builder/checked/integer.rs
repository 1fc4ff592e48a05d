//! Integer types with a sign, and their constants.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, InstructionData, Opcode, Type, Value, types};
use cranelift_frontend::FunctionBuilder;

use super::cold::{CheckError, Result};

/// How the bits of an integer are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sign {
    /// As two's complement.
    Signed,
    /// As a number from zero up.
    Unsigned,
}

#[derive(Clone, Copy)]
pub(super) struct Integer {
    pub(super) ty: Type,
    pub(super) sign: Sign,
}

impl Integer {
    pub(super) fn new(ty: Type, sign: Sign) -> Result<Self> {
        if !ty.is_int() {
            return Err(CheckError::UnsupportedType(ty));
        }
        Ok(Self { ty, sign })
    }

    pub(super) fn of(builder: &FunctionBuilder, sign: Sign, operands: [Value; 2]) -> Result<Self> {
        match operands.map(|operand| builder.func.dfg.value_type(operand)) {
            [first, second] if first == second => Self::new(first, sign),
            [first, second] => Err(CheckError::MixedTypes(first, second)),
        }
    }

    /// The least signed number of this width.
    pub(super) fn least(self) -> i128 {
        i128::MIN >> (128 - self.ty.bits())
    }

    pub(super) fn constant(self, builder: &mut FunctionBuilder, number: i128) -> Value {
        if self.ty == types::I128 {
            let [low, high] =
                [number, number >> 64].map(|half| builder.ins().iconst(types::I64, half as i64));
            return builder.ins().iconcat(low, high);
        }
        let mask = u64::MAX >> (64 - self.ty.bits());
        builder.ins().iconst(self.ty, (number as u64 & mask) as i64)
    }

    pub(super) fn compare(
        self,
        builder: &mut FunctionBuilder,
        condition: IntCC,
        value: Value,
        number: i128,
    ) -> Value {
        let number = self.constant(builder, number);
        builder.ins().icmp(condition, value, number)
    }

    /// The number, read as signed, if `value` is an `iconst`.
    pub(super) fn known(self, builder: &FunctionBuilder, value: Value) -> Option<i128> {
        let dfg = &builder.func.dfg;
        match dfg.insts[dfg.value_def(dfg.resolve_aliases(value)).inst()?] {
            InstructionData::UnaryImm {
                opcode: Opcode::Iconst,
                imm,
            } => {
                let unused = 128 - self.ty.bits();
                Some(i128::from(imm.bits()) << unused >> unused)
            }
            _ => None,
        }
    }
}
