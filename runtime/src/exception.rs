//! The value that is thrown.

use core::fmt;

use crate::abi::{ExceptionWords, RESERVED_TAG};

/// An exception: a tag and two words. Zero is an ordinary value for all three.
///
/// ```
/// use cranelift_sjlj_runtime::Exception;
///
/// let out_of_range = Exception::new(7, [12, 10]);
/// assert_eq!(out_of_range.to_string(), "exception with tag 7 (0xc, 0xa)");
/// ```
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Exception {
    /// What exception tables match on.
    pub tag: u32,
    /// What handlers receive as `exn0` and `exn1`.
    pub payload: [usize; 2],
}

impl Exception {
    /// An exception with this tag and payload.
    pub const fn new(tag: u32, payload: [usize; 2]) -> Self {
        Self { tag, payload }
    }

    /// Whose exception this is. Ask before reading the payload as an object of your language.
    ///
    /// ```
    /// use cranelift_sjlj_runtime::{Exception, ExceptionKind};
    ///
    /// assert_eq!(Exception::new(7, [0, 0]).kind(), ExceptionKind::Native);
    /// ```
    ///
    /// It reads only the three words, so a copy has the same kind after the exception has ended.
    pub const fn kind(&self) -> ExceptionKind {
        match (self.tag, self.payload[1] as u64) {
            (RESERVED_TAG, PANIC_MARK) => ExceptionKind::Panic,
            (RESERVED_TAG, _) => ExceptionKind::Foreign,
            _ => ExceptionKind::Native,
        }
    }

    /// Whether the words stand for something that the runtime keeps.
    #[cfg(all(can_jump, feature = "std"))]
    pub(crate) fn has_runtime_payload(&self) -> bool {
        self.payload[1] as u64 >> 32 == crate::abi::RUNTIME_MARK.into()
    }
}

/// Whose exception an [`Exception`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ExceptionKind {
    /// The language's own: it has any tag but `u32::MAX`.
    Native,
    /// A Rust panic on its way across generated code.
    Panic,
    /// Another language's exception, or anything else that has the tag `u32::MAX`.
    Foreign,
}

const PANIC_MARK: u64 = u64::from_be_bytes(*b"SJLJPANC");

/// Something that is not an [`Exception`] but has to cross generated code as one. It has
/// the reserved tag `u32::MAX`, which no exception table can name, with its kind as the second word.
#[cfg(all(can_jump, feature = "std"))]
#[derive(Clone, Copy)]
#[repr(u64)]
pub(crate) enum Reserved {
    /// A Rust panic; the first word is its ticket.
    Panic = PANIC_MARK,
    /// Another language's exception; the first word points to its `_Unwind_Exception`.
    Foreign = u64::from_be_bytes(*b"SJLJFRGN"),
}

#[cfg(all(can_jump, feature = "std"))]
impl Reserved {
    pub(crate) fn wrap(self, word: usize) -> Exception {
        Exception::new(RESERVED_TAG, [word, self as usize])
    }

    pub(crate) fn unwrap(self, exception: &Exception) -> Option<usize> {
        let word = exception.payload[0];
        (*exception == self.wrap(word)).then_some(word)
    }
}

impl From<Exception> for ExceptionWords {
    fn from(Exception { tag, payload }: Exception) -> Self {
        Self {
            tag,
            padding: 0,
            payload: payload.map(|word| word as u64),
        }
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, second] = self.payload;
        write!(
            f,
            "exception with tag {} ({first:#x}, {second:#x})",
            self.tag
        )
    }
}

impl core::error::Error for Exception {}
