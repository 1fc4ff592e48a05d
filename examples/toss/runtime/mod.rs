//! Toss's runtime, the same in the JIT and in executables. It does not depend on Cranelift.

mod array;
mod census;
mod exception;
mod generator;
pub mod helpers;
mod program;

use std::cell::Cell;
use std::io::Write;
use std::sync::LazyLock;

use cranelift_sjlj_runtime::{Limit, Stop, catch};

pub use exception::{BUILT_IN_CLASSES, BuiltIn};
pub use generator::{CLOSE, NEXT};
pub use program::Program;

/// Keeps the symbols of a program's functions apart from those of the C library.
pub const FUNCTION_PREFIX: &str = "toss.";

thread_local!(static RUNNING: Cell<Option<&'static Program>> = const { Cell::new(None) });

fn running_program() -> &'static Program {
    RUNNING.get().expect("a program is running")
}

impl Program {
    /// Runs `main`. An exception that it does not catch becomes a report with a backtrace.
    pub fn run(&'static self, limit: &Limit) -> Result<i64, String> {
        RUNNING.set(Some(self));
        let on_stop = |stop| match stop {
            Stop::Overflow => Err(BuiltIn::StackOverflow.with(0)),
            Stop::Interrupt => Err(BuiltIn::Interrupted.with(0)),
        };
        // SAFETY: only the compiler makes a `Program`. `catch` lets no throw out, its closure owns
        // nothing, and what it returns has just left `main`.
        let result = unsafe {
            let result = limit.enter(on_stop, || catch(|| (self.main)()));
            result.map_err(|uncaught| exception::report(self, uncaught))
        };
        match census::take() {
            0 => result,
            alive => Err(format!("internal error: objects still alive: {alive}")),
        }
    }

    /// Runs `main` as the process's one program, prints its result or the report, and returns an
    /// exit status.
    pub fn run_and_print(&'static self) -> u8 {
        let print = |result| writeln!(std::io::stdout(), "{result}").map_err(|e| e.to_string());
        match self.run(limit_with_ctrl_c()).and_then(print) {
            Ok(()) => 0,
            Err(report) => {
                eprintln!("{report}");
                1
            }
        }
    }
}

/// The limit for this thread's stack, which Ctrl-C interrupts from now on.
fn limit_with_ctrl_c() -> &'static Limit {
    static LIMIT: LazyLock<Limit> =
        LazyLock::new(|| Limit::for_thread().expect("the system knows the stack"));
    extern "C" fn on_ctrl_c(_: libc::c_int) {
        LIMIT.interrupt();
    }
    let limit = LazyLock::force(&LIMIT);
    // SAFETY: the limit exists by now, and `interrupt` is safe in a signal handler.
    unsafe { libc::signal(libc::SIGINT, on_ctrl_c as *const () as libc::sighandler_t) };
    limit
}

/// The line that has the byte at `position`, counting from 1.
pub fn line_number(source: &str, position: usize) -> usize {
    source[..position].matches('\n').count() + 1
}
