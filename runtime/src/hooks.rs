//! Setting the hooks: functions that a program can have called during a throw.

use core::mem::transmute;
use core::sync::atomic::Ordering;

use crate::hook_table::{JumpHook, ThrowHook};
use crate::lock::Lock;
use crate::storage::HOOKS;
use crate::throw_word::{replace_first_throw_hook, replace_throw_hook};

fn replace(hook: Option<ThrowHook>, swap: fn(usize) -> usize) -> Option<ThrowHook> {
    let old = swap(hook.map_or(0, |hook| hook as usize));
    // SAFETY: `swap` only ever returns 0 or what the line above has put in.
    unsafe { transmute::<usize, Option<ThrowHook>>(old) }
}

/// Sets the hook that runs at every throw and rethrow, on any thread, and returns the old one.
///
/// ```
/// use cranelift_sjlj_runtime::{Exception, catch, set_throw_hook, throw};
/// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
///
/// static SEEN: AtomicU32 = AtomicU32::new(0);
/// extern "C" fn record(exception: &Exception) {
///     SEEN.store(exception.tag, Relaxed);
/// }
///
/// // SAFETY: `record` accepts any exception, and the closure owns nothing.
/// unsafe {
///     set_throw_hook(Some(record));
///     catch::<()>(|| throw(Exception::new(5, [0, 0]))).unwrap_err();
/// }
/// assert_eq!(SEEN.load(Relaxed), 5);
/// ```
///
/// # Safety
///
/// The hook must be sound to call with any exception that the process throws.
#[unsafe(export_name = "sjlj_set_throw_hook")]
pub unsafe extern "C" fn set_throw_hook(hook: Option<ThrowHook>) -> Option<ThrowHook> {
    replace(hook, replace_throw_hook)
}

/// Sets the hook that runs at every throw but no rethrow, on any thread, and returns the old one.
/// This is where a language captures its backtrace.
///
/// It runs before the throw hook. It also runs when a panic leaves a helper, and when another
/// language raises an exception through the personality model's unwinder.
///
/// ```
/// use cranelift_sjlj_runtime::{Exception, catch, rethrow, set_first_throw_hook, throw};
/// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
///
/// static THROWS: AtomicU32 = AtomicU32::new(0);
/// extern "C" fn count(_: &Exception) {
///     THROWS.fetch_add(1, Relaxed);
/// }
///
/// // SAFETY: `count` accepts any exception, and the closures own nothing.
/// unsafe {
///     set_first_throw_hook(Some(count));
///     let caught = catch::<()>(|| throw(Exception::new(5, [0, 0]))).unwrap_err();
///     catch::<()>(|| rethrow(caught)).unwrap_err();
/// }
/// assert_eq!(THROWS.load(Relaxed), 1);
/// ```
///
/// # Safety
///
/// As for [`set_throw_hook`].
#[unsafe(export_name = "sjlj_set_first_throw_hook")]
pub unsafe extern "C" fn set_first_throw_hook(hook: Option<ThrowHook>) -> Option<ThrowHook> {
    replace(hook, replace_first_throw_hook)
}

/// Sets the hook that runs when no handler exists, and returns the old one. If it returns, the
/// runtime prints the tag and aborts.
///
/// ```
/// use cranelift_sjlj_runtime::{Exception, set_uncaught_hook, throw};
///
/// extern "C" fn exit_with_tag(exception: &Exception) {
///     std::process::exit(exception.tag as i32);
/// }
///
/// // SAFETY: the hook accepts any exception, and no frame is skipped.
/// unsafe {
///     set_uncaught_hook(Some(exit_with_tag));
///     throw(Exception::new(0, [0, 0]));
/// }
/// ```
///
/// # Safety
///
/// As for [`set_throw_hook`].
#[unsafe(export_name = "sjlj_set_uncaught_hook")]
pub unsafe extern "C" fn set_uncaught_hook(hook: Option<ThrowHook>) -> Option<ThrowHook> {
    replace(hook, |word| HOOKS.uncaught.swap(word, Ordering::AcqRel))
}

/// Sets the hook that runs before every jump, and returns the old one. This is where a language
/// trims a shadow stack or releases locks. One throw may jump several times.
///
/// ```
/// use cranelift_sjlj_runtime::{Exception, catch, set_jump_hook, throw};
///
/// extern "C" fn trim(_: &Exception, frame: *const u8) {
///     let in_a_dying_frame = 0u8;
///     assert!(&raw const in_a_dying_frame < frame);
/// }
///
/// // SAFETY: `trim` accepts any exception, and the closure owns nothing.
/// unsafe {
///     set_jump_hook(Some(trim));
///     catch::<()>(|| throw(Exception::new(5, [0, 0]))).unwrap_err();
/// }
/// ```
///
/// # Safety
///
/// As for [`set_throw_hook`].
#[unsafe(export_name = "sjlj_set_jump_hook")]
pub unsafe extern "C" fn set_jump_hook(hook: Option<JumpHook>) -> Option<JumpHook> {
    BAN.with(|ban| match ban.holders {
        0 => replace_jump_hook(hook),
        _ => core::mem::replace(&mut ban.displaced, hook),
    })
}

/// Jumps are forbidden by a jump hook that does not return, since every throw looks for one anyway.
struct Ban {
    holders: usize,
    /// The program's own hook, which waits here meanwhile.
    displaced: Option<JumpHook>,
}

static BAN: Lock<Ban> = Lock::new(Ban {
    holders: 0,
    displaced: None,
});

/// Makes every jump call `refuse`, until [`allow_jumps`] has been called as often as this.
pub(crate) fn forbid_jumps(refuse: JumpHook) {
    BAN.with(|ban| {
        if ban.holders == 0 {
            ban.displaced = replace_jump_hook(Some(refuse));
        }
        ban.holders += 1;
    });
}

pub(crate) fn allow_jumps() {
    BAN.with(|ban| {
        ban.holders -= 1;
        if ban.holders == 0 {
            replace_jump_hook(ban.displaced.take());
        }
    });
}

#[cfg(can_jump)]
pub(crate) fn jumps_are_forbidden() -> bool {
    BAN.with(|ban| ban.holders > 0)
}

fn replace_jump_hook(hook: Option<JumpHook>) -> Option<JumpHook> {
    let old = HOOKS
        .jump
        .swap(hook.map_or(0, |hook| hook as usize), Ordering::AcqRel);
    // SAFETY: the slot only ever holds what the line above puts in.
    unsafe { transmute::<usize, Option<JumpHook>>(old) }
}
