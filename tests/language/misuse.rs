//! Each misuse of `Scopes` is an error that emits nothing, so the function can still be finished.

use anyhow::Result;
use cranelift_sjlj::Config;
use cranelift_sjlj::builder::{Clause, ScopeError, Scopes};
use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{FuncRef, Function, InstBuilder, SigRef};
use cranelift_sjlj::frontend::{FunctionBuilder, FunctionBuilderContext};
use libtest_mimic::Trial;

use crate::jit::{Body, Jit};
use crate::support::trial;

pub fn trials() -> Vec<Trial> {
    vec![
        trial("misuse::parts_out_of_order", &[], || {
            finishes(parts_out_of_order)
        }),
        trial("misuse::label_in_an_ended_part", &[], || {
            finishes(label_in_an_ended_part)
        }),
        trial("misuse::after_a_terminator", &[], || {
            finishes(after_a_terminator)
        }),
        trial("misuse::scopes_out_of_order", &[], || {
            finishes(scopes_out_of_order)
        }),
        trial("misuse::after_the_end_of_a_scope", &[], || {
            finishes(after_the_end_of_a_scope)
        }),
        trial("misuse::unlike_yields", &[], || finishes(unlike_yields)),
        trial("misuse::no_block_and_no_end", &[], no_block_and_no_end),
    ]
}

/// `build` makes a function that returns its first parameter.
fn finishes(build: fn(&mut Body) -> Result<()>) -> Result<()> {
    let entry = Jit::new(Config::default(), "none", &[])?.entry(build)?;
    assert_eq!(entry.call(4, 0), Ok(4));
    Ok(())
}

#[track_caller]
fn refuses<T>(
    f: &mut Body,
    expected: ScopeError,
    misuse: impl FnOnce(&mut Scopes, &mut FunctionBuilder) -> Result<T, ScopeError>,
) {
    let before = f.b.func.to_string();
    assert_eq!(misuse(&mut f.scopes, &mut f.b).err(), Some(expected));
    assert_eq!(f.b.func.to_string(), before);
}

fn parts_out_of_order(f: &mut Body) -> Result<()> {
    use ScopeError::*;
    refuses(f, NoOpenTry, Scopes::begin_catch);
    refuses(f, NoOpenTry, Scopes::begin_finally);
    refuses(f, NoOpenTry, Scopes::end_try);
    refuses(f, FinallyNotLast, |s, b| {
        s.begin_try(b, &[Clause::Finally, Clause::CatchAll])
    });

    f.scopes
        .begin_try(&mut f.b, &[Clause::CatchAll, Clause::Finally])?;
    refuses(f, NothingCaught, Scopes::rethrow);
    refuses(f, OutOfOrder("begin_catch"), Scopes::begin_finally);
    refuses(f, OutOfOrder("begin_catch"), Scopes::end_try);
    f.scopes.begin_catch(&mut f.b)?;
    refuses(f, OutOfOrder("begin_finally"), Scopes::begin_catch);
    refuses(f, OutOfOrder("begin_finally"), Scopes::end_try);
    f.scopes.begin_finally(&mut f.b)?;
    refuses(f, NothingCaught, Scopes::rethrow);
    refuses(f, OutOfOrder("end_try"), Scopes::begin_catch);
    refuses(f, OutOfOrder("end_try"), Scopes::begin_finally);
    f.scopes.end_try(&mut f.b)?;
    f.return_(f.params[0])
}

fn label_in_an_ended_part(f: &mut Body) -> Result<()> {
    let block = f.b.create_block();
    let stale = ScopeError::LabelOutOfScope(block);
    f.scopes.begin_try(&mut f.b, &[Clause::Finally])?;
    let label = f.scopes.label(block);
    f.scopes.begin_finally(&mut f.b)?;
    refuses(f, stale, |s, b| s.jump(b, label, &[]));
    f.scopes.end_try(&mut f.b)?;
    refuses(f, stale, |s, b| s.jump(b, label, &[]));

    f.scopes.begin_try(&mut f.b, &[Clause::Finally])?;
    refuses(f, stale, |s, b| s.jump(b, label, &[]));
    f.scopes.begin_finally(&mut f.b)?;
    f.scopes.end_try(&mut f.b)?;
    f.return_(f.params[0])
}

