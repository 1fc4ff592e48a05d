//! The edge by which an exception gets from a call to the cleanups of a scope.
//!
//! It is one item in the call's table, with the tag of a `finally`. The items after it never get
//! control, but tell the personality model's search that the function has a handler. If no cleanup
//! turns out to be due at the call, the item moves outwards or goes, and those items take over.

use cranelift_codegen::ir::{
    Block, BlockCall, ExceptionTableData, ExceptionTableItem, Function, Inst,
};

use super::clauses::Handler;
use super::{Clause, Scopes};
use crate::inspect::edges_of;
use crate::tag::FINALLY;

#[derive(Debug)]
pub(super) struct Landing {
    pub(super) call: Inst,
    /// It takes the payload, and is empty and unsealed.
    pub(super) block: Block,
    /// The other clauses of the call.
    pub(super) handlers: Vec<Handler>,
}

impl Scopes {
    /// The innermost scope with cleanups, and how many of these clauses an exception meets before
    /// it. `None` if no exception gets that far.
    pub(super) fn cleanups_among(&self, handlers: &[Handler]) -> Option<(usize, usize)> {
        let level = self.around().cleanups?;
        let outside = self.scope_within(level + 1)?.clauses;
        let inside = handlers.partition_point(|handler| handler.height >= outside);
        let takes_all = |it: &Handler| matches!(it.clause, Clause::CatchAll | Clause::Finally);
        (!handlers[..inside].iter().any(takes_all)).then_some((level, inside))
    }

    /// Gives a landing of a scope that has ended to the next scope with cleanups, or removes it.
    pub(super) fn move_outwards(&mut self, func: &mut Function, landing: Landing) {
        let dfg = &mut func.dfg;
        let table = (dfg.insts[landing.call].exception_table()).expect("it is a `try_call`");
        let old = &dfg.exception_tables[table];
        let (own, mut items): (Vec<_>, Vec<_>) = old.items().partition(|item| {
            edge_of(item).is_some_and(|edge| edge.block(&dfg.value_lists) == landing.block)
        });
        let place = self.cleanups_among(&landing.handlers);
        if let Some((_, inside)) = place {
            let mut clauses = (0..items.len()).filter(|&index| edge_of(&items[index]).is_some());
            let index = clauses.nth(inside).unwrap_or(items.len());
            items.splice(index..index, own);
        }
        dfg.exception_tables[table] =
            ExceptionTableData::new(old.signature(), *old.normal_return(), items);
        if let Some((level, _)) = place {
            self.scope_at(level).landings.push(landing);
        }
    }
}

/// The blocks that a terminator can give control to.
pub(super) fn successors(func: &Function, branch: Inst) -> impl Iterator<Item = Block> {
    let edges = edges_of(func, branch);
    let cleanup = func.dfg.insts[branch].exception_table().and_then(|table| {
        let mut clauses =
            (func.dfg.exception_tables[table].items()).filter(|item| edge_of(item).is_some());
        clauses.position(|it| matches!(it, ExceptionTableItem::Tag(tag, _) if tag == FINALLY.tag()))
    });
    // A table's normal edge is its last.
    let (first, normal) = match cleanup {
        Some(index) => (&edges[..=index], edges.last()),
        None => (edges, None),
    };
    (first.iter().chain(normal)).map(|edge| edge.block(&func.dfg.value_lists))
}

fn edge_of(item: &ExceptionTableItem) -> Option<BlockCall> {
    match *item {
        ExceptionTableItem::Tag(_, edge) | ExceptionTableItem::Default(edge) => Some(edge),
        ExceptionTableItem::Context(_) => None,
    }
}
