//! Where an exception came from. The second payload word of each points to its `Backtrace`, so
//! it survives a rethrow, and whatever a `finally` throws and catches in the meantime.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt::Write;

use super::{Program, line_number};

const MAX_CALLS: usize = 32;

/// What a frame pointer points to, on every architecture that Cranelift shares with this crate.
#[repr(C)]
pub struct Frame {
    caller: *const Frame,
    return_address: usize,
}

/// On Apple silicon, Cranelift signs a return address in its top bits.
fn without_signature(address: usize) -> usize {
    cfg_select! {
        target_arch = "aarch64" => {
            let stripped;
            // SAFETY: `xpaclri` changes only that register, and older processors ignore it.
            unsafe { std::arch::asm!("hint 7", inout("x30") address => stripped) };
            stripped
        }
        _ => { address }
    }
}

#[derive(PartialEq, Eq, Hash)]
pub struct Backtrace {
    /// Positions in the source, innermost first.
    calls: Vec<usize>,
    is_cut_short: bool,
}

thread_local! {
    /// One copy of each, so that a loop that throws and catches does not use up memory.
    static KNOWN: RefCell<HashSet<&'static Backtrace>> = RefCell::default();
}

impl Backtrace {
    /// The calls that led to `position`.
    ///
    /// # Safety
    ///
    /// `frame` is that of a running function of `program`.
    pub unsafe fn capture(
        program: &Program,
        mut frame: *const Frame,
        position: usize,
    ) -> &'static Self {
        let callers = std::iter::from_fn(|| {
            // SAFETY: the walk goes on only into callers that are the program's, which keep
            // frame pointers. It stops before the host's frames, which may not.
            let Frame {
                caller,
                return_address,
            } = unsafe { frame.read() };
            frame = caller;
            program.call_returning_to(without_signature(return_address))
        });
        let mut calls: Vec<_> = [position]
            .into_iter()
            .chain(callers)
            .take(MAX_CALLS + 1)
            .collect();
        let is_cut_short = calls.len() > MAX_CALLS;
        calls.truncate(MAX_CALLS);

        let new = Self {
            calls,
            is_cut_short,
        };
        KNOWN.with_borrow_mut(|known| {
            let kept = known
                .get(&new)
                .copied()
                .unwrap_or_else(|| Box::leak(Box::new(new)));
            known.insert(kept);
            kept
        })
    }

    pub fn render(&self, program: &Program) -> String {
        let (path, source) = (program.path.as_str(), program.source.as_str());
        let mut text = String::new();
        for &position in &self.calls {
            let function = program.function_at(position).name.as_str();
            let number = line_number(source, position);
            let line = source.lines().nth(number - 1).unwrap_or_default().trim();
            _ = write!(text, "\n  in {function} at {path}:{number}\n    {line}");
        }
        if self.is_cut_short {
            text += "\n  ...";
        }
        text
    }
}
