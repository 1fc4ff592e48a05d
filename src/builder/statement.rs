//! The parts of a `try` statement, in order: its body, its `else`, each `catch`, the `finally`.

use cranelift_codegen::ir::Block;
use cranelift_frontend::FunctionBuilder;
use cranelift_sjlj_runtime::abi::RESERVED_TAG;

use super::blocks::{create_block_with, enter, jump, open_block};
use super::clauses::Clause;
use super::error::{Result, ScopeError};
use super::finally::{Finally, Mark};
use super::leaving::{Caught, Destination, Exit};
use super::parts::{After, Part, Step, Try};
use super::scopes::{Kind, Scopes};
use crate::tag::{FINALLY, NATIVE};

/// A call lists about this many clauses at most, and reaches the others through a *relay*: a handler that takes
/// everything and throws it again under those. Any small number keeps the code linear; this one is above what
/// people write by hand.
const MOST_LISTED: usize = 16;

impl Scopes {
    /// Begins the body of a `try`. After it comes one [`begin_catch`](Self::begin_catch) or
    /// [`begin_finally`](Self::begin_finally) for each clause, then [`end_try`](Self::end_try).
    ///
    /// Each part is a scope for [`defer`](Self::defer), and ends as
    /// [`end_scope`](Self::end_scope) says.
    pub fn begin_try(&mut self, builder: &mut FunctionBuilder, clauses: &[Clause]) -> Result {
        let entry = open_block(builder)?;
        if clauses.iter().rev().skip(1).any(|&c| c == Clause::Finally) {
            return Err(ScopeError::FinallyNotLast);
        }
        for clause in clauses {
            if let Clause::Catch(tag) | Clause::CatchWithContext(tag, _) = *clause
                && ([FINALLY.tag(), NATIVE.tag()].contains(&tag) || tag.as_u32() == RESERVED_TAG)
            {
                return Err(ScopeError::ReservedTag(tag.as_u32()));
            }
        }
        // Until it is in the layout, an empty entry block passes for an unreachable one.
        builder.ensure_inserted_block();

        let mut statement = Try {
            catches: Vec::new(),
            finally: None,
            relay: None,
            part: Part::Body,
            after: After::default(),
            clauses: self.clauses.len(),
        };
        let mut handlers = Vec::new();
        for &clause in clauses {
            let block = self.create_handler(builder);
            match clause {
                Clause::Finally => statement.finally = Some(Finally::new(block)),
                _ => statement.catches.push((clause, block)),
            }
            handlers.push((clause, block));
        }
        if statement.finally.is_some() {
            self.audit.begin_region(builder.func, entry);
        }
        self.clauses.extend(&handlers);
        if self.clauses.list().len() > MOST_LISTED {
            let relay = *statement.relay.insert(self.create_handler(builder));
            self.clauses.extend(&[(Clause::CatchAll, relay)]);
        }
        self.push(Kind::Try(statement));
        self.begin_part(builder, self.open.len() - 1, Part::Body)
    }

    /// Ends the body and begins the code that runs if the body reaches its end. The statement's
    /// `catch` clauses do not apply inside it; its `finally` does.
    ///
    /// It comes straight after the body, before any `catch`, and can use the body's values.
    pub fn begin_else(&mut self, builder: &mut FunctionBuilder) -> Result {
        let (level, step) = self.innermost_try()?;
        if !matches!(self.statement_at(level).part, Part::Body) {
            return Err(step.is_due());
        }
        let goes_on = self.close_scope(builder)?;
        if !goes_on || self.statement_at(level).relay.is_some() {
            let next = builder.create_block();
            if goes_on {
                jump(builder, next, &[]);
            }
            self.relay_from_body(builder, level);
            enter(builder, next);
        }
        let active = self.statement_at(level).clauses_after_body();
        self.clauses.truncate(active);
        self.begin_part(builder, level, Part::Else)
    }

