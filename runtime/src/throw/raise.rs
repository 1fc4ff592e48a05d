//! Getting an exception to the newest context.

use crate::abi::{LLVM_LINK, message};
use crate::chain::{is_running, jump_to_direct, land};
use crate::fatal::fatal;
use crate::hooks::notify::{self, Origin};
use crate::hooks::table;
use crate::{Chain, Exception};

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
        if !table::any_is_active() && head & LLVM_LINK == 0 && is_running(head) {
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
    // SAFETY: it is the chain's head.
    if !chain.is_empty() && !unsafe { is_running(chain.head.get()) } {
        fatal(format_args!("{}", message::DEAD_CONTEXT))
    }
    notify::on_throw(&exception, origin);
    let head = chain.head.get();
    if head != 0 && head & LLVM_LINK == 0 {
        // SAFETY: as in `raise`.
        unsafe { jump_to_direct(chain, head, exception) }
    }
    cfg_select! {
        feature = "std" => {
            // Also for an empty chain: a forced unwind has yet to tell its stop function.
            // SAFETY: as in `raise`.
            unsafe { crate::personality::throw(chain, &exception, None) }
        }
        _ => {
            if head == 0 {
                notify::uncaught(&exception);
            }
            fatal(format_args!("{}{tag}", message::NO_UNWINDER))
        }
    }
}
