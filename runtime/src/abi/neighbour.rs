//! How the runtime of an executable and that of its libraries learn of each other, on Linux.
//!
//! An executable that does not export its runtime has a chain of its own, so a throw on either side would skip
//! the other's tries. A library cannot see that runtime's symbols, but it can read the executable's notes. One
//! of those leads to a function, `meet`, which takes the library's function for the thread's chain and
//! returns its own. If the two give the same chain it returns null.

/// The note's name, whose length is 8 with its zero. Its type is the ABI's version, and it holds the 32-bit
/// distance from there to `meet`.
pub const NOTE_NAME: u64 = u64::from_le_bytes(*b"SJLJ-RT\0");

/// The layout of the whole note.
#[repr(C, packed(4))]
#[derive(Debug)]
pub struct Note {
    /// 8.
    pub name_size: u32,
    /// 4.
    pub contents_size: u32,
    /// The ABI's version.
    pub kind: u32,
    /// [`NOTE_NAME`].
    pub name: u64,
    /// From this field to `meet`.
    pub distance: i32,
}
