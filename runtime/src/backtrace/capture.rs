//! Capturing, for Rust.

use core::fmt;
use core::mem::MaybeUninit;
use std::boxed::Box;

use super::exports::sjlj_capture_backtrace;
use super::frame::Frame;

/// The calls of generated code that led to some point, innermost first.
///
/// It has the functions that were compiled with `Config::backtraces`. The host's frames are
/// crossed and left out, and need no frame pointers. Nothing is looked up until a frame is
/// [resolved](Frame::resolve) or the whole is displayed, with a line for each frame.
///
/// ```
/// use cranelift_sjlj_runtime::Backtrace;
///
/// extern "C" fn helper() {
///     let backtrace = Backtrace::capture();
///     for call in backtrace.frames().iter().filter_map(|frame| frame.resolve()) {
///         println!("{} {:?}", call.function, call.source_loc);
///     }
/// }
/// # helper();
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Backtrace {
    frames: Box<[Frame]>,
    is_truncated: bool,
}

impl Backtrace {
    const LIMIT: usize = 128;

    /// The innermost 128 frames of the running stack. Do not call it in a signal handler.
    pub fn capture() -> Self {
        let mut buffer = [MaybeUninit::<Frame>::uninit(); Self::LIMIT + 1];
        // SAFETY: the pointer and the length are the buffer's, and that many frames are written.
        let found = unsafe {
            let count = sjlj_capture_backtrace(buffer.as_mut_ptr().cast(), buffer.len());
            buffer[..count].assume_init_ref()
        };
        Self {
            frames: found[..found.len().min(Self::LIMIT)].into(),
            is_truncated: found.len() > Self::LIMIT,
        }
    }

    /// Captures as many frames as `buffer` holds, without allocating, and returns how many it wrote.
    #[inline]
    pub fn capture_into(buffer: &mut [Frame]) -> usize {
        // SAFETY: the pointer and the length are one slice's.
        unsafe { sjlj_capture_backtrace(buffer.as_mut_ptr(), buffer.len()) }
    }

    /// The frames, innermost first.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// Whether the stack had more frames than these.
    pub fn is_truncated(&self) -> bool {
        self.is_truncated
    }
}

impl fmt::Display for Backtrace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for frame in &self.frames {
            match frame.resolve() {
                Some(call) => writeln!(f, "  in {call}")?,
                None => writeln!(f, "  in code that has been freed")?,
            }
        }
        if self.is_truncated {
            writeln!(f, "  ...")?;
        }
        Ok(())
    }
}
