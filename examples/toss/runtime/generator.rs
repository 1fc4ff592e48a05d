//! Reference-counted generators.

use std::ptr::{self, NonNull};

use cranelift_sjlj_runtime::catch;

use super::{census, exception};

/// The inputs of a body that has started.
pub const NEXT: i64 = 0;
pub const CLOSE: i64 = 1;

/// The state at the start of a frame, once the body has returned or thrown.
const FINISHED: u32 = u32::MAX;

pub type Body = unsafe extern "C" fn(frame: *mut usize, input: i64) -> i64;

/// The last reference to a generator, which is a word for its count, one for its body, one for its size in
/// words, and its frame.
#[repr(transparent)]
pub struct Generator(NonNull<usize>);

impl Generator {
    const HEADER_WORDS: usize = 3;

    /// A frame of zeros is a new one.
    pub fn new(body: Body, frame_size: usize) -> Self {
        let size = Self::HEADER_WORDS + frame_size.div_ceil(size_of::<usize>());
        let mut words = vec![1, body as usize, size];
        words.resize(size, 0);
        census::add(1);
        Self(NonNull::from(Box::leak(words.into_boxed_slice())).cast())
    }
}

impl Drop for Generator {
    /// Closes it, which runs its `finally` blocks and releases what it holds. As in Python, nobody is there to
    /// catch what it throws.
    fn drop(&mut self) {
        let words = self.0.as_ptr();
        // SAFETY: `new` laid it out, for this body. The closure owns nothing.
        unsafe {
            let (body, frame) = (*words.add(1).cast::<Body>(), words.add(Self::HEADER_WORDS));
            // A `finally` may yield.
            while *frame.cast::<u32>() != FINISHED {
                if let Err(thrown) = catch(|| body(frame, CLOSE)) {
                    exception::release(thrown);
                    break;
                }
            }
            drop(Box::from_raw(ptr::slice_from_raw_parts_mut(
                words,
                *words.add(2),
            )));
        }
        census::add(-1);
    }
}
