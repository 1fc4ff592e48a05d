//! "Cleanups for owned values", on a heap that notices a leak and a second release.

use std::cell::{Cell, RefCell};

use cranelift_sjlj::Model;
use cranelift_sjlj::builder::Clause;
use cranelift_sjlj::codegen::ir::ExceptionTag;
use cranelift_sjlj::runtime::Exception;

use super::front_end::{Writer, Written, define, events, import, jit, link, note};
use crate::frames::{catch, throw, throwing};

cases![
    a_failure_at_any_call_frees_everything,
    a_variable_frees_each_of_its_values,
    a_variable_may_outlive_its_branch_and_its_loop,
    a_catch_frees_what_it_keeps,
    a_finally_frees_what_it_displaces,
    a_result_is_released_whichever_temporaries_throw
];

// The guide begins.
use cranelift_sjlj::builder::{Cleanup, Leaving, ScopeError, Scopes};
use cranelift_sjlj::codegen::ir::{FuncRef, InstBuilder, MemFlagsData, Value, types::I64};
use cranelift_sjlj::frontend::{FunctionBuilder, Variable};

/// Takes one from the count in an object's first word, and frees the object at zero.
fn release(b: &mut FunctionBuilder, free: FuncRef, object: Value) {
    let [last, next] = [(); 2].map(|()| b.create_block());
    let count = b.ins().load(I64, MemFlagsData::trusted(), object, 0);
    let count = b.ins().iadd_imm_s(count, -1);
    b.ins().store(MemFlagsData::trusted(), count, object, 0);
    b.ins().brif(count, next, &[], last, &[]);
    b.seal_block(last);
    b.switch_to_block(last);
    b.ins().call(free, &[object]); // A plain call will do, after `assume_nothrow`.
    b.ins().jump(next, &[]);
    b.seal_block(next);
    b.switch_to_block(next);
}

/// Makes the innermost scope the owner of `object`.
fn own(
    scopes: &mut Scopes,
    b: &mut FunctionBuilder,
    free: FuncRef,
    object: Value,
) -> Result<Cleanup, ScopeError> {
    scopes.defer(b, move |_, b| {
        release(b, free, object);
        Ok(())
    })
}

/// { let first = make(); let second = make(); make(); return first; }
fn body(
    scopes: &mut Scopes,
    b: &mut FunctionBuilder,
    [make, free]: [FuncRef; 2],
) -> Result<(), ScopeError> {
    scopes.begin_scope(b)?;
    let first = scopes.call(b, make, &[])?[0];
    let first_is_owned = own(scopes, b, free, first)?;
    let second = scopes.call(b, make, &[])?[0]; // If this throws, `first` is released.
    own(scopes, b, free, second)?;
    let unused = scopes.call(b, make, &[])?[0]; // If this throws, both are.
    release(b, free, unused);

    scopes.cancel(b, first_is_owned)?; // It moves to the caller.
    scopes.return_(b, &[first])?; // Releases `second`.
    scopes.end_scope(b)
}
// The guide ends.

// The guide begins.
/// var name = object;
fn declare(
    scopes: &mut Scopes,
    b: &mut FunctionBuilder,
    free: FuncRef,
    object: Value,
) -> Result<Variable, ScopeError> {
    let variable = b.declare_var(I64);
    b.def_var(variable, object);
    scopes.defer(b, move |_, b| {
        let latest = b.use_var(variable);
        release(b, free, latest);
        Ok(())
    })?;
    Ok(variable)
}

/// name = object;
fn assign(b: &mut FunctionBuilder, free: FuncRef, variable: Variable, object: Value) {
    let old = b.use_var(variable);
    b.def_var(variable, object); // First, so that a release that throws is not repeated.
    release(b, free, old);
}
// The guide ends.

