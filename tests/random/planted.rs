//! Shows that the programs and the oracle notice bugs. Either lowered IR is damaged as a faulty
//! lowering would leave it, and compiled by a plain `JITModule`, or the real lowering and runtime
//! are misled.

use std::mem::{offset_of, transmute};

use anyhow::{Context as _, Result, bail};
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::codegen::ir::{
    ExceptionTableData, ExceptionTableItem, ExternalName, Function, GlobalValueData, Inst,
    InstructionData, UserExternalName,
};
use cranelift_sjlj::codegen::settings::OptLevel;
use cranelift_sjlj::jit::{JITBuilder, JITModule};
use cranelift_sjlj::module::{FuncOrDataId, Linkage, Module, ModuleReloc, default_libcall_names};
use cranelift_sjlj::runtime::{Exception, abi::DirectContext, jit::Code};
use cranelift_sjlj::{Compiler, Config, Model};
use libtest_mimic::Trial;

use crate::alone::lone_trial;
use crate::case::{Case, Starter};
use crate::generate::{self, Chain, Helper, name_of};
use crate::host::{self, collector, shadow};
use crate::listing::{self, Lowered, insts};
use crate::seeds;
use crate::support::{Need, trial};

/// The search gives up after this many. It usually ends within the first hundred.
const MOST_PROGRAMS: u64 = 3000;

#[derive(Clone, Copy, PartialEq)]
enum Bug {
    OptimiserRunsLast,
    LostSpill,
    LostCallSite,
    LostUnlink,
    LostStackMaps,
}

/// Changes a case, and says whether that could matter.
type Deception = fn(&mut Case) -> bool;

pub fn trials() -> impl Iterator<Item = Trial> {
    let bugs = [
        ("optimiser_runs_last", Bug::OptimiserRunsLast),
        ("lost_spill", Bug::LostSpill),
        ("lost_call_site", Bug::LostCallSite),
        ("lost_unlink", Bug::LostUnlink),
        ("lost_stack_maps", Bug::LostStackMaps),
    ];
    let deceptions: [(_, Deception); _] = [
        ("unseen_change_of_chain", hide_swaps),
        ("inherited_context", leave_contexts_open),
        ("frame_above_the_catchers_slots", raise_frame),
    ];
    let name = |name| format!("planted::{name}");
    // A plain module has no unwind tables, which a throw needs while another test has walk-model code.
    let bugs = bugs.map(|(bug_name, bug)| lone_trial(name(bug_name), move || find(bug)));
    let deceptions = deceptions.map(|(bug_name, deceive)| {
        trial(name(bug_name), &[Need::Unix], move || {
            find_deceived(deceive)
        })
    });
    bugs.into_iter().chain(deceptions)
}

/// Finds a program that is right until it is changed.
fn find_deceived(deceive: Deception) -> Result<()> {
    for seed in 0..MOST_PROGRAMS {
        let mut case = seeds::case(seed)?;
        if !deceive(&mut case) {
            continue;
        }
        let mut noticed = false;
        case.with_code(Model::Direct, OptLevel::Speed, case.nothrow, |start| {
            // SAFETY: the code is this case's.
            noticed = unsafe { case.compare(start) }.is_err();
            Ok(())
        })?;
        if noticed {
            let honest = seeds::case(seed)?;
            let honest = honest.check(&honest.ways());
            return honest.with_context(|| format!("seed {seed} fails with no bug"));
        }
    }
    bail!("no program noticed the bug")
}

/// Calls `sjlj_swap_chain` by a name that the lowering does not know.
fn hide_swaps(case: &mut Case) -> bool {
    let swap = ExternalName::testcase(Helper::SwapChain.name());
    let functions = case.program.to_compile.iter_mut();
    let callees = functions.flat_map(|function| function.dfg.ext_funcs.values_mut());
    let hidden = callees
        .filter(|callee| callee.name == swap)
        .map(|callee| callee.name = ExternalName::testcase(host::SWAP_IN_DISGUISE));
    hidden.count() > 0 && case.dialect.has_thread_chain()
}

