//! Which patches a target has, and which one a relocation stands for.

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::{Function, GlobalValueData};
use cranelift_codegen::isa::TargetIsa;
use cranelift_sjlj_runtime::jit::tls_index;

use super::enter::enter_landing;
use super::{aarch64, x86_64};
use crate::abi::names::local;
use crate::abi::thread_local::ThreadLocal;
use crate::error::Fault;
use crate::inspect::text_of;
use crate::target::Arch;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Patches {
    pub(crate) arch: Option<Arch>,
    /// Windows' unwinder knows two states of a frame: whole, or at `add rsp; pop; ret`. A return by
    /// a jump does not stay within those.
    pub(crate) has_fixed_epilogues: bool,
    /// Whether an inline setjmp needs no jump buffer, because the function gets a [landing](crate::target::append_landing).
    pub(crate) has_own_landings: bool,
    /// Whether a module gets the code, and so nobody need be told to register its table of calls.
    pub(crate) drops_landing_calls: bool,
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
            // The call never runs, so it may go anywhere.
            (_, Ok(local::LANDING), _) if self.drops_landing_calls => Some(()),
            (Some(arch), Ok(local::ENTER), _) => enter_landing(arch, code, at),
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
            (Some(Arch::Aarch64), Ok(local::THREAD_POINTER), Some(_)) => {
                aarch64::read_thread_pointer(code, at, kind)
            }
            _ => return Ok(false),
        };
        patched.map(|()| true).ok_or_else(|| {
            unexpected(&format!(
                "%{} at offset {at}",
                String::from_utf8_lossy(name)
            ))
        })
    }
}

/// Has Cranelift take the thread pointer's address in instructions that are as long as its patch needs.
pub(crate) fn make_room(func: &mut Function, isa: &dyn TargetIsa) {
    for global in func.global_values.values_mut() {
        if let GlobalValueData::Symbol {
            name,
            offset,
            colocated,
            ..
        } = global
            && text_of(name) == Some(local::THREAD_POINTER)
        {
            match Arch::of(isa.triple()) {
                // A far address takes four instructions.
                Some(Arch::Aarch64) => *colocated = true,
                // Seven bytes are too few. A symbol with an offset gets an `add` as well.
                _ if isa.flags().is_pic() => *offset = i64::from(x86_64::PADDING_OFFSET).into(),
                _ => {}
            }
        }
    }
}

pub(in crate::target) fn unexpected(what: &str) -> Fault {
    Fault::new(format!(
        "Cranelift {} emitted unexpected code for {what}; this version of cranelift-sjlj does not support it",
        cranelift_codegen::VERSION
    ))
}
