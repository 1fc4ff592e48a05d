//! The control-flow graph once each protected call has a single exceptional edge, to its pad.

use std::ops::Range;

use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::{EntityRef, EntitySet, SecondaryMap};
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, Function};

use crate::inspect::closure;

pub(crate) type Predecessors<'a> = std::iter::Copied<std::slice::Iter<'a, Block>>;

pub(crate) struct Flow<'a> {
    pub(crate) cfg: &'a ControlFlowGraph,
    pub(crate) domtree: &'a DominatorTree,
    pub(crate) entry: Block,
    /// In the order of their numbers.
    pub(crate) pads: Vec<Block>,
    /// Each block's position in reverse postorder.
    pub(crate) order: SecondaryMap<Block, u32>,
    pad_numbers: SecondaryMap<Block, Option<u32>>,
    /// Each block's part of `sources`. Cranelift's own lists are trees, and slow to go through.
    predecessors: SecondaryMap<Block, (u32, u32)>,
    sources: Vec<Block>,
    /// The indices of the blocks that hold matching code.
    matching: Range<usize>,
    after_landing: EntitySet<Block>,
    normal: EntitySet<Block>,
}

impl<'a> Flow<'a> {
    pub(crate) fn new(
        func: &Function,
        cfg: &'a ControlFlowGraph,
        domtree: &'a DominatorTree,
        pads: Vec<Block>,
        matching: Range<usize>,
    ) -> Self {
        let entry = func
            .layout
            .entry_block()
            .expect("a function with calls has blocks");
        let mut order = SecondaryMap::with_capacity(func.dfg.num_blocks());
        let mut predecessors = SecondaryMap::with_capacity(func.dfg.num_blocks());
        let mut sources = Vec::new();
        for (position, &block) in (0..).zip(domtree.cfg_rpo()) {
            order[block] = position;
            let start = sources.len() as u32;
            sources.extend(cfg.pred_iter(block).map(|edge| edge.block));
            predecessors[block] = (start, sources.len() as u32);
        }
        let mut pad_numbers = SecondaryMap::<Block, Option<u32>>::new();
        for (number, &pad) in (0..).zip(&pads) {
            pad_numbers[pad] = Some(number);
        }
        let after_landing = closure(pads.iter().copied(), |block| cfg.succ_iter(block));
        let normal = closure([entry], |block| {
            cfg.succ_iter(block)
                .filter(|&next| pad_numbers[next].is_none())
        });
        Self {
            cfg,
            domtree,
            entry,
            pads,
            order,
            pad_numbers,
            predecessors,
            sources,
            matching,
            after_landing,
            normal,
        }
    }

    pub(crate) fn blocks(&self) -> impl Iterator<Item = Block> {
        self.domtree.cfg_rpo().copied()
    }

    pub(crate) fn predecessors(&self, block: Block) -> Predecessors<'_> {
        let (start, end) = self.predecessors[block];
        self.sources[start as usize..end as usize].iter().copied()
    }

    pub(crate) fn pad_number(&self, block: Block) -> Option<u32> {
        self.pad_numbers[block]
    }

    /// The number of the pad of the protected call that ends the block, if one does.
    pub(crate) fn pad_after(&self, block: Block) -> Option<u32> {
        (self.cfg.succ_iter(block)).find_map(|next| self.pad_number(next))
    }

    pub(crate) fn is_pad(&self, block: Block) -> bool {
        self.pad_numbers[block].is_some()
    }

    /// Whether the block is a pad, or lies between a pad and the user's handlers.
    pub(crate) fn is_matching(&self, block: Block) -> bool {
        self.matching.contains(&block.index())
    }

    pub(crate) fn is_after_landing(&self, block: Block) -> bool {
        self.after_landing.contains(block)
    }

    pub(crate) fn is_handler_only(&self, block: Block) -> bool {
        !self.normal.contains(block)
    }

    pub(crate) fn dominator(&self, block: Block) -> Block {
        self.domtree.idom(block).unwrap_or(self.entry)
    }

    /// The nearest block that dominates both. It costs the distance from `a`.
    pub(crate) fn common_dominator(&self, mut a: Block, b: Block) -> Block {
        while !self.domtree.block_dominates(a, b) {
            a = self.dominator(a);
        }
        a
    }
}
