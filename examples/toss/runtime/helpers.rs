//! The functions that generated code calls. `compiler/helpers.rs` imports them.
//!
//! The types say who owns what: an `Array` or a `Box` that is passed or returned is a reference
//! that changes hands.

use std::fmt::Display;
use std::io::Write;

use cranelift_sjlj_runtime::{Exception, helpers};

use super::array::Array;
use super::exception::{BuiltIn, Details};
use super::generator::{Body, Generator};
use super::running_program;

/// The symbol for `Config::matcher`.
pub const MATCHER: &str = "toss_is_a";

/// What a JIT needs in place of a linker.
pub fn symbols() -> [(&'static str, *const u8); 10] {
    [
        ("toss_new_array", toss_new_array as _),
        ("toss_carried_array", toss_carried_array as _),
        ("toss_print_number", toss_print_number as _),
        ("toss_print_text", toss_print_text as _),
        ("toss_new_details", toss_new_details as _),
        ("toss_drop_details", toss_drop_details as _),
        ("toss_drop_array", toss_drop_array as _),
        ("toss_new_generator", toss_new_generator as _),
        ("toss_drop_generator", toss_drop_generator as _),
        (MATCHER, toss_is_a as _),
    ]
}

// These throw their errors.
helpers! {
    #[unsafe(no_mangle)]
    fn toss_new_array(length: i64) -> Result<Array, Exception> {
        new_array(length)
    }

    #[unsafe(no_mangle)]
    fn toss_carried_array(details: &Details) -> Result<Array, Exception> {
        details.array.clone().map_or_else(|| new_array(0), Ok)
    }

    #[unsafe(no_mangle)]
    fn toss_print_number(number: i64) -> Result<(), Exception> {
        print(number)
    }

    #[unsafe(no_mangle)]
    fn toss_print_text(index: usize) -> Result<(), Exception> {
        print(running_program().texts[index].as_str())
    }
}

fn new_array(length: i64) -> Result<Array, Exception> {
    let array = usize::try_from(length).ok().and_then(Array::new);
    array.ok_or_else(|| BuiltIn::BadLength.with(length))
}

fn print(item: impl Display) -> Result<(), Exception> {
    write!(std::io::stdout(), "{item}")
        .map_err(|error| BuiltIn::OutputError.with(error.raw_os_error().unwrap_or(0).into()))
}

#[unsafe(no_mangle)]
extern "C" fn toss_new_details(array: Option<Array>) -> Box<Details> {
    Details::new(array)
}

#[unsafe(no_mangle)]
extern "C" fn toss_drop_details(_: Box<Details>) {}

#[unsafe(no_mangle)]
extern "C" fn toss_drop_array(_: Array) {}

#[unsafe(no_mangle)]
extern "C" fn toss_new_generator(body: Body, frame_size: usize) -> Generator {
    Generator::new(body, frame_size)
}

#[unsafe(no_mangle)]
extern "C" fn toss_drop_generator(_: Generator) {}

/// Whether `catch class` takes an exception of the class `thrown`. The matcher is spared panics,
/// whose tag is no class.
#[unsafe(no_mangle)]
extern "C" fn toss_is_a(_context: usize, class: u32, thrown: u32, _: usize, _: usize) -> bool {
    let classes = &running_program().classes;
    let parent = |&tag: &usize| Some(classes[tag].parent).filter(|&parent| parent != tag);
    std::iter::successors(Some(thrown as usize), parent).any(|tag| tag == class as usize)
}