    /// Ends the current part and begins the code of the next `catch`. The statement's other
    /// `catch` clauses do not apply inside it; its `finally` does.
    pub fn begin_catch(&mut self, builder: &mut FunctionBuilder) -> Result<Caught> {
        let (level, index) = match self.innermost_try()? {
            (level, Step::Catch(index)) => (level, index),
            (_, other) => return Err(other.is_due()),
        };
        self.end_part(builder, level)?;
        let statement = self.statement_at(level);
        let (block, active) = (statement.catches[index].1, statement.clauses_after_body());
        self.clauses.truncate(active);
        let caught = self.receive(builder, block);
        let part = Part::Catch {
            index,
            caught,
            declined: None,
        };
        self.begin_part(builder, level, part)?;
        Ok(caught)
    }

    /// Throws again what the innermost open `catch` received.
    pub fn rethrow(&mut self, builder: &mut FunctionBuilder) -> Result {
        let (_, caught, _) = self.innermost_catch()?;
        open_block(builder)?;
        self.emit_rethrow(builder, caught);
        Ok(())
    }

    /// Leaves the innermost open `catch` as if its clause had not matched, which is what a guard
    /// does when it fails. The exception goes on to the later clauses, and then outwards.
    pub fn decline(&mut self, builder: &mut FunctionBuilder) -> Result {
        let (level, ..) = self.innermost_catch()?;
        open_block(builder)?;
        let depth = level + 1;
        self.may_reach(depth)?;
        let types = Caught::types(self.word);
        let (_, caught, declined) = self.innermost_catch()?;
        let block = *declined.get_or_insert_with(|| create_block_with(builder, &types));
        builder.set_cold_block(block);
        self.inherit_references(builder, block, &caught.values());
        let to = Destination::NextClause(block);
        self.leave(builder, Exit { depth, to }, &caught.values());
        Ok(())
    }

    /// Ends the current part and begins the code of the `finally`, which you emit once. When
    /// that code reaches its end, control goes on to wherever it was going. If it throws, jumps
    /// out or returns instead, that takes the place of what was pending.
    ///
    /// [`match_pending`](Self::match_pending) shows what is pending, and
    /// [`on_displaced`](Self::on_displaced) can release it.
    pub fn begin_finally(&mut self, builder: &mut FunctionBuilder) -> Result {
        let (level, step) = self.innermost_try()?;
        let handler = match (step, &self.statement_at(level).finally) {
            (Step::Finally, Some(finally)) => finally.handler,
            (other, _) => return Err(other.is_due()),
        };
        self.end_part(builder, level)?;

        let payload = enter(builder, handler);
        let is_reached = !builder.is_unreachable();
        let caught = is_reached.then(|| self.read_exception(builder, &payload));
        let statement = self.statement_at(level);
        let (finally, active) = (statement.finally.take(), statement.clauses);
        let mut finally = finally.expect("it is the next step");
        self.clauses.truncate(active);
        if let Some(caught) = caught {
            finally.enter(
                builder,
                &mut self.references,
                Exit::UNWINDING,
                &caught.values(),
            );
        }
        let mark = self.finally_mark.map(|slot| Mark(self.word, slot));
        let first_join = builder.func.dfg.num_insts();
        let exits = (&mut self.next_number, &mut self.finally_paths);
        let resumption = finally.begin(builder, &mut self.references, exits, mark);
        self.audit.end_region(builder.func, first_join);
        let part = Part::Finally {
            resumption,
            first_event: self.events.count(),
        };
        self.begin_part(builder, level, part)?;
        self.own_pending(builder, level)
    }

