//! Refusing input, before anything in it has changed.

use cranelift_codegen::Context;
use cranelift_codegen::ir::{
    AbiParam, ArgumentPurpose, ExceptionTable, ExceptionTableItem, ExternalName, FuncRef, Function,
    GlobalValueData, Inst, InstructionData, Signature, Type, types,
};

use super::generator::{Generator, check_suspension};
use crate::abi::names;
use crate::analysis::{Role, Survey};
use crate::cranelift::{check_signatures, in_cranelift, stack_limit, with_verifiable_calls};
use crate::error::Fault;
use crate::facts::Intrinsic;
use crate::inspect::{call_signature, direct_callee, insts};
use crate::ir::{Clause, Frame};
use crate::plan::{Chain, Environment, Plan};

pub(crate) fn validate(
    ctx: &mut Context,
    survey: &Survey,
    env: Environment<'_>,
) -> Result<(), Fault> {
    let plan = env.plan;
    let isa = &*plan.isas.plain;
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
    let wanted = if plan.has_verifier {
        !survey.sites.is_empty()
    } else {
        plan.verifies_input
    };
    if wanted {
        with_verifiable_calls(ctx, |ctx| in_cranelift(|| ctx.verify(isa)))?;
    }

    let func = &ctx.func;
    if !plan.allows_reserved_names {
        reserved_names(func)?;
    }
    check_signatures(func, isa)?;
    // It is entered from a prologue that no table describes, and by a jump that no analysis sees.
    if stack_limit::has_handler(func) {
        return Err(Fault::new(
            "its `stack_limit` has a handler; call `sjlj_poll` to throw at an overflow",
        ));
    }
    let generator = Generator::of(func, survey);
    for &(inst, role) in &survey.sites {
        if role == Role::Call(Intrinsic::Suspend) {
            check_suspension(func, inst, generator.as_ref(), plan.target.pointer)
                .map_err(|reason| Fault::at(func, inst, reason))?;
        }
        site(func, inst, role, env).map_err(|reason| Fault::at(func, inst, reason))?;
    }
    if let Some(call) = survey.first_try {
        chain_is_reachable(func, plan).map_err(|reason| Fault::at(func, call, reason))?;
    }
    Ok(())
}

fn site(func: &Function, inst: Inst, role: Role, env: Environment<'_>) -> Result<(), String> {
    let plan = env.plan;
    let pointer = plan.target.pointer;
    let declared = |callee: FuncRef| &func.dfg.signatures[func.dfg.ext_funcs[callee].signature];
    match (role, func.dfg.insts[inst]) {
        (Role::HandlerAddress, _) => {
            return Err("a handler has no address once its try_call is lowered".into());
        }
        (Role::Address(intrinsic), InstructionData::FuncAddr { func_ref, .. }) => {
            intrinsic_address(intrinsic, declared(func_ref), plan)?
        }
        (Role::Call(Intrinsic::Throw | Intrinsic::Rethrow), _) => chain_is_reachable(func, plan)?,
        (Role::Call(Intrinsic::Poll), _) => poll_word_is_reachable(func, plan)?,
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
        Some(table) if plan.rules.catching.is_some() => contexts(func, table, env),
        _ => Ok(()),
    }
}

/// Refuses the `context` items that a matcher would have to be given, and cannot be.
fn contexts(func: &Function, table: ExceptionTable, env: Environment<'_>) -> Result<(), String> {
    let mut items = func.dfg.exception_tables[table].items();
    if !items.any(|item| matches!(item, ExceptionTableItem::Context(_))) {
        return Ok(());
    }
    for context in Clause::list(func, table, env)
        .iter()
        .filter_map(Clause::context)
    {
        let (value, ty) = (context.value, func.dfg.value_type(context.value));
        if env.plan.matcher.is_none() {
            return Err(
                "a tag that follows a `context` needs a matcher: name one with \
                        `Config::matcher`, or the tool's `--matcher`"
                    .into(),
            );
        } else if !ty.is_int() || ty.bits() > env.plan.target.pointer.bits() {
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
    let refuse = |reason, is_use: &dyn Fn(InstructionData) -> bool| match insts(func)
        .find(|&inst| is_use(func.dfg.insts[inst]))
    {
        Some(inst) => Fault::at(func, inst, reason),
        None => Fault::new(reason),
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
    let name = intrinsic.name();
    match intrinsic {
        Intrinsic::Throw | Intrinsic::Rethrow => takes_an_exception(name, declared, pointer),
        Intrinsic::CaughtTag => has_types(name, declared, &[], Some(types::I32)),
        Intrinsic::Poll => has_types(name, declared, &[], None),
        Intrinsic::SwapChain | Intrinsic::Suspend => Ok(()),
    }
}

/// Whether an import is declared to take a tag and two words, and to return nothing.
pub(crate) fn takes_an_exception(
    name: &str,
    declared: &Signature,
    pointer: Type,
) -> Result<(), String> {
    has_types(name, declared, &[types::I32, pointer, pointer], None)
}

fn has_types(
    name: &str,
    declared: &Signature,
    params: &[Type],
    result: Option<Type>,
) -> Result<(), String> {
    let are = |found: &[AbiParam], wanted: &[Type]| {
        let plain_type = |param: &AbiParam| {
            (param.purpose == ArgumentPurpose::Normal).then_some(param.value_type)
        };
        found
            .iter()
            .map(plain_type)
            .eq(wanted.iter().copied().map(Some))
    };
    if are(&declared.params, params) && are(&declared.returns, result.as_slice()) {
        return Ok(());
    }
    let params = Vec::from_iter(params.iter().map(Type::to_string)).join(", ");
    let result = result.map_or_else(String::new, |ty| format!(" -> {ty}"));
    Err(format!(
        "{name} must have the signature `({params}){result}`, not `{declared}`"
    ))
}

/// Whether the address of an intrinsic, declared like this, can be taken.
pub(crate) fn intrinsic_address(
    intrinsic: Intrinsic,
    declared: &Signature,
    plan: &Plan,
) -> Result<(), String> {
    match intrinsic {
        Intrinsic::CaughtTag | Intrinsic::Poll | Intrinsic::Suspend => Err(format!(
            "{} has no address; call it directly",
            intrinsic.name()
        )),
        Intrinsic::Throw | Intrinsic::Rethrow if plan.chain.is_in_vmctx() => Err(format!(
            "{0} has no address when the chain is in the vmctx; use {0}_on",
            intrinsic.name()
        )),
        _ => intrinsic_signature(intrinsic, declared, plan.target.pointer),
    }
}

fn chain_is_reachable(func: &Function, plan: &Plan) -> Result<(), String> {
    if plan.chain.is_in_vmctx() && !has_vmctx(func, plan) {
        return Err("the chain is in the vmctx, and this function has no vmctx pointer".into());
    }
    Ok(())
}

fn poll_word_is_reachable(func: &Function, plan: &Plan) -> Result<(), String> {
    if plan.poll_word == Chain::Unused {
        return Err(
            "with this chain the poll word needs a place of its own: give it one with \
                    `Config::poll_word`, or the tool's `--poll-word`"
                .into(),
        );
    } else if plan.poll_word.is_in_vmctx() && !has_vmctx(func, plan) {
        return Err("the poll word is in the vmctx, and this function has no vmctx pointer".into());
    }
    chain_is_reachable(func, plan)
}

fn has_vmctx(func: &Function, plan: &Plan) -> bool {
    (func.special_param(ArgumentPurpose::VMContext))
        .is_some_and(|vmctx| func.dfg.value_type(vmctx) == plan.target.pointer)
}
