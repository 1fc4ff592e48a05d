//! How to leave a host's frame, in a form that the cache can hold.

#![cfg_attr(
    not(any(target_os = "linux", target_vendor = "apple")),
    allow(dead_code, reason = "only DWARF makes steps of every kind")
)]

use crate::arch::pointer_authentication::without_signature;
use crate::walk::registers::{Registers, word_at};

/// Why a walk cannot leave a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    /// Its tables say that it has no caller.
    OfStack,
    /// It has none, or none that a walk can follow.
    NoTables,
    /// It may have handlers in the walk model, which no table of calls knows.
    Unregistered,
}

/// How long an address goes on holding the same code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lifetime {
    /// As long as this runtime is loaded.
    Permanent,
    UntilUnloaded,
    /// It is in no image, so another JIT may free it at any time.
    Unknown,
}

/// How to find the *CFA*, which is the caller's stack pointer, and from it the two saved registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Step {
    pub(super) flags: u32,
    /// In a last step, its [`End`].
    pub(super) cfa: i32,
    pub(super) return_address: i32,
    pub(super) frame_pointer: i32,
}

/// There is no caller to go to. Each step has this flag or one of the next three.
const LAST: u32 = 1;
pub(super) const CFA_FROM_STACK_POINTER: u32 = 1 << 1;
pub(super) const CFA_FROM_FRAME_POINTER: u32 = 1 << 2;
pub(super) const CFA_IS_SAVED: u32 = 1 << 3;
/// With neither of these two, the function leaves the frame pointer's register alone.
pub(super) const FRAME_POINTER_FROM_CFA: u32 = 1 << 4;
pub(super) const FRAME_POINTER_FROM_ITSELF: u32 = 1 << 5;
const UNLOADABLE: u32 = 1 << 6;

impl Step {
    /// Through a frame record at the top of the frame.
    #[cfg(any(target_vendor = "apple", windows))]
    pub(super) const BY_RECORD: Self = Self {
        flags: CFA_FROM_FRAME_POINTER | FRAME_POINTER_FROM_CFA,
        cfa: 16,
        return_address: -8,
        frame_pointer: -16,
    };

    pub(in crate::walk) fn last(end: End) -> Self {
        Self {
            flags: LAST,
            cfa: end as i32,
            ..Self::default()
        }
    }

    /// The same step, for code that has this lifetime.
    pub(in crate::walk) fn lasting(mut self, lifetime: Lifetime) -> Self {
        if lifetime == Lifetime::UntilUnloaded {
            self.flags |= UNLOADABLE;
        }
        self
    }

    /// Whether it holds only while the loader changes nothing.
    #[inline(always)]
    pub(in crate::walk) fn is_in_unloadable_library(self) -> bool {
        self.flags & UNLOADABLE != 0
    }

    #[inline(always)]
    pub(super) fn end(self) -> Option<End> {
        let ends = [End::OfStack, End::NoTables, End::Unregistered];
        (self.flags & LAST != 0).then(|| ends[self.cfa as usize])
    }

    pub(in crate::walk) fn to_words(self) -> [u64; 2] {
        let join = |low: u32, high: i32| u64::from(low) | u64::from(high.cast_unsigned()) << 32;
        [
            join(self.flags, self.cfa),
            join(self.return_address.cast_unsigned(), self.frame_pointer),
        ]
    }

    #[inline(always)]
    pub(in crate::walk) fn from_words([first, second]: [u64; 2]) -> Self {
        Self {
            flags: first as u32,
            cfa: (first >> 32) as i32,
            return_address: second as i32,
            frame_pointer: (second >> 32) as i32,
        }
    }
}

#[inline(always)]
pub(crate) unsafe fn take(step: Step, frame: Registers) -> Result<Registers, End> {
    let has = |flag| step.flags & flag != 0;
    let plus = |base: usize, offset: i32| base.wrapping_add_signed(offset as isize);
    // SAFETY: the module's contract; each word is where the function's own tables say.
    unsafe {
        let cfa = if has(CFA_FROM_STACK_POINTER) {
            plus(frame.stack_pointer, step.cfa)
        } else if has(LAST) || frame.frame_pointer == 0 {
            return Err(step.end().unwrap_or(End::OfStack));
        } else if has(CFA_FROM_FRAME_POINTER) {
            plus(frame.frame_pointer, step.cfa)
        } else {
            word_at(plus(frame.frame_pointer, step.cfa))
        };
        if cfa == frame.stack_pointer {
            return Err(End::NoTables);
        }
        Ok(Registers {
            address: without_signature(word_at(plus(cfa, step.return_address))),
            stack_pointer: cfa,
            frame_pointer: if has(FRAME_POINTER_FROM_CFA) {
                word_at(plus(cfa, step.frame_pointer))
            } else if has(FRAME_POINTER_FROM_ITSELF) {
                word_at(plus(frame.frame_pointer, step.frame_pointer))
            } else {
                frame.frame_pointer
            },
        })
    }
}
