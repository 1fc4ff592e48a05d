//! The calls that may throw: which of them can run, and how their exceptions can leave the function.
//!
//! This runs before the verifier, so it must not trust a reference.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, BlockCall, Function, Inst, InstructionData};

use super::finally_flags::FlagTests;
use crate::facts::{Escapes, Place, Symbol, Way};
use crate::inspect::{closure, edges_of};

pub(super) struct Thrower {
    pub(super) call: Inst,
    pub(super) block: Block,
    /// Absent for a throw or an indirect call.
    pub(super) callee: Option<Symbol>,
    /// Whether its exception lands in the function's context.
    pub(super) is_protected: bool,
    /// Which of its handlers takes every exception. Those after it are for other unwinders.
    pub(super) catch_all: Option<usize>,
    pub(super) is_poll: bool,
}

/// The blocks that can run.
pub(super) struct Reach {
    /// While nothing throws.
    normally: EntitySet<Block>,
    pub(super) at_all: EntitySet<Block>,
    flags: FlagTests,
}

/// The targets of a block's handlers, and its other targets.
fn successors(func: &Function, block: Block) -> [impl Iterator<Item = Block>; 2] {
    let dfg = &func.dfg;
    let split = |branch| -> Option<(&[BlockCall], &[BlockCall])> {
        match (dfg.insts[branch], dfg.insts[branch].exception_table()) {
            (InstructionData::BranchTable { table, .. }, _) if !dfg.jump_tables.is_valid(table) => {
                None
            }
            (_, Some(table)) => {
                let edges = dfg.exception_tables.get(table)?.all_branches();
                // A table's normal edge is its last.
                Some(edges.split_at(edges.len() - 1))
            }
            _ => Some((&[], edges_of(func, branch))),
        }
    };
    let edges = func.layout.last_inst(block).and_then(split);
    <[_; 2]>::from(edges.unwrap_or_default())
        .map(|edges| edges.iter().map(|edge| edge.block(&dfg.value_lists)))
}

/// Where a block leads without a throw. The rethrow that ends a `finally` counts as following the exception's way in.
fn onward(func: &Function, block: Block, flags: &FlagTests) -> impl Iterator<Item = Block> {
    let ([_, others], last) = (successors(func, block), func.layout.last_inst(block));
    let is_test = last.is_some_and(|branch| flags.branches.contains(branch));
    let opened = last.map_or(&[][..], |branch| flags.opened_by(branch));
    others
        .skip(usize::from(is_test))
        .chain(opened.iter().copied())
}

impl Reach {
    pub(super) fn of(func: &Function, throwers: &[Thrower], has_finally: bool) -> Self {
        let flags = if has_finally {
            FlagTests::of(func)
        } else {
            FlagTests::default()
        };
        let mut throwing = EntitySet::<Inst>::new();
        throwing.extend(throwers.iter().map(|thrower| thrower.call));
        let follow = |takes_handlers: bool| {
            closure(func.layout.entry_block(), |block| {
                let ([handlers, _], others) =
                    (successors(func, block), onward(func, block, &flags));
                let throws = (func.layout.last_inst(block)).is_some_and(|it| throwing.contains(it));
                others.chain(handlers.filter(move |_| takes_handlers && throws))
            })
        };
        let normally = follow(false);
        Self {
            at_all: if throwers.is_empty() {
                normally.clone()
            } else {
                follow(true)
            },
            normally,
            flags,
        }
    }

    /// The tests of a `finally`'s flag that no exception can set.
    pub(super) fn idle_tests(&self, func: &Function) -> Vec<Inst> {
        let target = |&test: &Inst| edges_of(func, test)[0].block(&func.dfg.value_lists);
        (self.flags.branches.iter())
            .filter(|test| !self.at_all.contains(target(test)))
            .collect()
    }

    fn place(&self, block: Block) -> Place {
        match self.normally.contains(block) {
            true => Place::Body,
            false => Place::Handling(block.as_u32()),
        }
    }
}

/// Without a `reach`, the function has no handlers.
///
/// The handlers of a call that does not catch everything are left out: if it throws, so may the function.
pub(super) fn escapes(func: &Function, throwers: Vec<Thrower>, reach: Option<&Reach>) -> Escapes {
    let place = |block| reach.map_or(Place::Body, |reach| reach.place(block));
    let follows_handlers = throwers.iter().any(|thrower| thrower.catch_all.is_some());
    let way = |from, to, if_throws| Way {
        from,
        to,
        if_throws,
    };
    let mut ways = Vec::new();
    for thrower in throwers {
        let from = place(thrower.block);
        if thrower.is_poll {
            // If the frame turns out to be large, a wrapper polls too, outside every handler.
            ways.push(way(Place::Body, Place::Outside, None));
        } else if let Some(last) = thrower.catch_all {
            let [handlers, _] = successors(func, thrower.block);
            let handlers = handlers.take(last + 1);
            ways.extend(handlers.map(|to| way(from, place(to), thrower.callee.clone())));
        } else if from == Place::Body || follows_handlers {
            ways.push(way(from, Place::Outside, thrower.callee));
        }
    }
    if let Some(reach) = reach.filter(|_| follows_handlers) {
        for block in (reach.at_all.iter()).filter(|&block| place(block) != Place::Body) {
            let others = onward(func, block, &reach.flags);
            ways.extend(others.map(|to| way(place(block), place(to), None)));
        }
    }
    ways.retain(|way| way.to != Place::Body);
    Escapes::new(ways)
}
