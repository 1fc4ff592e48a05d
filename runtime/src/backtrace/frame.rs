//! One frame of a backtrace, and what it stands for.

use core::fmt;
use std::string::String;
use std::vec::Vec;

use crate::walk::registry;

/// A call in generated code that was running when a [`Backtrace`](crate::Backtrace) was captured.
///
/// It is a number that no other call gets while the process lives, so it can be kept, compared and
/// sent to other threads. The default stands for no call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Frame(pub(super) u64);

impl Frame {
    /// Looks the call up. There is no answer once its code has been freed or unloaded.
    pub fn resolve(self) -> Option<CallSite> {
        // An allocator may fork or load a library, so none is called while the registry is being read.
        let mut name =
            Vec::with_capacity(registry::describe(self.0, |name, _| name.count_bytes())?);
        let source_loc = registry::describe(self.0, |function, source_loc| {
            name.extend_from_slice(function.to_bytes());
            source_loc
        })?;
        Some(CallSite {
            function: String::from_utf8_lossy(&name).into_owned(),
            source_loc: (source_loc != u32::MAX).then_some(source_loc),
        })
    }
}

/// Where a call is. It displays as `function at @002a`, with the location as CLIF writes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct CallSite {
    /// The name that the calling function was declared with.
    pub function: String,
    /// The bits of the instruction's `SourceLoc`, unless it has the default one.
    pub source_loc: Option<u32>,
}

impl fmt::Display for CallSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A name must not start a line, nor control the terminal.
        self.function
            .chars()
            .try_for_each(|c| match c.is_control() {
                true => write!(f, "{}", c.escape_default()),
                false => write!(f, "{c}"),
            })?;
        self.source_loc
            .map_or(Ok(()), |bits| write!(f, " at @{bits:04x}"))
    }
}
