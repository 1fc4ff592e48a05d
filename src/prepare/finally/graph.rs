//! The control flow that a round starts from, and the measure of code.

use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, Function, Inst};

use crate::inspect::edges_of;

pub(super) struct Graph {
    pub(super) cfg: ControlFlowGraph,
    pub(super) domtree: DominatorTree,
    /// Each block's place in a preorder of the dominator tree.
    pub(super) position: SecondaryMap<Block, u32>,
}

impl Graph {
    /// Removes the blocks that cannot run, which dominance says nothing about.
    pub(super) fn of_reachable(func: &mut Function) -> Self {
        let mut cfg = ControlFlowGraph::with_function(func);
        let domtree = DominatorTree::with_function(func, &cfg);
        let blocks = func.layout.blocks();
        let dead: Vec<Block> = blocks.filter(|&b| !domtree.is_reachable(b)).collect();
        for block in dead {
            while let Some(inst) = func.layout.first_inst(block) {
                func.layout.remove_inst(inst);
            }
            cfg.recompute_block(func, block);
            func.layout.remove_block(block);
        }

        let mut position = SecondaryMap::new();
        let mut work = Vec::from_iter(func.layout.entry_block());
        for next in 0.. {
            let Some(block) = work.pop() else { break };
            position[block] = next;
            work.extend(domtree.children(block));
        }
        Self {
            cfg,
            domtree,
            position,
        }
    }
}

/// One for the instruction, and one for each of its operands and edges.
pub(super) fn size_of(func: &Function, inst: Inst) -> usize {
    1 + func.dfg.inst_values(inst).count() + edges_of(func, inst).len()
}
