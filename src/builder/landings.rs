//! The edge by which an exception gets from a call to the cleanups of a scope.
//!
//! It is one item in the call's table, with the tag of a `finally`. The items after it never get
//! control, but tell the personality model's search that the function has a handler. If no cleanup
//! turns out to be due at the call, the item moves outwards or goes, and those items take over.

use std::mem::{swap, take};

use cranelift_codegen::ir::{Block, ExceptionTableData, Function, Inst};
use cranelift_frontend::FunctionBuilder;

use super::clauses::Handler;
use crate::inspect::edge_of;

#[derive(Debug)]
pub(super) struct Landing {
    pub(super) call: Inst,
    /// It takes the payload, and is empty and unsealed.
    pub(super) block: Block,
    /// The other clauses of the call.
    pub(super) handlers: Vec<Handler>,
    /// Those that no outer scope can tell from this one. They wait until its fate is known, and then share it,
    /// so that a landing is not moved once for each scope around it.
    pub(super) followers: Vec<Landing>,
}

/// How many of a call's clauses are inside a scope that has `outside` around it.
pub(super) fn count_inside(handlers: &[Handler], outside: usize) -> usize {
    handlers.partition_point(|handler| handler.height >= outside)
}

impl Landing {
    pub(super) fn lead(&mut self, mut other: Self) {
        if other.followers.len() > self.followers.len() {
            swap(&mut self.followers, &mut other.followers);
        }
        self.followers.append(&mut other.followers);
        self.followers.push(other);
    }

    /// Puts it after the clauses that are inside a scope with `outside` around it.
    pub(super) fn move_to(&self, func: &mut Function, outside: usize) {
        self.place(func, Some(count_inside(&self.handlers, outside)));
    }

    pub(super) fn remove(self, func: &mut Function) {
        (self.followers.iter().chain([&self])).for_each(|landing| landing.place(func, None));
    }

    /// Makes its calls land in `block`, for a scope with `outside` clauses around it.
    pub(super) fn settle(mut self, builder: &mut FunctionBuilder, outside: usize, block: Block) {
        let followers = take(&mut self.followers);
        (followers.iter()).for_each(|follower| follower.move_to(builder.func, outside));
        for landing in followers.iter().chain([&self]) {
            if landing.block != block {
                builder.change_jump_destination(landing.call, landing.block, block);
            }
        }
    }

    fn place(&self, func: &mut Function, after: Option<usize>) {
        let dfg = &mut func.dfg;
        let table = (dfg.insts[self.call].exception_table()).expect("it is a `try_call`");
        let old = &dfg.exception_tables[table];
        let (own, mut items): (Vec<_>, Vec<_>) = old.items().partition(|item| {
            edge_of(item).is_some_and(|edge| edge.block(&dfg.value_lists) == self.block)
        });
        if let Some(after) = after {
            let mut clauses = (0..items.len()).filter(|&index| edge_of(&items[index]).is_some());
            let index = clauses.nth(after).unwrap_or(items.len());
            items.splice(index..index, own);
        }
        dfg.exception_tables[table] =
            ExceptionTableData::new(old.signature(), *old.normal_return(), items);
    }
}
