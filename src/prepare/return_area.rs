//! Pointers that Cranelift carries from entry to return in values that no instruction names.
//!
//! The spiller cannot save what it cannot see, so they are made ordinary values:
//!
//! - An `sret` pointer is returned implicitly. On x86-64 and riscv64 an explicit parameter and result
//!   have the same ABI. On aarch64 it arrives in `x8`, and no caller may expect it back, so it
//!   does not matter what the hidden copy holds.
//! - Results that do not fit in registers go to an implicit return area. The function is
//!   [wrapped](super::wrap).

use cranelift_codegen::ir::{
    AbiParam, ArgumentPurpose, ExtFuncData, Function, InstBuilder, InstructionData, Signature,
    Value,
};
use cranelift_codegen::isa::CallConv;

use super::wrap::wrap;
use crate::cranelift::has_return_area;
use crate::error::Fault;
use crate::inspect::exits;
use crate::ir::Editor;
use crate::report::Report;

pub(super) fn expose(editor: &mut Editor<'_>, report: &mut Report<'_>) -> Result<(), Fault> {
    if let Some(pointer) = editor.pos.func.special_param(ArgumentPurpose::StructReturn) {
        if editor.plan.target.jumping_arch().returns_sret_pointer() {
            return_explicitly(editor.pos.func, pointer);
        }
    } else if has_return_area(editor.pos.func, &*editor.plan.isas.back_end)? {
        report.note("prepare", || {
            "it gets a wrapper: its results do not fit in registers".into()
        });
        wrap(editor)?;
    }
    Ok(())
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
