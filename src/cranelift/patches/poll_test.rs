//! A poll's test on x86-64 Linux, as `cmp rsp, fs:[word]`.
//!
//! IR needs an instruction each for the thread pointer, the stack pointer and the load. So it asks
//! instead for "the word's symbol is below a constant", and this writes over both instructions, leaving
//! the branch. A JIT knows the word's offset. An object that is only for executables loads it from the
//! GOT, in the initial-exec model, and the linker makes that load a constant. A position-independent one
//! has [a test of its own](super::poll_descriptor).

use cranelift_codegen::binemit::Reloc;

pub(super) const FS: u8 = 0x64;

/// The constant to compare with. Its size makes up for that of the address, so that the two
/// instructions take 13 or 14 bytes.
pub(crate) fn stand_in(is_pic: bool) -> i64 {
    if is_pic { 0x1000 } else { 1 }
}

/// Writes the test whose relocation is at `at`, for a word at `offset` from the thread pointer. `None`
/// if the code is not the expected one.
pub(super) fn with_offset(code: &mut [u8], at: usize, kind: Reloc, offset: i32) -> Option<()> {
    let place = Place::find(code, at, kind)?;
    let compare = [&[0x48, 0x3b, 0x24, 0x25], &offset.to_le_bytes()[..]].concat();
    place.write(code, &[], &compare);
    Some(())
}

/// The same for an object that is not position-independent. The result is where the displacement of the
/// GOT entry is, if it is needed.
#[cfg(feature = "object")]
pub(crate) fn through_got(code: &mut [u8], at: usize) -> Option<Option<u32>> {
    let place = Place::find(code, at, Reloc::Abs8)?;
    let (high, low) = (place.register >> 3, place.register & 7);
    let load = [0x48 | high << 2, 0x8b, low << 3 | 5, 0, 0, 0, 0];
    let compare: &[u8] = match low {
        4 => &[0x48 | high, 0x3b, 0x24, 0x24],
        5 => &[0x48 | high, 0x3b, 0x65, 0],
        _ => &[0x48 | high, 0x3b, 0x20 | low],
    };
    Some(
        place
            .write(code, &load, compare)
            .then_some(place.start as u32 + 3),
    )
}

/// Gives up on the position-independent test that begins at `start`.
#[cfg(feature = "object")]
pub(super) fn leave_due(code: &mut [u8], start: usize) -> Option<()> {
    Place::find(code, start + 3, Reloc::X86GOTPCRel4).map(|place| place.leave_due(code))
}

/// The register of the `mov register, [rip + entry]` that `code` starts with, and the rest.
pub(super) fn load_from_got(code: &[u8]) -> Option<(u8, &[u8])> {
    match code {
        [rex @ (0x48 | 0x4c), 0x8b, modrm, _, _, _, _, rest @ ..] if modrm & 0xc7 == 5 => {
            Some(((rex & 4) << 1 | modrm >> 3, rest))
        }
        _ => None,
    }
}

/// The instruction that takes the address, and the comparison if that comes next.
#[derive(Clone, Copy)]
struct Place {
    start: usize,
    register: u8,
    address_length: usize,
    compare_length: Option<usize>,
}

impl Place {
    fn find(code: &[u8], at: usize, kind: Reloc) -> Option<Self> {
        let is_pic = kind == Reloc::X86GOTPCRel4;
        let start = at.checked_sub(if is_pic { 3 } else { 2 })?;
        let (register, address_length) = match (kind, code.get(start..)?) {
            (Reloc::Abs8, &[rex @ (0x48 | 0x49), opcode @ 0xb8..=0xbf, ..]) => {
                ((rex & 1) << 3 | opcode & 7, 10)
            }
            (Reloc::X86GOTPCRel4, code) => (load_from_got(code)?.0, 7),
            _ => return None,
        };
        let (rex, modrm) = (0x48 | register >> 3, 0xf8 | register & 7);
        let constant = (stand_in(is_pic) as i32).to_le_bytes();
        let compare = match (is_pic, register) {
            (false, _) => vec![rex, 0x83, modrm, constant[0]],
            (true, 0) => [&[rex, 0x3d], &constant[..]].concat(),
            (true, _) => [&[rex, 0x81, modrm], &constant[..]].concat(),
        };
        let is_next = code.get(start + address_length..)?.starts_with(&compare);
        Some(Self {
            start,
            register,
            address_length,
            compare_length: is_next.then_some(compare.len()),
        })
    }

