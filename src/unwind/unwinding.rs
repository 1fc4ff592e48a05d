//! The description of one part.

use cranelift_sjlj_runtime::abi::LandingRecord;

use super::dwarf::{Dwarf, Row, Rule, Rules};
use super::windows::Windows;

#[derive(Clone, Debug)]
pub(crate) enum Unwinding {
    Dwarf(Dwarf),
    Windows(Windows),
}

/// The landing that follows a function's own code: its offsets there, and its distances in the frame.
#[derive(Clone, Copy)]
pub(crate) struct Landing {
    pub(crate) record: u32,
    pub(crate) handler: u32,
    /// From the *base*, which is the address that a throw gives it, up to the frame pointer.
    pub(crate) above: u32,
    /// From the base down to the stack pointer.
    pub(crate) below: u32,
    /// In the walk model, from the base down to the context. In the direct model that is the base.
    pub(crate) walk_context: Option<u32>,
}

impl Landing {
    pub(crate) fn entry(self) -> u32 {
        self.record + LandingRecord::CODE as u32
    }
}

/// Machine code that was written by hand, and how to unwind from it.
pub(crate) struct Described {
    pub(crate) bytes: Vec<u8>,
    pub(crate) rows: Vec<Row>,
}

/// Code that leaves the stack and the return address alone.
impl From<Vec<u8>> for Described {
    fn from(bytes: Vec<u8>) -> Self {
        let rows = Vec::new();
        Self { bytes, rows }
    }
}

impl Described {
    pub(crate) fn in_dwarf(&self) -> Unwinding {
        let (rows, length) = (self.rows.as_slice().into(), self.bytes.len() as u32);
        let rules = Rules::Exact { rows, length };
        Unwinding::Dwarf(Dwarf {
            rules,
            personality: None,
        })
    }

    /// Of instructions that are all four bytes long, with the rules that hold from some of them on.
    pub(crate) fn of_words(words: &[u32], rules: &[(usize, &[Rule])]) -> Self {
        let rows = rules
            .iter()
            .flat_map(|&(index, rules)| (rules.iter()).map(move |&rule| (4 * index as u32, rule)));
        Self {
            bytes: words.iter().flat_map(|word| word.to_le_bytes()).collect(),
            rows: rows.collect(),
        }
    }
}
