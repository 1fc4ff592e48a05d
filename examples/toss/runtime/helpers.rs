//! The functions that generated code calls. Each is ordinary Rust with `Result` and `?`, inside
//! [`throwing`], which throws once that Rust has returned and dropped its values.

use std::fmt::Display;
use std::io::Write;

use cranelift_sjlj_runtime::{Exception, throwing};

use super::backtrace::{Backtrace, Frame};
use super::{BuiltIn, with_session};

/// An exception's class and value.
type Failure = (BuiltIn, i64);

/// Defines helpers. Generated code adds its frame pointer and source position to the arguments.
macro_rules! helpers {
    ($(fn $name:ident($($param:ident: $ty:ty),*) $body:block)*) => {
        $(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($param: $ty,)* frame: *const Frame, position: usize) -> i64 {
                // SAFETY: only generated code calls this, and this frame owns nothing.
                unsafe { run_helper(frame, position, || $body) }
            }
        )*

        /// What a JIT needs in place of a linker.
        pub fn symbols() -> Vec<(&'static str, *const u8)> {
            vec![
                $((stringify!($name), $name as *const u8),)*
                ("toss_backtrace", toss_backtrace as *const u8),
                (MATCHER, toss_is_a as *const u8),
            ]
        }
    };
}

helpers! {
    fn toss_divide(x: i64, y: i64) {
        x.checked_div(nonzero(x, y)?).ok_or((BuiltIn::Overflow, x))
    }

    fn toss_remainder(x: i64, y: i64) {
        Ok(x.wrapping_rem(nonzero(x, y)?))
    }

    fn toss_bad_index(index: i64) {
        Err((BuiltIn::IndexOutOfRange, index))
    }

    fn toss_new_array(length: i64) {
        let bad_length = (BuiltIn::BadLength, length);
        let words = usize::try_from(length).map_err(|_| bad_length)? + 1;
        let mut array = Vec::new();
        array.try_reserve_exact(words).map_err(|_| bad_length)?;
        array.resize(words, 0);
        array[0] = length;
        let elements = array.as_mut_ptr().wrapping_add(1);
        with_session(|session| session.arrays.push(array));
        Ok(elements as i64)
    }

    fn toss_print_number(number: i64) {
        print(number)
    }

    // The compiler passes one of its string constants.
    fn toss_print_text(start: *const u8, length: usize) {
        print(str::from_utf8_unchecked(std::slice::from_raw_parts(start, length)))
    }
}

fn nonzero(x: i64, y: i64) -> Result<i64, Failure> {
    if y == 0 {
        Err((BuiltIn::DivisionByZero, x))
    } else {
        Ok(y)
    }
}

fn print(item: impl Display) -> Result<i64, Failure> {
    let failure = |error: std::io::Error| {
        (
            BuiltIn::OutputError,
            error.raw_os_error().unwrap_or(0).into(),
        )
    };
    write!(std::io::stdout(), "{item}")
        .map(|()| 0)
        .map_err(failure)
}

/// # Safety
///
/// The caller was called by the generated function that has `frame`, and owns nothing.
unsafe fn run_helper(
    frame: *const Frame,
    position: usize,
    body: impl FnOnce() -> Result<i64, Failure>,
) -> i64 {
    // SAFETY: the caller's contract.
    unsafe {
        throwing(|| {
            body().map_err(|(class, value)| {
                let backtrace = toss_backtrace(frame, position) as *const Backtrace;
                Exception::new(class as u32, [value as usize, backtrace as usize])
            })
        })
    }
}

/// The second payload word of an exception that is about to be thrown.
#[unsafe(no_mangle)]
unsafe extern "C" fn toss_backtrace(frame: *const Frame, position: usize) -> &'static Backtrace {
    // SAFETY: generated code passes its own frame pointer.
    with_session(|session| unsafe { Backtrace::capture(session.program, frame, position) })
}

/// The symbol for `Config::matcher`.
pub const MATCHER: &str = "toss_is_a";

/// Whether `catch class` takes an exception of the class `thrown`. A Rust panic has no class, so
/// it runs each `finally` and no `catch`.
#[unsafe(no_mangle)]
extern "C" fn toss_is_a(_context: usize, class: u32, thrown: u32, _: usize, _: usize) -> bool {
    let classes = &with_session(|session| session.program).classes;
    let parent = |&tag: &usize| {
        classes
            .get(tag)
            .map(|c| c.parent)
            .filter(|&parent| parent != tag)
    };
    std::iter::successors(Some(thrown as usize), parent).any(|tag| tag == class as usize)
}