    /// Makes the address 0. The poll then always asks the runtime, which is slow but right.
    fn leave_due(self, code: &mut [u8]) {
        log::warn!("a poll always takes its cold path: its test is not the expected code");
        let (high, low) = (self.register >> 3, self.register & 7);
        let zero = [0x48 | high, 0xc7, 0xc0 | low, 0, 0, 0, 0];
        let nop = [0x0f, 0x1f, 0];
        code[self.start..][..self.address_length]
            .copy_from_slice(&[&zero[..], &nop].concat()[..self.address_length]);
    }

    /// Writes `first` and then `compare`, with as many segment prefixes as fill the place. If the
    /// register allocator has put something in between, this leaves the poll due and returns false.
    fn write(self, code: &mut [u8], first: &[u8], compare: &[u8]) -> bool {
        let Some(compare_length) = self.compare_length else {
            self.leave_due(code);
            return false;
        };
        let length = self.address_length + compare_length;
        let prefixes = vec![FS; length - first.len() - compare.len()];
        code[self.start..][..length].copy_from_slice(&[first, &prefixes, compare].concat());
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOVABS_R9: [u8; 10] = [0x49, 0xb9, 0, 0, 0, 0, 0, 0, 0, 0];
    const CMP_R9: [u8; 4] = [0x49, 0x83, 0xf9, 1];

    #[test]
    fn an_offset_makes_one_instruction() {
        let mut code = [&MOVABS_R9[..], &CMP_R9].concat();
        assert_eq!(with_offset(&mut code, 2, Reloc::Abs8, -16), Some(()));
        assert_eq!(code[..6], [FS; 6]);
        assert_eq!(code[6..], [0x48, 0x3b, 0x24, 0x25, 0xf0, 0xff, 0xff, 0xff]);
        assert_eq!(with_offset(&mut code, 2, Reloc::Abs8, -16), None);
    }

    #[test]
    fn a_test_that_is_split_always_succeeds() {
        let rest = [&[0x48, 0x89, 0xc7], &CMP_R9[..]].concat();
        let mut code = [&MOVABS_R9[..], &rest].concat();
        assert_eq!(with_offset(&mut code, 2, Reloc::Abs8, -16), Some(()));
        assert_eq!(code[..10], [0x49, 0xc7, 0xc1, 0, 0, 0, 0, 0x0f, 0x1f, 0]);
        assert_eq!(code[10..], rest);
    }

    #[cfg(feature = "object")]
    #[test]
    fn each_kind_of_base_register_is_encoded() {
        let cases: [(u8, &[u8], &[u8]); 3] = [
            (0, &[0x48, 0x8b, 0x05], &[FS, FS, FS, FS, 0x48, 0x3b, 0x20]),
            (
                12,
                &[0x4c, 0x8b, 0x25],
                &[FS, FS, FS, 0x49, 0x3b, 0x24, 0x24],
            ),
            (13, &[0x4c, 0x8b, 0x2d], &[FS, FS, FS, 0x49, 0x3b, 0x65, 0]),
        ];
        for (register, load, compare) in cases {
            let (rex, low) = (0x48 | register >> 3, register & 7);
            let mut code = [&[rex, 0xb8 | low][..], &[0; 8], &[rex, 0x83, 0xf8 | low, 1]].concat();
            assert_eq!(through_got(&mut code, 2), Some(Some(3)));
            assert_eq!(code, [load, &[0; 4], compare].concat());
        }
    }
}
