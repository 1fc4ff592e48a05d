//! Linux, where `.eh_frame` describes each frame.
//!
//! The system's unwinder reads that afresh for every frame, cannot start from a frame of our
//! choice, and stops at JIT code. So it only finds the description, which is boiled down to a step.

use super::dwarf::{self, Cfa, Row, Saved};
use super::images::{Lifetime, lifetime_of};
use crate::backtrace::registers::{Registers, word_at};
use crate::fde;
use crate::arch::pointer_authentication::without_signature;

/// How to find the *CFA*, which is the caller's stack pointer, and from it the two saved registers.
#[derive(Clone, Copy, Default)]
pub(in crate::backtrace) struct Step {
    flags: u32,
    cfa: i32,
    return_address: i32,
    frame_pointer: i32,
}

/// There is no caller to go to. Each step has this flag or one of the next three.
const LAST: u32 = 1;
const CFA_FROM_STACK_POINTER: u32 = 1 << 1;
const CFA_FROM_FRAME_POINTER: u32 = 1 << 2;
const CFA_IS_SAVED: u32 = 1 << 3;
/// With neither of these two, the function leaves the frame pointer's register alone.
const FRAME_POINTER_FROM_CFA: u32 = 1 << 4;
const FRAME_POINTER_FROM_ITSELF: u32 = 1 << 5;
const UNLOADABLE: u32 = 1 << 6;

impl Step {
    pub(in crate::backtrace) fn find(address: usize) -> (Self, bool) {
        // A call that does not return may be the last instruction of its function.
        let call = address - 1;
        // SAFETY: that is the function's FDE.
        let row = fde::find(call).map(|(fde, offset)| unsafe { dwarf::row_at(fde, offset as u64) });
        let mut step = row.flatten().and_then(Self::of).unwrap_or(Self {
            flags: LAST,
            ..Self::default()
        });
        let lifetime = lifetime_of(call);
        if lifetime == Lifetime::UntilUnloaded {
            step.flags |= UNLOADABLE;
        }
        (step, lifetime != Lifetime::Unknown)
    }

    fn of(row: Row) -> Option<Self> {
        let (base, cfa) = match row.cfa {
            Cfa::Register(dwarf::STACK_POINTER, offset) => (CFA_FROM_STACK_POINTER, offset),
            Cfa::Register(dwarf::FRAME_POINTER, offset) => (CFA_FROM_FRAME_POINTER, offset),
            Cfa::SavedAtFramePointer(offset) => (CFA_IS_SAVED, offset),
            Cfa::Register(..) | Cfa::Unknown => return None,
        };
        let (saved, frame_pointer) = match row.frame_pointer {
            Saved::Unchanged => (0, 0),
            Saved::AtCfa(offset) => (FRAME_POINTER_FROM_CFA, offset),
            Saved::AtFramePointer(offset) => (FRAME_POINTER_FROM_ITSELF, offset),
            Saved::Unknown => return None,
        };
        let Saved::AtCfa(return_address) = row.return_address else {
            return None;
        };
        Some(Self {
            flags: base | saved,
            cfa: cfa.try_into().ok()?,
            return_address: return_address.try_into().ok()?,
            frame_pointer: frame_pointer.try_into().ok()?,
        })
    }

    pub(in crate::backtrace) fn to_words(self) -> [u64; 2] {
        let join = |low: u32, high: i32| u64::from(low) | u64::from(high.cast_unsigned()) << 32;
        [
            join(self.flags, self.cfa),
            join(self.return_address.cast_unsigned(), self.frame_pointer),
        ]
    }

    #[inline(always)]
    pub(in crate::backtrace) fn from_words([first, second]: [u64; 2]) -> Self {
        Self {
            flags: first as u32,
            cfa: (first >> 32) as i32,
            return_address: second as i32,
            frame_pointer: (second >> 32) as i32,
        }
    }

    #[inline(always)]
    pub(in crate::backtrace) fn is_in_unloadable_library(self) -> bool {
        self.flags & UNLOADABLE != 0
    }

    #[inline(always)]
    pub(in crate::backtrace) unsafe fn take(self, registers: &mut Registers) -> bool {
        let has = |flag| self.flags & flag != 0;
        let plus = |base: usize, offset: i32| base.wrapping_add_signed(offset as isize);
        let frame_pointer = registers.frame_pointer;
        // SAFETY: the module's contract; each word is where the function's own tables say.
        unsafe {
            let cfa = if has(CFA_FROM_STACK_POINTER) {
                plus(registers.stack_pointer, self.cfa)
            } else if has(LAST) || frame_pointer == 0 {
                return false;
            } else if has(CFA_FROM_FRAME_POINTER) {
                plus(frame_pointer, self.cfa)
            } else {
                word_at(plus(frame_pointer, self.cfa))
            };
            if cfa == registers.stack_pointer {
                return false;
            }
            if has(FRAME_POINTER_FROM_CFA) {
                registers.frame_pointer = word_at(plus(cfa, self.frame_pointer));
            } else if has(FRAME_POINTER_FROM_ITSELF) {
                registers.frame_pointer = word_at(plus(frame_pointer, self.frame_pointer));
            }
            registers.address = without_signature(word_at(plus(cfa, self.return_address)));
            registers.stack_pointer = cfa;
        }
        true
    }
}