// The guide begins.
/// catch Error(error) { log(); throw; }
fn catch_and_log(
    scopes: &mut Scopes,
    b: &mut FunctionBuilder,
    [log, free]: [FuncRef; 2],
) -> Result<(), ScopeError> {
    let [error, _] = scopes.begin_catch(b)?.payload;
    let error_is_owned = own(scopes, b, free, error)?;
    scopes.call(b, log, &[])?; // If this throws, `error` is released.
    scopes.cancel(b, error_is_owned)?; // It moves into the rethrow.
    scopes.rethrow(b)
}
// The guide ends.

// The guide begins.
/// `discard(tag, word)` releases the object of an exception, if the tag is one of the language's.
fn begin_function(scopes: &mut Scopes, [free, discard]: [FuncRef; 2]) {
    scopes.on_displaced(move |_, b, old, _new| {
        match old {
            Leaving::Return(results) | Leaving::End(results) => release(b, free, results[0]),
            Leaving::Throw(caught) => {
                let tag = b.ins().uextend(I64, caught.tag);
                b.ins().call(discard, &[tag, caught.payload[0]]);
            }
            _ => {} // This language's jumps carry no objects.
        }
        Ok(())
    });
}
// The guide ends.

// The guide begins.
/// combine(make(), make()), where `destroy` may throw.
fn combine_two(
    scopes: &mut Scopes,
    b: &mut FunctionBuilder,
    [make, combine, destroy]: [FuncRef; 3],
) -> Result<Value, ScopeError> {
    scopes.begin_scope(b)?;
    let mut args = Vec::new();
    for _ in 0..2 {
        let made = scopes.call(b, make, &[])?[0];
        scopes.defer(b, move |s, b| s.call(b, destroy, &[made]).map(drop))?;
        args.push(made);
    }
    let results = scopes.call(b, combine, &args)?;
    let result = scopes.yield_(b, &results)?[0];
    scopes.end_scope(b)?;
    Ok(result)
}
// The guide ends.

// The guide begins.
use cranelift_sjlj::builder::Owner;

/// var name = object; anywhere in a function that began with `begin_scope` and `let function = scopes.owner(b)?`.
fn set_local(
    scopes: &mut Scopes,
    b: &mut FunctionBuilder,
    (function, free): (Owner, FuncRef),
    variable: Variable,
    object: Value,
) -> Result<Cleanup, ScopeError> {
    scopes.defer_in(b, function, variable, object, move |_, b, held| {
        release(b, free, held);
        Ok(())
    })
}
// The guide ends.

const ERROR: u32 = 1;

#[repr(C)]
struct Object {
    count: Cell<i64>,
    /// From 1, in the order of their making.
    number: u64,
}

thread_local! {
    static HEAP: RefCell<Vec<&'static Object>> = const { RefCell::new(Vec::new()) };
    /// The numbers of the objects that `make` throws.
    static THROWN: Cell<&'static [u64]> = const { Cell::new(&[]) };
}

extern "C" fn make() -> &'static Object {
    let object = HEAP.with_borrow_mut(|heap| {
        let (count, number) = (Cell::new(1), heap.len() as u64 + 1);
        heap.push(Box::leak(Box::new(Object { count, number })));
        heap[heap.len() - 1]
    });
    throwing(|| match THROWN.get().contains(&object.number) {
        true => Err(Exception::new(ERROR, [&raw const *object as usize, 0])),
        false => Ok(object),
    })
}

extern "C" fn free(object: &Object) {
    note(object.number);
}

extern "C" fn discard(tag: u64, object: &Object) {
    if tag == u64::from(ERROR) && object.count.replace(object.count.get() - 1) == 1 {
        free(object);
    }
}

/// The objects that are thrown, the one that the function gives up, and those that it frees.
type Run = (&'static [u64], u64, &'static [u64]);

