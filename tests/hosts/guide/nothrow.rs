//! "Functions that cannot throw".

use cranelift_sjlj::builder::Clause;
use cranelift_sjlj::jit::JITModule;
use cranelift_sjlj::runtime::{Exception, helpers};
use cranelift_sjlj::{Model, SjljModule};

use super::front_end::{
    check_guard, events, import, install, jit, link, words, write, write_fail, write_guard,
};

cases![
    a_callee_that_comes_first,
    a_whole_call_graph,
    an_import,
    a_chain_with_cleanups,
    helpers_are_told_apart
];

// The guide begins.
use cranelift_sjlj::AnyModule;
use cranelift_sjlj::codegen::{Context, ir::Function};
use cranelift_sjlj::module::{FuncId, ModuleResult};

/// `imports` are the functions of the language's runtime, of which only those in `helpers!` throw.
fn define_program(
    module: &mut dyn AnyModule,
    imports: &[FuncId],
    functions: Vec<(FuncId, Function)>,
) -> ModuleResult<()> {
    for &import in imports {
        if !module.is_helper(import) {
            module.assume_nothrow(import);
        }
    }
    let bodies = Vec::from_iter(functions.iter().map(|(id, func)| (*id, func)));
    module.infer_nothrow(bodies);
    for (id, func) in functions {
        module.define_function(id, &mut Context::for_function(func))?;
    }
    Ok(())
}
// The guide ends.

helpers! {
    // A parameter may hide the function's name.
    fn halve(halve: u64) -> Result<u64, Exception> {
        halve.is_multiple_of(2).then_some(halve / 2).ok_or(Exception::new(1, [7, 0]))
    }
}

/// Ten functions that each defer a note and call the one before, under a `finally`. The first calls `innermost`.
fn run_chain(model: Model, innermost: &str, argument: u64) -> (usize, Result<u64, Exception>) {
    extern "C" fn same(number: u64) -> u64 {
        number
    }
    let module = &mut jit(model, &[("halve", halve as _), ("same", same as _)]);
    let imports @ [note, mut callee] = [
        import(module, "note", 1, 0),
        import(module, innermost, 1, 1),
    ];
    let (mut functions, signature) = (Vec::new(), words(module, 1, 1));
    for depth in 0..10 {
        functions.push(write(
            module,
            &format!("f{depth}"),
            signature.clone(),
            |f| {
                let (note, depth) = (f.callee(note), f.int(depth));
                f.begin_try(&[Clause::Finally])?;
                (f.scopes).defer(&mut f.b, move |s, b| s.call(b, note, &[depth]).map(drop))?;
                let results = f.call(callee, &[f.params[0]])?;
                f.return_(&results)?;
                f.begin_finally()?;
                f.end_try()
            },
        ));
        callee = functions[functions.len() - 1].0;
    }
    functions.reverse();
    define_program(module, &imports, functions).unwrap();
    // SAFETY: this is its signature.
    let outermost: extern "C" fn(u64) -> u64 = unsafe { link(module, callee) };
    let result = crate::frames::catch(|| outermost(argument));
    assert_eq!(events(), Vec::from_iter(0..10));
    (module.stats().contexts, result)
}

fn a_chain_with_cleanups(model: Model) {
    assert_eq!(run_chain(model, "same", 3), (0, Ok(3)));
    assert_eq!(
        run_chain(model, "halve", 3),
        (10, Err(Exception::new(1, [7, 0])))
    );
}

fn helpers_are_told_apart(model: Model) {
    let module = &mut jit(model, &[("renamed", halve as _)]);
    let helper = import(module, "renamed", 1, 1);
    module.assume_nothrow(helper);
    let guard = write_guard(module, "guard", helper);
    install(module, guard);
    let error = module.finalize_definitions().unwrap_err().to_string();
    assert!(
        error.contains("renamed: it was made by `helpers!`"),
        "{error}"
    );
}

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
