//! Splitting a function that has an implicit return area in two.
//!
//! The *wrapper* has the original signature and no try. It calls the *body*, which has the original
//! code and no results, with the address of an *area* in the wrapper's frame:
//!
//! ```text
//! | frame pointer | return address | results, or the operands of a tail call
//! '---- only if the body asks ----'
//! ```
//!
//! The body answers `get_frame_pointer` and `get_return_address` from there, so that it sees its real
//! caller. It cannot make a tail call itself, and returns the call's number for the wrapper to make.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::ir::{
    AbiParam, ArgumentPurpose, ExtFuncData, FuncRef, Function, Inst, InstBuilder, MemFlagsData,
    Opcode, SigRef, StackSlot, Type, UserFuncName, Value, types,
};

use crate::abi::names::local;
use crate::error::Fault;
use crate::inspect::{direct_callee, exits, insts};
use crate::ir::{Additions, Editor, empty_wrapper};
use crate::plan::Isas;

const FRAME_POINTER: i32 = 0;
const RETURN_ADDRESS: i32 = 8;
const HEADER: i32 = 16;
/// Each value starts at a multiple of this.
const ALIGN_SHIFT: u8 = 4;

/// A way to leave the function, in the body's terms.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Exit {
    Return,
    TailCall(FuncRef),
    TailCallIndirect(SigRef),
}

/// The type and the offset in the area of each operand of an exit.
type Operands = Vec<(Type, i32)>;

/// What the wrapper must know about the body.
struct Contract {
    has_header: bool,
    size: i32,
    /// In the order of their numbers.
    exits: Vec<(Exit, Operands)>,
}

pub(super) fn wrap(editor: &mut Editor<'_>) -> Result<(), Fault> {
    let mut wrapper = empty_wrapper(editor.pos.func);
    let contract = make_body(editor)?;
    let mut additions = Additions::default();
    let mut outer = Editor::new(&mut wrapper, editor.env, &mut additions);
    write_wrapper(&mut outer, editor.pos.func, &contract);
    editor.additions.wrapper = Some(wrapper);
    Ok(())
}

fn make_body(editor: &mut Editor<'_>) -> Result<Contract, Fault> {
    let (pointer, isas) = (editor.pointer, &editor.plan.isas);
    let func = &mut *editor.pos.func;
    func.name = UserFuncName::testcase(local::BODY);
    func.signature.params.push(AbiParam::new(pointer));
    let results = std::mem::take(&mut func.signature.returns);
    let entry = func.layout.entry_block().expect("validated");
    let area = func.dfg.append_block_param(entry, pointer);

    let has_header = ask_the_wrapper_about_frames(func, area);
    let start = if has_header { HEADER } else { 0 };
    let (operands, size) = lay_out(results.iter().map(|result| result.value_type), start, isas);
    let mut contract = Contract {
        has_header,
        size,
        exits: vec![(Exit::Return, operands)],
    };
    let exits = exits(func);
    let has_tail_calls = (exits.iter()).any(|&inst| func.dfg.insts[inst].opcode().is_call());
    (func.signature.returns).extend(has_tail_calls.then_some(AbiParam::new(types::I32)));

    let mut numbers = FxHashMap::from_iter([(Exit::Return, 0)]);
    for inst in exits {
        let func = &*editor.pos.func;
        let (exit, values) = (exit_of(func, inst)?, func.dfg.inst_args(inst).to_vec());
        let number = *numbers.entry(exit).or_insert_with(|| {
            let types = values.iter().map(|&value| func.dfg.value_type(value));
            let (operands, size) = lay_out(types, start, isas);
            contract.size = contract.size.max(size);
            contract.exits.push((exit, operands));
            contract.exits.len() - 1
        });
        editor.goto(inst);
        for (value, &(_, offset)) in values.into_iter().zip(&contract.exits[number].1) {
            editor.store(value, area, offset);
        }
        let number = has_tail_calls.then(|| editor.constant(types::I32, number as u32));
        editor.pos.func.debug_tags.set(inst, []);
        editor.pos.func.replace(inst).return_(number.as_slice());
    }
    Ok(contract)
}

