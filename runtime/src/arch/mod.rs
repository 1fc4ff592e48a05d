//! The assembly, one file per architecture, under one contract.
//!
//! | Word | Meaning |
//! |---|---|
//! | catcher | the Rust function that calls `call_with_landing`; its frame holds a [`HostContext`] |
//! | jump buffer | three words of a context: a frame pointer, a resume address, a stack pointer |
//! | landing | the code at the resume address |
//! | payload | an exception's two words, in the registers that Cranelift uses for `exn0` and `exn1` |
//! | saved registers | those that the C convention makes a callee preserve, and the return address |
//!
//! `stack_pointer()` reads that register, in the frame that it is inlined into.
//!
//! `jump(buffer, payload)` loads the frame and stack pointers from a jump buffer and continues
//! at its landing, with the payload. Every other register is undefined: whoever lands has saved
//! what it needs. The buffer must belong to a live frame of the running stack, and the frames below
//! it must be free to vanish.
//!
//! `call_with_landing(argument, function, context)` stores the saved registers in `context`, fills
//! in its jump buffer, and *jumps* to `function(argument)`. So it has no frame, and `function` runs
//! as if the catcher had called it:
//!
//! ```text
//!  higher  | the catcher   HostContext   | <- the buffer's frame pointer
//!          +-----------------------------+ <- the buffer's stack pointer
//!          | function                    |  \
//!          | generated code, helpers     |   | a jump discards these
//!  lower   | the thrower                 |  /
//! ```
//!
//! The call ends once, in one of three ways. `function` returns, with `false`. Or it panics, and the
//! unwinder goes from its frame straight to the catcher's. Or a jump reaches the landing, which
//! stores the payload in the context, reloads the saved registers and returns `true`. `context`
//! must be valid for writes until then.
//!
//! An unwinder can start at any instruction. The jump's last steps are a function of their own, since
//! inline assembly cannot have unwind rules, and they say that the landing has called it. The landing's
//! say that the catcher has. Both take the context's address for their *CFA*, from which DWARF counts.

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
