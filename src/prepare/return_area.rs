//! Pointers that Cranelift carries from entry to return in values that no instruction names.
//!
//! The spiller cannot save what it cannot see, so they are made ordinary values:
//!
//! - An `sret` pointer is returned implicitly. On x86-64 and riscv64 an explicit parameter and result
//!   have the same ABI. On aarch64 it arrives in `x8`, and no caller may expect it back, so it
//!   does not matter what the hidden copy holds.
//! - Results that do not fit in registers go to an implicit return area. The function is
//!   [wrapped](super::wrap).

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{
    AbiParam, ArgumentPurpose, ExtFuncData, Function, InstBuilder, InstructionData, Signature,
    UserFuncName, Value,
};
use cranelift_codegen::isa::CallConv;
use cranelift_codegen::{CodegenError, Context};

use super::wrap::{exits, wrap};
use crate::Compiler;
use crate::error::{Fault, in_cranelift};
use crate::ir::{Additions, Editor};
use crate::machine::Arch;
use crate::report::Report;
use crate::target::with_flags;

pub(super) fn expose(editor: &mut Editor<'_>, report: &mut Report<'_>) -> Result<(), Fault> {
    if let Some(pointer) = editor.pos.func.special_param(ArgumentPurpose::StructReturn) {
        if editor.compiler.target.arch != Some(Arch::Aarch64) {
            return_explicitly(editor.pos.func, pointer);
        }
    } else if has_return_area(editor.pos.func, editor.compiler)? {
        report.note("prepare", || {
            "it gets a wrapper: its results do not fit in registers".into()
        });
        wrap(editor)?;
    }
    Ok(())
}

/// Asks Cranelift, by compiling an empty function with these results and no return area allowed.
fn has_return_area(func: &Function, compiler: &Compiler) -> Result<bool, Fault> {
    let (signature, isa) = (&func.signature, &*compiler.target.back_end_isa);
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
    probe.func.dfg.dynamic_types = func.dfg.dynamic_types.clone();
    let mut additions = Additions::default();
    let mut editor = Editor::new(&mut probe.func, compiler, &mut additions);
    editor.start_function();
    editor.never_reached();
    in_cranelift(|| {
        match probe
            .compile(&*strict, &mut ControlPlane::default())
            .map_err(|error| error.inner)
        {
            Ok(_) => Ok(false),
            Err(CodegenError::Unsupported(reason))
                if reason.starts_with("Too many return values") =>
            {
                Ok(true)
            }
            Err(other) => Err(other),
        }
    })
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