/// Returns whether the function had any such question.
fn ask_the_wrapper_about_frames(func: &mut Function, area: Value) -> bool {
    let questions = insts(func).filter_map(|inst| match func.dfg.insts[inst].opcode() {
        Opcode::GetFramePointer => Some((inst, FRAME_POINTER)),
        Opcode::GetReturnAddress => Some((inst, RETURN_ADDRESS)),
        _ => None,
    });
    let questions: Vec<(Inst, i32)> = questions.collect();
    for &(inst, offset) in &questions {
        let pointer = func.dfg.value_type(area);
        func.replace(inst)
            .load(pointer, MemFlagsData::trusted(), area, offset);
    }
    !questions.is_empty()
}

fn exit_of(func: &Function, inst: Inst) -> Result<Exit, Fault> {
    let Some(signature) = func.dfg.call_signature(inst) else {
        return Ok(Exit::Return);
    };
    let is_struct = |param: &AbiParam| matches!(param.purpose, ArgumentPurpose::StructArgument(_));
    if func.dfg.signatures[signature].params.iter().any(is_struct) {
        let reason = "a function with a try and an implicit return area cannot pass an `sarg` in a tail call";
        return Err(Fault::at(func, inst, reason));
    }
    Ok(direct_callee(func, inst).map_or(Exit::TailCallIndirect(signature), Exit::TailCall))
}

/// The operands, and where they end.
fn lay_out(types: impl Iterator<Item = Type>, mut end: i32, isas: &Isas) -> (Operands, i32) {
    let place = |ty| {
        let offset = end;
        end += isas.bytes(ty).next_multiple_of(1 << ALIGN_SHIFT) as i32;
        (ty, offset)
    };
    let operands = types.map(place).collect();
    (operands, end)
}

fn write_wrapper(editor: &mut Editor<'_>, body: &Function, contract: &Contract) {
    let pointer = editor.pointer;
    let area = editor.new_slot(contract.size as u32, ALIGN_SHIFT);
    let mut args = editor.start_function();
    if contract.has_header {
        let frame_pointer = editor.ins().get_frame_pointer(pointer);
        editor.store_slot(frame_pointer, area, FRAME_POINTER);
        let return_address = editor.ins().get_return_address(pointer);
        editor.store_slot(return_address, area, RETURN_ADDRESS);
    }
    args.push(editor.slot_address(area, 0));
    let is_near = editor.plan.calls_are_near;
    let callee = editor.import(local::BODY, is_near, || body.signature.clone());
    let call = editor.ins().call(callee, &args);

    let &[number] = editor.pos.func.dfg.inst_results(call) else {
        return write_exit(editor, body, area, &contract.exits[0]);
    };
    let blocks = (contract.exits.iter())
        .map(|exit| editor.write_block(|editor| write_exit(editor, body, area, exit)));
    let mut cases: Vec<_> = (0..).zip(blocks).collect();
    let (_, returns) = cases.remove(0);
    editor.switch(number, cases, returns);
}

fn write_exit(
    editor: &mut Editor<'_>,
    body: &Function,
    area: StackSlot,
    (exit, operands): &(Exit, Operands),
) {
    let load = |&(ty, offset): &(Type, i32)| editor.load_slot(ty, area, offset);
    let values: Vec<Value> = operands.iter().map(load).collect();
    let wrapper = &mut *editor.pos.func;
    match *exit {
        Exit::Return => editor.ins().return_(&values),
        Exit::TailCall(callee) => {
            let data = body.dfg.ext_funcs[callee].clone();
            let signature = wrapper.import_signature(body.dfg.signatures[data.signature].clone());
            let callee = wrapper.import_function(ExtFuncData { signature, ..data });
            editor.ins().return_call(callee, &values)
        }
        Exit::TailCallIndirect(signature) => {
            let signature = wrapper.import_signature(body.dfg.signatures[signature].clone());
            editor
                .ins()
                .return_call_indirect(signature, values[0], &values[1..])
        }
    };
}
