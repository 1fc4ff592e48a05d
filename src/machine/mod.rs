//! The machine code that IR cannot express, one file per architecture under one contract.
//!
//! Every stub takes its arguments in the System V registers, on every operating system.
//!
//! `jump(buffer, exn0, exn1)` loads the frame and stack pointers from a `JumpBuffer` and continues
//! at its address, with the payload in the registers that Cranelift uses for `exn0` and `exn1`.
//!
//! `setjmp(buffer, area)` saves the callee-saved registers, the frame pointer and its return address
//! in a [`save_area`], sets `FIRST_RETURN` to nonzero, and returns with every register as it was. It
//! points the buffer's resume address at its own second half, and the buffer's frame pointer at the
//! area. The second half stores the payload, clears `FIRST_RETURN`, restores what was saved and
//! returns again.

mod aarch64;
mod riscv64;
mod x86_64;

use cranelift_codegen::binemit::Reloc;
use cranelift_sjlj_runtime::abi::{JumpBuffer, symbol};

use crate::ir::{local, offset};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arch {
    X86_64,
    Aarch64,
    Riscv64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stub {
    Jump,
    Setjmp,
    /// Also saves `xmm6` to `xmm15`.
    SetjmpFastcall,
}

/// Offsets in the part of a context that the setjmp stub owns.
pub(crate) mod save_area {
    pub(crate) const FIRST_RETURN: i32 = 0;
    pub(crate) const PAYLOAD: i32 = 8;
    pub(super) const RETURN_ADDRESS: i32 = 24;
    pub(super) const FRAME_POINTER: i32 = 32;
    pub(super) const REGISTERS: i32 = 40;
}

const FRAME_POINTER: i32 = offset!(JumpBuffer, frame_pointer);
const RESUME: i32 = offset!(JumpBuffer, resume);
const STACK_POINTER: i32 = offset!(JumpBuffer, stack_pointer);

impl Stub {
    pub(crate) const ALL: [Self; 3] = [Self::Jump, Self::Setjmp, Self::SetjmpFastcall];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Jump => local::JUMP,
            Self::Setjmp => local::SETJMP,
            Self::SetjmpFastcall => local::SETJMP_FASTCALL,
        }
    }
}

impl Arch {
    pub(crate) fn code(self, stub: Stub) -> Vec<u8> {
        let bytes = |words: Vec<u32>| words.into_iter().flat_map(u32::to_le_bytes).collect();
        match (self, stub) {
            (Self::X86_64, Stub::Jump) => x86_64::jump(),
            (Self::X86_64, _) => x86_64::setjmp(stub == Stub::SetjmpFastcall),
            (Self::Aarch64, Stub::Jump) => bytes(aarch64::jump()),
            (Self::Aarch64, _) => bytes(aarch64::setjmp()),
            (Self::Riscv64, Stub::Jump) => bytes(riscv64::jump()),
            (Self::Riscv64, _) => bytes(riscv64::setjmp()),
        }
    }

    /// The size in words of the save area that a setjmp stub needs.
    pub(crate) fn save_area_words(self, stub: Stub) -> usize {
        let registers = match self {
            Self::X86_64 => x86_64::saved_words(stub == Stub::SetjmpFastcall),
            Self::Aarch64 => aarch64::SAVED_WORDS,
            Self::Riscv64 => riscv64::SAVED_WORDS,
        };
        save_area::REGISTERS as usize / 8 + registers
    }

    /// Whether a JIT can reach the thread's chain without a call, by [`patch`](Self::patch).
    #[cfg(feature = "jit")]
    pub(crate) fn has_jit_tls(self) -> bool {
        self != Self::Riscv64
    }

    /// If a relocation against `name` stands for code that IR cannot express, writes that code and
    /// returns true.
    pub(crate) fn patch(
        self,
        code: &mut [u8],
        at: usize,
        kind: Reloc,
        name: &[u8],
        thread_head_offset: Option<i32>,
    ) -> bool {
        match (self, str::from_utf8(name), thread_head_offset) {
            (Self::X86_64, Ok(local::RETURN), _) => x86_64::rewrite_return(code, at, false),
            (Self::X86_64, Ok(local::RETURN_BY_JUMP), _) => x86_64::rewrite_return(code, at, true),
            (Self::X86_64, Ok(local::THREAD_POINTER), Some(_)) => {
                x86_64::read_thread_pointer(code, at)
            }
            (Self::Aarch64, Ok(symbol::THREAD_HEAD), Some(offset)) => {
                aarch64::resolve_tls(code, at, kind, offset)
            }
            _ => return false,
        }
        true
    }
}
