//! Reading one row of `.eh_frame`: where a function keeps its caller's frame pointer and return
//! address at some instruction. An *FDE* describes a function, and a *CIE* what many FDEs share.
//!
//! Compilers say little at a call. Whatever else the format can say makes a register unknown, or
//! gives no row.

use core::slice;

/// DWARF's numbers for the two registers.
const NUMBERS: [u64; 2] = cfg_select! {
    target_arch = "x86_64" => { [7, 6] }
    target_arch = "aarch64" => { [31, 29] }
    target_arch = "riscv64" => { [2, 8] }
};
pub(super) const STACK_POINTER: u64 = NUMBERS[0];
pub(super) const FRAME_POINTER: u64 = NUMBERS[1];

/// `DW_OP_breg` of the frame pointer, and `DW_OP_deref`.
const FRAME_POINTER_PLUS: u8 = 0x70 + FRAME_POINTER as u8;
const LOAD: u8 = 0x06;

/// Compilers nest `DW_CFA_remember_state` one deep.
const MOST_REMEMBERED: usize = 4;

/// The caller's stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cfa {
    Unknown,
    Register(u64, i64),
    /// GCC's way, in a function that both realigns its stack and calls `alloca`.
    SavedAtFramePointer(i64),
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Saved {
    Unknown,
    Unchanged,
    AtCfa(i64),
    AtFramePointer(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Row {
    pub(super) cfa: Cfa,
    pub(super) frame_pointer: Saved,
    pub(super) return_address: Saved,
}

/// The row for the instruction at `offset` in a function. A frame that a signal or a switch of
/// stacks made has none.
///
/// # Safety
///
/// `fde` points to that function's FDE.
pub(super) unsafe fn row_at(fde: *const u8, offset: u64) -> Option<Row> {
    // SAFETY: the caller's contract. An FDE's second word says how far back its CIE is.
    let (cie, fde) = unsafe {
        let (distance, body) = entry(fde)?;
        (entry(fde.add(4).sub(distance as usize))?.1, body)
    };
    read_row(cie, fde, offset)
}

/// The second word of a CIE or FDE, and the rest.
///
/// # Safety
///
/// One of them is at `start`.
unsafe fn entry<'image>(start: *const u8) -> Option<(u32, &'image [u8])> {
    // SAFETY: the caller's contract; an entry starts with its length.
    let mut bytes = Bytes(unsafe {
        match start.cast::<u32>().read_unaligned() {
            // The 64-bit format.
            u32::MAX => return None,
            length => slice::from_raw_parts(start.add(4), length as usize),
        }
    });
    Some((u32::from_ne_bytes(bytes.array()?), bytes.0))
}

fn read_row(cie: &[u8], fde: &[u8], offset: u64) -> Option<Row> {
    let (cie, mut fde) = (Cie::read(Bytes(cie))?, Bytes(fde));
    // The function's start and length.
    fde.skip_pointer(cie.address_encoding)?;
    fde.skip_pointer(cie.address_encoding)?;
    if cie.has_augmentation {
        fde.block()?;
    }
    let blank = Row {
        // The assembler for RISC-V names the register, and leaves the offset at 0.
        cfa: Cfa::Register(u64::MAX, 0),
        frame_pointer: Saved::Unchanged,
        return_address: Saved::Unchanged,
    };
    let initial = cie.run(cie.instructions, blank, 0)?;
    cie.run(fde, initial, offset)
}

struct Cie<'a> {
    code_factor: u64,
    data_factor: i64,
    return_address: u64,
    has_augmentation: bool,
    address_encoding: u8,
    instructions: Bytes<'a>,
}