/// Inlines tables that lack their closing `context`.
fn leave_contexts_open(case: &mut Case) -> bool {
    let features = case.dialect.features;
    let mut functions = case.program.functions.clone();
    for function in &mut functions {
        for table in function.dfg.exception_tables.values_mut() {
            let mut items = Vec::from_iter(table.items());
            items.pop_if(|item| matches!(item, ExceptionTableItem::Context(_)));
            *table = ExceptionTableData::new(table.signature(), *table.normal_return(), items);
        }
    }
    generate::inline(&mut functions);
    case.program.to_compile = functions;
    // These functions have no stack maps.
    features.inlines && case.dialect.has_matcher && !features.collects
}

fn raise_frame(case: &mut Case) -> bool {
    extern "C" fn trim_one_word_more(_: &Exception, frame: *const u8) {
        shadow::trim(frame.wrapping_add(8));
    }
    case.jump_hook = trim_one_word_more;
    case.dialect.features.shadow_stack
}

/// Finds a program that is right without the bug and wrong with it.
fn find(bug: Bug) -> Result<()> {
    for seed in 0..MOST_PROGRAMS {
        let mut case = seeds::case(seed)?;
        // Without them, a plain module refuses tail calls.
        case.dialect.features.frame_pointers = true;
        // Thread-local storage, stubs and helpers are more than a plain module can link.
        if case.dialect.chain == Chain::ThreadLocal
            || bug == Bug::LostStackMaps && !case.dialect.features.collects
        {
            continue;
        }
        let lowered = listing::lower(&case)?;
        let has_stub = |f: &Lowered| {
            ["%sjlj_setjmp", "%sjlj_jump", "%sjlj_enter"]
                .iter()
                .any(|stub| f.listing.ir.contains(stub))
        };
        if lowered.iter().any(|f| f.has_helpers || has_stub(f)) {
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
    let code = match case.dialect.chain {
        Chain::Global => Code::JumpingOnGlobalChain,
        _ => Code::Jumping,
    };
    builder.symbol_lookup_fn(Box::new(move |name| code.symbol(name)));
    builder.symbols(host::symbols());
    let mut module = JITModule::new(builder);
    let compiler = Compiler::new(module.isa(), Config::default())?;
    let mut ids = Vec::new();
    for Lowered { function, .. } in lowered {
        ids.push(module.declare_function(
            &name_of(function),
            Linkage::Local,
            &function.signature,
        )?);
    }
    let mut layouts = Vec::new();
    for (&id, lowered) in ids.iter().zip(lowered) {
        let mut function = lowered.function.clone();
        let lost = bug.and_then(|bug| lost_store(lowered, bug));
        for inst in lost.into_iter().chain(return_markers(&lowered.function)) {
            function.layout.remove_inst(inst);
        }
        declare_imports(&mut module, &mut function)?;
        let mut context = Context::for_function(function);
        (context.compile(module.isa(), &mut Default::default())).map_err(|error| error.inner)?;
        let compiled = context.compiled_code().context("no code")?;
        let relocations = (compiled.buffer.relocs().iter())
            .map(|relocation| ModuleReloc::from_mach_reloc(relocation, &context.func, id));
        let code = compiler.code_with_landing(&context).context("no landing")?;
        module.define_function_bytes(id, 64, &code, &Vec::from_iter(relocations))?;
        let mut layout = collector::Layout::of(compiled);
        if bug == Some(Bug::LostStackMaps) && lowered.context.is_some() {
            layout.forget_safepoints();
        }
        layouts.push((id, layout));
    }
    module.finalize_definitions()?;
    collector::install(ids[0], layouts, |id| module.get_finalized_function(id));
    // SAFETY: a case's first function is its starter, and nothing uses the code once it is freed.
    unsafe {
        let start = transmute::<*const u8, Starter>(module.get_finalized_function(ids[0]));
        let verdict = case.compare(start);
        module.free_memory();
        Ok(verdict)
    }
}

/// The one store in the function that the bug leaves out.
fn lost_store(f: &Lowered, bug: Bug) -> Option<Inst> {
    let is_at = |inst, field| f.offset_in(f.context, inst) == Some(field);
    let candidates = f.stores().filter(|&(store, value)| match bug {
        Bug::OptimiserRunsLast | Bug::LostStackMaps => false,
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
