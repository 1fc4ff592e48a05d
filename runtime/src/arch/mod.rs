//! The assembly, one file per architecture, under one contract.
//!
//! `jump(buffer, payload)` loads the frame and stack pointers from a [`JumpBuffer`] and continues
//! at its address, with the payload in the two registers that Cranelift uses for `exn0` and
//! `exn1`. Every other register is undefined: whoever lands has saved what it needs. The buffer
//! must belong to a live frame of the running stack, and the frames below it must be free to
//! vanish.
//!
//! `call_with_landing(context, function, argument)` fills in the jump buffer of a [`HostContext`]
//! and calls `function(argument)`. It returns `None` if that returns, and the payload if a jump
//! lands. All registers are declared clobbered, so the compiler saves what it needs, except for
//! the two that inline assembly may not name; those wait in the context, which the landing code
//! finds through the buffer's frame-pointer word. The stack pointer never moves, which keeps the
//! compiler's unwind information true. `context` must be valid, and `function` must not unwind.
//!
//! On Linux, `thread_pointer()` plus `thread_head_offset()` is the thread's chain, in the
//! initial-exec TLS model. The first is deliberately not `pure`, so it is never cached.

use core::mem::offset_of;

use crate::abi::{DirectContext, JumpBuffer};

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "riscv64", path = "riscv64.rs")]
mod native;

pub(crate) use native::*;

/// The context of a catch in Rust.
#[repr(C)]
#[derive(Default)]
pub(crate) struct HostContext {
    pub(crate) direct: DirectContext,
    reserved_registers: [u64; 2],
}

type Callback = unsafe extern "C" fn(*mut u8);

const FRAME_POINTER: usize = offset_of!(JumpBuffer, frame_pointer);
const RESUME: usize = offset_of!(JumpBuffer, resume);
const STACK_POINTER: usize = offset_of!(JumpBuffer, stack_pointer);
const BUFFER: usize = offset_of!(HostContext, direct.jump);
const RESERVED: usize = offset_of!(HostContext, reserved_registers);
