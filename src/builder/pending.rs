//! What waits for a `finally` or a cleanup, and what becomes of it if it never gets its turn.

use std::panic::AssertUnwindSafe;
use std::rc::Rc;

use cranelift_codegen::ir::{Block, InstBuilder, Value};
use cranelift_frontend::FunctionBuilder;

use super::blocks::{branch, enter, jump, open_block, reaches_end};
use super::budget::STEPS_PER_COPY;
use super::error::{Result, ScopeError};
use super::finally::PendingExit;
use super::leaving::Leaving;
use super::scopes::{Action, Scopes, Stored};

/// The ways out for which a cleanup may be running. Running off the end is not among them.
#[derive(Default)]
pub(super) struct Waiting {
    /// Absent if there is no choice.
    pub(super) selector: Option<Value>,
    /// Each with its value of the selector.
    pub(super) ways: Vec<(u32, Leaving)>,
}

impl Waiting {
    /// Those that have something to release.
    pub(super) fn with_values(&self) -> Self {
        let ways = self.ways.iter().filter(|(_, way)| way.carries_values());
        Self {
            selector: self.selector,
            ways: ways.cloned().collect(),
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
        let level = self
            .innermost()
            .in_finally
            .ok_or(ScopeError::NothingPending)?;
        self.match_among(builder, level, |_| true, emit)
    }

    /// Says what to do with the values of a way out that is *displaced*: it was waiting for a
    /// cleanup that threw, or for a `finally` that threw, jumped out, yielded or returned.
    ///
    /// `emit` gets the old way out and then the new one, so it can release a result or chain an
    /// exception to the next. It is not called for a way out with no values. Its code runs once for
    /// each displacement, under the rules of [`defer`](Self::defer), and if it throws, that
    /// displaces the new way out in turn. Call this before the first scope or `try`.
    pub fn on_displaced(
        &mut self,
        emit: impl Fn(&mut Scopes, &mut FunctionBuilder, &Leaving, &Leaving) -> Result + 'static,
    ) {
        self.on_displaced = Some(Stored(AssertUnwindSafe(Rc::new(emit))));
    }

    /// Branches on which way is waiting, and continues where the branches meet.
    pub(super) fn for_each_way(
        &mut self,
        builder: &mut FunctionBuilder,
        Waiting { selector, ways }: &Waiting,
        mut emit: impl FnMut(&mut Scopes, &mut FunctionBuilder, &Leaving) -> Result,
    ) -> Result {
        let Some(selector) = *selector else {
            return ways
                .iter()
                .try_for_each(|(_, way)| emit(self, builder, way));
        };
        let (numbers, ways): (Vec<_>, Vec<_>) = ways.iter().cloned().unzip();
        let (chosen, otherwise) = branch(builder, selector, &numbers);
        let cases = chosen.into_iter().zip(ways.into_iter().map(Some));
        self.emit_cases(builder, cases.chain([(otherwise, None)]).collect(), emit)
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
        let carries_values = |pending: &PendingExit| !pending.params.is_empty();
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

    fn match_among<E: From<ScopeError>>(
        &mut self,
        builder: &mut FunctionBuilder,
        level: usize,
        is_wanted: impl Fn(&Leaving) -> bool,
        emit: impl FnMut(&mut Scopes, &mut FunctionBuilder, &Leaving) -> Result<(), E>,
    ) -> Result<(), E> {
        let resumption = self.statement_at(level).resumption();
        let resumption = resumption.ok_or(ScopeError::NothingPending)?;
        let values = resumption.others.values.iter().copied().collect();
        let leaving = |pending: &PendingExit| Leaving::of(pending.exit.to, &pending.args(&values));
        let exits = resumption.others.exits.iter();
        let mut others = Vec::from_iter(exits.map(|pending| (pending.number, leaving(pending))));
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
        self.emit_cases(builder, cases, emit)
    }

    /// Fills these blocks, and continues where they meet.
    fn emit_cases<E: From<ScopeError>>(
        &mut self,
        builder: &mut FunctionBuilder,
        cases: Vec<(Block, Option<Leaving>)>,
        mut emit: impl FnMut(&mut Scopes, &mut FunctionBuilder, &Leaving) -> Result<(), E>,
    ) -> Result<(), E> {
        self.budget.spend(STEPS_PER_COPY * cases.len())?;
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
