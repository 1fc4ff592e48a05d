//! What the lowering did, in numbers and in words.

use std::fmt;
use std::ops::AddAssign;

macro_rules! counters {
    ($($(#[$doc:meta])* $field:ident: $label:literal,)*) => {
        /// Counts of what the lowering did.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Stats {
            $($(#[$doc])* pub $field: usize,)*
        }

        impl AddAssign for Stats {
            fn add_assign(&mut self, other: Self) {
                $(self.$field += other.$field;)*
            }
        }

        /// One `label: count` line per field.
        impl fmt::Display for Stats {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                $(writeln!(f, concat!($label, ": {}"), self.$field)?;)*
                Ok(())
            }
        }
    };
}

counters! {
    /// Functions compiled.
    functions: "functions",
    /// `try_call` and `try_call_indirect` instructions replaced.
    calls_replaced: "calls replaced",
    /// Those among them whose callee cannot throw.
    nothrow_calls: "calls that cannot throw",
    /// Calls of `sjlj_throw`, `sjlj_rethrow` and `sjlj_poll`.
    throws: "throws",
    /// Those among them that became branches to the same function's handlers.
    local_throws: "throws made branches",
    /// Values stored to the stack for handlers.
    values_spilled: "values spilled",
    /// Functions that set up a context.
    contexts: "contexts set up",
    /// Landing pads, each shared by the calls that have the same handlers.
    landing_pads: "landing pads",
    /// Stores of a call-site number.
    call_site_stores: "call-site stores",
}

/// A lowered function as text, from [`Compiler::describe`](crate::Compiler::describe).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// The IR that the back end gets, with any helper functions after it.
    pub ir: String,
    /// The call-site, action and type tables of the personality model; otherwise empty.
    pub tables: String,
    /// Why the function has a context and why each value was spilled, a sentence each.
    pub explanation: Vec<String>,
    /// The counts for this function.
    pub stats: Stats,
}

/// Collects the decisions about one function, for the log and for a [`Listing`].
pub(crate) struct Report<'a> {
    function: &'a str,
    pub(crate) stats: Stats,
    pub(crate) notes: Option<Vec<String>>,
}

impl<'a> Report<'a> {
    pub(crate) fn new(function: &'a str, keep_notes: bool) -> Self {
        let stats = Stats {
            functions: 1,
            ..Stats::default()
        };
        Self {
            function,
            stats,
            notes: keep_notes.then(Vec::new),
        }
    }

    /// Records a decision. The text is only made if someone will read it.
    pub(crate) fn note(&mut self, phase: &str, text: impl FnOnce() -> String) {
        if self.notes.is_some() || log::log_enabled!(log::Level::Debug) {
            let text = text();
            log::debug!("{}: {phase}: {text}", self.function);
            if let Some(notes) = &mut self.notes {
                notes.push(text);
            }
        }
    }
}
