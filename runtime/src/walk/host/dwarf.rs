//! Reading one row of `.eh_frame`: where a function keeps its caller's frame pointer and return
//! address at some instruction. An *FDE* describes a function, and a *CIE* what many FDEs share.
//!
//! Compilers use little of the format at a call. Anything else makes a register unknown, or gives no row.

use core::slice;

use gimli::Operation::{And, Deref, Plus, RegisterOffset, SignedConstant, UnsignedConstant};
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameOffset, EndianSlice, NativeEndian, Operation, Register,
    RegisterRule, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection,
    UnwindTableRow, Vendor,
};

use super::step::{self, End, Step};
use crate::abi::UnwindData;

const REGISTERS: [Register; 2] = cfg_select! {
    target_arch = "x86_64" => { [gimli::X86_64::RSP, gimli::X86_64::RBP] }
    target_arch = "aarch64" => { [gimli::AArch64::SP, gimli::AArch64::X29] }
    target_arch = "riscv64" => { [gimli::RiscV::SP, gimli::RiscV::S0] }
};
const STACK_POINTER: Register = REGISTERS[0];
const FRAME_POINTER: Register = REGISTERS[1];

type Bytes<'a> = EndianSlice<'a, NativeEndian>;

/// An allocator may capture a backtrace, so the rows are kept on the stack.
struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    /// The most that a function saves is aarch64's 64, in the `preserve_all` convention.
    type Rules = [(Register, RegisterRule<usize>); if cfg!(target_arch = "x86_64") { 32 } else { 66 }];
    /// The CIE's row, the current one, and one for `DW_CFA_remember_state`, which compilers do not nest.
    type Stack = [UnwindTableRow<usize, Self>; 3];
}

