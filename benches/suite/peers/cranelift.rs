//! Compiles the generated workloads, in the JIT and to objects.

use anyhow::{Result, ensure};
use cranelift_codegen::isa;
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Module, default_libcall_names};
use cranelift_object::ObjectBuilder;
use cranelift_sjlj::{ChainLocation, Config, Model, SjljModule, Stats, runtime_object};

use super::epilogue::ShorteningMemory;
use super::runner::InProcess;
use super::tables;
use crate::generate::{self, Handling, Offset, Program, function_id};
use crate::workload::{EntryPoint, Workload};

pub fn jit_builder(settings: &[(&str, &str)]) -> Result<JITBuilder> {
    let mut builder = stock_jit_builder(settings)?;
    builder.memory_provider(Box::new(ShorteningMemory::new()));
    Ok(builder)
}

/// One whose code keeps Cranelift's epilogues.
pub fn stock_jit_builder(settings: &[(&str, &str)]) -> Result<JITBuilder> {
    // Verifying changes no code, and is most of the time that a peer takes to load under Valgrind.
    let settings = [&[("enable_verifier", "off")], settings].concat();
    let isa = generate::isa(generate::host()?, &settings)?;
    Ok(JITBuilder::with_isa(isa, default_libcall_names()))
}

pub fn object_builder(target: isa::Builder, settings: &[(&str, &str)]) -> Result<ObjectBuilder> {
    let isa = generate::isa(target, &[&[("is_pic", "true")], settings].concat())?;
    Ok(ObjectBuilder::new(
        isa,
        "workloads",
        default_libcall_names(),
    )?)
}

/// The workloads in the JIT without this crate.
pub fn plain_jit(builder: JITBuilder, handling: Handling, offset: Offset) -> Result<InProcess> {
    let mut module = match handling {
        Handling::Tables => tables::module(builder)?,
        _ => JITModule::new(builder),
    };
    Program::workloads(&mut module, handling)?.define_at(&mut module, offset)?;
    module.finalize_definitions()?;
    let module = &*Box::leak(Box::new(module));
    let mut runner = entry_points(module, |id| module.get_finalized_function(id))?;
    runner.tables = (handling == Handling::Tables).then_some(module);
    Ok(runner)
}

/// The workloads in the JIT through this crate.
pub fn sjlj_jit(
    handling: Handling,
    (model, chain): (Model, ChainLocation),
    offset: Offset,
) -> Result<InProcess> {
    let mut module = SjljModule::jit(
        jit_builder(&[])?,
        Config::default().model(model).chain(chain),
    )?;
    let program = Program::workloads(&mut module, handling)?;
    program.define_at(&mut module, offset)?;
    check_contexts(&program, module.stats())?;
    module.finalize_definitions()?;
    let module = &*Box::leak(Box::new(module));
    entry_points(module, |id| module.get_finalized_function(id))
}

/// The workloads as an object file.
pub fn object(
    target: isa::Builder,
    handling: Handling,
    (model, chain): (Model, ChainLocation),
    offset: Offset,
) -> Result<Vec<u8>> {
    let builder = object_builder(target, &[])?;
    let mut module = SjljModule::object(builder, Config::default().model(model).chain(chain))?;
    let program = Program::workloads(&mut module, handling)?;
    program.define_at(&mut module, offset)?;
    check_contexts(&program, module.stats())?;
    Ok(module.finish()?.emit()?)
}

/// The runtime that the crate emits for the direct model.
pub fn runtime(target: isa::Builder) -> Result<Vec<u8>> {
    let isa = generate::isa(target, &[("is_pic", "true")])?;
    Ok(runtime_object(&*isa, &Config::default())?)
}

/// A try that the compiler had proved needless would make the figures meaningless.
pub fn check_contexts(program: &Program, stats: Stats) -> Result<()> {
    let (wanted, contexts) = (program.functions_with_a_try, stats.contexts);
    ensure!(
        contexts == wanted,
        "{wanted} functions have a try, but {contexts} have a context"
    );
    Ok(())
}

/// `module` is never freed, so the addresses stay good.
fn entry_points(
    module: &'static dyn Module,
    address: impl Fn(FuncId) -> *const u8,
) -> Result<InProcess> {
    let entries = Workload::ALL.into_iter().map(|workload| {
        let code = address(function_id(module, workload.symbol())?);
        // SAFETY: the generator gives every entry point this signature.
        Ok((workload, unsafe {
            std::mem::transmute::<*const u8, EntryPoint>(code)
        }))
    });
    Ok(InProcess {
        entries: entries.collect::<Result<_>>()?,
        tables: None,
    })
}
