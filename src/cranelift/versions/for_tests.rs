//! What differs between Cranelift's versions for the tests in `tests/`, which include this file.

#![allow(dead_code, reason = "each test program uses a part")]

use cranelift_sjlj::codegen::CompiledCode;

/// Whether a `winch` function pops its arguments before it checks the signature against `sp`.
pub const SIGNED_WINCH_FAULTS: bool = cfg!(cranelift_since = "0.137");

/// The bits of the `SourceLoc` that covers this byte of the code.
pub fn location_at(code: &CompiledCode, offset: u32) -> Option<u32> {
    let mut ranges = code.buffer.get_srclocs_sorted().iter();
    let location = ranges.find(|it| (it.start..it.end).contains(&offset))?.loc;
    #[cfg(cranelift_since = "0.137")]
    let location = location.as_abs();
    Some(location.bits())
}
