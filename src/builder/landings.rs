//! The edge by which an exception gets from a call to the cleanups of a scope.
//!
//! It is one item in the call's table, with the tag of a `finally`. The items after it never get
//! control, but tell the personality model's search that the function has a handler. If no cleanup
//! turns out to be due at the call, the item moves outwards or goes, and those items take over.

use cranelift_codegen::ir::{Block, BlockCall, ExceptionTableItem, Function, Inst};

use super::clauses::Handler;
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

pub(super) fn edge_of(item: &ExceptionTableItem) -> Option<BlockCall> {
    match *item {
        ExceptionTableItem::Tag(_, edge) | ExceptionTableItem::Default(edge) => Some(edge),
        ExceptionTableItem::Context(_) => None,
    }
}
