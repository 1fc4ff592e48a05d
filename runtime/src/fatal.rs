//! Saying what has gone wrong, and ending the process.

use core::fmt;

use crate::abi::message::PREFIX;

/// Prints a message and aborts. Without `std` the program's panic handler does both; this
/// function's ABI keeps the panic from unwinding.
#[cold]
#[expect(improper_ctypes_definitions, reason = "only Rust calls it")]
pub(crate) extern "C" fn fatal(message: fmt::Arguments<'_>) -> ! {
    cfg_select! {
        feature = "std" => {
            report(message);
            std::process::abort()
        }
        _ => { panic!("{PREFIX}{message}") }
    }
}

#[cfg(feature = "std")]
pub(crate) fn report(message: fmt::Arguments<'_>) {
    use std::io::Write;
    // There is nowhere left to report a failure to.
    _ = writeln!(std::io::stderr(), "{PREFIX}{message}");
}
