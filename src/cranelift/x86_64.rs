//! The x86-64 instructions that more than one of the patches, the unwind tables and the JIT's linker need.

pub(crate) const MOV_RSP_RBP: [u8; 3] = [0x48, 0x89, 0xec];
pub(crate) const POP_RBP: u8 = 0x5d;

/// `jmp [rip]`, which the target's address follows. It changes no register.
#[cfg(feature = "jit")]
pub(crate) const VENEER: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];

/// `add rsp, size`, in the form that Cranelift chooses.
pub(crate) fn add_rsp(size: u32) -> Vec<u8> {
    match i8::try_from(size) {
        Ok(short) => vec![0x48, 0x83, 0xc4, short.cast_unsigned()],
        Err(_) => [&[0x48, 0x81, 0xc4], &size.to_le_bytes()[..]].concat(),
    }
}
