//! What waits for a `finally` or a cleanup, and what becomes of it if it never gets its turn.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use cranelift_codegen::ir::{Block, InstBuilder, Value};
use cranelift_frontend::FunctionBuilder;

use super::cleanups::{Action, Stored};
use super::exits::branch;
use super::finally::{Destination, Waiting};
use super::{Caught, Result, ScopeError, Scopes, enter, jump, open_block, reaches_end};

/// A way out of a scope or a `try`, with the values that it carries.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Leaving {
    /// To what follows it: with the values of a [`Scopes::yield_`], or off its end with none.
    End(Vec<Value>),
    /// By a [`Scopes::jump`] to the label of this block.
    Jump(Block, Vec<Value>),
    /// By a [`Scopes::return_`].
    Return(Vec<Value>),
    /// With an exception.
    Throw(Caught),
}

pub(super) type Displace =
    dyn Fn(&mut Scopes, &mut FunctionBuilder, &Leaving, &Leaving) -> Result + Send + Sync;

impl Leaving {
    pub(super) fn of(destination: Destination, args: &[Value]) -> Self {
        match destination {
            Destination::After(_) => Self::End(args.to_vec()),
            Destination::Block(block) => Self::Jump(block, args.to_vec()),
            Destination::Return => Self::Return(args.to_vec()),
            Destination::Rethrow | Destination::NextClause(_) => Self::Throw(Caught::of(args)),
        }
    }

    fn carries_values(&self) -> bool {
        match self {
            Self::End(values) | Self::Jump(_, values) | Self::Return(values) => !values.is_empty(),
            Self::Throw(_) => true,
        }
    }
}

impl Scopes {
    /// Branches on why the innermost `finally` is running, and continues where the branches meet.
    ///
    /// `emit` is called once for each way out that can be waiting, and emits the code for that
    /// case. Set a `Variable` there to use something afterwards.
    pub fn match_pending<E: From<ScopeError>>(
        &mut self,
        builder: &mut FunctionBuilder,
        emit: impl FnMut(&mut Scopes, &mut FunctionBuilder, &Leaving) -> Result<(), E>,
    ) -> Result<(), E> {
        open_block(builder)?;
        let level = self.around().in_finally.ok_or(ScopeError::NothingPending)?;
        self.match_among(builder, level, |_| true, emit)
    }

    /// Says what to do with the values of a way out that is *displaced*: it was waiting for a
    /// cleanup that threw, or for a `finally` that threw, jumped out, yielded or returned.
    ///
    /// `emit` gets the old way out and then the new one, so it can release a result or chain an
    /// exception to the next. It is not called for a way out with no values. Its code runs once for
    /// each displacement, under the rules of [`defer`](Self::defer), and should not throw: what the
    /// new way out carries might be lost. Call this before the first scope or `try`.
    pub fn on_displaced(
        &mut self,
        emit: impl Fn(&mut Scopes, &mut FunctionBuilder, &Leaving, &Leaving) -> Result
        + Send
        + Sync
        + 'static,
    ) {
        self.on_displaced = Some(Stored(AssertUnwindSafe(Arc::new(emit))));
    }

    pub(super) fn would_displace(&self, leaving: &Leaving) -> bool {
        self.on_displaced.is_some() && leaving.carries_values()
    }

    pub(super) fn displace(
        &mut self,
        builder: &mut FunctionBuilder,
        old: &Leaving,
        new: &Leaving,
    ) -> Result {
        match self.on_displaced.clone() {
            Some(emit) => self.emit_balanced(|scopes| emit.0(scopes, builder, old, new)),
            None => Ok(()),
        }
    }

    /// Makes what waits for the `finally` that has just begun the first thing that its code owns.
    pub(super) fn own_pending(&mut self, builder: &mut FunctionBuilder, level: usize) -> Result {
        let carries_values = |waiting: &Waiting| !waiting.seats.is_empty();
        if self.on_displaced.is_some()
            && (self.statement_at(level).resumption()).is_some_and(|resumption| {
                resumption.rethrow.is_some() || resumption.others.exits.iter().any(carries_values)
            })
        {
            self.add_cleanup(builder, Action::Displace(level))?;
        }
        Ok(())
    }

    pub(super) fn displace_pending(
        &mut self,
        builder: &mut FunctionBuilder,
        level: usize,
        new: &Leaving,
    ) -> Result {
        let emit = |scopes: &mut Self, builder: &mut FunctionBuilder, old: &Leaving| {
            scopes.displace(builder, old, new)
        };
        self.match_among(builder, level, Leaving::carries_values, emit)
    }

    /// Runs a closure of the front end's, which must end all that it begins.
    pub(super) fn emit_balanced<E: From<ScopeError>>(
        &mut self,
        emit: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        let depth = self.open.len();
        emit(self)?;
        match self.unfinished_from(depth) {
            0 => Ok(()),
            open => Err(ScopeError::Unfinished(open).into()),
        }
    }

    fn match_among<E: From<ScopeError>>(
        &mut self,
        builder: &mut FunctionBuilder,
        level: usize,
        is_wanted: impl Fn(&Leaving) -> bool,
        mut emit: impl FnMut(&mut Scopes, &mut FunctionBuilder, &Leaving) -> Result<(), E>,
    ) -> Result<(), E> {
        let resumption = self.statement_at(level).resumption();
        let resumption = resumption.ok_or(ScopeError::NothingPending)?;
        let values = resumption.others.values.iter().copied().collect();
        let leaving = |waiting: &Waiting| Leaving::of(waiting.exit.to, &waiting.args(&values));
        let exits = resumption.others.exits.iter();
        let mut others = Vec::from_iter(exits.map(|waiting| (waiting.number, leaving(waiting))));
        others.retain(|(_, leaving)| is_wanted(leaving));
        others.sort_unstable_by_key(|&(number, _)| number);

        // The last case takes the block that the tests leave, unless some way out has no case.
        let has_every_case = others.len() == resumption.others.exits.len();
        let mut last = has_every_case
            .then(|| others.pop())
            .flatten()
            .map(|it| it.1);
        let (mut cases, mut rest) = (Vec::new(), builder.create_block());
        jump(builder, rest, &[]);
        match (&resumption.rethrow, resumption.is_throwing) {
            (Some(rethrow), Some(is_throwing)) => {
                enter(builder, rest);
                let throws = builder.create_block();
                rest = builder.create_block();
                builder.set_cold_block(throws);
                builder.ins().brif(is_throwing, throws, &[], rest, &[]);
                cases.push((throws, Some(leaving(rethrow))));
            }
            (Some(rethrow), None) => last = Some(leaving(rethrow)),
            (None, _) => {}
        }
        if let Some(selector) = resumption.others.selector {
            enter(builder, rest);
            let numbers = Vec::from_iter(others.iter().map(|&(number, _)| number));
            let (chosen, otherwise) = branch(builder, selector, &numbers);
            cases.extend((chosen.into_iter()).zip(others.into_iter().map(|it| Some(it.1))));
            rest = otherwise;
        }
        cases.push((rest, last));

        let joined = builder.create_block();
        for (block, leaving) in cases {
            enter(builder, block);
            if let Some(leaving) = leaving {
                self.emit_balanced(|scopes| emit(scopes, builder, &leaving))?;
            }
            if reaches_end(builder) {
                jump(builder, joined, &[]);
            }
        }
        enter(builder, joined);
        Ok(())
    }
}