/// The caller's stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cfa {
    Unknown,
    Register(Register, i64),
    /// GCC's way, in a function that both realigns its stack and calls `alloca`.
    SavedAtFramePointer(i64),
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Saved {
    Unknown,
    /// There is none. Said of the return address, that ends a stack.
    Nowhere,
    Unchanged,
    AtCfa(i64),
    AtFramePointer(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Row {
    cfa: Cfa,
    frame_pointer: Saved,
    return_address: Saved,
    /// The address of the function's language-specific data, or 0.
    data: u64,
}

impl Row {
    fn step(self) -> Option<Step> {
        let return_address = match self.return_address {
            Saved::Nowhere => return Some(Step::last(End::OfStack)),
            Saved::AtCfa(offset) => offset,
            _ => return None,
        };
        let (base, cfa) = match self.cfa {
            Cfa::Register(STACK_POINTER, offset) => (step::CFA_FROM_STACK_POINTER, offset),
            Cfa::Register(FRAME_POINTER, offset) => (step::CFA_FROM_FRAME_POINTER, offset),
            Cfa::SavedAtFramePointer(offset) => (step::CFA_IS_SAVED, offset),
            Cfa::Register(..) | Cfa::Unknown => return None,
        };
        let (saved, frame_pointer) = match self.frame_pointer {
            Saved::Unchanged => (0, 0),
            Saved::AtCfa(offset) => (step::FRAME_POINTER_FROM_CFA, offset),
            Saved::AtFramePointer(offset) => (step::FRAME_POINTER_FROM_ITSELF, offset),
            Saved::Nowhere | Saved::Unknown => return None,
        };
        Some(Step {
            flags: base | saved,
            cfa: cfa.try_into().ok()?,
            return_address: return_address.try_into().ok()?,
            frame_pointer: frame_pointer.try_into().ok()?,
        })
    }
}

/// The step from the instruction at `offset` in a function. A frame that a signal or a switch of
/// stacks made is a last one.
///
/// # Safety
///
/// `fde` points to that function's FDE, in a section that also has its CIE.
pub(super) unsafe fn step_at(fde: *const u8, offset: u64) -> Step {
    // SAFETY: the caller's contract. An entry starts with its length, and an FDE goes on with the
    // distance back to its CIE. No language's data is shorter than a word.
    let step = || unsafe {
        let [length, distance] = fde.cast::<[u32; 2]>().read_unaligned();
        // That length would announce the 64-bit format.
        let size = length.checked_add(4)? as usize;
        let start = (distance as usize).checked_sub(4)?;
        let row = read_row(slice::from_raw_parts(fde.sub(start), start + size), start, offset)?;
        let data = core::ptr::with_exposed_provenance::<u32>(row.data as usize);
        match !data.is_null() && data.read_unaligned() == UnwindData::WALKED {
            true => Some(Step::last(End::Unregistered)),
            false => row.step(),
        }
    };
    step().unwrap_or(Step::last(End::NoTables))
}

/// `entries` runs from the CIE to the end of the FDE.
fn read_row(entries: &[u8], fde_start: usize, offset: u64) -> Option<Row> {
    // No compiler for these systems counts the address of a function's data from the other two.
    let bases = BaseAddresses::default().set_eh_frame(entries.as_ptr().addr() as u64);
    let bases = bases.set_text(0).set_got(0);
    let cie = with_known_augmentation(entries);
    let cie = section(&cie).cie_from_offset(&bases, EhFrameOffset(0));
    let cie = cie.ok().filter(|cie| !cie.is_signal_trampoline())?;
    let entries = section(entries);
    let fde = entries.fde_from_offset(&bases, EhFrameOffset(fde_start), |_, _, _| Ok(cie.clone()));
    let (fde, mut context) = (fde.ok()?, UnwindContext::<usize, OnStack>::new_in());
    let address = fde.initial_address().checked_add(offset)?;
    let row = (fde.unwind_info_for_address(&entries, &bases, &mut context, address)).ok()?;

    let parse = |expression: UnwindExpression<usize>| {
        let expression = expression.get(&entries).ok();
        let mut operations = expression.map(|it| it.operations(cie.encoding()));
        [(); 6].map(|()| operations.as_mut()?.next().ok()?)
    };
    let saved = |register| match row.register(register) {
        None | Some(RegisterRule::SameValue) => Saved::Unchanged,
        Some(RegisterRule::Undefined) => Saved::Nowhere,
        Some(RegisterRule::Offset(offset)) => Saved::AtCfa(offset),
        Some(RegisterRule::Expression(place)) => match &parse(place) {
            [Some(base), None, ..] => from_frame_pointer(base).map_or(Saved::Unknown, Saved::AtFramePointer),
            _ => Saved::Unknown,
        },
        Some(RegisterRule::ValExpression(value)) => match parse(value) {
            // That is how a JIT describes a signed return address: a word of the frame, masked.
            [
                Some(SignedConstant { value }),
                Some(Plus),
                Some(Deref { .. }),
                Some(UnsignedConstant { .. }),
                Some(And),
                None,
            ] => Saved::AtCfa(value),
            _ => Saved::Unknown,
        },
        Some(_) => Saved::Unknown,
    };
    let cfa = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => Cfa::Register(register, offset),
        CfaRule::Expression(value) => match &parse(value) {
            [Some(base), Some(Deref { .. }), None, ..] => from_frame_pointer(base).map_or(Cfa::Unknown, Cfa::SavedAtFramePointer),
            _ => Cfa::Unknown,
        },
    };
    row.register(STACK_POINTER).is_none().then(|| Row {
        cfa,
        frame_pointer: saved(FRAME_POINTER),
        return_address: saved(cie.return_address_register()),
        data: fde.lsda().and_then(|data| data.direct().ok()).unwrap_or(0),
    })
}

fn section(bytes: &[u8]) -> EhFrame<Bytes<'_>> {
    let mut section = EhFrame::new(bytes, NativeEndian::default());
    // For `DW_CFA_AARCH64_negate_ra_state`, which no other architecture of ours uses.
    section.set_vendor(Vendor::AArch64);
    section
}

/// A copy of a CIE without the letters for aarch64's second signing key and its tagged stacks, which
/// gimli refuses. They have no data, and the zeros that take their place at the end are `DW_CFA_nop`.
fn with_known_augmentation(entries: &[u8]) -> [u8; 64] {
    /// After the length, the id and the version.
    const LETTERS: usize = 9;
    let length = entries.first_chunk().map_or(0, |&it| u32::from_ne_bytes(it));
    let mut has_ended = false;
    let kept = (entries.iter().take(4 + length as usize).enumerate()).filter(|&(at, byte)| {
        has_ended |= at >= LETTERS && *byte == 0;
        at < LETTERS || has_ended || !b"BG".contains(byte)
    });
    let mut copy = [0; 64];
    for (place, (_, &byte)) in copy.iter_mut().zip(kept) {
        *place = byte;
    }
    copy
}

