//! What one more line or module costs a process that has had many, in bytes allocated.

use anyhow::{Result, ensure};
use cranelift_sjlj::codegen::cursor::{Cursor, FuncCursor};
use cranelift_sjlj::codegen::ir::{ExceptionTableData, ExceptionTableItem, InstBuilder, Signature};
use cranelift_sjlj::codegen::{Context, settings};
use cranelift_sjlj::jit::{JITBuilder, JITModule};
use cranelift_sjlj::module::{Linkage, Module, default_libcall_names};
use cranelift_sjlj::{Compiler, Config, SjljModule};
use libtest_mimic::Trial;

use crate::allocations::{ALLOCATED, FREED};

pub fn trials() -> [Trial; 2] {
    // They share the process's tables, so they take turns.
    [
        Trial::test("long_lived::repl_and_server", || {
            freed_modules_leave_nothing()?;
            Ok(failed_lines_cost_later_ones_nothing()?)
        }),
        Trial::test("long_lived::context", || {
            Ok(a_context_that_is_used_again_does_not_grow()?)
        }),
    ]
}

fn module() -> Result<SjljModule<JITModule>> {
    let builder = JITBuilder::with_flags(&[("enable_verifier", "false")], default_libcall_names())?;
    Ok(SjljModule::jit(
        builder,
        Config::default().backtraces(true),
    )?)
}

/// Defines a function that calls `callee` in a try. Returns whether it links, and what linking allocated.
fn line(module: &mut SjljModule<JITModule>, name: &str, callee: &str) -> Result<(bool, usize)> {
    let convention = module.isa().default_call_conv();
    let text = format!(
        "function %{name}() {convention} {{
            sig0 = () {convention}
            fn0 = %{callee} sig0
        block0:
            try_call fn0(), sig0, block1, [ tag1: block1 ]
        block1:
            return
        }}"
    );
    let function = cranelift_reader::parse_functions(&text)?.remove(0);
    let id = module.declare_function(name, Linkage::Local, &function.signature)?;
    module.define_function(id, &mut Context::for_function(function))?;
    let before = ALLOCATED.get();
    let links = module.finalize_definitions().is_ok();
    Ok((links, ALLOCATED.get() - before))
}

/// Some lines name a missing symbol, and some the line before them, which has failed.
fn failed_lines_cost_later_ones_nothing() -> Result<()> {
    let (mut module, mut costs) = (module()?, Vec::new());
    for n in 0..400 {
        let callee = match n % 2 {
            0 => format!("typo{n}"),
            _ => format!("line{}", n.max(2) - 2),
        };
        let (links, bytes) = line(&mut module, &format!("line{n}"), &callee)?;
        ensure!(!links, "line {n} links");
        costs.push(bytes);
    }
    // The median leaves out the lines at which a table grows.
    let [early, late] = [50, 350].map(|first| *costs[first..][..50].select_nth_unstable(25).1);
    ensure!(
        late <= early + early / 4,
        "a line goes from {early} to {late} bytes"
    );
    Ok(())
}

fn a_context_that_is_used_again_does_not_grow() -> Result<()> {
    let flags = settings::Flags::new(settings::builder());
    let isa = cranelift_native::builder()
        .map_err(anyhow::Error::msg)?
        .finish(flags)?;
    let (compiler, mut context) = (Compiler::new(&*isa, Config::default())?, Context::new());
    let mut tables = Vec::new();
    for _ in 0..3 {
        context.clear();
        let mut pos = FuncCursor::new(&mut context.func);
        let [entry, next] = [(); 2].map(|()| pos.func.dfg.make_block());
        let signature = pos
            .func
            .import_signature(Signature::new(isa.default_call_conv()));
        let [normal, handler] = [(); 2].map(|()| pos.func.dfg.block_call(next, &[]));
        let table =
            ExceptionTableData::new(signature, normal, [ExceptionTableItem::Default(handler)]);
        let table = pos.func.dfg.exception_tables.push(table);
        pos.insert_block(entry);
        let callee = pos.ins().iconst(isa.pointer_type(), 8);
        pos.ins().try_call_indirect(callee, &[], table);
        pos.insert_block(next);
        pos.ins().return_(&[]);
        compiler.compile(&mut context)?;
        tables.push(context.func.dfg.exception_tables.len());
    }
    ensure!(
        tables == [tables[0]; 3],
        "it has {tables:?} exception tables"
    );
    Ok(())
}

fn freed_modules_leave_nothing() -> Result<()> {
    let in_use_after = |count| {
        for _ in 0..count {
            let mut module = module()?;
            ensure!(line(&mut module, "f", "abort")?.0 && !line(&mut module, "g", "typo")?.0);
            // SAFETY: nothing of it has run.
            unsafe { module.free_memory() };
        }
        Ok(ALLOCATED.get().wrapping_sub(FREED.get()))
    };
    let (early, late) = (in_use_after(10)?, in_use_after(200)?);
    ensure!(late == early, "{early} bytes in use become {late}");
    Ok(())
}
