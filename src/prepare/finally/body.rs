//! From the builder's mark to the blocks of a `finally`.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Value};
use cranelift_codegen::{FxHashMap, FxHashSet};

use super::graph::{Graph, size_of};
use crate::analysis::finally_flags::{headers, is_mark, jump_with_flag};
use crate::inspect::{constant, terminators};

/// The largest body that is copied, in the units of [`size_of`]: about 300 instructions. The copy spares
/// the function its saves of registers. Those make the suite's finally-10, whose bodies are one call, a
/// third slower; beside a body of this size they are about 3%.
const LARGEST: usize = 1024;

/// A `finally` that is to be copied.
pub(super) struct Body {
    /// The header first, and each block after those that dominate it.
    pub(super) blocks: Vec<Block>,
    /// The jumps by which an exception enters.
    pub(super) entrances: Vec<Inst>,
    /// The `brif`s on the flag.
    pub(super) tests: Vec<Inst>,
}

impl Body {
    /// Bodies that do not overlap, each after those that dominate it, and whether any had to be left for
    /// the next round.
    pub(super) fn choose(func: &Function, graph: &Graph) -> (Vec<Self>, bool) {
        let mut tests = FxHashMap::<Value, Vec<Inst>>::default();
        for branch in terminators(func) {
            if let InstructionData::Brif { arg, .. } = func.dfg.insts[branch] {
                tests.entry(arg).or_default().push(branch);
            }
        }

        // A statement in the code of a `finally` goes first, as its cleanup then needs no second copy.
        let (headers, mut taken) = (headers(func), EntitySet::new());
        let (mut bodies, mut has_more) = (Vec::new(), false);
        let postorder = graph.domtree.cfg_postorder().iter();
        for &header in postorder.filter(|&&block| headers.contains(block)) {
            let tests = tests.remove(&func.dfg.block_params(header)[0]);
            let Some(body) = tests.and_then(|tests| Self::at(func, graph, header, tests)) else {
                continue;
            };
            if body.blocks.iter().any(|&block| taken.contains(block)) {
                has_more = true;
            } else {
                taken.extend(body.blocks.iter().copied());
                bodies.push(body);
            }
        }
        bodies.reverse();
        (bodies, has_more)
    }

    /// `None` if it is too large, or is entered in a way that the builder helpers do not emit.
    fn at(func: &Function, graph: &Graph, header: Block, tests: Vec<Inst>) -> Option<Self> {
        let mut entrances = Vec::new();
        for from in graph.cfg.pred_iter(header) {
            let (_, flag) = jump_with_flag(func, from.inst)?;
            if graph.domtree.block_dominates(header, from.block) {
                return None;
            } else if is_mark(func, flag) {
                entrances.push(from.inst);
            } else if constant(func, flag) != Some(0) {
                return None;
            }
        }

        let (mut blocks, mut seen, mut left) = (Vec::new(), FxHashSet::default(), LARGEST);
        let mut work = Vec::from_iter(tests.iter().filter_map(|&it| func.layout.inst_block(it)));
        while let Some(block) = work.pop() {
            if !seen.insert(block) {
                continue;
            }
            blocks.push(block);
            left = left.checked_sub(func.dfg.num_block_params(block))?;
            for inst in func.layout.block_insts(block) {
                left = left.checked_sub(size_of(func, inst))?;
            }
            if block != header {
                // More of them than that cannot fit.
                let predecessors = graph.cfg.pred_iter(block).take(LARGEST + 1);
                work.extend(predecessors.map(|from| from.block));
            }
        }
        blocks.sort_unstable_by_key(|&block| graph.position[block]);
        Some(Self {
            blocks,
            entrances,
            tests,
        })
    }
}
