//! The patch for AArch64. `None` means that the bytes are not the expected ones.

use cranelift_codegen::binemit::Reloc;

const NOP: u32 = 0xd503_201f;
const REGISTER: u32 = 0x1f;

/// Replaces one of the four instructions that call a TLS descriptor for an offset in `x0`, as a
/// linker would. The register that holds the descriptor's function can be any.
pub(super) fn resolve_tls(code: &mut [u8], at: usize, kind: Reloc, offset: i32) -> Option<()> {
    let offset = u32::try_from(offset).ok()?;
    let (expected, any, replacement) = match kind {
        // adrp x0, 0 becomes movz x0, high, lsl 16
        Reloc::Aarch64TlsDescAdrPage21 => (0x9000_0000, 0, 0xd2a0_0000 | (offset >> 16) << 5),
        // ldr xN, [x0] becomes movk x0, low
        Reloc::Aarch64TlsDescLd64Lo12 => {
            (0xf940_0000, REGISTER, 0xf280_0000 | (offset & 0xffff) << 5)
        }
        // add x0, x0, 0
        Reloc::Aarch64TlsDescAddLo12 => (0x9100_0000, 0, NOP),
        // blr xN
        Reloc::Aarch64TlsDescCall => (0xd63f_0000, REGISTER << 5, NOP),
        _ => return None,
    };
    let word: &mut [u8; 4] = code.get_mut(at..)?.first_chunk_mut()?;
    (u32::from_le_bytes(*word) & !any == expected).then(|| *word = u32::to_le_bytes(replacement))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_instruction_or_a_negative_offset_is_refused() {
        let adrp = |register: u32| (0x9000_0000 | register).to_le_bytes();
        let patch = |mut code: [u8; 4], offset| {
            resolve_tls(&mut code, 0, Reloc::Aarch64TlsDescAdrPage21, offset)
        };
        assert_eq!(patch(adrp(0), 16), Some(()));
        assert_eq!(patch(adrp(1), 16), None);
        assert_eq!(patch(adrp(0), -16), None);
    }
}