/// `write` gets `make`, `free` and `discard`.
fn check(model: Model, runs: &[Run], write: impl FnOnce(&mut Writer, [FuncRef; 3]) -> Written) {
    let helpers = [
        ("make", make as *const u8),
        ("free", free as _),
        ("discard", discard as _),
    ];
    let module = &mut jit(model, &helpers);
    let helpers = [("make", 0, 1), ("free", 1, 0), ("discard", 2, 0)]
        .map(|(name, params, results)| import(module, name, params, results));
    let id = define(module, "main", 0, |f| {
        let helpers @ [make, ..] = helpers.map(|id| f.callee(id));
        write(f, helpers)?;
        f.scopes.check(f.b.func, |callee| callee != make)
    });
    // SAFETY: this is its signature.
    let main: extern "C" fn() -> usize = unsafe { link(module, id) };
    for &(thrown, kept, freed) in runs {
        THROWN.set(thrown);
        let address = catch(|| main()).unwrap_or_else(|exception| exception.payload[0]);
        assert_eq!(events(), freed, "when {thrown:?} are thrown");
        for object in HEAP.take() {
            let is_kept = object.number == kept;
            assert_eq!(&raw const *object as usize == address, is_kept);
            assert_eq!(object.count.get(), i64::from(is_kept));
        }
    }
}

fn a_failure_at_any_call_frees_everything(model: Model) {
    let runs: [Run; 4] = [
        (&[], 1, &[3, 2]),
        (&[1], 1, &[]),
        (&[2], 2, &[1]),
        (&[3], 3, &[2, 1]),
    ];
    check(model, &runs, |f, [make, free, _]| {
        body(&mut f.scopes, &mut f.b, [make, free])
    });
}

/// { var x = make(); x = make(); return make(); }
fn a_variable_frees_each_of_its_values(model: Model) {
    let runs: [Run; 3] = [(&[], 3, &[1, 2]), (&[2], 2, &[1]), (&[3], 3, &[1, 2])];
    check(model, &runs, |Writer { scopes, b, .. }, [make, free, _]| {
        scopes.begin_scope(b)?;
        let object = scopes.call(b, make, &[])?[0];
        let variable = declare(scopes, b, free, object)?;
        let object = scopes.call(b, make, &[])?[0];
        assign(b, free, variable, object);
        let results = scopes.call(b, make, &[])?;
        scopes.return_(b, &results)?;
        scopes.end_scope(b)
    });
}

/// for i in 0..3 { make(); if i != 1 { x = make(); } } if false { y = make(); } z = make();
/// y = move z; z = make(); return z;
fn a_variable_may_outlive_its_branch_and_its_loop(model: Model) {
    let runs: [Run; 5] = [
        (&[], 7, &[1, 3, 4, 2, 6, 5]),
        (&[1], 1, &[]),
        (&[3], 3, &[1, 2]),
        (&[5], 5, &[1, 3, 4, 2]),
        (&[6], 6, &[1, 3, 4, 2, 5]),
    ];
    check(model, &runs, |Writer { scopes, b, .. }, [make, free, _]| {
        let [x, y, z] = [(); 3].map(|()| b.declare_var(I64));
        let [top, sets, next, after, never, end] = [(); 6].map(|()| b.create_block());
        scopes.begin_scope(b)?;
        let function = (scopes.owner(b)?, free);
        let (round, zero) = (b.append_block_param(top, I64), b.ins().iconst(I64, 0));
        b.ins().jump(top, &[zero.into()]);

        // This call comes before any variable, and from the second round on it must release one.
        b.switch_to_block(top);
        let unused = scopes.call(b, make, &[])?[0];
        release(b, free, unused);
        let is_odd = b.ins().band_imm_u(round, 1);
        b.ins().brif(is_odd, next, &[], sets, &[]);
        b.switch_to_block(sets);
        scopes.begin_scope(b)?;
        let object = scopes.call(b, make, &[])?[0];
        set_local(scopes, b, function, x, object)?;
        scopes.end_scope(b)?;
        b.ins().jump(next, &[]);
        b.switch_to_block(next);
        let round = b.ins().iadd_imm_s(round, 1);
        let left = b.ins().iadd_imm_s(round, -3);
        b.ins().brif(left, top, &[round.into()], after, &[]);

        b.switch_to_block(after);
        b.ins().brif(left, never, &[], end, &[]);
        b.switch_to_block(never);
        let object = scopes.call(b, make, &[])?[0];
        set_local(scopes, b, function, y, object)?;
        b.ins().jump(end, &[]);
        b.switch_to_block(end);
        let object = scopes.call(b, make, &[])?[0];
        let moved = set_local(scopes, b, function, z, object)?;
        scopes.cancel(b, moved)?;
        scopes.assign(b, y, object)?;
        let object = scopes.call(b, make, &[])?[0];
        scopes.assign(b, z, object)?;
        scopes.cancel(b, moved)?;
        scopes.return_(b, &[object])?;
        scopes.end_scope(b)
    });
}

