//! A record of what went through `Scopes`, by which its check finds what did not.
//!
//! Instructions are numbered as they are made, so a stretch of the source is a range of numbers.

use std::ops::Range;

use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder};
use cranelift_frontend::FunctionBuilder;

use super::landings::successors;
use crate::inspect::closure;
use crate::ir::NEVER_REACHED;

#[derive(Debug, Default)]
pub(super) struct Audit {
    /// The numbers at which a `try` or a cleanup begins to apply, and at which none does, in turn.
    boundaries: Vec<usize>,
    /// The calls and returns that went through `Scopes`, and its jumps to the code of a `finally`.
    own: EntitySet<Inst>,
    /// Ways out of a scope that cannot be reached from its beginning.
    dead: Vec<Block>,
    regions: Vec<Region>,
    /// The numbers at which another region becomes the innermost, each with its index.
    innermost: Vec<(usize, Option<usize>)>,
}

/// The parts of a statement that come before its `finally`. Every way out must lead to that.
#[derive(Debug)]
struct Region {
    /// The block that the statement begins in.
    entry: Block,
    insts: Range<usize>,
    outer: Option<usize>,
}

impl Audit {
    /// Notes whether a `try` or a cleanup applies to the instructions that follow.
    pub(super) fn set_protected(&mut self, func: &Function, is_protected: bool) {
        if is_protected != (self.boundaries.len() % 2 == 1) {
            self.boundaries.push(func.dfg.num_insts());
        }
    }

    /// Ends the current block, a way out of a scope for which nobody can tell what is due.
    pub(super) fn end_dead_block(&mut self, builder: &mut FunctionBuilder, block: Block) {
        builder.ins().trap(NEVER_REACHED);
        self.dead.push(block);
    }

    /// One of those blocks that can be reached after all.
    pub(super) fn entered_sideways(&self, func: &Function) -> Option<Block> {
        if self.dead.is_empty() {
            return None;
        }
        let reached = closure(func.layout.entry_block(), |block| {
            (func.layout.last_inst(block).into_iter()).flat_map(|last| successors(func, last))
        });
        (self.dead.iter().copied()).find(|&block| reached.contains(block))
    }

    pub(super) fn approve(&mut self, inst: Inst) {
        self.own.insert(inst);
    }

    /// A statement with a `finally` begins here, in `entry`.
    pub(super) fn begin_region(&mut self, func: &Function, entry: Block) {
        let first = func.dfg.num_insts();
        let outer = self.region_at(first);
        self.innermost.push((first, Some(self.regions.len())));
        self.regions.push(Region {
            entry,
            insts: first..usize::MAX,
            outer,
        });
    }

    /// The code of its `finally` begins here. The instructions from `first_join` on lead to that.
    pub(super) fn end_region(&mut self, func: &Function, first_join: usize) {
        let end = func.dfg.num_insts();
        (first_join..end).for_each(|number| self.approve(Inst::new(number)));
        let index = self.region_at(end).expect("its statement began one");
        self.regions[index].insts.end = end;
        self.innermost.push((end, self.regions[index].outer));
    }

    fn region_at(&self, number: usize) -> Option<usize> {
        let passed = (self.innermost).partition_point(|&(boundary, _)| boundary <= number);
        self.innermost[..passed].last()?.1
    }

    /// Whether it branches out of its region, or back to the beginning of that.
    pub(super) fn skips_finally(&self, func: &Function, inst: Inst) -> bool {
        let Some(index) = self.region_at(inst.index()) else {
            return false;
        };
        let Region { entry, insts, .. } = &self.regions[index];
        successors(func, inst).any(|block| {
            let last = func.layout.last_inst(block);
            block == *entry || !last.is_some_and(|last| insts.contains(&last.index()))
        })
    }

    /// Whether a `try` or a cleanup applies to it, and it did not go through `Scopes`.
    pub(super) fn is_suspect(&self, inst: Inst) -> bool {
        let passed = (self.boundaries).partition_point(|&boundary| boundary <= inst.index());
        passed % 2 == 1 && !self.own.contains(inst)
    }
}
