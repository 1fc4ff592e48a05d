//! Refusing input, before anything in it has changed.

use cranelift_codegen::Context;
use cranelift_codegen::ir::{
    AbiParam, ArgumentPurpose, ExceptionTable, ExceptionTableItem, ExternalName, FuncRef, Function,
    GlobalValueData, Inst, InstructionData, Signature, Type, types,
};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use target_lexicon::Architecture;

use super::with_verifiable_calls;
use crate::analysis::{Role, Survey};
use crate::error::{Fault, in_cranelift};
use crate::ir::{Clause, Frame, call_signature, direct_callee};
use crate::{ChainLocation, Compiler, Intrinsic, Model, names};

pub(crate) fn validate(
    ctx: &mut Context,
    survey: &Survey,
    compiler: &Compiler,
) -> Result<(), Fault> {
    let isa = &*compiler.target.isa;
    if ctx.func.layout.entry_block().is_none() {
        return Err(Fault::new("it has no blocks"));
    }
    if Frame::find(&ctx.func).is_some() {
        return Err(Fault::new(
            "it has been lowered already; build or parse it again",
        ));
    }
    // They describe whichever function the context held before.
    ctx.cfg.clear();
    ctx.domtree.clear();
    // A function that we leave alone goes through Cranelift's own verifier, if that is on.
    let wanted = if isa.flags().enable_verifier() {
        !survey.sites.is_empty()
    } else {
        compiler.config.verify_input
    };
    if wanted {
        with_verifiable_calls(ctx, |ctx| in_cranelift(|| ctx.verify(isa)))?;
    }

    let func = &ctx.func;
    if !compiler.is_for_runtime {
        reserved_names(func)?;
    }
    signatures(func, isa)?;
    for &(inst, role) in &survey.sites {
        site(func, inst, role, compiler).map_err(|reason| Fault::at(func, inst, reason))?;
    }
    if let Some(call) = survey.first_try {
        chain_is_reachable(func, compiler).map_err(|reason| Fault::at(func, call, reason))?;
    }
    Ok(())
}

fn site(func: &Function, inst: Inst, role: Role, compiler: &Compiler) -> Result<(), String> {
    let pointer = compiler.target.pointer();
    let declared = |callee: FuncRef| &func.dfg.signatures[func.dfg.ext_funcs[callee].signature];
    match (role, func.dfg.insts[inst]) {
        (Role::HandlerAddress, _) => {
            return Err("a handler has no address once its try_call is lowered".into());
        }
        (Role::Address(intrinsic), InstructionData::FuncAddr { func_ref, .. }) => {
            intrinsic_address(intrinsic, declared(func_ref), compiler)?
        }
        (Role::Call(Intrinsic::Throw), _) => chain_is_reachable(func, compiler)?,
        _ => {}
    }
    if let Some(callee) = direct_callee(func, inst) {
        if let Role::Call(intrinsic) = role {
            intrinsic_signature(intrinsic, declared(callee), pointer)?;
        }
        if call_signature(func, inst)
            .is_some_and(|used| func.dfg.signatures[used] != *declared(callee))
        {
            return Err("the table's signature is not the callee's".into());
        }
    }

    match func.dfg.insts[inst].exception_table() {
        Some(table) if compiler.config.model != Model::Abort => contexts(func, table, compiler),
        _ => Ok(()),
    }
}

/// Refuses the `context` items that a matcher would have to be given, and cannot be.
fn contexts(func: &Function, table: ExceptionTable, compiler: &Compiler) -> Result<(), String> {
    let mut items = func.dfg.exception_tables[table].items();
    if !items.any(|item| matches!(item, ExceptionTableItem::Context(_))) {
        return Ok(());
    }
    for context in Clause::list(func, table, compiler)
        .iter()
        .filter_map(Clause::context)
    {
        let (value, ty) = (context.value, func.dfg.value_type(context.value));
        if compiler.config.matcher.is_none() {
            return Err(
                "a tag that follows a `context` needs a matcher: name one with \
                        `Config::matcher`, or the tool's `--matcher`"
                    .into(),
            );
        } else if !ty.is_int() || ty.bits() > compiler.target.pointer().bits() {
            return Err(format!(
                "the context {value} is {ty}, which a matcher cannot take as a word"
            ));
        }
    }
    Ok(())
}

/// Refuses a `%name` that would be taken for one of ours.
fn reserved_names(func: &Function) -> Result<(), Fault> {
    let check = |name: &ExternalName, tls| match name {
        ExternalName::TestCase(name) => {
            let name = String::from_utf8_lossy(name.raw());
            names::check_import(&name, tls).map_err(|reason| format!("%{name}: {reason}"))
        }
        _ => Ok(()),
    };
    let refuse = |reason, is_use: &dyn Fn(InstructionData) -> bool| {
        let mut insts = func
            .layout
            .blocks()
            .flat_map(|block| func.layout.block_insts(block));
        match insts.find(|&inst| is_use(func.dfg.insts[inst])) {
            Some(inst) => Fault::at(func, inst, reason),
            None => Fault::new(reason),
        }
    };
    for (callee, data) in &func.dfg.ext_funcs {
        check(&data.name, false).map_err(|reason| {
            refuse(reason, &|data| {
                matches!(data, InstructionData::Call { func_ref, .. }
                    | InstructionData::TryCall { func_ref, .. }
                    | InstructionData::FuncAddr { func_ref, .. } if func_ref == callee)
            })
        })?;
    }
    for (global, data) in &func.global_values {
        if let GlobalValueData::Symbol { name, tls, .. } = data {
            check(name, *tls).map_err(|reason| {
                refuse(reason, &|data| {
                    matches!(data, InstructionData::UnaryGlobalValue { global_value, .. } if global_value == global)
                })
            })?;
        }
    }
    Ok(())
}

