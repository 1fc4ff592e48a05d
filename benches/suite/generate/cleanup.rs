//! Code that runs however its body ends, and the IR that each way of handling errors makes of it.

use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, Value};
use cranelift_module::FuncId;
use cranelift_sjlj::builder::{Clause, Scopes};

use super::emitter::{Emitter, Handling};

const WELL_FORMED: &str = "the statement's parts are in order";

/// The innermost cleanup around a piece of code.
pub(super) enum Cleanup<'a> {
    None,
    /// The copy that runs on failure. Its parameters are the exception.
    Copy(Block),
    Scopes(&'a mut Scopes),
}

impl Cleanup<'_> {
    /// Runs `body` and then `cleanup`, also if a [`Self::call`] in `body` fails.
    pub(super) fn finally(
        &mut self,
        e: &mut Emitter,
        body: impl FnOnce(&mut Emitter, &mut Cleanup) -> Value,
        cleanup: impl Fn(&mut Emitter),
    ) -> Value {
        e.has_try = true;
        match (self, e.handling) {
            (Self::Scopes(scopes), _) => shared(e, scopes, body, cleanup),
            (_, Handling::Finally) => {
                let mut scopes = Scopes::new(e.module, &mut e.builder).expect("the names are free");
                shared(e, &mut scopes, body, cleanup)
            }
            (Self::Copy(outer), _) => copied(e, Some(*outer), body, cleanup),
            (Self::None, _) => copied(e, None, body, cleanup),
        }
    }

    pub(super) fn call(&mut self, e: &mut Emitter, callee: FuncId, arguments: &[Value]) -> Value {
        match *self {
            Self::None => e.call(callee, arguments),
            Self::Copy(copy) if e.handling == Handling::TryCall => {
                catch_anything(e, callee, arguments, copy)
            }
            Self::Copy(copy) => e.try_call(callee, arguments, copy),
            Self::Scopes(ref mut scopes) => {
                let callee = e.nearby(callee);
                let results = scopes.call(&mut e.builder, callee, arguments);
                results.expect(WELL_FORMED)[0]
            }
        }
    }
}

/// The cleanup is emitted once, and `Scopes` takes both paths through it.
fn shared(
    e: &mut Emitter,
    scopes: &mut Scopes,
    body: impl FnOnce(&mut Emitter, &mut Cleanup) -> Value,
    cleanup: impl Fn(&mut Emitter),
) -> Value {
    let result = e.variable(0);
    let begun = scopes.begin_try(&mut e.builder, &[Clause::Finally]);
    begun.expect(WELL_FORMED);
    let value = body(e, &mut Cleanup::Scopes(scopes));
    e.builder.def_var(result, value);
    scopes.begin_finally(&mut e.builder).expect(WELL_FORMED);
    cleanup(e);
    scopes.end_try(&mut e.builder).expect(WELL_FORMED);
    e.builder.use_var(result)
}

/// The cleanup is emitted for each path. The failing one goes on to `outer`, or else the caller.
fn copied(
    e: &mut Emitter,
    outer: Option<Block>,
    body: impl FnOnce(&mut Emitter, &mut Cleanup) -> Value,
    cleanup: impl Fn(&mut Emitter),
) -> Value {
    let (copy, next) = (e.builder.create_block(), e.builder.create_block());
    // A cleanup cannot know what is thrown, so a `try_call`'s has the tag and both words.
    let types: &[_] = match e.handling {
        Handling::TryCall => &[I32, I64, I64],
        _ => &[I64],
    };
    let parameters = types
        .iter()
        .map(|&ty| e.builder.append_block_param(copy, ty));
    let exception: Vec<_> = parameters.collect();
    let result = body(e, &mut Cleanup::Copy(copy));
    cleanup(e);
    if e.handling == Handling::None {
        return result;
    }
    e.ins().jump(next, &[]);

    e.builder.switch_to_block(copy);
    e.cold(cleanup);
    match (outer, &exception[..]) {
        (Some(outer), _) => {
            let exception = Vec::from_iter(exception.into_iter().map(BlockArg::from));
            e.ins().jump(outer, &exception);
        }
        (None, &[payload]) => e.throw(payload),
        (None, _) => e.leave_by(e.imports.throw, &exception),
    }
    e.builder.switch_to_block(next);
    result
}

fn catch_anything(e: &mut Emitter, callee: FuncId, arguments: &[Value], copy: Block) -> Value {
    let (handler, next) = (e.builder.create_block(), e.builder.create_block());
    let [first, second] = [I64; 2].map(|ty| e.builder.append_block_param(handler, ty));
    let result = e.real_try_call(callee, arguments, None, handler);
    e.ins().jump(next, &[]);

    e.builder.switch_to_block(handler);
    e.builder.set_cold_block(handler);
    let tag = e.call(e.imports.caught_tag, &[]);
    e.ins()
        .jump(copy, &[tag, first, second].map(BlockArg::from));
    e.builder.switch_to_block(next);
    result
}
