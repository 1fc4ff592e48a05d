//! An open `try` statement: which part it is in, what must come next, and where control goes after it.

use cranelift_codegen::ir::{Block, Value};
use cranelift_frontend::FunctionBuilder;

use super::blocks::{create_block_with, open_block, types_of};
use super::clauses::Clause;
use super::error::{Result, ScopeError};
use super::finally::{Finally, Resumption};
use super::leaving::Caught;

#[derive(Debug)]
pub(super) struct Try {
    /// Each with its block, which takes the payload.
    pub(super) catches: Vec<(Clause, Block)>,
    /// Present until its own code begins.
    pub(super) finally: Option<Finally>,
    /// A handler that takes everything, and offers it to clauses that are not listed at each call.
    pub(super) relay: Option<Block>,
    pub(super) part: Part,
    pub(super) after: After,
    /// How many clauses are active outside it.
    pub(super) clauses: usize,
}

#[derive(Debug)]
pub(super) enum Part {
    Body,
    Else,
    Catch {
        index: usize,
        caught: Caught,
        /// Takes the exception when the clause declines it.
        declined: Option<Block>,
    },
    Finally {
        resumption: Resumption,
        /// How many events there were when its code began.
        first_event: usize,
    },
}

/// What comes next in a statement.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Catch(usize),
    Finally,
    End,
}

impl Try {
    pub(super) fn is_in_catch(&self) -> bool {
        matches!(self.part, Part::Catch { .. })
    }

    pub(super) fn resumption(&self) -> Option<&Resumption> {
        match &self.part {
            Part::Finally { resumption, .. } => Some(resumption),
            _ => None,
        }
    }

    pub(super) fn next_step(&self) -> Step {
        let next_catch = match self.part {
            Part::Body | Part::Else => 0,
            Part::Catch { index, .. } => index + 1,
            Part::Finally { .. } => return Step::End,
        };
        match self.finally {
            _ if next_catch < self.catches.len() => Step::Catch(next_catch),
            Some(_) => Step::Finally,
            None => Step::End,
        }
    }

    /// How many clauses are active in its `else` and in each `catch`.
    pub(super) fn clauses_after_body(&self) -> usize {
        self.clauses + usize::from(self.finally.is_some())
    }
}

impl Step {
    pub(super) fn is_due(self) -> ScopeError {
        ScopeError::OutOfOrder(match self {
            Self::Catch(_) => "begin_catch",
            Self::Finally => "begin_finally",
            Self::End => "end_try",
        })
    }
}

/// Where control continues after a scope or a statement. The first way there makes the block, and
/// so settles what it takes.
#[derive(Clone, Debug, Default)]
pub(super) struct After(Option<Block>);

impl After {
    pub(super) fn block(&self) -> Option<Block> {
        self.0
    }

    /// Refuses to run off the end with no values, if others were yielded.
    pub(super) fn check_end(&self, builder: &FunctionBuilder) -> Result {
        let goes_on = open_block(builder).is_ok() && !builder.is_unreachable();
        if goes_on {
            self.check(builder, &[])?;
        }
        Ok(())
    }

    pub(super) fn block_for(&mut self, builder: &mut FunctionBuilder, values: &[Value]) -> Block {
        let types = types_of(builder, values);
        *(self.0).get_or_insert_with(|| create_block_with(builder, &types))
    }

    pub(super) fn check(&self, builder: &FunctionBuilder, values: &[Value]) -> Result {
        let taken = (self.0).map(|block| types_of(builder, builder.block_params(block)));
        match taken {
            Some(types) if types != types_of(builder, values) => Err(ScopeError::YieldMismatch),
            _ => Ok(()),
        }
    }
}
