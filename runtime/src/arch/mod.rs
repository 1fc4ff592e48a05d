//! The assembly, one file per architecture, under one contract.
//!
//! | Word | Meaning |
//! |---|---|
//! | catcher | the Rust function that calls `call_with_landing`; its frame holds a [`HostContext`] |
//! | landing | the code at which a throw enters a frame; see [`LandingRecord`](crate::abi::LandingRecord) |
//! | jump buffer | three words of a context: a frame pointer, a resume address, a stack pointer |
//! | saved registers | those that the C convention makes a callee preserve, and the return address |
//!
//! `stack_pointer()` reads that register, in the frame that it is inlined into.
//!
//! `enter(code, exception, context)` continues at the landing of a direct context, and
//! `enter_walked(code, exception, frame_pointer, pad)` at that of a walk-model frame. `jump(buffer)` serves the
//! personality model: it loads the frame and stack pointers from a jump buffer, and continues at its address.
//! After each, every other register is undefined: whoever lands has saved what it needs. The context must
//! belong to a live frame of the running stack, and the frames below it must be free to vanish.
//!
//! `call_on_stack(argument, function, top)` calls `function(argument)` on the stack that ends at `top`.
//!
//! `call_with_landing(argument, function, context)` stores the saved registers, the stack pointer and its
//! landing in `context`, and *jumps* to `function(argument)`. So it has no frame, and `function` runs
//! as if the catcher had called it:
//!
//! ```text
//!  higher  | the catcher   HostContext   |
//!          +-----------------------------+ <- the buffer's stack pointer
//!          | function                    |  \
//!          | generated code, helpers     |   | a jump discards these
//!  lower   | the thrower                 |  /
//! ```
//!
//! The call ends once, in one of three ways. `function` returns, with `false`. Or it panics, and the
//! unwinder goes from its frame straight to the catcher's. Or a jump reaches the landing, which
//! stores the exception in the context, reloads the saved registers and returns `true`. `context`
//! must be valid for writes until then.
//!
//! An unwinder can start at any instruction. The jump's last steps are a function of their own, since
//! inline assembly cannot have unwind rules, and they say that the landing has called it. The landing's
//! say that the catcher has. They take the buffer's address and the context's for their *CFA*, from which DWARF counts.

pub(crate) mod pointer_authentication;
pub(crate) mod shadow_stack;

#[cfg(can_jump)]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "riscv64", path = "riscv64.rs")]
mod native;

#[cfg(can_jump)]
mod context;

#[cfg(can_jump)]
pub(crate) use {context::HostContext, native::*};
