//! Getting an exception to the newest context, or to a walk-model frame before that.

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
        if !(table::any_is_active() | walk_is_linked()) && head & LLVM_LINK == 0 && is_running(head)
        {
            land(chain, head, exception)
        }
        raise_slowly(exception.tag, first, second, chain, origin, 0)
    }
}

/// Whether the program has an object in the walk model. It counts as a walker once its constructor has run, but
/// another constructor may call it before.
#[inline(always)]
fn walk_is_linked() -> bool {
    cfg_select! {
        can_walk => { WALK_IS_LINKED }
        _ => { false }
    }
}

#[cfg(can_walk)]
unsafe extern "C" {
    #[link_name = crate::abi::symbol::name!(WALK_IS_LINKED)]
    safe static WALK_IS_LINKED: bool;
}
// A common symbol is zero, unless an object of the program defines it.
#[cfg(can_walk)]
core::arch::global_asm!(".comm {}, 1", sym WALK_IS_LINKED);

/// Returns unless a walk-model frame with handlers comes before the head of `chain`.
///
/// # Safety
///
/// As for [`raise_slowly`].
#[inline(always)]
pub(super) unsafe fn land_in_walked_frame(exception: &Exception, chain: &Chain, left: usize) {
    cfg_select! {
        can_walk => {{
            use crate::walk::{Search, walkers};

            if !table::has_walkers() {
                if left == 0 && !walk_is_linked() {
                    return;
                }
                walkers::add(walkers::Walker::Module);
            }
            // SAFETY: the caller's contract.
            unsafe {
                let mut search = if left == 0 { Search::from_here() } else { Search::above(left) };
                if let Some(landing) = search.landing_before(chain.head.get(), exception) {
                    landing.jump(*exception)
                }
            }
            crate::chain::check_other_chains(chain.head.get());
        }}
        // Another runtime of the process may walk.
        _ => {{
            type Walk = unsafe extern "C" fn(&Exception, &Chain);
            let (_, word) = (left, table::HOOKS.walk.load(core::sync::atomic::Ordering::Acquire));
            // SAFETY: the caller's contract; the word is 0 or such a function.
            unsafe { core::mem::transmute::<usize, Option<Walk>>(word).map(|walk| walk(exception, chain)) };
        }}
    }
}

/// The exception comes in registers, so that the fast path needs no frame.
///
/// # Safety
///
/// As for [`raise`]. `left` is 0, or the frame pointer of a walk-model frame that the throw is known to leave.
#[cold]
#[inline(never)]
pub(super) unsafe extern "C" fn raise_slowly(
    tag: u32,
    first: usize,
    second: usize,
    chain: &Chain,
    origin: Origin,
    left: usize,
) -> ! {
    let exception = Exception::new(tag, [first, second]);
    notify::on_throw(&exception, origin);
    // SAFETY: the caller's contract.
    unsafe { land_in_walked_frame(&exception, chain, left) };
    // Only now is the head the throw's concern. Until then it may be that of code that a signal has interrupted.
    let head = chain.head.get();
    // SAFETY: it is the chain's head.
    if head != 0 && !unsafe { is_running(head) } {
        fatal(format_args!("{}", message::DEAD_CONTEXT))
    }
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
