//! "Compiling on other threads".

use cranelift_sjlj::Model;
use cranelift_sjlj::codegen::isa::CallConv;
use cranelift_sjlj::module::ModuleReloc;

use super::front_end::{check_guard, install, jit, write_fail, write_guard};

cases![
    threads_share_the_compiler,
    the_module_goes_on_meanwhile,
    unlowered_handlers_are_refused
];

// The guide begins.
use cranelift_sjlj::SjljModule;
use cranelift_sjlj::codegen::{Context, ir::Function, ir::UserFuncName};
use cranelift_sjlj::module::{FuncId, Module};

fn define_in_parallel(
    module: &mut SjljModule<impl Module>,
    functions: Vec<(FuncId, Function)>,
) -> anyhow::Result<()> {
    let compiler = module.compiler();
    let results: Vec<_> = std::thread::scope(|scope| {
        let mut jobs = Vec::new();
        for (id, mut function) in functions {
            function.name = UserFuncName::user(0, id.as_u32());
            let mut ctx = Context::for_function(function);
            jobs.push(scope.spawn(move || (id, compiler.compile(&mut ctx))));
        }
        jobs.into_iter().map(|job| job.join().unwrap()).collect()
    });
    for (id, compiled) in results {
        module.define_compiled(id, compiled?)?;
    }
    Ok(())
}
// The guide ends.

// The guide begins.
use cranelift_sjlj::{Compiled, Error};
use std::thread::{self, JoinHandle};

type Job = JoinHandle<Result<Compiled, Error>>;

/// Starts to compile a function whose IR is complete. The module is free again at once.
fn start(module: &SjljModule<impl Module>, id: FuncId, mut function: Function) -> Job {
    function.name = UserFuncName::user(0, id.as_u32());
    let compiler = module.compiler_snapshot();
    thread::spawn(move || compiler.compile(&mut Context::for_function(function)))
}

fn finish(module: &mut SjljModule<impl Module>, id: FuncId, job: Job) -> anyhow::Result<()> {
    let compiled = job.join().unwrap()?;
    Ok(module.define_compiled(id, compiled)?)
}
// The guide ends.

fn threads_share_the_compiler(model: Model) {
    let module = &mut jit(model, &[]);
    let mut functions = vec![write_fail(module)];
    for name in ["first", "second", "third"] {
        let (callee, _) = functions[functions.len() - 1];
        functions.push(write_guard(module, name, callee));
    }
    let guards: Vec<FuncId> = functions[1..].iter().map(|&(id, _)| id).collect();
    define_in_parallel(module, functions).unwrap();
    guards.into_iter().for_each(|id| check_guard(module, id));
}

fn the_module_goes_on_meanwhile(model: Model) {
    let module = &mut jit(model, &[]);
    let (fail, function) = write_fail(module);
    let mut jobs = vec![(fail, start(module, fail, function))];
    for number in 0..8 {
        let (id, function) = write_guard(module, &format!("guard{number}"), fail);
        if number % 2 == 0 {
            jobs.push((id, start(module, id, function)));
        } else {
            install(module, (id, function));
        }
    }
    for (id, job) in jobs {
        finish(module, id, job).unwrap();
        if id != fail {
            check_guard(module, id);
        }
    }
}

fn unlowered_handlers_are_refused(model: Model) {
    let module = &mut jit(model, &[]);
    let fail = write_fail(module);
    let fail = install(module, fail);
    let (id, function) = write_guard(module, "guard", fail);

    let mut context = Context::for_function(function.clone());
    // By itself, Cranelift refuses a `try_call` in Windows' convention.
    for signature in context.func.dfg.signatures.values_mut() {
        signature.call_conv = CallConv::SystemV;
    }
    context
        .compile(module.isa(), &mut Default::default())
        .unwrap();
    let code = context.compiled_code().unwrap();
    let relocs: Vec<ModuleReloc> = (code.buffer.relocs().iter())
        .map(|reloc| ModuleReloc::from_mach_reloc(reloc, &context.func, id))
        .collect();
    let refused = module.define_function_bytes(id, 16, code.code_buffer(), &relocs);
    let message = refused.unwrap_err().to_string();
    assert!(message.contains("define_compiled"), "{message}");

    define_in_parallel(module, vec![(id, function)]).unwrap();
    check_guard(module, id);
}
