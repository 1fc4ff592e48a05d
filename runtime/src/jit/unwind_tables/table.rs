//! What a JIT says of one definition.

use core::ops::Range;
use std::boxed::Box;
use std::vec::Vec;

/// How to unwind one function. A table in another system's form is ignored.
#[derive(Debug)]
pub enum UnwindTable {
    /// For every system but Windows.
    Dwarf {
        /// The function's addresses.
        code: Range<usize>,
        /// A CIE and then an FDE, as in `.eh_frame`, with absolute addresses.
        entries: Vec<u8>,
        /// The language-specific data that the FDE points to.
        lsda: Option<Box<[u32]>>,
    },
    /// For Windows on x86-64.
    Windows {
        /// The function's address.
        start: usize,
        /// `RUNTIME_FUNCTION`s in order, with offsets from there.
        pieces: Box<[[u32; 3]]>,
    },
    /// The addresses of data, where no other JIT can put code. Functions around it may share a table.
    Data(Range<usize>),
}

impl UnwindTable {
    /// The addresses that it describes.
    pub(super) fn code(&self) -> Option<Range<usize>> {
        match self {
            Self::Dwarf { code, .. } => Some(code.clone()),
            Self::Windows { start, pieces } => Some(*start..start + pieces.last()?[1] as usize),
            Self::Data(_) => None,
        }
    }
}
