//! Pointers that Cranelift carries from entry to return in values that no instruction names.
//!
//! The spiller cannot save what it cannot see, so they are made ordinary values:
//!
//! - An `sret` pointer is returned implicitly. On x86-64 and riscv64 an explicit parameter and result
//!   have the same ABI. On aarch64 it arrives in `x8`, and no caller may expect it back, so it
//!   does not matter what the hidden copy holds.
//! - Results that do not fit in registers go to an implicit return area. The function becomes a
//!   body that stores them through a parameter, behind a wrapper that has the original signature.

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{
    AbiParam, ArgumentPurpose, ExtFuncData, Function, Inst, InstBuilder, InstructionData,
    Signature, UserFuncName, Value,
};
use cranelift_codegen::isa::CallConv;

use crate::Compiler;
use crate::error::Fault;
use crate::ir::{Additions, Editor, local};
use crate::machine::Arch;
use crate::report::Report;
use crate::target::with_flags;

/// The room for each result in the wrapper's slot: the widest type.
const STRIDE: i32 = 16;

pub(super) fn validate(func: &Function, compiler: &Compiler) -> Result<(), Fault> {
    match exits(func)
        .into_iter()
        .find(|&exit| func.dfg.insts[exit].opcode().is_call())
    {
        Some(call) if has_return_area(&func.signature, compiler)? => Err(Fault::at(
            func,
            call,
            "a function with a try and an implicit return area cannot make a tail call",
        )),
        _ => Ok(()),
    }
}

pub(super) fn expose(editor: &mut Editor<'_>, report: &mut Report<'_>) -> Result<(), Fault> {
    if let Some(pointer) = editor.pos.func.special_param(ArgumentPurpose::StructReturn) {
        if editor.compiler.target.arch != Some(Arch::Aarch64) {
            return_explicitly(editor.pos.func, pointer);
        }
    } else if has_return_area(&editor.pos.func.signature, editor.compiler)? {
        report.note("prepare", || {
            "it gets a wrapper: its results do not fit in registers".into()
        });
        wrap(editor);
    }
    Ok(())
}

fn exits(func: &Function) -> Vec<Inst> {
    let terminators = func
        .layout
        .blocks()
        .filter_map(|block| func.layout.last_inst(block));
    terminators
        .filter(|&inst| func.dfg.insts[inst].opcode().is_return())
        .collect()
}

/// Asks Cranelift, by compiling an empty function with these results and no return area allowed.
fn has_return_area(signature: &Signature, compiler: &Compiler) -> Result<bool, Fault> {
    let isa = &*compiler.target.back_end_isa;
    // Even one result may not fit: riscv64 returns every vector in memory.
    let surely_fits = match signature.returns[..] {
        [] => true,
        [AbiParam { value_type, .. }] => {
            (value_type.is_int() || value_type.is_float()) && value_type.bits() <= 64
        }
        _ => false,
    };
    if surely_fits || !isa.flags().enable_multi_ret_implicit_sret() {
        return Ok(false);
    }
    let strict = with_flags(isa, &[("enable_multi_ret_implicit_sret", "false")])
        .map_err(|error| Fault::new(error.to_string()))?;
    let results_only = Signature {
        params: Vec::new(),
        ..signature.clone()
    };
    let mut probe = Context::for_function(Function::with_name_signature(
        UserFuncName::default(),
        results_only,
    ));
    let mut additions = Additions::default();
    let mut editor = Editor::new(&mut probe.func, compiler, &mut additions);
    editor.start_function();
    editor.never_reached();
    Ok(probe
        .compile(&*strict, &mut ControlPlane::default())
        .is_err())
}

fn return_explicitly(func: &mut Function, pointer: Value) {
    let result = AbiParam::new(func.dfg.value_type(pointer));
    let make_explicit = |signature: &mut Signature| {
        for param in signature
            .params
            .iter_mut()
            .filter(|param| param.purpose == ArgumentPurpose::StructReturn)
        {
            param.purpose = ArgumentPurpose::Normal;
        }
        // That convention has no results: it restores the register that would hold the pointer.
        if signature.call_conv != CallConv::PreserveAll {
            signature.returns.push(result);
        }
    };
    make_explicit(&mut func.signature);
    if func.signature.returns.is_empty() {
        return;
    }
    for exit in exits(func) {
        let Some(callee_signature) = func.dfg.call_signature(exit) else {
            func.replace(exit).return_(&[pointer]);
            continue;
        };
        // A tail call's results must be the caller's, and other calls may share its signature.
        let mut signature = func.dfg.signatures[callee_signature].clone();
        make_explicit(&mut signature);
        let signature = func.import_signature(signature);
        let mut data = func.dfg.insts[exit];
        match &mut data {
            InstructionData::Call { func_ref, .. } => {
                let callee = ExtFuncData {
                    signature,
                    ..func.dfg.ext_funcs[*func_ref].clone()
                };
                *func_ref = func.import_function(callee);
            }
            InstructionData::CallIndirect { sig_ref, .. } => *sig_ref = signature,
            _ => unreachable!("an exit with a signature is a tail call"),
        }
        func.dfg.insts[exit] = data;
    }
}

fn wrap(editor: &mut Editor<'_>) {
    let pointer = editor.pointer;
    let func = &mut *editor.pos.func;
    let mut wrapper = Function::with_name_signature(func.name.clone(), func.signature.clone());
    func.name = UserFuncName::testcase(local::BODY);
    func.signature.params.push(AbiParam::new(pointer));
    let results = std::mem::take(&mut func.signature.returns);
    let entry = func.layout.entry_block().expect("validated");
    let area = func.dfg.append_block_param(entry, pointer);
    for exit in exits(func) {
        editor.goto(exit);
        for (index, value) in (0..).zip(editor.pos.func.dfg.inst_args(exit).to_vec()) {
            editor.store(value, area, index * STRIDE);
        }
        editor.pos.func.replace(exit).return_(&[]);
    }

    let mut additions = Additions::default();
    let mut outer = Editor::new(&mut wrapper, editor.compiler, &mut additions);
    let slot = outer.new_slot(results.len() as u32 * STRIDE as u32, 4);
    let mut args = outer.start_function();
    args.push(outer.slot_address(slot, 0));
    let body = outer.import(local::BODY, true, || editor.pos.func.signature.clone());
    outer.ins().call(body, &args);
    let values: Vec<Value> = (0..)
        .zip(results)
        .map(|(index, result)| outer.load_slot(result.value_type, slot, index * STRIDE))
        .collect();
    outer.ins().return_(&values);
    editor.additions.wrapper = Some(wrapper);
}
