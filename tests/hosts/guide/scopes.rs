//! "Try, catch and finally".

use std::cell::Cell;

use cranelift_sjlj::Model;
use cranelift_sjlj::runtime::Exception;

use super::front_end::{define, events, import, jit, link, note};
use crate::frames::{ONE, TWO, catch, throwing};

cases![
    a_throw_has_its_tag_and_payload,
    every_way_out_runs_the_finally
];

// The guide begins.
use cranelift_sjlj::builder::{ScopeError, Scopes};
use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{ExceptionTag, InstBuilder, Value};
use cranelift_sjlj::frontend::FunctionBuilder;

/// throw Class(object);
fn throw(
    scopes: &mut Scopes,
    b: &mut FunctionBuilder,
    class: ExceptionTag, // Such as `ExceptionTag::from_u32(1)`.
    object: Value,
) -> Result<(), ScopeError> {
    let tag = b.ins().iconst(I32, i64::from(class.as_u32()));
    let unused = b.ins().iconst(I64, 0);
    scopes.throw(b, tag, [object, unused])
}
// The guide ends.

fn a_throw_has_its_tag_and_payload(model: Model) {
    let module = &mut jit(model, &[]);
    let id = define(module, "main", 1, |f| {
        let class = ExceptionTag::from_u32(5);
        throw(&mut f.scopes, &mut f.b, class, f.params[0])
    });
    // SAFETY: this is its signature.
    let main: extern "C" fn(u64) -> u64 = unsafe { link(module, id) };
    assert_eq!(catch(|| main(42)), Err(Exception::new(5, [42, 0])));
}

// The guide begins.
use cranelift_sjlj::builder::{Clause, Label};
use cranelift_sjlj::codegen::ir::FuncRef;

/// try { step(); } catch Done { break; } catch (...) { log(); throw; } finally { unlock(); }
fn loop_body(
    scopes: &mut Scopes,
    b: &mut FunctionBuilder,
    [step, log, unlock]: [FuncRef; 3],
    done: ExceptionTag,
    loop_exit: Label, // From `scopes.label(block)`, called where the loop begins.
) -> Result<(), ScopeError> {
    scopes.begin_try(b, &[Clause::Catch(done), Clause::CatchAll, Clause::Finally])?;
    scopes.call(b, step, &[])?;

    scopes.begin_catch(b)?; // Returns the tag and the payload.
    scopes.jump(b, loop_exit, &[])?; // Runs the finally first.

    scopes.begin_catch(b)?;
    scopes.call(b, log, &[])?;
    scopes.rethrow(b)?;

    scopes.begin_finally(b)?;
    scopes.call(b, unlock, &[])?;
    scopes.end_try(b)
}
// The guide ends.

const STEP: u64 = 1;
const LOG: u64 = 2;
const UNLOCK: u64 = 3;

// The steps that succeed, and what the next one throws.
thread_local!(static PLAN: Cell<(u32, Exception)> = const { Cell::new((0, ONE)) });

extern "C" fn step() {
    note(STEP);
    throwing(|| {
        let (steps, exception) = PLAN.get();
        PLAN.set((steps.checked_sub(1).ok_or(exception)?, exception));
        Ok(())
    })
}

extern "C" fn log() {
    note(LOG);
}

extern "C" fn unlock() {
    note(UNLOCK);
}

fn every_way_out_runs_the_finally(model: Model) {
    let helpers = [
        ("step", step as *const u8),
        ("log", log as _),
        ("unlock", unlock as _),
    ];
    let module = &mut jit(model, &helpers);
    let helpers = helpers.map(|(name, _)| import(module, name, 0, 0));
    // loop { the recipe } return 42;
    let id = define(module, "main", 0, |f| {
        let (header, exit) = (f.b.create_block(), f.b.create_block());
        let (helpers, loop_exit) = (helpers.map(|id| f.callee(id)), f.scopes.label(exit));
        f.b.ins().jump(header, &[]);
        f.b.switch_to_block(header);
        let done = ExceptionTag::from_u32(ONE.tag);
        loop_body(&mut f.scopes, &mut f.b, helpers, done, loop_exit)?;
        f.b.ins().jump(header, &[]);
        f.b.switch_to_block(exit);
        let result = f.int(42);
        f.return_(&[result])
    });
    // SAFETY: this is its signature.
    let main: extern "C" fn() -> u64 = unsafe { link(module, id) };

    PLAN.set((1, ONE));
    assert_eq!(catch(|| main()), Ok(42));
    assert_eq!(events(), [STEP, UNLOCK, STEP, UNLOCK]);
    PLAN.set((1, TWO));
    assert_eq!(catch(|| main()), Err(TWO));
    assert_eq!(events(), [STEP, UNLOCK, STEP, LOG, UNLOCK]);
}
