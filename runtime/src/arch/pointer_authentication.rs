//! Return addresses that aarch64's pointer authentication has signed.

/// Only the processor knows which bits of a signed return address are the signature.
#[inline(always)]
pub(crate) fn without_signature(address: usize) -> usize {
    #[cfg(target_arch = "aarch64")]
    let address = {
        let stripped;
        // SAFETY: this is `xpaclri`, which changes only that register, and is a no-op on processors
        // that do not sign.
        unsafe {
            core::arch::asm!(
                "hint 7",
                inout("lr") address => stripped,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        stripped
    };
    address
}

/// The bits of this process's return addresses that are not a signature.
pub fn address_mask() -> usize {
    // Stripping fills the signature's place with copies of bit 55.
    without_signature(usize::MAX >> if cfg!(target_arch = "aarch64") { 9 } else { 0 })
}
