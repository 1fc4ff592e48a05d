//! The source locations of compiled code, on every version of Cranelift.

use cranelift_sjlj::codegen::CompiledCode;

/// The bits of the `SourceLoc` that covers this byte of the code.
pub fn location_at(code: &CompiledCode, offset: u32) -> Option<u32> {
    let mut ranges = code.buffer.get_srclocs_sorted().iter();
    let location = ranges.find(|it| (it.start..it.end).contains(&offset))?.loc;
    #[cfg(cranelift_since = "0.137")]
    let location = location.as_abs();
    Some(location.bits())
}