impl<'a> Cie<'a> {
    fn read(mut bytes: Bytes<'a>) -> Option<Self> {
        let version = bytes.byte()?;
        let letters = bytes.take(bytes.0.iter().position(|&letter| letter == 0)?)?;
        bytes.byte()?;
        let (code_factor, data_factor) = (bytes.unsigned()?, bytes.signed()?);
        let return_address = match version {
            1 => bytes.byte()?.into(),
            3 => bytes.unsigned()?,
            _ => return None,
        };
        let mut address_encoding = 0;
        if !letters.is_empty() {
            let mut data = bytes.block()?;
            for letter in letters.strip_prefix(b"z")? {
                match letter {
                    b'R' => address_encoding = data.byte()?,
                    b'L' => _ = data.byte()?,
                    b'P' => data.byte().and_then(|form| data.skip_pointer(form))?,
                    // AArch64's second signing key, and its tagged stacks.
                    b'B' | b'G' => {}
                    _ => return None,
                }
            }
        }
        Some(Self {
            code_factor,
            data_factor,
            return_address,
            has_augmentation: !letters.is_empty(),
            address_encoding,
            instructions: bytes,
        })
    }

    /// What `code` has made of `initial` by the instruction at `offset`.
    fn run(&self, mut code: Bytes<'_>, initial: Row, offset: u64) -> Option<Row> {
        let (mut row, mut location) = (initial, 0u64);
        let (mut remembered, mut depth) = ([initial; MOST_REMEMBERED], 0);
        while let Some(opcode) = code.byte() {
            let advance = match opcode {
                // advance_loc, and its forms with an operand of 1, 2 and 4 bytes
                0x40..=0x7f => (opcode & 0x3f).into(),
                0x02 => code.byte()?.into(),
                0x03 => u16::from_ne_bytes(code.array()?).into(),
                0x04 => u32::from_ne_bytes(code.array()?).into(),
                // remember_state, restore_state
                0x0a => {
                    *remembered.get_mut(depth)? = row;
                    depth += 1;
                    0
                }
                0x0b => {
                    depth = depth.checked_sub(1)?;
                    row = remembered[depth];
                    0
                }
                // nop, and AArch64's negate_ra_state: every return address is stripped.
                0x00 | 0x2c | 0x2d => 0,
                // GNU_args_size
                0x2e => code.unsigned().map(|_| 0)?,
                0x0c..=0x0f | 0x12 | 0x13 => {
                    row.cfa = self.cfa(opcode, &mut code, row.cfa)?;
                    0
                }
                _ => {
                    let (register, saved) = self.saved(opcode, &mut code)?;
                    if register == FRAME_POINTER {
                        row.frame_pointer = saved.unwrap_or(initial.frame_pointer);
                    } else if register == self.return_address {
                        row.return_address = saved.unwrap_or(initial.return_address);
                    } else if register == STACK_POINTER {
                        return None;
                    }
                    0
                }
            };
            location = location.checked_add(self.code_factor.checked_mul(advance)?)?;
            if location > offset {
                break;
            }
        }
        Some(row)
    }

    fn cfa(&self, opcode: u8, code: &mut Bytes<'_>, old: Cfa) -> Option<Cfa> {
        let (old_register, old_offset) = match old {
            Cfa::Register(register, offset) => (Some(register), Some(offset)),
            _ => (None, None),
        };
        let (register, offset) = match opcode {
            // def_cfa, def_cfa_register, def_cfa_offset, def_cfa_sf, def_cfa_offset_sf
            0x0c => (Some(code.unsigned()?), Some(code.offset()?)),
            0x0d => (Some(code.unsigned()?), old_offset),
            0x0e => (old_register, Some(code.offset()?)),
            0x12 => (Some(code.unsigned()?), Some(self.scale(code.signed())?)),
            0x13 => (old_register, Some(self.scale(code.signed())?)),
            // def_cfa_expression
            _ => {
                let offset = code.block()?.frame_pointer_plus(&[LOAD]);
                return Some(offset.map_or(Cfa::Unknown, Cfa::SavedAtFramePointer));
            }
        };
        Some((register.zip(offset)).map_or(Cfa::Unknown, |(base, plus)| Cfa::Register(base, plus)))
    }