    /// Ends the statement, and continues after it.
    pub fn end_try(&mut self, builder: &mut FunctionBuilder) -> Result {
        let level = match self.innermost_try()? {
            (level, Step::End) => level,
            (_, other) => return Err(other.is_due()),
        };
        let resumes = match self.statement_at(level).part {
            Part::Finally { .. } => self.close_scope(builder)?,
            _ => self.end_part(builder, level).map(|()| false)?,
        };
        let Some(Kind::Try(Try { part, after, .. })) = self.open.pop().map(|it| it.kind) else {
            unreachable!("a statement is just below its part");
        };
        self.note_protection(builder);
        if let Part::Finally {
            resumption,
            first_event,
        } = part
            && resumes
        {
            self.resume(builder, resumption, first_event);
        }
        self.seal_forwarders(builder);
        let after = after.block().unwrap_or_else(|| builder.create_block());
        enter(builder, after);
        Ok(())
    }

    /// Its statement's level, its exception, and its block for declining that.
    fn innermost_catch(&mut self) -> Result<(usize, Caught, &mut Option<Block>)> {
        let level = self.innermost().catch.ok_or(ScopeError::NothingCaught)?;
        match &mut self.statement_at(level).part {
            Part::Catch {
                caught, declined, ..
            } => Ok((level, *caught, declined)),
            _ => Err(ScopeError::NothingCaught),
        }
    }

    fn begin_part(&mut self, builder: &mut FunctionBuilder, level: usize, part: Part) -> Result {
        self.statement_at(level).part = part;
        self.open_scope(builder, open_block(builder)?, None);
        self.note_protection(builder);
        Ok(())
    }

    /// Ends any part but the `finally`.
    fn end_part(&mut self, builder: &mut FunctionBuilder, level: usize) -> Result {
        self.statement_at(level).after.check_end(builder)?;
        if self.close_scope(builder)? {
            let to = Destination::After(self.statement_at(level).after.block_for(builder, &[]));
            self.leave(builder, Exit { depth: level, to }, &[]);
        }
        match self.statement_at(level).part {
            Part::Catch {
                index, declined, ..
            } => {
                // First, since a decline from the last clause of a group begins the next relay.
                if (index + 1) % MOST_LISTED == 0
                    && let Some(caught) = self.enter_relay(builder, level)
                {
                    self.offer_after(builder, level, index, caught);
                }
                if let Some(declined) = declined {
                    let exception = enter(builder, declined);
                    self.offer_after(builder, level, index, Caught::of(&exception));
                }
            }
            _ => self.relay_from_body(builder, level),
        }
        let active = self.statement_at(level).clauses_after_body();
        self.clauses.truncate(active);
        Ok(())
    }

    /// The one place that lists all the statement's clauses, if its body has a relay.
    fn relay_from_body(&mut self, builder: &mut FunctionBuilder, level: usize) {
        if let Some(caught) = self.enter_relay(builder, level) {
            self.clauses.truncate(self.clauses.len() - 1);
            self.emit_rethrow(builder, caught);
        }
    }

    /// Ends the current block by offering an exception to the clauses after the one at `index`.
    fn offer_after(
        &mut self,
        builder: &mut FunctionBuilder,
        level: usize,
        index: usize,
        caught: Caught,
    ) {
        let statement = self.statement_at(level);
        let (active, count) = (statement.clauses_after_body(), statement.catches.len());
        let listed = (index + 2).next_multiple_of(MOST_LISTED).min(count);
        let mut later = statement.catches[index + 1..listed].to_vec();
        if listed < count {
            let relay = statement
                .relay
                .unwrap_or_else(|| self.create_handler(builder));
            self.statement_at(level).relay = Some(relay);
            later.push((Clause::CatchAll, relay));
        }
        // Only the compiler knows how tags match, so this is a throw under those clauses.
        self.clauses.extend(&later);
        self.emit_rethrow(builder, caught);
        self.clauses.truncate(active);
    }

    /// Continues in the statement's relay, if an exception can get there.
    fn enter_relay(&mut self, builder: &mut FunctionBuilder, level: usize) -> Option<Caught> {
        let relay = self.statement_at(level).relay.take()?;
        let payload = enter(builder, relay);
        (!builder.is_unreachable()).then(|| self.read_exception(builder, &payload))
    }
}
