//! Marking blocks cold, which Cranelift then lays out last.

use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Block, Function};

use crate::inspect::closure;

/// Makes cold the blocks that cannot be reached without passing a cold one.
pub(crate) fn spread_cold(func: &mut Function) {
    let hot = closure(func.layout.entry_block(), |block| {
        (func.block_successors(block)).filter(|&next| !func.layout.is_cold(next))
    });
    for block in Vec::from_iter(func.layout.blocks().filter(|&block| !hot.contains(block))) {
        func.layout.set_cold(block);
    }
}

/// Makes cold the blocks that have been made since the function had `count`.
pub(crate) fn make_cold_since(func: &mut Function, count: usize) {
    for block in (count..func.dfg.num_blocks()).map(Block::new) {
        func.layout.set_cold(block);
    }
}
