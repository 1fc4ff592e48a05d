//! Making, entering and ending the builder's blocks.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, BlockArg, Inst, InstBuilder, Type, Value, types};
use cranelift_frontend::{FunctionBuilder, Switch};

use super::error::{Result, ScopeError};
use crate::ir::NEVER_REACHED;

/// Up to this many exits are told apart by comparisons, and enter the next `finally` one by one. More
/// take a switch and go on together, or each would cost code in every `finally` on its way. Any small
/// number keeps the code linear; `tests/language/growth.rs` measures that.
pub(super) const FEW_EXITS: usize = 4;

/// The current block, if it can take another instruction.
pub(super) fn open_block(builder: &FunctionBuilder) -> Result<Block> {
    let block = builder.current_block().ok_or(ScopeError::NoOpenBlock)?;
    match builder.func.layout.last_inst(block) {
        Some(last) if builder.func.dfg.insts[last].opcode().is_terminator() => {
            Err(ScopeError::NoOpenBlock)
        }
        _ => Ok(block),
    }
}

/// Whether control can run off the end of the current block. If not, it is not left unfinished.
pub(super) fn reaches_end(builder: &mut FunctionBuilder) -> bool {
    if open_block(builder).is_err() {
        return false;
    }
    let is_dead = builder.is_unreachable();
    if is_dead {
        builder.ins().trap(NEVER_REACHED);
    }
    !is_dead
}

pub(super) fn types_of(builder: &FunctionBuilder, values: &[Value]) -> Vec<Type> {
    let dfg = &builder.func.dfg;
    values.iter().map(|&value| dfg.value_type(value)).collect()
}

pub(super) fn create_block_with(builder: &mut FunctionBuilder, params: &[Type]) -> Block {
    let block = builder.create_block();
    for &ty in params {
        builder.append_block_param(block, ty);
    }
    block
}

pub(super) fn jump(builder: &mut FunctionBuilder, block: Block, args: &[Value]) -> Inst {
    let args: Vec<_> = args.iter().copied().map(BlockArg::Value).collect();
    builder.ins().jump(block, &args)
}

/// Continues in `block`, which has all its predecessors, and returns the parameters it was given.
pub(super) fn enter(builder: &mut FunctionBuilder, block: Block) -> Vec<Value> {
    let params = builder.block_params(block).to_vec();
    builder.seal_block(block);
    builder.switch_to_block(block);
    params
}

/// Ends the current block. Returns a block for each of these numbers, and one for every other.
pub(super) fn branch(
    builder: &mut FunctionBuilder,
    selector: Value,
    numbers: &[u32],
) -> (Vec<Block>, Block) {
    let chosen = Vec::from_iter(numbers.iter().map(|_| builder.create_block()));
    let otherwise = builder.create_block();
    let cases = numbers.iter().copied().zip(chosen.iter().copied());
    if numbers.is_empty() {
        jump(builder, otherwise, &[]);
    } else if numbers.len() > FEW_EXITS {
        let mut switch = Switch::new();
        cases.for_each(|(number, block)| switch.set_entry(number.into(), block));
        // On aarch64 a table's default has no `bti j` unless some table lists it.
        let unused = numbers.iter().max().map_or(0, |&last| u128::from(last) + 1);
        switch.set_entry(unused, otherwise);
        switch.emit(builder, selector, otherwise);
    } else {
        for (index, (number, block)) in cases.enumerate() {
            let is_last = index + 1 == numbers.len();
            let next = if is_last {
                otherwise
            } else {
                builder.create_block()
            };
            let number = builder.ins().iconst(types::I32, i64::from(number));
            let is_chosen = builder.ins().icmp(IntCC::Equal, selector, number);
            builder.ins().brif(is_chosen, block, &[], next, &[]);
            if !is_last {
                enter(builder, next);
            }
        }
    }
    (chosen, otherwise)
}
