//! What Cranelift says of a prologue. It keeps that private, so it is written as DWARF and read back.

use cranelift_codegen::isa::unwind::systemv::UnwindInfo;
use gimli::write::{Address, EhFrame, EndianVec, FrameTable};
use gimli::{BaseAddresses, CallFrameInstruction, CieOrFde, LittleEndian, Register, UnwindSection};

use crate::target::{Arch, FrameRegisters};
use crate::unwinding::{Row, Rule};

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
    pub(super) fn read(info: &UnwindInfo, arch: Arch) -> Option<Self> {
        let mut table = FrameTable::default();
        let common = table.add_cie(arch.common_entry());
        table.add_fde(common, info.to_fde(Address::Constant(0)));
        let mut written = EhFrame(EndianVec::new(LittleEndian));
        table.write_eh_frame(&mut written).ok()?;

        let (mut section, bases) = (
            gimli::EhFrame::new(written.slice(), LittleEndian),
            BaseAddresses::default(),
        );
        section.set_address_size(8);
        let mut entries = section.entries(&bases);
        let (CieOrFde::Cie(common), CieOrFde::Fde(entry)) =
            (entries.next().ok()??, entries.next().ok()??)
        else {
            return None;
        };
        let entry = entry.parse(|_, _, _| Ok(common.clone())).ok()?;

        let (frame, mut prologue, mut at) = (arch.frame_registers(), Self::default(), 0);
        let mut instructions = entry.instructions(&section, &bases);
        while let Some(instruction) = instructions.next().ok()? {
            match instruction {
                CallFrameInstruction::AdvanceLoc { delta } => {
                    at += delta * common.code_alignment_factor() as u32;
                }
                CallFrameInstruction::DefCfaOffset { .. } => prologue.pushed = Some(at),
                CallFrameInstruction::DefCfaRegister { .. } => prologue.settled = at,
                CallFrameInstruction::Offset {
                    register,
                    factored_offset,
                } if ![frame.frame_pointer, frame.return_address].contains(&register) => {
                    let offset = (factored_offset as i64 * common.data_alignment_factor()) as i32;
                    prologue.saves.push(Save {
                        at,
                        register,
                        offset,
                    });
                }
                _ => {}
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
