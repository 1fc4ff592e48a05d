//! What the compiler tells the runtime about a program. `compiler/tables.rs` writes these.

use std::ops::Deref;

#[repr(C)]
pub struct Program {
    pub main: unsafe extern "C" fn() -> i64,
    pub path: Text,
    pub source: Text,
    /// Indexed by tag.
    pub classes: Slice<Class>,
    /// The strings that `print` statements have.
    pub texts: Slice<Text>,
}

#[repr(C)]
pub struct Class {
    pub name: Text,
    /// The root is its own parent.
    pub parent: usize,
}

#[repr(C)]
pub struct Slice<T> {
    start: *const T,
    bytes: usize,
}

impl<T> Deref for Slice<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        if self.bytes == 0 {
            return &[];
        }
        // SAFETY: only the compiler makes slices, over constant data that lives as long as they do.
        unsafe { std::slice::from_raw_parts(self.start, self.bytes / size_of::<T>()) }
    }
}

#[repr(transparent)]
pub struct Text(Slice<u8>);

impl Text {
    pub fn as_str(&self) -> &str {
        // SAFETY: the compiler copied it from a `str`.
        unsafe { str::from_utf8_unchecked(&self.0) }
    }
}
