//! What Cranelift says of a prologue.

use cranelift_codegen::isa::unwind::systemv::UnwindInfo;
use gimli::write::{Address, CommonInformationEntry, EhFrame, EndianVec, FrameTable};
use gimli::{
    AArch64, BaseAddresses, CallFrameInstruction as Step, LittleEndian, Register, UnwindSection,
};

use crate::unwind::dwarf::{ENCODING, FrameRegisters, Row, Rule};

/// A *frame record* is the caller's frame pointer and the return address.
pub(super) const RECORD: i32 = 16;

/// Offsets are those of the next instruction.
#[derive(Default)]
pub(super) struct Prologue {
    /// Where the frame record has been stored. `None` in a function without a frame.
    pub(super) pushed: Option<u32>,
    /// Where the frame pointer points to a frame record. From 0.138 on, that may still move down for a tail call.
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
    /// From 0.137 on Cranelift keeps the steps private, so they are written as DWARF and read back.
    /// `None` if they are not the steps that this folder knows.
    pub(super) fn read(info: &UnwindInfo) -> Option<Self> {
        // With these factors, distances in the code count bytes, and those in the frame bytes down.
        let common = CommonInformationEntry::new(ENCODING, 1, -1, Register(0));
        let mut table = FrameTable::default();
        let common = table.add_cie(common);
        table.add_fde(common, info.to_fde(Address::Constant(0)));
        let mut written = EhFrame(EndianVec::new(LittleEndian));
        table.write_eh_frame(&mut written).ok()?;

        let mut section = gimli::EhFrame::new(written.slice(), LittleEndian);
        section.set_address_size(ENCODING.address_size);
        let bases = BaseAddresses::default();
        let entry = (section.fde_for_address(&bases, 0, gimli::EhFrame::cie_from_offset)).ok()?;
        let mut steps = entry.instructions(&section, &bases);

        Self::of(
            std::iter::from_fn(|| steps.next().transpose())
                .collect::<Result<_, _>>()
                .ok()?,
        )
    }

    fn of(steps: Vec<Step<usize>>) -> Option<Self> {
        let (mut prologue, mut at) = (Self::default(), 0);
        // Where the frame record has moved, and how far.
        let mut moved = None;
        for step in steps {
            let (is_pushed, is_settled) = (prologue.pushed.is_some(), prologue.settled != 0);
            match step {
                Step::Nop => {}
                Step::AdvanceLoc { delta } => at += delta,
                Step::DefCfaOffset { offset } if offset == RECORD as u64 && !is_pushed => {
                    prologue.pushed = Some(at)
                }
                Step::DefCfaRegister { .. } if is_pushed && !is_settled => prologue.settled = at,
                // From 0.139 on. The CFA of these tables moves with the record.
                Step::DefCfaOffset { offset }
                    if offset > RECORD as u64
                        && is_settled
                        && moved.is_none()
                        && prologue.saves.is_empty() =>
                {
                    moved = Some((at, offset as i32 - RECORD))
                }
                Step::Offset { .. } if moved.is_some_and(|(place, _)| place == at) => {}
                Step::Offset {
                    register,
                    factored_offset: depth,
                } if is_settled => prologue.saves.push(Save {
                    at,
                    register,
                    offset: moved.map_or(0, |(_, by)| by) - depth as i32,
                }),
                // The frame record.
                Step::Offset {
                    factored_offset: 8 | 16,
                    ..
                } if prologue.pushed == Some(at) => {}
                // Signing is read from the code.
                Step::ValExpression {
                    register: AArch64::RA_SIGN_STATE,
                    ..
                } => {}
                _ => return None,
            }
        }
        (prologue.pushed.is_some() == (prologue.settled != 0)).then_some(prologue)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_step_is_refused() {
        let register = Register(6);
        let pushes = Step::DefCfaOffset { offset: 16 };
        let settles = Step::DefCfaRegister { register };
        let later = Step::AdvanceLoc { delta: 4 };
        let usual = [later.clone(), pushes.clone(), later, settles.clone()];
        assert!(Prologue::of(usual.to_vec()).is_some());
        assert!(Prologue::of(usual[..3].to_vec()).is_none());
        for unknown in [pushes, settles, Step::Undefined { register }] {
            for place in 0..=usual.len() {
                let mut steps = usual.to_vec();
                steps.insert(place, unknown.clone());
                assert!(Prologue::of(steps).is_none(), "{unknown:?} at {place}");
            }
        }
    }
}