    /// A register and its new place, which is `None` for the one that it started with.
    fn saved(&self, opcode: u8, code: &mut Bytes<'_>) -> Option<(u64, Option<Saved>)> {
        let register = match opcode {
            0x80.. => (opcode & 0x3f).into(),
            _ => code.unsigned()?,
        };
        let saved = match opcode {
            // restore, restore_extended
            0xc0.. | 0x06 => return Some((register, None)),
            // offset, offset_extended, offset_extended_sf
            0x80.. | 0x05 => Saved::AtCfa(self.scale(code.offset())?),
            0x11 => Saved::AtCfa(self.scale(code.signed())?),
            // undefined, same_value
            0x07 => Saved::Unknown,
            0x08 => Saved::Unchanged,
            // register, val_offset, val_offset_sf
            0x09 | 0x14 | 0x15 => code.unsigned().map(|_| Saved::Unknown)?,
            // expression, val_expression
            0x10 => (code.block()?.frame_pointer_plus(&[]))
                .map_or(Saved::Unknown, Saved::AtFramePointer),
            0x16 => (code.block()?.stripped_word()).map_or(Saved::Unknown, Saved::AtCfa),
            _ => return None,
        };
        Some((register, Some(saved)))
    }

    fn scale(&self, offset: Option<i64>) -> Option<i64> {
        offset?.checked_mul(self.data_factor)
    }
}

#[derive(Clone, Copy)]
struct Bytes<'a>(&'a [u8]);

impl<'a> Bytes<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// A LEB128 number, and how many bits it has.
    fn number(&mut self) -> Option<(u64, u32)> {
        let (mut value, mut bits) = (0, 0);
        loop {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f).checked_shl(bits)?;
            bits += 7;
            if byte < 0x80 {
                return Some((value, bits));
            }
        }
    }

    fn unsigned(&mut self) -> Option<u64> {
        Some(self.number()?.0)
    }

    fn offset(&mut self) -> Option<i64> {
        self.unsigned()?.try_into().ok()
    }

    fn signed(&mut self) -> Option<i64> {
        let (value, bits) = self.number()?;
        let unused = u64::BITS.saturating_sub(bits);
        Some((value << unused).cast_signed() >> unused)
    }

    /// Bytes that follow their length.
    fn block(&mut self) -> Option<Self> {
        let length = self.unsigned()?.try_into().ok()?;
        self.take(length).map(Self)
    }

    fn skip_pointer(&mut self, encoding: u8) -> Option<()> {
        const ALIGNED: u8 = 0x50;
        match encoding & 0x07 {
            _ if encoding == ALIGNED => None,
            0 | 4 => self.take(8).map(drop),
            1 => self.number().map(drop),
            2 => self.take(2).map(drop),
            3 => self.take(4).map(drop),
            _ => None,
        }
    }

    /// The offset, if this expression adds one to the frame pointer and then does `rest`.
    fn frame_pointer_plus(mut self, rest: &[u8]) -> Option<i64> {
        let (opcode, offset) = (self.byte()?, self.signed()?);
        (opcode == FRAME_POINTER_PLUS && self.0 == rest).then_some(offset)
    }

    /// The offset from the CFA, if this expression loads a word there and masks it. That is how a JIT
    /// describes a signed return address.
    fn stripped_word(mut self) -> Option<i64> {
        // consts; plus, deref, constu; and
        let (first, offset, middle) = (self.byte()?, self.signed()?, self.array()?);
        self.unsigned()?;
        (first == 0x11 && middle == [0x22, LOAD, 0x10] && self.0 == [0x1a]).then_some(offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SP: u8 = STACK_POINTER as u8;
    const FP: u8 = FRAME_POINTER as u8;

    /// The CFA is 8 above the stack pointer, with the return address, register 16, just below it.
    const CIE: &[u8] = &[1, b'z', b'R', 0, 1, 0x78, 16, 1, 0x1b, 0x0c, SP, 8, 0x90, 1];

    fn row(cie: &[u8], instructions: &[u8], offset: u64) -> Option<(Cfa, Saved, Saved)> {
        let row = read_row(cie, &[&[0; 9], instructions].concat(), offset)?;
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
        let unknown = (Cfa::Unknown, Saved::Unknown, Saved::Unknown);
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
    fn what_cannot_be_followed_has_no_row() {
        let signal = [1, b'z', b'R', b'S', 0, 1, 0x78, 16, 1, 0x1b];
        assert_eq!(row(&signal, &[], 0), None);
        let codes: [&[u8]; 5] = [&[0x0b], &[0x0a; 5], &[0x0e], &[0x3f, 0], &[0x80 | SP, 1]];
        assert_eq!(codes.map(|code| row(CIE, code, 0)), [None; 5]);
    }
}