/// try { return make(); } and the recipe, whose `log` is a `make` that throws.
fn a_catch_frees_what_it_keeps(model: Model) {
    let runs: [Run; 2] = [(&[], 1, &[]), (&[1, 2], 2, &[1])];
    check(model, &runs, |Writer { scopes, b, .. }, [make, free, _]| {
        scopes.begin_try(b, &[Clause::Catch(ExceptionTag::from_u32(ERROR))])?;
        let results = scopes.call(b, make, &[])?;
        scopes.return_(b, &results)?;
        catch_and_log(scopes, b, [make, free])?;
        scopes.end_try(b)
    });
}

/// try { return make(); } finally { return make(); }
fn a_finally_frees_what_it_displaces(model: Model) {
    let runs: [Run; 4] = [
        (&[], 2, &[1]),
        (&[1], 2, &[1]),
        (&[2], 2, &[1]),
        (&[1, 2], 2, &[1]),
    ];
    check(
        model,
        &runs,
        |Writer { scopes, b, .. }, [make, free, discard]| {
            begin_function(scopes, [free, discard]);
            scopes.begin_try(b, &[Clause::Finally])?;
            let results = scopes.call(b, make, &[])?;
            scopes.return_(b, &results)?;
            scopes.begin_finally(b)?;
            let results = scopes.call(b, make, &[])?;
            scopes.return_(b, &results)?;
            scopes.end_try(b)
        },
    );
}

/// The temporaries are 1 and 2, and the result is 3. A release that throws makes a further object to throw.
fn a_result_is_released_whichever_temporaries_throw(model: Model) {
    thread_local!(static FAILING: Cell<u64> = const { Cell::new(0) });
    extern "C" fn destroy(object: &Object) {
        object.count.update(|count| count - 1);
        if FAILING.get() >> object.number & 1 != 0 {
            throw(Exception::new(ERROR, [&raw const *make() as usize, 0]));
        }
    }
    let helpers = [
        ("make", make as *const u8, 0, 1),
        ("combine", make as _, 2, 1),
        ("destroy", destroy as _, 1, 0),
        ("free", free as _, 1, 0),
        ("discard", discard as _, 2, 0),
    ];
    let module = &mut jit(model, &helpers.map(|it| (it.0, it.1)));
    let helpers = helpers.map(|(name, _, params, results)| import(module, name, params, results));
    helpers[3..]
        .iter()
        .for_each(|&id| module.assume_nothrow(id));
    let id = define(module, "main", 0, |f| {
        let [make, combine, destroy, free, discard] = helpers.map(|id| f.callee(id));
        begin_function(&mut f.scopes, [free, discard]);
        let result = combine_two(&mut f.scopes, &mut f.b, [make, combine, destroy])?;
        f.return_(&[result])
    });
    // SAFETY: this is its signature.
    let main: extern "C" fn() -> usize = unsafe { link(module, id) };
    for (failing, thrown) in
        (0..4).flat_map(|it| [&[][..], &[1], &[2], &[3]].map(|list| (it, list)))
    {
        FAILING.set(failing << 1);
        THROWN.set(thrown);
        let address = catch(|| main()).unwrap_or_else(|exception| exception.payload[0]);
        for object in HEAP.take() {
            let is_kept = &raw const *object as usize == address;
            assert_eq!(
                object.count.get(),
                i64::from(is_kept),
                "{failing:b}, {thrown:?}"
            );
        }
    }
}
