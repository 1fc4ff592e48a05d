//! Which patches a target has, and which one a relocation stands for.

use cranelift_codegen::binemit::Reloc;
use cranelift_sjlj_runtime::jit::tls_index;

use super::{aarch64, x86_64};
use crate::abi::names::local;
use crate::abi::thread_local::ThreadLocal;
use crate::error::Fault;
use crate::target::{Arch, Stub};
use crate::unwind::Described;

/// What IR says to reach a thread-local in a JIT, which has no linker to fill its offset in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ThreadPointerForm {
    /// The address of [`local::THREAD_POINTER`], plus the offset. On x86-64 a `tls_value` counts as a
    /// call, and costs the registers that one would.
    Constant,
    /// An ordinary `tls_value`.
    Variable,
}

impl ThreadPointerForm {
    pub(crate) fn of(arch: Arch) -> Option<Self> {
        match arch {
            Arch::X86_64 => Some(Self::Constant),
            Arch::Aarch64 => Some(Self::Variable),
            Arch::Riscv64 => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Patches {
    pub(crate) arch: Option<Arch>,
    /// Windows' unwinder knows two states of a frame: whole, or at `add rsp; pop; ret`. Neither a
    /// return by a jump nor an inlined jump stub stays within those.
    pub(crate) has_fixed_epilogues: bool,
    /// In a JIT, how far the thread's chain is from the thread pointer, or on Windows from the start
    /// of its block.
    pub(crate) thread_head_offset: Option<i32>,
}

impl Patches {
    /// Whether returns are to be marked with [`local::RETURN`] and [`local::RETURN_BY_JUMP`].
    pub(crate) fn shortens_returns(self) -> bool {
        self.arch == Some(Arch::X86_64)
    }

    /// Whether some of them may be marked with the second.
    pub(crate) fn returns_by_jump(self) -> bool {
        !self.has_fixed_epilogues
    }

    /// How many calls of [`local::ROOM`] are to follow a call of the jump stub.
    pub(crate) fn room_for_jump(self) -> usize {
        match self.arch {
            Some(Arch::X86_64) if !self.has_fixed_epilogues => x86_64::ROOM_FOR_JUMP,
            _ => 0,
        }
    }

    /// The code that may stand in place of a call of the jump stub.
    pub(crate) fn inlined_jump(self) -> Option<Described> {
        (self.arch == Some(Arch::X86_64)).then(|| Arch::X86_64.described(Stub::Jump))
    }

    /// If the relocation at `at` against `name` marks a place, patches it and returns true.
    /// `frame_size` is the distance from the function's stack pointer to its frame pointer.
    pub(crate) fn apply(
        self,
        code: &mut [u8],
        (at, kind, name): (usize, Reloc, &[u8]),
        frame_size: Option<u32>,
    ) -> Result<bool, Fault> {
        let patched = match (self.arch, str::from_utf8(name), self.thread_head_offset) {
            (Some(Arch::X86_64), Ok(name @ (local::RETURN | local::RETURN_BY_JUMP)), _) => {
                x86_64::rewrite_return(code, at, frame_size, name == local::RETURN_BY_JUMP)
            }
            (Some(arch @ Arch::X86_64), Ok(local::JUMP), _) => {
                return Ok(x86_64::inline_jump(code, at, &arch.code(Stub::Jump)).is_some());
            }
            // Written over by now, or else after a call that does not return.
            (Some(Arch::X86_64), Ok(local::ROOM), _) => Some(()),
            (Some(Arch::X86_64), Ok(local::THREAD_POINTER), Some(_)) => match kind {
                Reloc::X86GOTPCRel4 => x86_64::read_thread_pointer_in_pic(code, at),
                _ => x86_64::read_thread_pointer(code, at, kind),
            },
            (Some(Arch::X86_64), _, Some(head_offset))
                if let (Reloc::X86SecRel, Some(variable), Some(index)) =
                    (kind, ThreadLocal::named(name), tls_index()) =>
            {
                x86_64::resolve_tls(code, at, index, variable.offset(head_offset))
            }
            (Some(Arch::Aarch64), _, Some(head_offset))
                if let Some(variable) = ThreadLocal::named(name) =>
            {
                aarch64::resolve_tls(code, at, kind, variable.offset(head_offset))
            }
            _ => return Ok(false),
        };
        patched.map(|()| true).ok_or_else(|| {
            Fault::new(format!(
                "Cranelift {} emitted unexpected code for %{} at offset {at}; this version of \
                 cranelift-sjlj does not support it",
                cranelift_codegen::VERSION,
                String::from_utf8_lossy(name)
            ))
        })
    }
}
