//! Leaving statements, through each cleanup and `finally` on the way.

use std::collections::HashMap;
use std::collections::btree_map::Entry;

use cranelift_codegen::ir::{Block, InstBuilder, Value};
use cranelift_frontend::FunctionBuilder;

use super::blocks::{FEW_EXITS, branch, create_block_with, enter, jump, open_block, types_of};
use super::error::{Result, ScopeError};
use super::events::ScopeId;
use super::finally::{PendingExit, Resumption};
use super::leaving::{Caught, Destination, Exit};
use super::scopes::{Kind, Scopes};
use crate::ir::NEVER_REACHED;

/// A target for `break`, `continue` or `goto`: a block, and the scopes that it is inside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    block: Block,
    depth: usize,
    inside: Option<Place>,
}

/// A scope, and whether it is in the code of its cleanups, which cannot jump back into the rest.
type Place = (ScopeId, bool);

impl Scopes {
    /// Names `block` as a target for [`jump`](Self::jump), inside the scopes and statements that
    /// are open now. So make a loop's labels where the loop begins: one that is made at a `break`
    /// leaves nothing, and runs no cleanup or `finally`.
    pub fn label(&self, block: Block) -> Label {
        let depth = self.open.len();
        Label {
            block,
            depth,
            inside: self.place_within(depth),
        }
    }

    /// Jumps to `label`, after running each cleanup and `finally` between here and there.
    pub fn jump(&mut self, builder: &mut FunctionBuilder, label: Label, args: &[Value]) -> Result {
        open_block(builder)?;
        let Label {
            block,
            depth,
            inside,
        } = label;
        if self.place_within(depth) != inside {
            return Err(ScopeError::LabelOutOfScope(block));
        }
        self.may_reach(depth)?;
        let exit = Exit {
            depth,
            to: Destination::Block(block),
        };
        let waits = self.first_stop(exit).is_some();
        self.start_exit(builder, exit, args);
        // The front end may seal the block now, so the edge into it has to be there already.
        if waits && let Entry::Vacant(place) = self.forwarders.entry((depth, block)) {
            let forwarder = *place.insert(create_block_with(builder, &types_of(builder, args)));
            builder.switch_to_block(forwarder);
            let params = builder.block_params(forwarder).to_vec();
            self.audit
                .forward(forwarder, jump(builder, block, &params), block);
        }
        Ok(())
    }

    /// Every jump that left what has just ended has reached its forwarder.
    pub(super) fn seal_forwarders(&mut self, builder: &mut FunctionBuilder) {
        let done = (self.forwarders).split_off(&(self.open.len(), Block::from_u32(0)));
        done.into_values()
            .for_each(|block| builder.seal_block(block));
    }

    /// Returns `values`, after running each cleanup and `finally` that is open.
    pub fn return_(&mut self, builder: &mut FunctionBuilder, values: &[Value]) -> Result {
        open_block(builder)?;
        self.may_reach(0)?;
        let to = Destination::Return;
        self.start_exit(builder, Exit { depth: 0, to }, values);
        Ok(())
    }

    /// Leaves the innermost scope or `try` with `values`, through its cleanups and its `finally`.
    /// Returns what stands for them after its end, which is the same for each of its yields.
    ///
    /// All must yield the same types. To run off the end is to yield nothing.
    pub fn yield_(
        &mut self,
        builder: &mut FunctionBuilder,
        values: &[Value],
    ) -> Result<Vec<Value>> {
        open_block(builder)?;
        let is_part = self.innermost_scope()?.after.is_none();
        let depth = self.open.len() - 1 - usize::from(is_part);
        let after = match is_part {
            true => &mut self.statement_at(depth).after,
            false => self.scope_at(depth).after.get_or_insert_default(),
        };
        after.check(builder, values)?;
        let block = after.block_for(builder, values);
        self.inherit_references(builder, block, values);
        let to = Destination::After(block);
        self.start_exit(builder, Exit { depth, to }, values);
        Ok(builder.block_params(block).to_vec())
    }

    fn place_within(&self, depth: usize) -> Option<Place> {
        (self.scope_within(depth)).map(|scope| (scope.id, scope.is_ending))
    }

    /// [`leave`](Self::leave), with values of the front end's.
    fn start_exit(&mut self, builder: &mut FunctionBuilder, exit: Exit, args: &[Value]) {
        if self.first_stop(exit).is_some() {
            let undeclared = args
                .iter()
                .copied()
                .filter(|&arg| !self.references.contains(arg));
            (self.audit).probe(builder, self.caught_tag, undeclared.collect());
        }
        self.leave(builder, exit, args);
    }

    /// The level of the first cleanups or `finally` on the way out.
    fn first_stop(&mut self, exit: Exit) -> Option<usize> {
        let innermost = self.innermost();
        match exit.to {
            // Any clause on the way must be matched, which takes a throw. So does leaving the code of
            // a cleanup, since its ladder is being written and takes only new landings.
            Destination::Rethrow => (innermost.cleanups)
                .filter(|&level| Some(level) != innermost.in_cleanup)
                .filter(|&level| self.scope_at(level).clauses == self.clauses.len()),
            _ => (innermost.cleanups.max(innermost.finally_ahead))
                .filter(|&level| level >= exit.depth),
        }
    }

