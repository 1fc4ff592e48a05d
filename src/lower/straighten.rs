//! Joins each block that only one jump leads to onto that jump's block. Linear in the function.
//!
//! The lowering leaves such a jump after every protected call and in most pads. The machine code is
//! the same without them, but the register allocator pays for each block and each parameter.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, InstructionData, Opcode, Value};
use smallvec::SmallVec;

use crate::inspect::{edges_of, terminators};
use crate::ir::replace_jump;
use crate::report::Report;

/// The parameters of the blocks that go are left as aliases.
pub(crate) fn straighten(func: &mut Function, report: &mut Report<'_>) {
    let mut edges_into = SecondaryMap::<Block, u32>::new();
    for edge in terminators(func).flat_map(|branch| edges_of(func, branch)) {
        edges_into[edge.block(&func.dfg.value_lists)] += 1;
    }

    // Starting from the first block of each run moves an instruction only once.
    let mut follows = SecondaryMap::<Block, bool>::new();
    for block in func.layout.blocks() {
        if let Some(next) = sole_successor(func, block, &edges_into) {
            follows[next] = true;
        }
    }
    let mut joined = 0;
    for block in Vec::from_iter(func.layout.blocks().filter(|&block| !follows[block])) {
        while let Some(next) = sole_successor(func, block, &edges_into) {
            join(func, block, next);
            joined += 1;
        }
    }
    if joined > 0 {
        report.note("lower", || {
            format!("{joined} blocks are joined to the only jump that leads to them")
        });
    }
}

/// The block that `block` jumps to, if nothing else does and the two are laid out together.
fn sole_successor(
    func: &Function,
    block: Block,
    edges_into: &SecondaryMap<Block, u32>,
) -> Option<Block> {
    let (dfg, layout) = (&func.dfg, &func.layout);
    let InstructionData::Jump { destination, .. } = dfg.insts[layout.last_inst(block)?] else {
        return None;
    };
    let next = destination.block(&dfg.value_lists);
    // Cranelift takes a block that ends in a trap for cold.
    let is_cold = |block| {
        let last = layout.last_inst(block);
        layout.is_cold(block) || last.is_some_and(|last| dfg.insts[last].opcode() == Opcode::Trap)
    };
    (edges_into[next] == 1 && is_cold(block) == is_cold(next)).then_some(next)
}

fn join(func: &mut Function, block: Block, next: Block) {
    let jump = func.layout.last_inst(block).expect("it ends in a jump");
    let args = SmallVec::<[Value; 8]>::from_iter(func.dfg.inst_values(jump));
    let params = func.dfg.detach_block_params(next);
    for (index, arg) in args.into_iter().enumerate() {
        let param = params.get(index, &func.dfg.value_lists);
        func.dfg
            .change_to_alias(param.expect("it was verified"), arg);
    }
    replace_jump(func, jump, next);
    func.layout.remove_block(next);
}
