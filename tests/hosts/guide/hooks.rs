//! "Hooks and backtraces".

use cranelift_sjlj::Model;
use cranelift_sjlj::builder::Clause;
use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{AbiParam, InstBuilder, StackSlotData, StackSlotKind};
use cranelift_sjlj::module::{FuncId, Linkage, Module};

use super::front_end::{Writer, Written, catching, define, import, jit, link, words};
use crate::frames::catch;

cases![the_shadow_stack_follows_the_real_one];

// The guide begins.
use cranelift_sjlj::runtime::{self, Exception};
use std::cell::RefCell;

thread_local! {
    /// An address in each running frame, and its function's number.
    static CALLS: RefCell<Vec<(*const u8, u32)>> = RefCell::default();
    static BACKTRACE: RefCell<Vec<u32>> = RefCell::default();
}

extern "C" fn enter(slot: *const u8, function: u32) {
    CALLS.with_borrow_mut(|calls| calls.push((slot, function)));
}

extern "C" fn leave() {
    CALLS.with_borrow_mut(Vec::pop);
}

extern "C" fn capture(_: &Exception) {
    BACKTRACE.set(CALLS.with_borrow(|calls| calls.iter().map(|call| call.1).collect()));
}

extern "C" fn trim(_: &Exception, frame: *const u8) {
    CALLS.with_borrow_mut(|calls| while calls.pop_if(|call| call.0 < frame).is_some() {});
}

fn set_hooks() {
    // SAFETY: both accept any exception.
    unsafe {
        runtime::set_throw_hook(Some(capture));
        runtime::set_jump_hook(Some(trim));
    }
}
// The guide ends.

/// The shadow stack and the backtrace.
type Seen = (Vec<u32>, Vec<u32>);

thread_local!(static SEEN: RefCell<Vec<Seen>> = RefCell::default());

extern "C" fn look() {
    let calls = CALLS.with_borrow(|calls| calls.iter().map(|call| call.1).collect());
    SEEN.with_borrow_mut(|seen| seen.push((calls, BACKTRACE.take())));
}

/// Defines function number `number`, which returns its argument after `body`.
fn traced(
    module: &mut dyn Module,
    number: u32,
    body: impl FnOnce(&mut Writer) -> Written,
) -> FuncId {
    let mut signature = words(module, 1, 0);
    signature.params.push(AbiParam::new(I32));
    let enter = module
        .declare_function("enter", Linkage::Import, &signature)
        .unwrap();
    let leave = import(module, "leave", 0, 0);
    define(module, &format!("function{number}"), 1, |f| {
        let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, 8, 3);
        let slot = f.b.create_sized_stack_slot(slot);
        let slot = f.b.ins().stack_addr(I64, slot, 0);
        let number = f.b.ins().iconst(I32, i64::from(number));
        f.call(enter, &[slot, number])?;
        body(f)?;
        f.call(leave, &[])?;
        f.return_(&[f.params[0]])
    })
}

fn the_shadow_stack_follows_the_real_one(model: Model) {
    let helpers = [
        ("enter", enter as *const u8),
        ("leave", leave as _),
        ("look", look as _),
    ];
    let module = &mut jit(model, &helpers);
    let look = import(module, "look", 0, 0);
    let throws = traced(module, 4, |f| {
        f.throw(f.params[0], f.params[0])?;
        let unreachable = f.b.create_block();
        f.b.switch_to_block(unreachable);
        Ok(())
    });
    let calls = traced(module, 3, |f| f.call(throws, &[f.params[0]]).map(drop));
    let cleans = traced(module, 2, |f| {
        f.begin_try(&[Clause::Finally])?;
        f.call(calls, &[f.params[0]])?;
        f.begin_finally()?;
        f.call(look, &[])?;
        f.end_try()
    });
    let catches = traced(module, 1, |f| {
        f.begin_try(&[catching(1)])?;
        f.call(cleans, &[f.params[0]])?;
        f.begin_catch()?;
        f.call(look, &[])?;
        f.end_try()
    });
    // SAFETY: this is its signature.
    let main: extern "C" fn(u64) -> u64 = unsafe { link(module, catches) };

    set_hooks();
    let in_finally = (vec![1, 2], vec![1, 2, 3, 4]);
    // The end of the `finally` is a rethrow.
    let in_catch = (vec![1], vec![1, 2]);
    assert_eq!(catch(|| main(1)), Ok(1));
    assert_eq!(
        (SEEN.take(), CALLS.take()),
        (vec![in_finally.clone(), in_catch], vec![])
    );
    assert_eq!(catch(|| main(2)), Err(Exception::new(2, [2, 0])));
    assert_eq!((SEEN.take(), CALLS.take()), (vec![in_finally], vec![]));
    // SAFETY: no hook is no risk.
    unsafe {
        runtime::set_throw_hook(None);
        runtime::set_jump_hook(None);
    }
}