fn from_frame_pointer(operation: &Operation<Bytes<'_>>) -> Option<i64> {
    match *operation {
        RegisterOffset { register, offset, .. } if register == FRAME_POINTER => Some(offset),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SP: u8 = STACK_POINTER.0 as u8;
    const FP: u8 = FRAME_POINTER.0 as u8;
    const LOAD: u8 = gimli::DW_OP_deref.0;

    /// The CFA is 8 above the stack pointer, with the return address, register 16, just below it.
    const CIE: &[u8] = &[1, b'z', b'R', 0, 1, 0x78, 16, 1, 0x1b, 0x0c, SP, 8, 0x90, 1];

    fn row(cie: &[u8], instructions: &[u8], offset: u64) -> Option<(Cfa, Saved, Saved)> {
        let entry = |id: usize, body: &[u8]| {
            let [length, id] = [4 + body.len(), id].map(|word| (word as u32).to_ne_bytes());
            [&length, &id, body].concat()
        };
        // A function of 4 KiB.
        let (cie, extent) = (entry(0, cie), [0, 0, 0, 0, 0, 0x10, 0, 0, 0]);
        let fde = entry(cie.len() + 4, &[&extent, instructions].concat());
        let row = read_row(&[&cie[..], &fde].concat(), cie.len(), offset)?;
        Some((row.cfa, row.frame_pointer, row.return_address))
    }

    #[test]
    fn a_row_starts_at_its_location_and_an_early_return_does_not_last() {
        let code = [
            0x41, 0x0e, 16, 0x80 | FP, 2, 0x03, 1, 1, 0x0a, 0x0e, 8, 0xc0 | FP, 0x41, 0x0b,
        ];
        let sp = |offset| Cfa::Register(STACK_POINTER, offset);
        let outside = Some((sp(8), Saved::Unchanged, Saved::AtCfa(-8)));
        let inside = Some((sp(16), Saved::AtCfa(-16), Saved::AtCfa(-8)));
        assert_eq!(
            [0, 1, 257, 258, 259].map(|offset| row(CIE, &code, offset)),
            [outside, inside, inside, outside, inside]
        );
    }

    #[test]
    fn the_expressions_of_a_realigned_stack_are_understood() {
        let realigned = [0x10, FP, 2, 0x70 + FP, 0, 0x0f, 3, 0x70 + FP, 0x78, LOAD];
        let (cfa, saved) = (Cfa::SavedAtFramePointer(-8), Saved::AtFramePointer(0));
        assert_eq!(row(CIE, &realigned, 0), Some((cfa, saved, Saved::AtCfa(-8))));
        let other = [0x10, FP, 2, 0x70 + SP, 0, 0x0f, 2, 0x70 + FP, 0x78, 0x07, 16];
        let unknown = (Cfa::Unknown, Saved::Unknown, Saved::Nowhere);
        assert_eq!(row(CIE, &other, 0), Some(unknown));
    }

    #[test]
    fn a_masked_return_address_is_found_and_an_altered_one_is_not() {
        let ending_in = |last| [0x16, 16, 8, 0x11, 0x70, 0x22, LOAD, 0x10, 0xff, 0x7f, last];
        let found = [0x1a, 0x22].map(|last| row(CIE, &ending_in(last), 0).map(|row| row.2));
        assert_eq!(found, [Some(Saved::AtCfa(-16)), Some(Saved::Unknown)]);
    }

    #[test]
    fn the_first_offset_is_zero() {
        let cie = [3, b'z', b'R', 0, 1, 0x7c, 1, 1, 0x1b, 0x0d, SP];
        let cfa = row(&cie, &[], 0).map(|(cfa, ..)| cfa);
        assert_eq!(cfa, Some(Cfa::Register(STACK_POINTER, 0)));
    }

    #[test]
    fn the_letters_for_the_second_key_and_tagged_stacks_are_passed_over() {
        let marked = [&[1, b'z', b'R', b'B', b'G'], &CIE[3..]].concat();
        let expected = (Cfa::Register(STACK_POINTER, 8), Saved::Unchanged, Saved::AtCfa(-8));
        assert_eq!(row(&marked, &[0x2d], 0), Some(expected));
    }

    #[test]
    fn what_cannot_be_followed_has_no_row() {
        let signal = [1, b'z', b'R', b'S', 0, 1, 0x78, 16, 1, 0x1b];
        assert_eq!(row(&signal, &[], 0), None);
        let codes: [&[u8]; 5] = [&[0x0b], &[0x0a; 5], &[0x0e], &[0x3f, 0], &[0x80 | SP, 1]];
        assert_eq!(codes.map(|code| row(CIE, code, 0)), [None; 5]);
    }
}
