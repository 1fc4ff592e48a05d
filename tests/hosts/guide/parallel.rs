//! "Adopt the module", for front ends that compile functions themselves.

use cranelift_sjlj::Model;
use cranelift_sjlj::codegen::isa::CallConv;
use cranelift_sjlj::module::ModuleReloc;

use super::front_end::{check_guard, install, jit, write_fail, write_guard};

cases![threads_share_the_compiler, unlowered_handlers_are_refused];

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
            let mut context = Context::for_function(function);
            jobs.push(scope.spawn(move || (id, compiler.compile(&mut context))));
        }
        jobs.into_iter().map(|job| job.join().unwrap()).collect()
    });
    for (id, compiled) in results {
        module.define_compiled(id, compiled?)?;
    }
    Ok(())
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
