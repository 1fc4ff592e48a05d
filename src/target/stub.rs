//! The machine code that IR cannot express, and the contract that each architecture's file meets.
//!
//! A *stub* is a few instructions that are called like a function. Each takes its arguments in the
//! System V registers, on every operating system. A *jump buffer* is the three words of a context
//! that say where a throw lands, and a *save area* is where the setjmp stub keeps registers.
//!
//! `jump(tag, exn0, exn1, context)` is the landing of every direct context that has a jump buffer, and so starts
//! with a record. It stores the tag, loads the frame and stack pointers from the buffer and continues at its
//! address, with the payload in the registers that Cranelift uses for `exn0` and `exn1`.
//!
//! `setjmp(buffer, area)` has two halves. The first saves the callee-saved registers, both pointers
//! and its return address in the area, sets `FIRST_RETURN` to nonzero, fills in the buffer, and
//! returns with every register as it was. Any number of jumps land in the second, which stores the
//! payload, clears `FIRST_RETURN`, restores what was saved and returns again. As it restores the stack
//! pointer too, the function may raise the one in the buffer as far as its lowest stack slot.
//!
//! ```text
//!            | the caller's frame record |
//!            | ...                       |
//!            | save area:   registers    |
//!            |        40    stack pointer|
//!            |        32    frame pointer|
//!            |        24    return address
//!            |         8    payload      |
//!            |         0    first return | <--.
//!            | jump buffer: frame pointer| ---'
//!            |              resume       | -----> the second half
//!            |              stack pointer| ---.
//!            | ...                       |    |
//!            +---------------------------+ <--'   as it is once the stub has returned
//!            | frames that a jump leaves |
//! ```
//!
//! To an unwinder, a jump that has changed the frame pointer has been called by the landing that it is
//! going to, and the second half by the function that called the first.

use cranelift_sjlj_runtime::abi::{BufferedContext, DirectContext, JumpBuffer};
use gimli::Register;

use crate::abi::layout::offset;
use crate::abi::names::local;
use crate::unwind::{FrameRegisters, Rule};

impl FrameRegisters {
    /// The rules of a jump, while `context` points to its context.
    pub(super) fn jumping(self, context: Register) -> [Rule; 4] {
        [
            Rule::Cfa(context, 0),
            Rule::Saved(self.stack_pointer, BUFFER + STACK_POINTER),
            Rule::Saved(self.frame_pointer, BUFFER + FRAME_POINTER),
            Rule::Landing(self.return_address, (BUFFER + RESUME) as u32),
        ]
    }

    /// The rules of the second half, whose frame pointer is the save area.
    pub(super) fn restoring(self, saved: impl Iterator<Item = Register>) -> Vec<Rule> {
        let mut rules = vec![
            Rule::Remember,
            Rule::Cfa(self.frame_pointer, 0),
            Rule::Saved(self.stack_pointer, save_area::STACK_POINTER),
            Rule::Saved(self.frame_pointer, save_area::FRAME_POINTER),
            Rule::Saved(self.return_address, save_area::RETURN_ADDRESS),
        ];
        let places = saved.zip((save_area::REGISTERS..).step_by(8));
        rules.extend(places.map(|(register, offset)| Rule::Saved(register, offset)));
        rules
    }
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
    use cranelift_sjlj_runtime::abi::StubResult;

    use crate::abi::layout::offset;

    pub(crate) const FIRST_RETURN: i32 = offset!(StubResult, first_return);
    pub(crate) const PAYLOAD: i32 = offset!(StubResult, payload);
    pub(in crate::target) const RETURN_ADDRESS: i32 = 24;
    pub(in crate::target) const FRAME_POINTER: i32 = 32;
    pub(in crate::target) const STACK_POINTER: i32 = 40;
    pub(in crate::target) const REGISTERS: i32 = 48;
}

pub(super) const TAG: i32 = offset!(DirectContext, tag);
pub(super) const BUFFER: i32 = offset!(BufferedContext, jump);

// In a jump buffer.
pub(super) const FRAME_POINTER: i32 = offset!(JumpBuffer, frame_pointer);
pub(super) const RESUME: i32 = offset!(JumpBuffer, resume);
pub(super) const STACK_POINTER: i32 = offset!(JumpBuffer, stack_pointer);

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
