//! Getting an exception to the newest context.

use crate::abi::{DirectContext, LLVM_LINK, message};
use crate::fatal::fatal;
use crate::storage::HOOKS;
use crate::{Chain, Exception, arch};

/// Whether the throw hook has yet to see an exception.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Origin {
    Thrown,
    /// It landed in a frame that had no handler for it.
    PassedOn,
}

/// Throws on `chain`.
///
/// # Safety
///
/// The [safety rules](crate#safety-rules) hold.
#[inline(always)]
pub(crate) unsafe fn raise(chain: &Chain, exception: Exception, origin: Origin) -> ! {
    let head = chain.head.get();
    let [first, second] = exception.payload;
    // SAFETY: by rule 2 a link is a live context, of the kind that its low bit says.
    unsafe {
        if HOOKS.are_idle() && head != 0 && head & LLVM_LINK == 0 {
            land(chain, head, exception)
        }
        raise_slowly(exception.tag, first, second, chain, origin)
    }
}

/// The exception comes in registers, so that the fast path needs no frame.
#[cold]
#[inline(never)]
unsafe extern "C" fn raise_slowly(
    tag: u32,
    first: usize,
    second: usize,
    chain: &Chain,
    origin: Origin,
) -> ! {
    let exception = Exception::new(tag, [first, second]);
    if origin == Origin::Thrown {
        HOOKS.on_throw(&exception);
    }
    let head = chain.head.get();
    if head != 0 && head & LLVM_LINK == 0 {
        // SAFETY: as in `raise`.
        unsafe { jump_to_direct(chain, head, exception) }
    }
    cfg_select! {
        feature = "std" => {
            // Also for an empty chain: a forced unwind has yet to tell its stop function.
            // SAFETY: as in `raise`.
            unsafe { crate::unwind::throw(chain, &exception, None) }
        }
        _ => {
            if head == 0 {
                uncaught(&exception);
            }
            fatal(format_args!("{}{tag}", message::NO_UNWINDER))
        }
    }
}

/// Runs the jump hook, then lands in the direct-model context at `link`.
///
/// # Safety
///
/// As for [`raise`], and `link` is the head of `chain`.
pub(crate) unsafe fn jump_to_direct(chain: &Chain, link: u64, exception: Exception) -> ! {
    // SAFETY: the caller's contract.
    unsafe {
        HOOKS.before_jump(
            &exception,
            &raw const (*(link as *const DirectContext)).jump,
        );
        land(chain, link, exception)
    }
}

#[inline(always)]
unsafe fn land(chain: &Chain, link: u64, exception: Exception) -> ! {
    let context = link as *mut DirectContext;
    // SAFETY: the context is live (rule 2), and the frames below it may vanish (rule 1).
    unsafe {
        chain.head.set((*context).previous);
        (*context).tag = exception.tag;
        arch::jump(&raw const (*context).jump, exception.payload)
    }
}

pub(crate) fn uncaught(exception: &Exception) -> ! {
    let mut prefix = message::ABORT_MODEL;
    if !crate::hooks::jumps_are_forbidden() {
        HOOKS.on_uncaught(exception);
        prefix = message::UNCAUGHT;
    }
    fatal(format_args!("{prefix}{}", exception.tag))
}
