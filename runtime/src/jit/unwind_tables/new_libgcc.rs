//! Making up for the ranges that the libgcc of GCC 13.1 to 13.3, 14.1 and 14.2 loses.
//!
//! It files tables in a B-tree, whose nodes keep their boundaries when tables go. If a later function lies across
//! such a boundary, a search misses its upper part. So each new function is searched for, and filed again under any
//! part that is missed.

use core::ops::Range;
use std::boxed::Box;
use std::vec::Vec;

use crate::fde;

/// `__register_frame` or `__deregister_frame`.
type Filing = unsafe extern "C" fn(fde: *const u8);

#[derive(Debug)]
struct Part {
    /// A copy of the function's entries, and where the FDE is among them.
    words: Box<[u64]>,
    offset: usize,
    addresses: Range<usize>,
}

/// From the lowest of each function upwards.
#[derive(Debug, Default)]
pub(super) struct UpperParts(Vec<Part>);

impl UpperParts {
    /// Its searches also [sort](fde::sort_table_of) the tables.
    ///
    /// # Safety
    ///
    /// `words` are registered, and have the FDE of the function at `code` this many bytes in. That is not running yet.
    pub(super) unsafe fn add(
        &mut self,
        words: &[u64],
        offset: usize,
        code: Range<usize>,
        register: Filing,
    ) {
        let is_found = |address| fde::find(address).is_some();
        let mut found = code.start;
        while is_found(found) && !is_found(code.end - 1) {
            let mut missed = code.end - 1;
            while missed - found > 1 {
                let middle = found.midpoint(missed);
                match is_found(middle) {
                    true => found = middle,
                    false => missed = middle,
                }
            }
            let part = self.0.push_mut(Part {
                words: words.into(),
                offset,
                addresses: missed..code.end,
            });
            // SAFETY: the caller's contract.
            unsafe { part.file(register) };
            found = missed;
        }
    }

    /// # Safety
    ///
    /// The functions can no longer run, and their own entries have gone. Those would hide the parts from libgcc.
    pub(super) unsafe fn remove(self, deregister: Filing) {
        for mut part in self.0 {
            // SAFETY: the caller's contract.
            unsafe { part.file(deregister) }
        }
    }
}

impl Part {
    /// libgcc files an FDE by the range that this has at the time. To unwind, it has to have the whole function's.
    ///
    /// # Safety
    ///
    /// The function is not running, and `filing` may be given the FDE.
    unsafe fn file(&mut self, filing: Filing) {
        // SAFETY: the caller's contract. An FDE's address and length follow its first eight bytes.
        unsafe {
            let fde = self.words.as_mut_ptr().cast::<u8>().add(self.offset);
            let range = fde.add(8).cast::<[usize; 2]>();
            let whole = range.read_unaligned();
            range.write_unaligned([self.addresses.start, self.addresses.len()]);
            filing(fde);
            range.write_unaligned(whole);
        }
    }
}
