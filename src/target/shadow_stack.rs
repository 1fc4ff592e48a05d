//! Asking the processor whether it keeps a shadow stack: Intel's CET or Arm's GCS.

use target_lexicon::OperatingSystem::{Linux, Windows};
use target_lexicon::{Architecture, Triple};

/// A C function that returns nonzero if one is on, for the systems that have them. The instruction
/// that asks does nothing on an older processor.
pub(crate) fn shadow_stack_test(triple: &Triple) -> Option<Vec<u8>> {
    const X86_64: [&[u8]; 3] = [
        &[0x31, 0xc0],                   // xor eax, eax
        &[0xf3, 0x48, 0x0f, 0x1e, 0xc8], // rdsspq rax
        &[0xc3],                         // ret
    ];
    const AARCH64: [u32; 5] = [
        0xd503_245f, // bti c
        0xd280_0030, // mov x16, #1
        0xd503_251f, // chkfeat x16, which clears that bit if GCS is on
        0xd240_0200, // eor x0, x16, #1
        0xd65f_03c0, // ret
    ];
    match (triple.architecture, triple.operating_system) {
        (Architecture::X86_64, Linux | Windows) => Some(X86_64.concat()),
        (Architecture::Aarch64(_), Linux) => Some(AARCH64.map(u32::to_le_bytes).concat()),
        _ => None,
    }
}
