//! The parts of a `try` statement, in order: its body, each `catch`, the `finally`.

use cranelift_codegen::ir::{Block, InstBuilder, Value};
use cranelift_frontend::FunctionBuilder;

use super::clauses::Handler;
use super::finally::{Destination, Exit, Finally, Resumption};
use super::{Caught, Clause, Result, ScopeError, Scopes, create_block_with, enter, open_block};
use crate::ir::NEVER_REACHED;

#[derive(Debug)]
pub(super) struct Try {
    /// The block of each, which takes the payload.
    catches: Vec<Block>,
    /// Present until its own code begins.
    pub(super) finally: Option<Finally>,
    part: Part,
    /// Where the statement continues when a part reaches its end.
    after: Block,
    outside: Outside,
}

/// What a statement is inside. None of it changes while the statement is open.
#[derive(Debug)]
struct Outside {
    /// How many clauses are active.
    clauses: usize,
    next_finally: Option<usize>,
    caught: Option<Caught>,
}

#[derive(Debug)]
enum Part {
    Body,
    Catch { index: usize, caught: Caught },
    Finally(Resumption),
}

/// What comes next in a statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Catch(usize),
    Finally,
    End,
}

/// Tells a part from every other part of every statement in the function.
pub(super) type PartId = (Block, Step);

impl Try {
    /// What the innermost `catch` around the current part received.
    pub(super) fn caught(&self) -> Option<Caught> {
        match self.part {
            Part::Catch { caught, .. } => Some(caught),
            Part::Body | Part::Finally(_) => self.outside.caught,
        }
    }

    pub(super) fn part_id(&self) -> PartId {
        (self.after, self.next_step())
    }

    fn next_step(&self) -> Step {
        let next_catch = match self.part {
            Part::Body => 0,
            Part::Catch { index, .. } => index + 1,
            Part::Finally(_) => return Step::End,
        };
        match self.finally {
            _ if next_catch < self.catches.len() => Step::Catch(next_catch),
            Some(_) => Step::Finally,
            None => Step::End,
        }
    }
}

impl Step {
    fn is_due(self) -> ScopeError {
        ScopeError::OutOfOrder(match self {
            Self::Catch(_) => "begin_catch",
            Self::Finally => "begin_finally",
            Self::End => "end_try",
        })
    }
}

impl Scopes {
    /// Begins the body of a `try`. After it comes one [`begin_catch`](Self::begin_catch) or
    /// [`begin_finally`](Self::begin_finally) for each clause, then [`end_try`](Self::end_try).
    pub fn begin_try(&mut self, builder: &mut FunctionBuilder, clauses: &[Clause]) -> Result {
        open_block(builder)?;
        if clauses.iter().rev().skip(1).any(|&c| c == Clause::Finally) {
            return Err(ScopeError::FinallyNotLast);
        }
        // Until it is in the layout, an empty entry block passes for an unreachable one.
        builder.ensure_inserted_block();

        let mut statement = Try {
            catches: Vec::new(),
            finally: None,
            part: Part::Body,
            after: builder.create_block(),
            outside: Outside {
                clauses: self.clauses.len(),
                next_finally: self.next_finally(),
                caught: self.open.last().and_then(Try::caught),
            },
        };
        let mut handlers = Vec::new();
        for &clause in clauses {
            let block = create_block_with(builder, &[self.word; 2]);
            builder.set_cold_block(block);
            match clause {
                Clause::Finally => statement.finally = Some(Finally::new(block)),
                _ => statement.catches.push(block),
            }
            handlers.push(Handler { clause, block });
        }
        for handler in handlers.into_iter().rev() {
            self.clauses.push(handler);
        }
        self.open.push(statement);
        Ok(())
    }

