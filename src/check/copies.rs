//! Which instructions of the lowered function stand for which of the original's.

use cranelift_codegen::ir::{
    Block, Function, Inst, InstructionData, Opcode, Value, ValueList, ValueListPool,
};
use cranelift_codegen::packed_option::ReservedValue;

use super::input::Input;
use super::term::is_constant;

/// Whether the lowered function must have a counterpart of an instruction. A constant is checked
/// where it is used, and a jump by where the path arrives.
pub(super) fn needs_counterpart(func: &Function, inst: Inst) -> bool {
    let opcode = func.dfg.insts[inst].opcode();
    !is_constant(opcode) && opcode != Opcode::Jump
}

/// Whether two instructions do the same to their operands, and those have the same types. The
/// counterpart of a `try_call` is the plain call.
pub(super) fn same_operation(input: &Input<'_>, original: Inst, lowered: Inst) -> bool {
    let (before, after) = (&input.original.dfg, &input.lowered.dfg);
    let same_types = |a: &[Value], b: &[Value]| {
        let types = a.iter().map(|&value| before.value_type(value));
        types.eq(b.iter().map(|&value| after.value_type(value)))
    };
    let is_try = before.insts[original].exception_table().is_some();
    after.insts[lowered].exception_table().is_none()
        && (before.insts[original] == after.insts[lowered]
            || operation(input.original, original) == operation(input.lowered, lowered))
        && same_types(before.inst_args(original), after.inst_args(lowered))
        && (is_try || same_types(before.inst_results(original), after.inst_results(lowered)))
}

/// An instruction without its operands and targets.
fn operation(func: &Function, inst: Inst) -> InstructionData {
    let (args, mut pool) = (ValueList::new(), ValueListPool::new());
    let call = |opcode, func_ref| InstructionData::Call {
        opcode,
        args,
        func_ref,
    };
    let call_indirect = |opcode, sig_ref| InstructionData::CallIndirect {
        opcode,
        args,
        sig_ref,
    };
    let mut data = match func.dfg.insts[inst] {
        InstructionData::Call {
            opcode, func_ref, ..
        } => call(opcode, func_ref),
        InstructionData::TryCall { func_ref, .. } => call(Opcode::Call, func_ref),
        InstructionData::CallIndirect {
            opcode, sig_ref, ..
        } => call_indirect(opcode, sig_ref),
        InstructionData::TryCallIndirect { exception, .. } => call_indirect(
            Opcode::CallIndirect,
            func.dfg.exception_tables[exception].signature(),
        ),
        InstructionData::MultiAry { opcode, .. }
        | InstructionData::Brif { opcode, .. }
        | InstructionData::BranchTable { opcode, .. } => InstructionData::NullAry { opcode },
        other => other,
    };
    data.arguments_mut(&mut pool).fill(Value::reserved_value());
    data
}

/// If the block of `from` ends in an added return, pairs the instructions of the original block
/// `target` with their copies from `from` on. This is a guess, which the caller checks.
pub(super) fn find_copy(input: &Input<'_>, from: Inst, target: Block) -> Option<Vec<(Inst, Inst)>> {
    let (original, lowered) = (input.original, input.lowered);
    let exit = added_return(input, from)?;
    let before = |&inst: &Inst| lowered.layout.prev_inst(inst).filter(|_| inst != from);
    // From the end, because the code that leads to a copy can look like its start.
    let mut candidates = std::iter::successors(Some(exit), before)
        .filter(|&inst| input.is_added_inst(inst) && !reaches_added_slot(input, inst));
    let mut pairs = Vec::new();
    for inst in original.layout.block_insts(target).rev() {
        if needs_counterpart(original, inst) {
            let copy = candidates.find(|&copy| same_operation(input, inst, copy))?;
            pairs.push((inst, copy));
        }
    }
    pairs.reverse();
    (pairs.last()?.1 == exit).then_some(pairs)
}

/// The end of the block of `inst`, if that is an added return.
pub(super) fn added_return(input: &Input<'_>, inst: Inst) -> Option<Inst> {
    let layout = &input.lowered.layout;
    let exit = layout.last_inst(layout.inst_block(inst)?)?;
    let returns = input.lowered.dfg.insts[exit].opcode() == Opcode::Return;
    (returns && input.is_added_inst(exit)).then_some(exit)
}

fn reaches_added_slot(input: &Input<'_>, inst: Inst) -> bool {
    let dfg = &input.lowered.dfg;
    let (InstructionData::Load { arg: address, .. }
    | InstructionData::Store {
        args: [_, address], ..
    }) = dfg.insts[inst]
    else {
        return false;
    };
    let slot = (dfg.value_def(address).inst()).and_then(|inst| dfg.insts[inst].stack_slot());
    slot.is_some_and(|slot| !input.original.sized_stack_slots.is_valid(slot))
}
