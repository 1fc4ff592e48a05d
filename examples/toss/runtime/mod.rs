//! Toss's runtime, the same in the JIT and in executables. It does not depend on Cranelift.
//!
//! An exception's tag is its class, and its payload is its value and its backtrace.

mod backtrace;
pub mod helpers;
mod program;

use std::cell::RefCell;
use std::io::Write;

use backtrace::Backtrace;
pub use program::Program;

/// The tags of [`BUILT_IN_CLASSES`].
#[derive(Clone, Copy)]
pub enum BuiltIn {
    Error,
    ArithmeticError,
    DivisionByZero,
    Overflow,
    IndexOutOfRange,
    BadLength,
    OutputError,
}

/// The first classes of every program, with their parents.
pub const BUILT_IN_CLASSES: [(&str, BuiltIn); 7] = [
    ("Error", BuiltIn::Error),
    ("ArithmeticError", BuiltIn::Error),
    ("DivisionByZero", BuiltIn::ArithmeticError),
    ("Overflow", BuiltIn::ArithmeticError),
    ("IndexOutOfRange", BuiltIn::Error),
    ("BadLength", BuiltIn::Error),
    ("OutputError", BuiltIn::Error),
];

/// The state of a running program.
struct Session {
    program: &'static Program,
    /// There is no collector: arrays last until the program ends.
    arrays: Vec<Vec<i64>>,
}

thread_local!(static SESSION: RefCell<Option<Session>> = const { RefCell::new(None) });

fn with_session<T>(action: impl FnOnce(&mut Session) -> T) -> T {
    SESSION.with_borrow_mut(|session| action(session.as_mut().expect("a program is running")))
}

impl Program {
    /// Runs `main`. An exception that it does not catch becomes a report with a backtrace.
    pub fn run(&'static self) -> Result<i64, String> {
        SESSION.set(Some(Session {
            program: self,
            arrays: Vec::new(),
        }));
        // SAFETY: only the compiler makes a `Program`. The closure owns nothing, and the helpers
        // throw with `throwing`.
        let result = unsafe { cranelift_sjlj_runtime::catch(|| (self.main)()) };
        SESSION.take();

        result.map_err(|exception| {
            let class = self.classes[exception.tag as usize].name.as_str();
            let [value, backtrace] = exception.payload;
            // SAFETY: every throw gets this word from `toss_backtrace`.
            let backtrace = unsafe { &*(backtrace as *const Backtrace) };
            format!(
                "uncaught {class}({}){}",
                value as i64,
                backtrace.render(self)
            )
        })
    }

    /// Runs `main`, prints its result or the report, and returns an exit status.
    pub fn run_and_print(&'static self) -> u8 {
        let print = |result| writeln!(std::io::stdout(), "{result}").map_err(|e| e.to_string());
        match self.run().and_then(print) {
            Ok(()) => 0,
            Err(report) => {
                eprintln!("{report}");
                1
            }
        }
    }
}

/// The line that has the byte at `position`, counting from 1.
pub fn line_number(source: &str, position: usize) -> usize {
    source[..position].matches('\n').count() + 1
}