    /// Ends the current part and begins the code of the next `catch`. The statement's other
    /// `catch` clauses do not apply inside it; its `finally` does.
    pub fn begin_catch(&mut self, builder: &mut FunctionBuilder) -> Result<Caught> {
        let index = match self.innermost()?.next_step() {
            Step::Catch(index) => index,
            other => return Err(other.is_due()),
        };
        self.end_part(builder)?;
        let statement = self.innermost()?;
        let payload = enter(builder, statement.catches[index]);
        let active = statement.outside.clauses + usize::from(statement.finally.is_some());
        self.clauses.truncate(active);
        let caught = self.receive(builder, &payload);
        self.innermost()?.part = Part::Catch { index, caught };
        Ok(caught)
    }

    /// Ends the current part and begins the code of the `finally`, which you emit once. When
    /// that code reaches its end, control goes on to wherever it was going. If it throws, jumps
    /// out or returns instead, that takes the place of what was pending.
    pub fn begin_finally(&mut self, builder: &mut FunctionBuilder) -> Result {
        let statement = self.innermost()?;
        let handler = match (statement.next_step(), &statement.finally) {
            (Step::Finally, Some(finally)) => finally.handler,
            (other, _) => return Err(other.is_due()),
        };
        self.end_part(builder)?;

        let payload = enter(builder, handler);
        if !builder.is_unreachable() {
            let Caught {
                tag,
                payload: [first, second],
            } = self.receive(builder, &payload);
            self.leave_innermost(builder, Destination::Rethrow, &[tag, first, second]);
        }
        let active = self.innermost()?.outside.clauses;
        self.clauses.truncate(active);
        if let Some(finally) = self.innermost()?.finally.take() {
            let resumption = finally.begin(builder, &mut self.references, &mut self.next_number);
            self.innermost()?.part = Part::Finally(resumption);
        }
        Ok(())
    }

    /// Ends the statement, and continues after it.
    pub fn end_try(&mut self, builder: &mut FunctionBuilder) -> Result {
        match self.innermost()?.next_step() {
            Step::End => {}
            other => return Err(other.is_due()),
        }
        let Try { part, after, .. } = self.open.pop().ok_or(ScopeError::NoOpenTry)?;
        if reaches_end(builder) {
            match part {
                Part::Finally(resumption) => self.resume(builder, resumption),
                Part::Body | Part::Catch { .. } => _ = builder.ins().jump(after, &[]),
            }
        }
        enter(builder, after);
        Ok(())
    }

    /// The index of the innermost open statement whose `finally` has not begun.
    pub(super) fn next_finally(&self) -> Option<usize> {
        let statement = self.open.last()?;
        match statement.finally {
            Some(_) => Some(self.open.len() - 1),
            None => statement.outside.next_finally,
        }
    }

    fn innermost(&mut self) -> Result<&mut Try> {
        self.open.last_mut().ok_or(ScopeError::NoOpenTry)
    }

    fn end_part(&mut self, builder: &mut FunctionBuilder) -> Result {
        let after = self.innermost()?.after;
        if reaches_end(builder) {
            self.leave_innermost(builder, Destination::Block(after), &[]);
        }
        Ok(())
    }

    fn leave_innermost(&mut self, builder: &mut FunctionBuilder, to: Destination, args: &[Value]) {
        let depth = self.open.len() - 1;
        self.leave(builder, Exit { to, depth }, args);
    }

    /// The start of a handler. The tag is read at once, because the next catch replaces it.
    fn receive(&mut self, builder: &mut FunctionBuilder, payload: &[Value]) -> Caught {
        let call = builder.ins().call(self.caught_tag, &[]);
        for (&word, is_reference) in payload.iter().zip(self.payload_is_reference) {
            if is_reference {
                builder.declare_value_needs_stack_map(word);
                self.references.insert(word);
            }
        }
        Caught {
            tag: builder.func.dfg.first_result(call),
            payload: [payload[0], payload[1]],
        }
    }
}

/// Whether control can run off the end of the current part. If not, no block is left unfinished.
fn reaches_end(builder: &mut FunctionBuilder) -> bool {
    if open_block(builder).is_err() {
        return false;
    }
    let is_dead = builder.is_unreachable();
    if is_dead {
        builder.ins().trap(NEVER_REACHED);
    }
    !is_dead
}
