//! Finding out that the processor keeps its own copy of each return address, which no jump unwinds.

/// Whether Intel CET's shadow stack or Arm's GCS is on in this thread. Each test is an instruction
/// that does nothing where it is off or unknown.
pub fn has_hardware_shadow_stack() -> bool {
    cfg_select! {
        all(any(target_os = "linux", windows), target_arch = "x86_64") => {
            let mut pointer = 0_u64;
            // SAFETY: reads a register.
            unsafe {
                core::arch::asm!("rdsspq rax", inout("rax") pointer, options(nomem, nostack, preserves_flags));
            }
            pointer != 0
        }
        all(target_os = "linux", target_arch = "aarch64") => {
            let mut is_off = 1_u64;
            // SAFETY: `chkfeat x16` only clears the bits of the features that are on.
            unsafe {
                core::arch::asm!("hint #40", inout("x16") is_off, options(nomem, nostack, preserves_flags));
            }
            is_off == 0
        }
        _ => { false }
    }
}

/// The program goes on, as it may never throw.
#[cfg(all(can_jump, feature = "std", any(target_os = "linux", windows)))]
pub(crate) extern "C" fn warn() {
    if has_hardware_shadow_stack() {
        crate::fatal::report(format_args!("{}", crate::abi::message::SHADOW_STACK));
    }
}
