//! What a JIT needs in place of a linker.

use core::sync::atomic::{AtomicU8, Ordering};

use crate::Exception;
use crate::abi::{message, symbol};
use crate::fatal::fatal;
use crate::hooks::replace_jump_hook;
use crate::storage::HOOKS;

const UNDECIDED: u8 = 0;
const WITH_HANDLERS: u8 = 1;
const ABORT: u8 = 2;

/// Abort-model code has lost its handlers, so a jump over it would skip them silently. A process
/// therefore runs either that model or the other two.
static MODEL: AtomicU8 = AtomicU8::new(UNDECIDED);

/// Commits the process to the abort model, or to the others. False if it has chosen otherwise.
#[must_use]
pub fn select_model(abort: bool) -> bool {
    let wanted = if abort { ABORT } else { WITH_HANDLERS };
    let chosen = MODEL.compare_exchange(UNDECIDED, wanted, Ordering::AcqRel, Ordering::Acquire);
    if abort && chosen.is_ok() {
        replace_jump_hook(Some(refuse_to_jump));
    }
    chosen.is_ok() || chosen == Err(wanted)
}

pub(crate) fn abort_model_is_selected() -> bool {
    MODEL.load(Ordering::Acquire) == ABORT
}

extern "C" fn refuse_to_jump(exception: &Exception, _frame: *const u8) {
    fatal(format_args!("{}{}", message::ABORT_MODEL, exception.tag))
}

extern "C" fn throw_in_abort_model(tag: u32, first: usize, second: usize) {
    let exception = Exception::new(tag, [first, second]);
    HOOKS.on_throw(&exception);
    refuse_to_jump(&exception, core::ptr::null());
}

/// The address of one of the runtime's symbols.
pub fn symbol(name: &str) -> Option<*const u8> {
    if name == symbol::THROW && abort_model_is_selected() {
        return Some(throw_in_abort_model as *const u8);
    }
    cfg_select! {
        can_jump => { crate::exports::symbol(name) }
        _ => { None }
    }
}

/// How far every thread's chain is from its thread pointer, where that is a constant.
pub fn thread_head_offset() -> Option<isize> {
    cfg_select! {
        all(can_jump, target_os = "linux") => { Some(crate::arch::thread_head_offset()) }
        _ => { None }
    }
}
