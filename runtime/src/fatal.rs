//! Ending the process.

use core::fmt;

/// Prints a message and aborts. Without `std` the program's panic handler does both; this
/// function's ABI keeps the panic from unwinding.
#[cold]
#[expect(improper_ctypes_definitions, reason = "only Rust calls it")]
pub(crate) extern "C" fn fatal(message: fmt::Arguments<'_>) -> ! {
    cfg_select! {
        feature = "std" => {
            use std::io::Write;
            // There is nowhere left to report a failure to.
            let _ = writeln!(std::io::stderr(), "{message}");
            std::process::abort()
        }
        _ => { panic!("{message}") }
    }
}
