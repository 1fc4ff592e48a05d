//! The limits on a function's cleanups.
//!
//! Some functions need work that is the product of two of their sizes: many exits that each leave many scopes, or
//! many `Variable`s that cleanups read, which Cranelift looks up at each call. They are refused long before they
//! exhaust the memory.

use cranelift_codegen::ir::Function;

use super::error::{Result, ScopeError};

/// A step is a block that is walked, or a value that the code of cleanups makes. This many take about a second.
pub(super) const MOST_STEPS: usize = 1 << 22;

/// The steps in a copy of a cleanup or an exit, besides its values. They stand for compiling it.
pub(super) const STEPS_PER_COPY: usize = 8;

/// How deep the code of cleanups can nest. The front end's closures recurse, so this bounds the stack: a debug
/// build takes about 8 KiB a level.
pub(super) const MOST_NESTED: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Budget {
    steps: usize,
    /// The values below this number are counted, or are the front end's own.
    values: usize,
}

impl Budget {
    pub(super) fn spend(&mut self, steps: usize) -> Result {
        self.steps += steps;
        match self.steps > MOST_STEPS {
            true => Err(ScopeError::TooManySteps(MOST_STEPS)),
            false => Ok(()),
        }
    }

    /// The values so far cost nothing.
    pub(super) fn skip_values(&mut self, func: &Function) {
        self.values = func.dfg.num_values();
    }

    /// Pays for a copy, and for the values that are new.
    pub(super) fn spend_on_copy(&mut self, func: &Function) -> Result {
        let new = func.dfg.num_values() - self.values;
        self.skip_values(func);
        self.spend(STEPS_PER_COPY + new)
    }
}
