//! Offsets in the runtime's structures, as IR and machine code want them.

use cranelift_sjlj_runtime::abi::ExceptionWords;

/// `offset_of!`, as an `i32`.
macro_rules! offset {
    ($layout:ty, $($field:tt)+) => {
        std::mem::offset_of!($layout, $($field)+) as i32
    };
}
pub(crate) use offset;

/// The tag and the two payload words of an exception in memory.
pub(crate) const EXCEPTION_FIELDS: [i32; 3] = [
    offset!(ExceptionWords, tag),
    offset!(ExceptionWords, payload),
    offset!(ExceptionWords, payload) + 8,
];

/// The size of a model's context, and the offsets of the fields that the phases use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ContextLayout {
    pub(crate) size: u32,
    pub(crate) tag: i32,
    pub(crate) call_site: i32,
    pub(crate) jump_buffer: Option<i32>,
}
