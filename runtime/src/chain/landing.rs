//! Landing in a direct-model context, where a throw in either model may end.

use super::head::global_head;
use super::thread::thread_chain;
use crate::abi::{BufferedContext, DirectContext, LLVM_LINK, LandingRecord, LlvmContext};
use crate::fatal::fatal;
use crate::hooks::{notify, table};
use crate::{Chain, Exception, arch};

/// Whether a link looks like a context in a running frame of this stack. Then it lies above the thrower's stack
/// pointer, and has not been overwritten. An empty chain does not.
///
/// # Safety
///
/// `link` is the head of a chain.
#[inline(always)]
pub(crate) unsafe fn is_running(link: u64) -> bool {
    let here = arch::stack_pointer() as u64;
    // SAFETY: a context has been at that address, and it is not in the stack's free part.
    here < link
        && unsafe {
            if link & LLVM_LINK == 0 {
                record_of(link).wrapping_sub(LandingRecord::LOWEST) >> LandingRecord::ADDRESS_BITS
                    == 0
            } else {
                let context = (link - LLVM_LINK) as *const LlvmContext;
                (here..=link).contains(&(*context).jump.stack_pointer)
            }
        }
}

/// # Safety
///
/// A direct context can be read at `link`.
#[inline(always)]
unsafe fn record_of(link: u64) -> u64 {
    // SAFETY: the caller's contract.
    unsafe { (*(link as *const DirectContext)).landing.wrapping_neg() }
}

/// Stops the process if a jump to `target` would skip a try that is on one of the runtime's chains.
#[inline(always)]
pub(crate) fn check_other_chains(target: u64) {
    let skipped = arch::stack_pointer() as u64..target;
    // SAFETY: the reference is used at once.
    let heads = [unsafe { thread_chain() }.head.get(), global_head()];
    if heads.iter().any(|head| skipped.contains(head)) {
        fatal(format_args!(
            "a throw would skip a try that is on another chain; helpers and hosts must use the chain \
             that the code was compiled for"
        ))
    }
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
            let frame = match (*(record_of(link) as *const LandingRecord)).depth {
                LandingRecord::IN_BUFFER => (*(link as *const BufferedContext)).jump.stack_pointer,
                depth => link - u64::from(depth),
            };
            notify::before_jump(&exception, frame as *const u8);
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
        arch::enter(record_of(link) + LandingRecord::CODE, exception, context)
    }
}
