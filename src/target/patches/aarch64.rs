//! The patch for AArch64. `None` means that the bytes are not the expected ones.

use cranelift_codegen::binemit::Reloc;

const NOP: u32 = 0xd503_201f;
const MRS_THREAD_POINTER: u32 = 0xd53b_d040;
const REGISTER: u32 = 0x1f;

/// Replaces one of the two instructions that take a near address, so that they read the thread pointer.
pub(super) fn read_thread_pointer(code: &mut [u8], at: usize, kind: Reloc) -> Option<()> {
    let bytes: &mut [u8; 4] = code.get_mut(at..)?.first_chunk_mut()?;
    let word = u32::from_le_bytes(*bytes);
    let register = word & REGISTER;
    let (expected, replacement) = match kind {
        // adrp xN, 0
        Reloc::Aarch64AdrPrelPgHi21 | Reloc::Aarch64AdrGotPage21 => {
            (0x9000_0000, MRS_THREAD_POINTER | register)
        }
        // add xN, xN, 0
        Reloc::Aarch64AddAbsLo12Nc => (0x9100_0000 | register << 5, NOP),
        // ldr xN, [xN]
        Reloc::Aarch64Ld64GotLo12Nc => (0xf940_0000 | register << 5, NOP),
        _ => return None,
    };
    (word == expected | register).then(|| *bytes = replacement.to_le_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_instruction_is_refused() {
        let patch =
            |word: u32| read_thread_pointer(&mut word.to_le_bytes(), 0, Reloc::Aarch64AddAbsLo12Nc);
        // add x1, x1, 0; add x1, x2, 0; add x1, x1, 1
        let patched = [0x9100_0021, 0x9100_0041, 0x9100_0421].map(patch);
        assert_eq!(patched, [Some(()), None, None]);
    }
}