    /// Goes to the first cleanups or `finally` on the way out, or with none, to the destination.
    pub(super) fn leave(&mut self, builder: &mut FunctionBuilder, exit: Exit, args: &[Value]) {
        let Some(level) = self.first_stop(exit) else {
            return self.arrive(builder, exit, args);
        };
        if let Kind::Try(statement) = &mut self.open[level].kind
            && let Some(finally) = &mut statement.finally
        {
            finally.enter(builder, &mut self.references, exit, args);
        } else {
            let block = self.block_for(builder, exit == Exit::UNWINDING, args);
            self.scope_at(level).exits.push((block, exit));
            jump(builder, block, args);
        }
    }

    fn arrive(&mut self, builder: &mut FunctionBuilder, exit: Exit, args: &[Value]) {
        match exit.to {
            Destination::After(block) | Destination::NextClause(block) => {
                _ = jump(builder, block, args)
            }
            Destination::Block(block) => {
                let forwarder = self.forwarders.get(&(exit.depth, block));
                jump(builder, forwarder.copied().unwrap_or(block), args);
            }
            Destination::Return => self.audit.approve(builder.ins().return_(args)),
            Destination::Rethrow => self.emit_rethrow(builder, Caught::of(args)),
        }
    }

    /// A new block for an exit to wait in, which takes `args`.
    pub(super) fn block_for(
        &mut self,
        builder: &mut FunctionBuilder,
        is_cold: bool,
        args: &[Value],
    ) -> Block {
        let block = create_block_with(builder, &types_of(builder, args));
        if is_cold {
            builder.set_cold_block(block);
        }
        self.inherit_references(builder, block, args);
        block
    }

    /// Puts each parameter of `block` in stack maps if its argument is a reference.
    pub(super) fn inherit_references(
        &mut self,
        builder: &mut FunctionBuilder,
        block: Block,
        args: &[Value],
    ) {
        for (index, &arg) in args.iter().enumerate() {
            if self.references.contains(arg) {
                let param = builder.block_params(block)[index];
                builder.declare_value_needs_stack_map(param);
                self.references.insert(param);
            }
        }
    }

    /// The end of a `finally`, whose statement is already closed. The events from `first_event` on
    /// are what its code cancels.
    pub(super) fn resume(
        &mut self,
        builder: &mut FunctionBuilder,
        mut resumption: Resumption,
        first_event: usize,
    ) {
        resumption.note_cancelled(&self.events.cancelled_since(first_event));
        let Resumption {
            is_throwing,
            rethrow,
            others: mut group,
        } = resumption;
        let has_choice = is_throwing.or(group.selector).is_some();
        let values: HashMap<_, _> = group.values.iter().copied().collect();
        let take = |scopes: &mut Self, builder: &mut FunctionBuilder, pending: &PendingExit| {
            if let Some(end) = builder.current_block().filter(|_| has_choice) {
                (scopes.finally_paths).add(pending.entrance, end, pending.cancelled.clone());
            }
            scopes.leave(builder, pending.exit, &pending.args(&values));
        };

        match (rethrow, is_throwing) {
            (Some(rethrow), Some(is_throwing)) => {
                let [throws, goes_on] = [(); 2].map(|()| builder.create_block());
                builder.ins().brif(is_throwing, throws, &[], goes_on, &[]);
                builder.set_cold_block(throws);
                enter(builder, throws);
                take(self, builder, &rethrow);
                enter(builder, goes_on);
            }
            (Some(rethrow), None) => return take(self, builder, &rethrow),
            (None, _) => {}
        }

        // Exits go on together only into a `finally`: each has its own way through cleanups.
        let innermost = self.innermost();
        let next = (innermost.finally_ahead).filter(|&level| Some(level) > innermost.cleanups);
        let mut singles = Vec::new();
        while let Some(nearest) = group.exits.peek()
            && (group.exits.len() <= FEW_EXITS || next.is_none_or(|next| next < nearest.exit.depth))
        {
            singles.extend(group.exits.pop());
        }
        let last = group.exits.is_empty().then(|| singles.pop()).flatten();
        if let Some(selector) = group.selector {
            let numbers = Vec::from_iter(singles.iter().map(|pending| pending.number));
            let (chosen, otherwise) = branch(builder, selector, &numbers);
            for (block, pending) in chosen.into_iter().zip(&singles) {
                enter(builder, block);
                take(self, builder, pending);
            }
            enter(builder, otherwise);
        }
        match (
            last,
            next.and_then(|index| self.statement_at(index).finally.as_mut()),
        ) {
            (Some(last), _) => take(self, builder, &last),
            (None, Some(finally)) if !group.exits.is_empty() => finally.enter_with(builder, group),
            // Nothing enters this `finally`.
            (None, _) => _ = builder.ins().trap(NEVER_REACHED),
        }
    }
}
