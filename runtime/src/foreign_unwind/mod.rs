//! What happens when another language's unwinder passes a function that has a context.
//!
//! The function's unwind table names a routine here, and gives it an `UnwindData`. The unwinder calls that as it
//! leaves the frame. At most calls the routine only takes the context off the chain. At one that has a cleanup it has
//! the unwinder land, with every callee-saved register as it was. The cleanup's own code then calls
//! `_Unwind_Resume` in place of its rethrow, and the unwinder goes on from that call.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::abi::{UNWIND_MARK, message, symbol};
use crate::fatal::fatal;

cfg_select! {
    windows => {
        mod frame;
        mod windows;
        use windows as system;
    }
    all(unix, feature = "std") => {
        mod frame;
        mod itanium;
        use itanium as system;
    }
    _ => {
        mod blind;
        use blind as system;
    }
}

/// Until then, words with the mark are some exception's own.
static HAS_LANDED: AtomicBool = AtomicBool::new(false);

/// Stops the process if a payload with this second word stands for an unwind, which nobody may end.
pub(crate) fn refuse_to_end(second: usize) {
    if second as u64 == UNWIND_MARK && HAS_LANDED.load(Relaxed) {
        fatal(format_args!("{}", message::ABANDONED))
    }
}

pub(crate) fn symbol(name: &str) -> Option<*const u8> {
    match name {
        symbol::FOREIGN_UNWIND => Some(system::foreign_unwind as _),
        #[cfg(not(windows))]
        symbol::FOREIGN_CLEANUP => Some(system::foreign_cleanup as _),
        #[cfg(not(windows))]
        symbol::RESUME_UNWIND => Some(system::resume_unwind as _),
        _ => None,
    }
}