fn scopes_out_of_order(f: &mut Body) -> Result<()> {
    use ScopeError::*;
    refuses(f, NoOpenScope, Scopes::end_scope);
    refuses(f, NoOpenScope, |s, b| s.defer(b, |_, _| Ok(())));
    refuses(f, NoOpenScope, |s, b| s.yield_(b, &[]));
    refuses(f, NoOpenTry, Scopes::begin_else);

    f.scopes.begin_try(&mut f.b, &[Clause::CatchAll])?;
    refuses(f, OutOfOrder("begin_catch"), Scopes::end_scope);
    refuses(f, NothingCaught, Scopes::decline);
    refuses(f, NothingPending, |s, b| {
        s.match_pending(b, |_, _, _| Ok(()))
    });
    f.scopes.begin_scope(&mut f.b)?;
    refuses(f, OutOfOrder("end_scope"), Scopes::begin_else);
    refuses(f, OutOfOrder("end_scope"), Scopes::begin_catch);
    f.scopes.end_scope(&mut f.b)?;
    f.scopes.begin_else(&mut f.b)?;
    refuses(f, OutOfOrder("begin_catch"), Scopes::begin_else);
    f.scopes.begin_catch(&mut f.b)?;
    refuses(f, OutOfOrder("end_try"), Scopes::begin_else);
    f.scopes.end_try(&mut f.b)?;
    f.return_(f.params[0])
}

fn after_the_end_of_a_scope(f: &mut Body) -> Result<()> {
    let block = f.b.create_block();
    f.scopes.begin_scope(&mut f.b)?;
    let (label, cleanup) = (
        f.scopes.label(block),
        f.scopes.defer(&mut f.b, |_, _| Ok(()))?,
    );
    f.scopes.end_scope(&mut f.b)?;

    f.scopes.begin_scope(&mut f.b)?;
    f.scopes.defer(&mut f.b, |_, _| Ok(()))?;
    refuses(f, ScopeError::CleanupOutOfScope(cleanup), |s, b| {
        s.cancel(b, cleanup)
    });
    refuses(f, ScopeError::LabelOutOfScope(block), |s, b| {
        s.jump(b, label, &[])
    });
    f.scopes.end_scope(&mut f.b)?;
    f.return_(f.params[0])
}

fn unlike_yields(f: &mut Body) -> Result<()> {
    let (x, unlike) = (f.params[0], ScopeError::YieldMismatch);
    let narrow = f.b.ins().ireduce(I32, x);
    f.scopes.begin_scope(&mut f.b)?;
    f.exit_if(x, |f| Ok(f.scopes.yield_(&mut f.b, &[x]).map(drop)?))?;
    refuses(f, unlike, Scopes::end_scope);
    f.scopes.begin_try(&mut f.b, &[Clause::CatchAll])?;
    f.exit_if(x, |f| Ok(f.scopes.yield_(&mut f.b, &[x]).map(drop)?))?;
    refuses(f, unlike, Scopes::begin_catch);
    refuses(f, unlike, |s, b| s.yield_(b, &[narrow]));
    let inner = f.scopes.yield_(&mut f.b, &[x])?;
    f.scopes.begin_catch(&mut f.b)?;
    f.scopes.end_try(&mut f.b)?;
    let outer = f.scopes.yield_(&mut f.b, &inner)?;
    f.scopes.end_scope(&mut f.b)?;
    f.return_(outer[0])
}

fn after_a_terminator(f: &mut Body) -> Result<()> {
    let (x, label) = (f.params[0], f.scopes.label(f.b.create_block()));
    let full = ScopeError::NoOpenBlock;
    f.return_(x)?;
    refuses(f, full, |s, b| s.begin_try(b, &[Clause::CatchAll]));
    refuses(f, full, |s, b| s.call(b, FuncRef::from_u32(0), &[]));
    refuses(f, full, |s, b| {
        s.call_indirect(b, SigRef::from_u32(0), x, &[])
    });
    refuses(f, full, |s, b| s.throw(b, x, [x, x]));
    refuses(f, full, |s, b| s.jump(b, label, &[]));
    refuses(f, full, |s, b| s.return_(b, &[x]));
    refuses(f, full, Scopes::begin_scope);
    refuses(f, full, |s, b| s.defer(b, |_, _| Ok(())));
    refuses(f, full, |s, b| s.yield_(b, &[x]));
    Ok(())
}

fn no_block_and_no_end() -> Result<()> {
    let (mut func, mut scratch) = (Function::new(), FunctionBuilderContext::new());
    let mut b = FunctionBuilder::new(&mut func, &mut scratch);
    let mut scopes = Scopes::with_intrinsics(I64, FuncRef::from_u32(0), FuncRef::from_u32(1));
    assert_eq!(scopes.begin_try(&mut b, &[]), Err(ScopeError::NoOpenBlock));
    let entry = b.create_block();
    b.switch_to_block(entry);
    scopes.begin_try(&mut b, &[Clause::CatchAll])?;
    assert_eq!(scopes.finish(), Err(ScopeError::Unfinished(1)));
    Ok(())
}
