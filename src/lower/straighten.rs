//! Joins each block that only one jump leads to onto that jump's block. Linear in the function.
//!
//! The lowering leaves such a jump after every protected call and in most pads. The machine code is
//! the same without them, but the register allocator pays for each block and each parameter: 8 to 14%
//! of the time that the suite's functions with many handlers take to compile.

use cranelift_codegen::ir::{Block, Function, Opcode};

use crate::ir::join_blocks;
use crate::report::Report;

/// The parameters of the blocks that go are left as aliases.
pub(crate) fn straighten(func: &mut Function, report: &mut Report<'_>) {
    let joined = join_blocks(func, |func, _, [block, next]| {
        is_cold(func, block) == is_cold(func, next)
    });
    if joined > 0 {
        report.note("lower", || {
            format!("{joined} blocks are joined to the only jump that leads to them")
        });
    }
}

/// Cranelift also takes a block that ends in a trap for cold.
fn is_cold(func: &Function, block: Block) -> bool {
    let traps = |last| func.dfg.insts[last].opcode() == Opcode::Trap;
    func.layout.is_cold(block) || func.layout.last_inst(block).is_some_and(traps)
}
