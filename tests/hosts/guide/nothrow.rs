//! "Functions that cannot throw".

use cranelift_sjlj::codegen::ir::Function;
use cranelift_sjlj::jit::JITModule;
use cranelift_sjlj::module::FuncId;
use cranelift_sjlj::{Model, SjljModule};

use super::front_end::{
    check_guard, import, install, jit, link, words, write, write_fail, write_guard,
};

cases![a_callee_that_comes_first, a_whole_call_graph, an_import];

fn write_increment(module: &mut SjljModule<JITModule>) -> (FuncId, Function) {
    let signature = words(module, 1, 1);
    write(module, "increment", signature, |f| {
        let result = f.add(f.params[0], 1);
        f.return_(&[result])
    })
}

/// Runs a guard of something that increments, and gives the module's number of contexts.
fn contexts_after_running(module: &mut SjljModule<JITModule>, id: FuncId) -> usize {
    // SAFETY: this is its signature.
    let guard: extern "C" fn(u64) -> u64 = unsafe { link(module, id) };
    assert_eq!(guard(41), 42);
    module.stats().contexts
}

fn a_callee_that_comes_first(model: Model) {
    for (callee_is_first, contexts) in [(true, 0), (false, 1)] {
        let module = &mut jit(model, &[]);
        let callee = write_increment(module);
        let guard = write_guard(module, "guard", callee.0);
        let (id, mut functions) = (guard.0, [guard, callee]);
        if callee_is_first {
            functions.reverse();
        }
        for function in functions {
            install(module, function);
        }
        assert_eq!(contexts_after_running(module, id), contexts);
    }
}

fn a_whole_call_graph(model: Model) {
    let module = &mut jit(model, &[]);
    let (increment, fail) = (write_increment(module), write_fail(module));
    let quiet = write_guard(module, "quiet", increment.0);
    let needed = write_guard(module, "needed", fail.0);
    let functions = [quiet, needed, increment, fail];
    let found = module.infer_nothrow(functions.iter().map(|(id, function)| (*id, function)));
    let [quiet, needed, increment, _] = functions.map(|function| install(module, function));
    assert_eq!(found, [quiet, increment]);
    assert_eq!(contexts_after_running(module, quiet), 1);
    check_guard(module, needed);
}

fn an_import(model: Model) {
    extern "C" fn increment(number: u64) -> u64 {
        number + 1
    }
    for (is_promised, contexts) in [(true, 0), (false, 1)] {
        let module = &mut jit(model, &[("increment", increment as _)]);
        let callee = import(module, "increment", 1, 1);
        if is_promised {
            module.assume_nothrow(callee);
        }
        let guard = write_guard(module, "guard", callee);
        let guard = install(module, guard);
        assert_eq!(contexts_after_running(module, guard), contexts);
    }
}
