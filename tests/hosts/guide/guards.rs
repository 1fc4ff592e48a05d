//! "Try, catch and finally": guards, `else`, values, and why a `finally` runs.

use cranelift_sjlj::Model;
use cranelift_sjlj::builder::{Clause, ScopeError, Scopes};
use cranelift_sjlj::codegen::ir::types::I64;
use cranelift_sjlj::codegen::ir::{ExceptionTag, FuncRef, InstBuilder, Value};
use cranelift_sjlj::frontend::FunctionBuilder;
use cranelift_sjlj::runtime::Exception;

use super::front_end::{define, events, import, jit, link};
use crate::frames::{catch, throwing};

cases![a_guard_falls_through, a_finally_sees_the_exception];

// The guide begins.
/// try { read(x) } else (n) { n + 1 } catch Failed(code) if code != 0 { code } catch Failed { -1 }
fn read_or_code(
    scopes: &mut Scopes,
    b: &mut FunctionBuilder,
    read: FuncRef,
    x: Value,
    failed: ExceptionTag,
) -> Result<Value, ScopeError> {
    scopes.begin_try(b, &[Clause::Catch(failed), Clause::Catch(failed)])?;
    let n = scopes.call(b, read, &[x])?[0];

    scopes.begin_else(b)?;
    let next = b.ins().iadd_imm_s(n, 1);
    let result = scopes.yield_(b, &[next])?[0]; // It can be used after `end_try`.

    let [code, _] = scopes.begin_catch(b)?.payload;
    let [accepts, declines] = [(); 2].map(|()| b.create_block());
    b.ins().brif(code, accepts, &[], declines, &[]);
    b.seal_block(accepts);
    b.seal_block(declines);
    b.switch_to_block(declines);
    scopes.decline(b)?;
    b.switch_to_block(accepts);
    scopes.yield_(b, &[code])?;

    scopes.begin_catch(b)?;
    let minus_one = b.ins().iconst(I64, -1);
    scopes.yield_(b, &[minus_one])?;
    scopes.end_try(b)?;
    Ok(result)
}
// The guide ends.

// The guide begins.
use cranelift_sjlj::builder::Leaving;

/// finally { close(the exception's first word, or 0) }
fn finally_close(
    scopes: &mut Scopes,
    b: &mut FunctionBuilder,
    close: FuncRef,
) -> Result<(), ScopeError> {
    scopes.begin_finally(b)?;
    let error = b.declare_var(I64);
    scopes.match_pending(b, |_, b, pending| {
        let word = match pending {
            Leaving::Throw(caught) => caught.payload[0],
            _ => b.ins().iconst(I64, 0),
        };
        b.def_var(error, word);
        Ok::<_, ScopeError>(())
    })?;
    let error = b.use_var(error);
    scopes.call(b, close, &[error])?;
    scopes.end_try(b)
}
// The guide ends.

/// Returns a number below 10. For any other it throws the tens as the tag, and the units.
extern "C" fn read(x: u64) -> u64 {
    throwing(|| match x / 10 {
        0 => Ok(x),
        tag => Err(Exception::new(tag as u32, [x as usize % 10, 0])),
    })
}

fn a_guard_falls_through(model: Model) {
    let module = &mut jit(model, &[("read", read as _)]);
    let read = import(module, "read", 1, 1);
    let id = define(module, "main", 1, |f| {
        let (read, failed) = (f.callee(read), ExceptionTag::from_u32(1));
        let result = read_or_code(&mut f.scopes, &mut f.b, read, f.params[0], failed)?;
        f.return_(&[result])
    });
    // SAFETY: this is its signature.
    let main: extern "C" fn(u64) -> i64 = unsafe { link(module, id) };
    assert_eq!(
        [4, 17, 10, 23].map(|x| catch(|| main(x))),
        [Ok(5), Ok(7), Ok(-1), Err(Exception::new(2, [3, 0]))]
    );
}

fn a_finally_sees_the_exception(model: Model) {
    let module = &mut jit(model, &[("read", read as _)]);
    let (read, note) = (import(module, "read", 1, 1), import(module, "note", 1, 0));
    let id = define(module, "main", 1, |f| {
        f.begin_try(&[Clause::Finally])?;
        let results = f.call(read, &[f.params[0]])?;
        f.return_(&results)?;
        let close = f.callee(note);
        finally_close(&mut f.scopes, &mut f.b, close)
    });
    // SAFETY: this is its signature.
    let main: extern "C" fn(u64) -> u64 = unsafe { link(module, id) };
    assert_eq!(
        [4, 17].map(|x| catch(|| main(x))),
        [Ok(4), Err(Exception::new(1, [7, 0]))]
    );
    assert_eq!(events(), [0, 7]);
}
