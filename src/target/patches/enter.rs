//! An indirect jump out of a function, which IR does not have. With a call in its place, a throw through ten
//! cleanups takes half as long again.

use crate::target::Arch;

/// Turns the call whose relocation is at `at` into a jump to its fifth argument. `None` if no call is there.
pub(super) fn enter_landing(arch: Arch, code: &mut [u8], at: usize) -> Option<()> {
    let (start, call, jump): (_, &[u8], &[u8]) = match arch {
        // `mov rax, r8; jmp rax`. Windows might take a jump with a prefix for the end of an epilogue.
        Arch::X86_64 => (
            at.checked_sub(1)?,
            &[0xe8, 0, 0, 0, 0],
            &[0x4c, 0x89, 0xc0, 0xff, 0xe0],
        ),
        // `bl` becomes `br x4`.
        Arch::Aarch64 => (
            at,
            &0x9400_0000_u32.to_le_bytes(),
            &0xd61f_0080_u32.to_le_bytes(),
        ),
        // The `auipc ra` before a `jalr` becomes `jr a4`.
        Arch::Riscv64 => (
            at,
            &0x0000_0097_u32.to_le_bytes(),
            &0x0007_0067_u32.to_le_bytes(),
        ),
    };
    let code = code.get_mut(start..)?.get_mut(..call.len())?;
    (code == call).then(|| code.copy_from_slice(jump))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_becomes_a_jump() {
        let calls = [
            (Arch::X86_64, 1, &[0xe8, 0, 0, 0, 0][..]),
            (Arch::Aarch64, 0, &[0, 0, 0, 0x94]),
            (Arch::Riscv64, 0, &[0x97, 0, 0, 0]),
        ];
        for (arch, at, call) in calls {
            let mut code = call.to_vec();
            assert_eq!(enter_landing(arch, &mut code, at), Some(()));
            assert_eq!(enter_landing(arch, &mut code, at), None);
            assert_eq!(enter_landing(arch, &mut call[..3].to_vec(), at), None);
        }
    }
}
