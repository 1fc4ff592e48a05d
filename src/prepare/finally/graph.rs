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
    /// Every block of the function must be reachable.
    pub(super) fn of(func: &Function) -> Self {
        let cfg = ControlFlowGraph::with_function(func);
        let domtree = DominatorTree::with_function(func, &cfg);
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
