//! Toss's exceptions. The tag is the class, and the payload is an integer and the [`Details`].

use std::fmt::Write;

use cranelift_sjlj_runtime::{Backtrace, Exception};

use super::array::Array;
use super::{FUNCTION_PREFIX, Program, census, line_number};

const MAX_REPORTED_CALLS: usize = 32;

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
    StackOverflow,
    Interrupted,
}

/// The first classes of every program, with their parents.
pub const BUILT_IN_CLASSES: [(&str, BuiltIn); 9] = [
    ("Error", BuiltIn::Error),
    ("ArithmeticError", BuiltIn::Error),
    ("DivisionByZero", BuiltIn::ArithmeticError),
    ("Overflow", BuiltIn::ArithmeticError),
    ("IndexOutOfRange", BuiltIn::Error),
    ("BadLength", BuiltIn::Error),
    ("OutputError", BuiltIn::Error),
    ("StackOverflow", BuiltIn::Error),
    ("Interrupted", BuiltIn::Error),
];

impl BuiltIn {
    /// An exception of this class. It owns its details, so it must be thrown.
    pub fn with(self, value: i64) -> Exception {
        let details = Box::into_raw(Details::new(None));
        Exception::new(self as u32, [value as usize, details as usize])
    }
}

/// What an exception owns. Generated code counts the references to it, as it does for an array.
#[repr(C)]
pub struct Details {
    count: usize,
    pub array: Option<Array>,
    /// Of the first throw, whatever is rethrown or thrown and caught afterwards.
    backtrace: Backtrace,
}

impl Details {
    pub fn new(array: Option<Array>) -> Box<Self> {
        census::add(1);
        Box::new(Self {
            count: 1,
            array,
            backtrace: Backtrace::capture(),
        })
    }
}

impl Drop for Details {
    fn drop(&mut self) {
        census::add(-1);
    }
}

/// Gives up an exception's reference to its details.
///
/// # Safety
///
/// The caller has caught `exception`, and does not use it again.
pub unsafe fn release(exception: Exception) {
    let details = exception.payload[1] as *mut Details;
    // SAFETY: every throw gets this word from `Details::new`.
    unsafe {
        (*details).count -= 1;
        if (*details).count == 0 {
            drop(Box::from_raw(details));
        }
    }
}

/// Frees an exception, and returns the report about it.
///
/// # Safety
///
/// `exception` has just left the `main` of `program`, so it has the only reference to its details.
pub unsafe fn report(program: &Program, exception: Exception) -> String {
    let [value, details] = exception.payload;
    // SAFETY: every throw gets this word from `Details::new`.
    let details = unsafe { Box::from_raw(details as *mut Details) };
    assert_eq!(details.count, 1, "a reference to the exception has leaked");
    let class = program.classes[exception.tag as usize].name.as_str();
    let mut text = format!("uncaught {class}({})", value as i64);

    let (path, source) = (program.path.as_str(), program.source.as_str());
    let mut calls = (details.backtrace.frames().iter()).filter_map(|frame| frame.resolve());
    for call in calls.by_ref().take(MAX_REPORTED_CALLS) {
        let function = call
            .function
            .trim_start_matches(FUNCTION_PREFIX)
            .trim_end_matches(".body");
        _ = write!(text, "\n  in {function}");
        if let Some(position) = call.source_loc {
            let number = line_number(source, position as usize);
            let line = source.lines().nth(number - 1).unwrap_or_default().trim();
            _ = write!(text, " at {path}:{number}\n    {line}");
        }
    }
    if calls.next().is_some() {
        text += "\n  ...";
    }
    text
}
