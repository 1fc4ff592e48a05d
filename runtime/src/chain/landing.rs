//! Landing in a direct-model context, where a throw in either model may end.

use crate::abi::DirectContext;
use crate::hooks::{notify, table};
use crate::{Chain, Exception, arch};

/// Runs the jump hook, then lands in the direct-model context at `link`.
///
/// # Safety
///
/// The [safety rules](crate#safety-rules) hold, and `link` is the head of `chain`.
pub(crate) unsafe fn jump_to_direct(chain: &Chain, link: u64, exception: Exception) -> ! {
    // SAFETY: the caller's contract.
    unsafe {
        if table::any_is_active() {
            let context = link as *const DirectContext;
            notify::before_jump(&exception, &raw const (*context).jump);
        }
        land(chain, link, exception)
    }
}

/// [`jump_to_direct`] without the hook, under the same contract.
#[inline(always)]
pub(crate) unsafe fn land(chain: &Chain, link: u64, exception: Exception) -> ! {
    let context = link as *mut DirectContext;
    // SAFETY: the context is live (rule 2), and the frames below it may vanish (rule 1).
    unsafe {
        chain.head.set((*context).previous);
        (*context).tag = exception.tag;
        arch::jump(&raw const (*context).jump, exception.payload)
    }
}
