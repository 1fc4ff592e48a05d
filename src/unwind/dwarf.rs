//! A frame in DWARF's terms, which every system but Windows uses.
//!
//! The *CFA*, or canonical frame address, is the address from which saved registers are counted.

use cranelift_codegen::isa::unwind::systemv;
use gimli::write::{Address, CallFrameInstruction, Expression, FrameDescriptionEntry};
use gimli::{AArch64, Register, RiscV, X86_64};

/// That of `.eh_frame` on a 64-bit target.
pub(super) const ENCODING: gimli::Encoding = gimli::Encoding {
    address_size: 8,
    format: gimli::Format::Dwarf32,
    version: 1,
};

/// DWARF's numbers for the registers of a frame.
#[derive(Clone, Copy)]
pub(crate) struct FrameRegisters {
    pub(crate) stack_pointer: Register,
    pub(crate) frame_pointer: Register,
    pub(crate) return_address: Register,
    /// The first of the two in which an unwinder hands a payload to a landing.
    pub(crate) payload: Register,
}

impl FrameRegisters {
    pub(crate) const X86_64: Self = Self {
        stack_pointer: X86_64::RSP,
        frame_pointer: X86_64::RBP,
        return_address: X86_64::RA,
        payload: X86_64::RAX,
    };
    pub(crate) const AARCH64: Self = Self {
        stack_pointer: AArch64::SP,
        frame_pointer: AArch64::X29,
        return_address: AArch64::X30,
        payload: AArch64::X0,
    };
    pub(crate) const RISCV64: Self = Self {
        stack_pointer: RiscV::SP,
        frame_pointer: RiscV::S0,
        return_address: RiscV::RA,
        payload: RiscV::A0,
    };
}

#[derive(Clone, Debug)]
pub(crate) struct Dwarf {
    pub(super) rules: Rules,
    /// Only a function with a context has one.
    pub(super) personality: Option<Personality>,
}

#[derive(Clone, Debug)]
pub(super) struct Personality {
    /// The name of the runtime's routine.
    pub(super) routine: &'static str,
    /// The language-specific data: an `UnwindData` and its calls.
    pub(super) data: Box<[u32]>,
}

#[derive(Clone, Debug)]
pub(super) enum Rules {
    /// Each row holds from its offset on. Those at `length` are for the JIT's veneers.
    Exact { rows: Box<[Row]>, length: u32 },
    /// On an architecture whose code we cannot read.
    Cranelifts(systemv::UnwindInfo),
}

pub(crate) type Row = (u32, Rule);

/// A call frame instruction of DWARF, in a quarter of the room of gimli's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    Cfa(Register, i32),
    CfaRegister(Register),
    CfaOffset(i32),
    /// The caller's value is in memory, this far from the CFA.
    Saved(Register, i32),
    /// Or this far from what the second register points to.
    SavedBehind(Register, Register, i16),
    /// It is in the second register.
    Moved(Register, Register),
    /// It is where it was on entry.
    Restored(Register),
    /// The return address is a landing's, this far from the CFA.
    Landing(Register, u32),
    Remember,
    Recall,
    /// The return address is signed if it was not, and the other way round.
    ToggleSigning,
    /// It is the word this far from the CFA, without its signature.
    SignedAt(i32),
    /// The same, in the link register.
    SignedInPlace,
}

impl Dwarf {
    /// The entry for a copy at `address`. In a JIT it has a `size`, which counts its veneers.
    /// `address_mask` keeps all of a return address but its signature. Where that is not known, a
    /// backtrace ends at a function whose signature the unwinder cannot check.
    pub(super) fn entry(
        &self,
        address: Address,
        size: Option<u32>,
        address_mask: Option<u64>,
    ) -> FrameDescriptionEntry {
        match &self.rules {
            Rules::Cranelifts(info) => info.to_fde(address),
            Rules::Exact { rows, length } => {
                let end = size.unwrap_or(*length);
                let mut entry = FrameDescriptionEntry::new(address, end);
                for &(offset, rule) in rows.iter().filter(|(offset, _)| *offset < end) {
                    entry.add_instruction(offset, rule.instruction(address_mask));
                }
                entry
            }
        }
    }
}

impl Rule {
    fn instruction(self, address_mask: Option<u64>) -> CallFrameInstruction {
        use CallFrameInstruction as Cfi;
        let mut value = Expression::new();
        match self {
            Self::Cfa(register, offset) => Cfi::Cfa(register, offset),
            Self::CfaRegister(register) => Cfi::CfaRegister(register),
            Self::CfaOffset(offset) => Cfi::CfaOffset(offset),
            Self::Saved(register, offset) => Cfi::Offset(register, offset),
            Self::SavedBehind(register, base, offset) => {
                value.op_breg(base, offset.into());
                Cfi::Expression(register, value)
            }
            Self::Moved(register, to) => Cfi::Register(register, to),
            Self::Restored(register) => Cfi::Restore(register),
            // An unwinder looks for a caller's rules one byte before the return address, in what it
            // takes for a call. Anything may come before a landing, so its address is given one too high.
            Self::Landing(register, offset) => {
                value.op_plus_uconst(offset.into());
                value.op_deref();
                value.op_plus_uconst(1);
                Cfi::ValExpression(register, value)
            }
            Self::Remember => Cfi::RememberState,
            Self::Recall => Cfi::RestoreState,
            Self::ToggleSigning => Cfi::NegateRaState,
            Self::SignedAt(offset) => {
                value.op_consts(offset.into());
                value.op(gimli::DW_OP_plus);
                value.op_deref();
                stripped(value, address_mask)
            }
            Self::SignedInPlace => {
                value.op_breg(AArch64::X30, 0);
                stripped(value, address_mask)
            }
        }
    }
}

fn stripped(mut return_address: Expression, mask: Option<u64>) -> CallFrameInstruction {
    let Some(mask) = mask else {
        return CallFrameInstruction::Undefined(AArch64::X30);
    };
    return_address.op_constu(mask);
    return_address.op(gimli::DW_OP_and);
    CallFrameInstruction::ValExpression(AArch64::X30, return_address)
}
