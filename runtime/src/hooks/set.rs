//! Setting the process-wide hooks.

use core::mem::transmute;
use core::sync::atomic::Ordering;

use super::table::{self, Concern::EveryThrow, HOOKS};
use super::types::{JumpHook, ThrowHook};
use crate::abi::symbol::name;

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
#[unsafe(export_name = name!(SET_THROW_HOOK))]
pub unsafe extern "C" fn set_throw_hook(hook: Option<ThrowHook>) -> Option<ThrowHook> {
    replace(hook, |word| table::replace(&HOOKS.throw, word, EveryThrow))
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
#[unsafe(export_name = name!(SET_FIRST_THROW_HOOK))]
pub unsafe extern "C" fn set_first_throw_hook(hook: Option<ThrowHook>) -> Option<ThrowHook> {
    replace(hook, |word| {
        table::replace(&HOOKS.first_throw, word, EveryThrow)
    })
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
#[unsafe(export_name = name!(SET_UNCAUGHT_HOOK))]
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
#[unsafe(export_name = name!(SET_JUMP_HOOK))]
pub unsafe extern "C" fn set_jump_hook(hook: Option<JumpHook>) -> Option<JumpHook> {
    let old = table::replace(
        &HOOKS.jump,
        hook.map_or(0, |hook| hook as usize),
        EveryThrow,
    );
    // SAFETY: the slot only ever holds what the line above puts in.
    unsafe { transmute::<usize, Option<JumpHook>>(old) }
}
