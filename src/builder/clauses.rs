//! The clauses in force at the builder's position. Listing them costs what the list is long,
//! however deep the statements nest.

use std::collections::{BTreeSet, HashMap};

use cranelift_codegen::ir::{Block, ExceptionTag, Value};

/// A clause of a `try` statement. The first that matches an exception gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Clause {
    /// Catches this tag, or what the matcher accepts for it with a `context` of 0.
    Catch(ExceptionTag),
    /// Catches what the matcher accepts for this tag and `context`: a pointer-sized value that
    /// is defined before the statement and needs no stack map.
    CatchWithContext(ExceptionTag, Value),
    /// Catches everything, Rust panics and foreign exceptions included. Their payload is none of
    /// your objects, so most languages want [`CatchNative`](Self::CatchNative). One that the system's
    /// unwinder is carrying, since no helper has converted it, passes by.
    CatchAll,
    /// Runs however control leaves the other parts. It comes last.
    Finally,
    /// Catches every exception of the language, and lets panics and foreign exceptions pass.
    CatchNative,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Handler {
    pub(super) clause: Clause,
    /// Takes the payload.
    pub(super) block: Block,
    /// How many clauses were active outside it.
    pub(super) height: usize,
}

/// A stack, in which the clause that an exception meets first is the last.
#[derive(Debug, Default)]
pub(super) struct ActiveClauses {
    /// Each with the index of the equal clause that it hides.
    stack: Vec<(Handler, Option<usize>)>,
    last_equal: HashMap<Clause, usize>,
    /// The indices of those that are not hidden.
    visible: BTreeSet<usize>,
}

impl ActiveClauses {
    pub(super) fn len(&self) -> usize {
        self.stack.len()
    }

    /// Adds clauses with their blocks. An exception meets them in the order given.
    pub(super) fn extend(&mut self, clauses: &[(Clause, Block)]) {
        for &(clause, block) in clauses.iter().rev() {
            self.push(Handler {
                clause,
                block,
                height: self.len(),
            });
        }
    }

    fn push(&mut self, handler: Handler) {
        let hidden = self.last_equal.insert(handler.clause, self.len());
        if let Some(hidden) = hidden {
            self.visible.remove(&hidden);
        }
        self.visible.insert(self.len());
        self.stack.push((handler, hidden));
    }

    pub(super) fn truncate(&mut self, len: usize) {
        self.visible.split_off(&len);
        for (handler, hidden) in self.stack.drain(len..).rev() {
            match hidden {
                Some(hidden) => self.last_equal.insert(handler.clause, hidden),
                None => self.last_equal.remove(&handler.clause),
            };
            self.visible.extend(hidden.filter(|&hidden| hidden < len));
        }
    }

    /// The clauses that an exception thrown here meets in this function, without those that an
    /// earlier one hides.
    ///
    /// A `finally` takes everything. The clauses beyond it are listed all the same, so that the
    /// personality model's search knows that this function has a handler. They lead to the
    /// `finally` too, which keeps what only their own code needs from being live at the call.
    ///
    /// A `CatchAll` takes everything but a foreign unwind, for which the next `finally` is listed after it.
    pub(super) fn list(&self) -> Vec<Handler> {
        let mut handlers = Vec::new();
        let mut finally = None;
        for &index in self.visible.iter().rev() {
            let handler = self.stack[index].0;
            let block = finally.unwrap_or(handler.block);
            handlers.push(Handler { block, ..handler });
            match handler.clause {
                Clause::CatchAll => {
                    let next =
                        (self.last_equal.get(&Clause::Finally)).filter(|_| finally.is_none());
                    handlers.extend(next.map(|&index| self.stack[index].0));
                    break;
                }
                Clause::Finally => finally = Some(block),
                Clause::Catch(_) | Clause::CatchWithContext(..) | Clause::CatchNative => {}
            }
        }
        handlers
    }
}