fn intrinsic_signature(
    intrinsic: Intrinsic,
    declared: &Signature,
    pointer: Type,
) -> Result<(), String> {
    let (params, returns, expected): (&[Type], &[Type], _) = match intrinsic {
        Intrinsic::Throw => (
            &[types::I32, pointer, pointer],
            &[],
            format!("(i32, {pointer}, {pointer})"),
        ),
        Intrinsic::CaughtTag => (&[], &[types::I32], "() -> i32".into()),
        Intrinsic::SwapChain => return Ok(()),
    };
    let are = |found: &[AbiParam], wanted: &[Type]| {
        let plain_type = |param: &AbiParam| {
            (param.purpose == ArgumentPurpose::Normal).then_some(param.value_type)
        };
        found
            .iter()
            .map(plain_type)
            .eq(wanted.iter().copied().map(Some))
    };
    if are(&declared.params, params) && are(&declared.returns, returns) {
        return Ok(());
    }
    Err(format!(
        "{} must have the signature `{expected}`, not `{declared}`",
        intrinsic.name()
    ))
}

/// Whether the address of an intrinsic, declared like this, can be taken.
pub(crate) fn intrinsic_address(
    intrinsic: Intrinsic,
    declared: &Signature,
    compiler: &Compiler,
) -> Result<(), String> {
    match intrinsic {
        Intrinsic::CaughtTag => Err("sjlj_caught_tag has no address; call it directly".into()),
        Intrinsic::Throw if uses_vmctx(compiler) => Err(
            "sjlj_throw has no address when the chain is in the vmctx; use sjlj_throw_on".into(),
        ),
        _ => intrinsic_signature(intrinsic, declared, compiler.target.pointer()),
    }
}

fn uses_vmctx(compiler: &Compiler) -> bool {
    compiler.config.model != Model::Abort
        && matches!(compiler.config.chain, ChainLocation::VmContext { .. })
}

fn chain_is_reachable(func: &Function, compiler: &Compiler) -> Result<(), String> {
    let is_pointer = |vmctx| func.dfg.value_type(vmctx) == compiler.target.pointer();
    if uses_vmctx(compiler)
        && !func
            .special_param(ArgumentPurpose::VMContext)
            .is_some_and(is_pointer)
    {
        return Err("the chain is in the vmctx, and this function has no vmctx pointer".into());
    }
    Ok(())
}

/// Refuses the signatures that pass the verifier but make a back end panic.
fn signatures(func: &Function, isa: &dyn TargetIsa) -> Result<(), Fault> {
    if let Some(reason) = unsupported(&func.signature, isa) {
        return Err(Fault::new(format!("its signature {reason}")));
    }
    if func
        .dfg
        .signatures
        .values()
        .all(|signature| unsupported(signature, isa).is_none())
    {
        return Ok(());
    }
    for inst in func
        .layout
        .blocks()
        .flat_map(|block| func.layout.block_insts(block))
    {
        if let Some(reason) =
            call_signature(func, inst).and_then(|used| unsupported(&func.dfg.signatures[used], isa))
        {
            return Err(Fault::at(
                func,
                inst,
                format!("the callee's signature {reason}"),
            ));
        }
    }
    Ok(())
}

fn unsupported(signature: &Signature, isa: &dyn TargetIsa) -> Option<&'static str> {
    let architecture = isa.triple().architecture;
    let x86 = architecture == Architecture::X86_64;
    let aarch64 = matches!(architecture, Architecture::Aarch64(_));
    let riscv = matches!(architecture, Architecture::Riscv64(_));
    let convention = signature.call_conv;
    let all = || signature.params.iter().chain(&signature.returns);
    let needs_extensions = |param: &AbiParam| match param.value_type {
        types::I128 => x86 && convention != CallConv::Tail,
        types::F16 => x86 && convention == CallConv::WindowsFastcall,
        types::F128 => {
            (x86 && convention == CallConv::WindowsFastcall) || convention == CallConv::AppleAarch64
        }
        _ => false,
    };
    let has_sret = all().any(|param| param.purpose == ArgumentPurpose::StructReturn);
    let struct_argument = |param: &AbiParam| match param.purpose {
        ArgumentPurpose::StructArgument(size) => aarch64 || riscv || (x86 && size % 8 != 0),
        _ => false,
    };

    if convention == CallConv::Probestack
        || (x86 && convention == CallConv::AppleAarch64)
        || (riscv && convention == CallConv::Winch)
    {
        Some("has a calling convention that this target lacks")
    } else if !isa.flags().enable_llvm_abi_extensions() && all().any(needs_extensions) {
        Some("has a type that needs the `enable_llvm_abi_extensions` flag")
    } else if has_sret && !signature.returns.is_empty() {
        Some("has both `sret` and results")
    } else if has_sret && aarch64 && convention == CallConv::Tail {
        Some("has `sret` in the tail convention, which Cranelift lacks on aarch64")
    } else if all().any(struct_argument) {
        Some("has an `sarg` that Cranelift cannot pass on this target")
    } else {
        None
    }
}
