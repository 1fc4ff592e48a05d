//! Leaving statements, through each `finally` on the way.

use std::collections::HashMap;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, InstBuilder, Value, types};
use cranelift_frontend::{FunctionBuilder, Switch};

use super::finally::{Destination, Exit, Resumption, Waiting};
use super::statement::{PartId, Try};
use super::{Result, ScopeError, Scopes, enter, jump, open_block};
use crate::ir::NEVER_REACHED;

/// Up to this many exits are told apart by comparisons, and enter the next `finally` one by one.
/// More go on together, or each would cost code in every `finally` on its way.
const FEW_EXITS: usize = 4;

/// A target for `break`, `continue` or `goto`: a block, and the statements that it is inside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    block: Block,
    depth: usize,
    inside: Option<PartId>,
}

impl Scopes {
    /// Names `block` as a target for [`jump`](Self::jump), inside the statements that are open
    /// now. Do not seal it while a statement that jumps to it is open.
    pub fn label(&self, block: Block) -> Label {
        Label {
            block,
            depth: self.open.len(),
            inside: self.open.last().map(Try::part_id),
        }
    }

    /// Jumps to `label`, after running each `finally` between here and there.
    pub fn jump(&mut self, builder: &mut FunctionBuilder, label: Label, args: &[Value]) -> Result {
        open_block(builder)?;
        let Label {
            block,
            depth,
            inside,
        } = label;
        if depth
            .checked_sub(1)
            .and_then(|index| self.open.get(index))
            .map(Try::part_id)
            != inside
        {
            return Err(ScopeError::LabelOutOfScope(block));
        }
        self.leave(
            builder,
            Exit {
                to: Destination::Block(block),
                depth,
            },
            args,
        );
        Ok(())
    }

    /// Returns `values`, after running each `finally` that is open.
    pub fn return_(&mut self, builder: &mut FunctionBuilder, values: &[Value]) -> Result {
        open_block(builder)?;
        self.leave(
            builder,
            Exit {
                to: Destination::Return,
                depth: 0,
            },
            values,
        );
        Ok(())
    }

    /// Goes to the first `finally` on the way out, or with none, to the destination.
    pub(super) fn leave(&mut self, builder: &mut FunctionBuilder, exit: Exit, args: &[Value]) {
        let next = self.next_finally().filter(|&index| index >= exit.depth);
        match (
            next.and_then(|index| self.open[index].finally.as_mut()),
            exit.to,
        ) {
            (Some(finally), _) => {
                let entrance = finally.entrance(builder, exit, args);
                for (&arg, &param) in args.iter().zip(builder.block_params(entrance)) {
                    if self.references.contains(arg) {
                        self.references.insert(param);
                    }
                }
                jump(builder, entrance, args);
            }
            (None, Destination::Block(block)) => jump(builder, block, args),
            (None, Destination::Return) => _ = builder.ins().return_(args),
            (None, Destination::Rethrow) => self.emit_throw(builder, args),
        }
    }

    /// The end of a `finally`, whose statement is already closed.
    pub(super) fn resume(&mut self, builder: &mut FunctionBuilder, resumption: Resumption) {
        let Resumption {
            is_throwing,
            rethrow,
            others: mut group,
        } = resumption;
        let values: HashMap<_, _> = group.values.iter().copied().collect();
        let take = |scopes: &mut Self, builder: &mut FunctionBuilder, waiting: &Waiting| {
            let args = Vec::from_iter(waiting.seats.iter().map(|seat| values[seat]));
            scopes.leave(builder, waiting.exit, &args);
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

        let next = self.next_finally();
        let mut singles = Vec::new();
        while let Some(nearest) = group.exits.peek()
            && (group.exits.len() <= FEW_EXITS || next.is_none_or(|next| next < nearest.exit.depth))
        {
            singles.extend(group.exits.pop());
        }
        let last = group.exits.is_empty().then(|| singles.pop()).flatten();
        if let Some(selector) = group.selector {
            let (chosen, otherwise) = branch(builder, selector, &singles);
            for (block, waiting) in chosen.into_iter().zip(&singles) {
                enter(builder, block);
                take(self, builder, waiting);
            }
            enter(builder, otherwise);
        }
        match (
            last,
            next.and_then(|index| self.open[index].finally.as_mut()),
        ) {
            (Some(last), _) => take(self, builder, &last),
            (None, Some(finally)) if !group.exits.is_empty() => finally.enter_with(builder, group),
            // Nothing enters this `finally`.
            (None, _) => _ = builder.ins().trap(NEVER_REACHED),
        }
    }
}

/// Ends the current block. Returns a block for each exit, and one for every other number.
fn branch(
    builder: &mut FunctionBuilder,
    selector: Value,
    exits: &[Waiting],
) -> (Vec<Block>, Block) {
    let chosen = Vec::from_iter(exits.iter().map(|_| builder.create_block()));
    let otherwise = builder.create_block();
    let cases = exits
        .iter()
        .map(|exit| exit.number)
        .zip(chosen.iter().copied());
    if exits.len() > FEW_EXITS {
        let mut switch = Switch::new();
        cases.for_each(|(number, block)| switch.set_entry(number.into(), block));
        switch.emit(builder, selector, otherwise);
    } else {
        for (number, block) in cases {
            let next = builder.create_block();
            let number = builder.ins().iconst(types::I32, i64::from(number));
            let is_chosen = builder.ins().icmp(IntCC::Equal, selector, number);
            builder.ins().brif(is_chosen, block, &[], next, &[]);
            enter(builder, next);
        }
        jump(builder, otherwise, &[]);
    }
    (chosen, otherwise)
}
