//! "Moving to cranelift-sjlj": two ways to throw that leave a language's helpers as they are.

use cranelift_sjlj::Model;
use cranelift_sjlj::codegen::ir::StackSlotData;
use cranelift_sjlj::codegen::ir::StackSlotKind::ExplicitSlot;

use super::front_end::{catching, define, import, install, jit, link, write_guard};
use crate::frames::catch;

cases![a_flag_becomes_a_throw, a_helper_raises_as_before];

// The guide begins.
use cranelift_sjlj::builder::{ScopeError, Scopes};
use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{FuncRef, InstBuilder, MemFlagsData, Value};
use cranelift_sjlj::frontend::FunctionBuilder;

/// `flag` is the address where a helper that fails stores its error: an object that starts with its class.
fn call_helper(
    scopes: &mut Scopes,
    b: &mut FunctionBuilder,
    helper: FuncRef,
    args: &[Value],
    flag: Value,
) -> Result<Vec<Value>, ScopeError> {
    let results = scopes.call(b, helper, args)?;
    let [failed, next] = [(); 2].map(|()| b.create_block());
    let error = b.ins().load(I64, MemFlagsData::trusted(), flag, 0);
    b.ins().brif(error, failed, &[], next, &[]);
    b.seal_block(failed);
    b.seal_block(next);

    b.switch_to_block(failed);
    b.set_cold_block(failed);
    let null = b.ins().iconst(I64, 0);
    b.ins().store(MemFlagsData::trusted(), null, flag, 0);
    let class = b.ins().load(I32, MemFlagsData::new(), error, 0);
    scopes.throw(b, class, [error, null])?;

    b.switch_to_block(next);
    Ok(results)
}
// The guide ends.

// The guide begins.
use cranelift_sjlj::runtime::{Exception, throw};

#[repr(C)]
struct Error {
    class: u32,
    message: &'static str,
}

/// # Safety
///
/// No Rust function between here and the handler owns a value with a destructor.
unsafe fn raise(class: u32, message: &'static str) -> ! {
    let error = Box::into_raw(Box::new(Error { class, message }));
    // SAFETY: the caller's contract. This was `longjmp`.
    unsafe { throw(Exception::new(class, [error as usize, 0])) }
}
// The guide ends.

fn a_flag_becomes_a_throw(model: Model) {
    static ODD: Error = Error {
        class: 1,
        message: "odd",
    };
    extern "C" fn halve(number: u64, flag: &mut Option<&Error>) -> u64 {
        if number % 2 == 1 {
            *flag = Some(&ODD);
        }
        number / 2
    }
    let module = &mut jit(model, &[("halve", halve as _)]);
    let halve = import(module, "halve", 2, 1);
    module.assume_nothrow(halve);
    // try { return halve(x); } catch 1(error) { return halve(error); }
    let id = define(module, "main", 1, |f| {
        let slot = StackSlotData::new(ExplicitSlot, 8, 3);
        let (slot, null) = (f.b.create_sized_stack_slot(slot), f.int(0));
        f.b.ins().stack_store(I64, null, slot, 0);
        let (flag, halve) = (f.b.ins().stack_addr(I64, slot, 0), f.callee(halve));
        f.begin_try(&[catching(1)])?;
        let results = call_helper(&mut f.scopes, &mut f.b, halve, &[f.params[0], flag], flag)?;
        f.return_(&results)?;
        let error = f.begin_catch()?;
        // This would throw if the flag were still set.
        let results = call_helper(&mut f.scopes, &mut f.b, halve, &[error, flag], flag)?;
        f.return_(&results)?;
        f.end_last_try()
    });
    // SAFETY: this is its signature.
    let main: extern "C" fn(usize) -> usize = unsafe { link(module, id) };
    assert_eq!(catch(|| main(84)), Ok(42));
    assert_eq!(catch(|| main(7)), Ok((&raw const ODD).addr() / 2));
}

fn a_helper_raises_as_before(model: Model) {
    extern "C" fn fail(class: u64) -> u64 {
        // SAFETY: this frame owns nothing.
        unsafe { raise(class as u32, "it failed") }
    }
    let take = |address: usize| {
        // SAFETY: `raise` made this box, and it is taken once.
        let error = unsafe { Box::from_raw(address as *mut Error) };
        (error.class, error.message)
    };
    let module = &mut jit(model, &[("fail", fail as _)]);
    let fail = import(module, "fail", 1, 1);
    let guard = write_guard(module, "guard", fail);
    let guard = install(module, guard);
    // SAFETY: this is its signature.
    let guard: extern "C" fn(u64) -> usize = unsafe { link(module, guard) };
    assert_eq!(take(guard(1) - 100), (1, "it failed"));
    let passed = catch(|| guard(2)).unwrap_err();
    assert_eq!((passed.tag, take(passed.payload[0])), (2, (2, "it failed")));
}
