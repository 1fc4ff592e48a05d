//! "Tracing collectors", under one that moves every object at every allocation.

use cranelift_sjlj::Model;
use cranelift_sjlj::builder::Clause;
use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{InstBuilder, TrapCode};
use cranelift_sjlj::module::{FuncId, Module};

use super::front_end::catching;
use crate::collector::{self, Body, MOVED};

cases![
    a_result_moves_while_it_waits,
    a_payload_moves_in_a_finally,
    a_variable_moves_before_its_handler
];

// The guide begins.
use cranelift_sjlj::builder::{ScopeError, Scopes};
use cranelift_sjlj::codegen::ir::Value;
use cranelift_sjlj::frontend::FunctionBuilder;

fn begin_function(scopes: &mut Scopes) {
    scopes.payload_needs_stack_map([true, false]); // The first word is the exception object.
}

fn return_object(
    scopes: &mut Scopes,
    b: &mut FunctionBuilder,
    object: Value,
) -> Result<(), ScopeError> {
    scopes.argument_needs_stack_map(object);
    scopes.return_(b, &[object])
}
// The guide ends.

/// Runs the function that `write` writes. It returns a list, whose values this gives.
fn run(
    model: Model,
    write: impl FnOnce(&mut Writer, &mut Scopes) -> Result<(), ScopeError>,
) -> Vec<i64> {
    collector::run(model, 0, |mutator, cons| {
        mutator.define("main", |body, _, _| {
            let mut scopes = Scopes::new(body.module, &mut body.b).unwrap();
            write(&mut Writer { body, cons }, &mut scopes).unwrap();
            body.b.ins().trap(TrapCode::unwrap_user(1));
        })
    })
}

struct Writer<'a, 'b> {
    body: &'a mut Body<'b>,
    cons: FuncId,
}

impl Writer<'_, '_> {
    /// Collects, and gives a list of one value that is in no stack map.
    fn allocate(&mut self, scopes: &mut Scopes, value: i64) -> Result<Value, ScopeError> {
        let args = [value, 0].map(|word| self.body.int(word));
        let cons = self
            .body
            .module
            .declare_func_in_func(self.cons, self.body.b.func);
        Ok(scopes.call(&mut self.body.b, cons, &args)?[0])
    }

    fn throw(&mut self, scopes: &mut Scopes, first: Value) -> Result<(), ScopeError> {
        let (tag, zero) = (self.body.b.ins().iconst(I32, 1), self.body.int(0));
        scopes.throw(&mut self.body.b, tag, [first, zero])
    }

    /// `finally { allocate(0); }`
    fn collect_finally(&mut self, scopes: &mut Scopes) -> Result<(), ScopeError> {
        scopes.begin_finally(&mut self.body.b)?;
        self.allocate(scopes, 0)?;
        scopes.end_try(&mut self.body.b)
    }
}

/// `try { try { return [42]; } finally { .. } } finally { .. }`
fn a_result_moves_while_it_waits(model: Model) {
    let result = |follows_the_guide| {
        run(model, |f, scopes| {
            scopes.begin_try(&mut f.body.b, &[Clause::Finally])?;
            scopes.begin_try(&mut f.body.b, &[Clause::Finally])?;
            let object = f.allocate(scopes, 42)?;
            if follows_the_guide {
                return_object(scopes, &mut f.body.b, object)?;
            } else {
                scopes.return_(&mut f.body.b, &[object])?;
            }
            f.collect_finally(scopes)?;
            f.collect_finally(scopes)
        })
    };
    assert_eq!((result(true), result(false)), (vec![42], vec![MOVED]));
}

/// `try { try { throw [42]; } finally { .. } } catch (e) { allocate(0); return e; }`
fn a_payload_moves_in_a_finally(model: Model) {
    let result = |follows_the_guide| {
        run(model, |f, scopes| {
            if follows_the_guide {
                begin_function(scopes);
            }
            scopes.begin_try(&mut f.body.b, &[catching(1)])?;
            scopes.begin_try(&mut f.body.b, &[Clause::Finally])?;
            let object = f.allocate(scopes, 42)?;
            f.throw(scopes, object)?;
            f.collect_finally(scopes)?;
            let [object, _] = scopes.begin_catch(&mut f.body.b)?.payload;
            f.allocate(scopes, 0)?;
            scopes.return_(&mut f.body.b, &[object])?;
            scopes.end_try(&mut f.body.b)
        })
    };
    assert_eq!((result(true), result(false)), (vec![42], vec![MOVED]));
}

/// `x = [41]; try { x = [42]; allocate(0); throw; } catch { return x; }`
fn a_variable_moves_before_its_handler(model: Model) {
    let result = run(model, |f, scopes| {
        begin_function(scopes);
        let x = f.body.b.declare_var(I64);
        f.body.b.declare_var_needs_stack_map(x);
        let object = f.allocate(scopes, 41)?;
        f.body.b.def_var(x, object);
        scopes.begin_try(&mut f.body.b, &[catching(1)])?;
        let object = f.allocate(scopes, 42)?;
        f.body.b.def_var(x, object);
        let thrown = f.allocate(scopes, 0)?;
        f.throw(scopes, thrown)?;
        scopes.begin_catch(&mut f.body.b)?;
        let object = f.body.b.use_var(x);
        return_object(scopes, &mut f.body.b, object)?;
        scopes.end_try(&mut f.body.b)
    });
    assert_eq!(result, [42]);
}
