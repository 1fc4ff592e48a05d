//! Shows that the programs and the oracle notice bugs: lowered IR is damaged as a faulty lowering
//! would leave it, and compiled by a plain `JITModule`.

use std::mem::offset_of;

use anyhow::{Context as _, Result, bail};
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::codegen::ir::{
    ExternalName, Function, GlobalValueData, Inst, InstructionData, UserExternalName,
};
use cranelift_sjlj::codegen::settings::OptLevel;
use cranelift_sjlj::jit::{JITBuilder, JITModule};
use cranelift_sjlj::module::{FuncOrDataId, Linkage, Module, default_libcall_names};
use cranelift_sjlj::runtime::{self, abi::DirectContext};
use libtest_mimic::Trial;

use crate::case::Case;
use crate::generate::{Chain, name_of};
use crate::listing::{self, Lowered, insts};
use crate::seeds;
use crate::support::trial;

/// The search gives up after this many. It usually ends within the first hundred.
const MOST_PROGRAMS: u64 = 3000;

#[derive(Clone, Copy, PartialEq)]
enum Bug {
    OptimiserRunsLast,
    LostSpill,
    LostCallSite,
    LostUnlink,
}

pub fn trials() -> impl Iterator<Item = Trial> {
    let bugs = [
        ("optimiser_runs_last", Bug::OptimiserRunsLast),
        ("lost_spill", Bug::LostSpill),
        ("lost_call_site", Bug::LostCallSite),
        ("lost_unlink", Bug::LostUnlink),
    ];
    let trial = |(name, bug)| trial(format!("planted::{name}"), &[], move || find(bug));
    bugs.into_iter().map(trial)
}

/// Finds a program that is right without the bug and wrong with it.
fn find(bug: Bug) -> Result<()> {
    for seed in 0..MOST_PROGRAMS {
        let case = seeds::case(seed)?;
        // Thread-local storage, stubs and helpers are more than a plain module can link.
        if case.dialect.chain == Chain::ThreadLocal {
            continue;
        }
        let lowered = listing::lower(&case)?;
        if lowered
            .iter()
            .any(|f| f.has_helpers || f.listing.ir.contains("%sjlj_setjmp"))
        {
            continue;
        }
        if run(&case, &lowered, Some(bug))?.is_err() {
            return run(&case, &lowered, None)?
                .with_context(|| format!("seed {seed} fails with no bug"));
        }
    }
    bail!("no program noticed the bug")
}

/// The outer error is a failure to compile, and the inner one a disagreement with the oracle.
fn run(case: &Case, lowered: &[Lowered], bug: Option<Bug>) -> Result<Result<()>> {
    let level = if bug == Some(Bug::OptimiserRunsLast) {
        OptLevel::Speed
    } else {
        OptLevel::None
    };
    let mut builder = JITBuilder::with_isa(case.isa(level)?, default_libcall_names());
    builder.symbol_lookup_fn(Box::new(runtime::jit::symbol));
    let mut module = JITModule::new(builder);
    let mut ids = Vec::new();
    for Lowered { function, .. } in lowered {
        ids.push(module.declare_function(
            &name_of(function),
            Linkage::Local,
            &function.signature,
        )?);
    }
    for (&id, lowered) in ids.iter().zip(lowered) {
        let mut function = lowered.function.clone();
        let lost = bug.and_then(|bug| lost_store(lowered, bug));
        for inst in lost.into_iter().chain(return_markers(&lowered.function)) {
            function.layout.remove_inst(inst);
        }
        declare_imports(&mut module, &mut function)?;
        module.define_function(id, &mut Context::for_function(function))?;
    }
    module.finalize_definitions()?;
    // SAFETY: a case's first function is its starter, and nothing uses the code once it is freed.
    unsafe {
        let verdict = case.compare(module.get_finalized_function(ids[0]));
        module.free_memory();
        Ok(verdict)
    }
}

/// The one store in the function that the bug leaves out.
fn lost_store(f: &Lowered, bug: Bug) -> Option<Inst> {
    let is_at = |inst, field| f.offset_in(f.context, inst) == Some(field);
    let candidates = f.stores().filter(|&(store, value)| match bug {
        Bug::OptimiserRunsLast => false,
        Bug::LostSpill => f.offset_in(f.spills, store).is_some(),
        Bug::LostCallSite => is_at(store, offset_of!(DirectContext, call_site)),
        Bug::LostUnlink => f
            .definition(value)
            .is_some_and(|load| is_at(load, offset_of!(DirectContext, previous))),
    });
    candidates.last().map(|(store, _)| store)
}

/// Calls that only tell the real back end which returns to patch.
fn return_markers(function: &Function) -> impl Iterator<Item = Inst> {
    let markers = ["sjlj_return", "sjlj_return_by_jump"].map(ExternalName::testcase);
    insts(function).filter(move |&inst| {
        matches!(
            function.dfg.insts[inst],
            InstructionData::Call { func_ref, .. } if markers.contains(&function.dfg.ext_funcs[func_ref].name)
        )
    })
}

/// Turns each `%name` into the module's own kind of name.
fn declare_imports(module: &mut JITModule, function: &mut Function) -> Result<()> {
    let Function {
        stencil, params, ..
    } = function;
    let mut declare = |name: &mut ExternalName| {
        let text = &name.display(None).to_string()[1..];
        // The JIT needs only an address, so the runtime's variables pass as functions.
        let id = match module.get_name(text) {
            Some(FuncOrDataId::Func(id)) => id,
            _ => module.declare_function(text, Linkage::Import, &module.make_signature())?,
        };
        *name =
            ExternalName::user(params.ensure_user_func_name(UserExternalName::new(0, id.as_u32())));
        anyhow::Ok(())
    };
    for callee in stencil.dfg.ext_funcs.values_mut() {
        declare(&mut callee.name)?;
    }
    for global in stencil.global_values.values_mut() {
        if let GlobalValueData::Symbol { name, .. } = global {
            declare(name)?;
        }
    }
    Ok(())
}
