//! What Cranelift says of a prologue.

use cranelift_codegen::CompiledCode;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::isa::unwind::UnwindInst;
use gimli::Register;

use crate::unwind::dwarf::{FrameRegisters, Row, Rule};

/// A *frame record* is the caller's frame pointer and the return address.
pub(super) const RECORD: i32 = 16;

/// Offsets are those of the next instruction.
#[derive(Default)]
pub(super) struct Prologue {
    /// Where the frame record has been stored. `None` in a function without a frame.
    pub(super) pushed: Option<u32>,
    /// Where the frame pointer has its final value.
    pub(super) settled: u32,
    pub(super) saves: Vec<Save>,
}

#[derive(Clone, Copy)]
pub(super) struct Save {
    pub(super) at: u32,
    pub(super) register: Register,
    /// The place, from the top of the frame record.
    pub(super) offset: i32,
}

impl Prologue {
    pub(super) fn read(compiled: &CompiledCode, isa: &dyn TargetIsa) -> Option<Self> {
        let (mut prologue, mut save_area_depth) = (Self::default(), 0);
        for &(at, ref step) in &compiled.buffer.unwind_info {
            match *step {
                UnwindInst::PushFrameRegs { .. } => prologue.pushed = Some(at),
                UnwindInst::DefineNewFrame {
                    offset_upward_to_caller_sp: above,
                    offset_downward_to_clobbers: below,
                } => (prologue.settled, save_area_depth) = (at, above + below),
                UnwindInst::SaveReg {
                    clobber_offset,
                    reg,
                } => prologue.saves.push(Save {
                    at,
                    register: Register(isa.map_regalloc_reg_to_dwarf(reg.into()).ok()?),
                    offset: clobber_offset as i32 - save_area_depth as i32,
                }),
                // The first is for frames with no frame pointer, and the second for s390x. Signing is
                // read from the code.
                UnwindInst::StackAlloc { .. }
                | UnwindInst::RegStackOffset { .. }
                | UnwindInst::Aarch64SetPointerAuth { .. } => {}
            }
        }
        Some(prologue)
    }

    pub(super) fn saving(&self) -> impl Iterator<Item = Row> {
        (self.saves.iter()).map(|save| (save.at, Rule::Saved(save.register, save.offset)))
    }

    /// The rows that say, from `at` on, that every saved register is back.
    pub(super) fn restored(&self, at: u32) -> impl Iterator<Item = Row> {
        (self.saves.iter()).map(move |save| (at, Rule::Restored(save.register)))
    }
}

/// The rules for a frame record at the top of the frame, where a call does not push its address.
pub(super) fn record_is_stored(frame: FrameRegisters) -> [Rule; 2] {
    [
        Rule::Saved(frame.frame_pointer, -RECORD),
        Rule::Saved(frame.return_address, -RECORD / 2),
    ]
}

/// The rules for one that is in its two registers, when the CFA is this far up the stack.
pub(super) fn record_is_loaded(frame: FrameRegisters, above: i32) -> [Rule; 3] {
    [
        Rule::Cfa(frame.stack_pointer, above),
        Rule::Restored(frame.frame_pointer),
        Rule::Restored(frame.return_address),
    ]
}
