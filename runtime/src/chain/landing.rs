//! Landing in a direct-model context, where a throw in either model may end.

use crate::abi::{DirectContext, LLVM_LINK, LlvmContext};
use crate::hooks::{notify, table};
use crate::{Chain, Exception, arch};

/// Whether a link looks like a context in a running frame of this stack. Then it lies above its frame's
/// stack pointer, and that lies above the thrower's. An empty chain does not.
///
/// # Safety
///
/// `link` is the head of a chain.
#[inline(always)]
pub(crate) unsafe fn is_running(link: u64) -> bool {
    let here = arch::stack_pointer() as u64;
    // SAFETY: a context has been at that address, and it is not in the stack's free part.
    here < link
        && (here..=link).contains(&unsafe {
            match link & LLVM_LINK {
                0 => (*(link as *const DirectContext)).jump.stack_pointer,
                _ => {
                    (*((link - LLVM_LINK) as *const LlvmContext))
                        .jump
                        .stack_pointer
                }
            }
        })
}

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
