//! The context behind `catch` and `sjlj_try`.

use core::mem::{self, ManuallyDrop, MaybeUninit};

use crate::arch::{self, HostContext};
use crate::fatal::fatal;
use crate::on_exit::OnExit;
use crate::{Chain, Exception};

/// Runs `body` with a direct-model context on the chain. `chain` is asked again afterwards,
/// because a fiber may have moved to another thread.
///
/// Nothing with work left lies between this frame and `body`, so a throw keeps rule 1.
///
/// # Safety
///
/// As for [`catch`](crate::catch).
pub(crate) unsafe fn catch_exceptions<'chain, T, F: FnOnce() -> T>(
    chain: impl Fn() -> &'chain Chain,
    body: F,
) -> Result<T, Exception> {
    struct Call<T, F> {
        body: ManuallyDrop<F>,
        result: MaybeUninit<T>,
    }

    unsafe extern "C-unwind" fn run<T, F: FnOnce() -> T>(call: *mut u8) -> bool {
        let call = call.cast::<Call<T, F>>();
        // SAFETY: `call` is the local below, and this runs once.
        unsafe {
            (*call)
                .result
                .write(ManuallyDrop::take(&mut (*call).body)())
        };
        false
    }

    let mut call = Call {
        body: ManuallyDrop::new(body),
        result: MaybeUninit::uninit(),
    };
    let mut context = MaybeUninit::<HostContext>::uninit();
    let context = context.as_mut_ptr();
    // SAFETY: the context is on the chain only while this frame lives: a throw takes it off before
    // landing, and `unlink` does on a return or a panic. A landing has written the tag and the
    // payload, and a return the result.
    unsafe {
        (*context).buffered.direct.previous = chain().head.replace(context as u64);
        let unlink = OnExit(|| chain().head.set((*context).buffered.direct.previous));
        if arch::call_with_landing((&raw mut call).cast(), run::<T, F>, context) {
            mem::forget(unlink);
            Err(Exception::new(
                (*context).buffered.direct.tag,
                (*context).payload,
            ))
        } else {
            if cfg!(debug_assertions) && chain().head.get() != context as u64 {
                fatal(format_args!(
                    "a call has returned with another chain than it was entered with: a longjmp has \
                     left a try, or a fiber without a chain of its own is suspended in one"
                ))
            }
            Ok(call.result.assume_init())
        }
    }
}
