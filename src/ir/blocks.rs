//! Joining one block onto another.

use cranelift_codegen::ir::{Block, Function, Inst};

/// Puts the instructions of `next` in the place of `jump`, which leads there. `next` is left empty,
/// and its parameters are for the caller to replace.
pub(crate) fn replace_jump(func: &mut Function, jump: Inst, next: Block) {
    let layout = &mut func.layout;
    let block = layout.inst_block(jump).expect("it is in the layout");
    layout.remove_inst(jump);
    while let Some(inst) = layout.first_inst(next) {
        layout.remove_inst(inst);
        layout.append_inst(inst, block);
    }
}
