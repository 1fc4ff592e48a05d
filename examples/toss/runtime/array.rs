//! Reference-counted arrays.

use std::ptr::{self, NonNull};

use super::census;

/// One reference to an array, which is a word for its count, one for its length, and its elements.
/// Generated code reads and writes all of them.
#[repr(transparent)]
pub struct Array(NonNull<usize>);

impl Array {
    const HEADER_WORDS: usize = 2;

    /// An array of zeros, if there is room for it.
    pub fn new(length: usize) -> Option<Self> {
        let size = length.checked_add(Self::HEADER_WORDS)?;
        let mut words = Vec::new();
        words.try_reserve_exact(size).ok()?;
        words.extend([1, length]);
        words.resize(size, 0);
        census::add(1);
        let words = Box::leak(words.into_boxed_slice());
        Some(Self(NonNull::from(words).cast()))
    }
}

impl Clone for Array {
    fn clone(&self) -> Self {
        // SAFETY: this reference keeps the array alive, and only one thread has any.
        unsafe { *self.0.as_ptr() += 1 };
        Self(self.0)
    }
}

impl Drop for Array {
    fn drop(&mut self) {
        let words = self.0.as_ptr();
        // SAFETY: as in `clone`. The last reference gives back the box that `new` made.
        unsafe {
            *words -= 1;
            if *words == 0 {
                let size = Self::HEADER_WORDS + *words.add(1);
                drop(Box::from_raw(ptr::slice_from_raw_parts_mut(words, size)));
                census::add(-1);
            }
        }
    }
}
