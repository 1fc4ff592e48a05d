//! "Hooks".

use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{AbiParam, InstBuilder, StackSlotData, StackSlotKind};
use cranelift_sjlj::module::{FuncId, Linkage, Module};
use cranelift_sjlj::{Config, Model};

use super::front_end::{Writer, Written, catching, define, import, jit, link, words};
use crate::frames::{ONE, catch, throw};
use crate::kinds::Rethrowers;

cases![rethrows_are_not_counted, the_report_names_the_first_throw];

// The guide begins.
use std::sync::atomic::{AtomicU64, Ordering};

static THROWN: AtomicU64 = AtomicU64::new(0);

extern "C" fn count(_: &cranelift_sjlj::runtime::Exception) {
    THROWN.fetch_add(1, Ordering::Relaxed);
}

fn count_exceptions() {
    // SAFETY: `count` accepts any exception.
    unsafe { cranelift_sjlj::runtime::set_first_throw_hook(Some(count)) };
}
// The guide ends.

fn rethrows_are_not_counted(model: Model) {
    let frames = Rethrowers::new(Config::default().model(model));
    count_exceptions();
    assert_eq!(catch(|| frames.clean_up(|| throw(ONE), || ())), Err(ONE));
    assert_eq!(THROWN.swap(0, Ordering::Relaxed), 1);
    // SAFETY: there is no hook to be wrong.
    unsafe { runtime::set_first_throw_hook(None) };
}

// The guide begins.
use cranelift_sjlj::runtime::{self, Exception, ExceptionKind, Hooks};
use std::cell::RefCell;
use std::collections::HashMap;

#[derive(Default)]
struct Vm {
    /// An address in each running frame, and its function's number.
    calls: RefCell<Vec<(*const u8, u32)>>,
    /// The functions that were running when each live exception was first thrown.
    origins: RefCell<HashMap<Exception, Vec<u32>>>,
}

extern "C" fn enter(vm: &Vm, slot: *const u8, function: u32) {
    vm.calls.borrow_mut().push((slot, function));
}

extern "C" fn leave(vm: &Vm) {
    vm.calls.borrow_mut().pop();
}

impl Hooks for Vm {
    fn first_throw(&self, exception: &Exception) {
        if exception.kind() == ExceptionKind::Native {
            let functions = self.calls.borrow().iter().map(|call| call.1).collect();
            self.origins.borrow_mut().insert(*exception, functions);
        }
    }

    fn jump(&self, _: &Exception, frame: *const u8) {
        let mut calls = self.calls.borrow_mut();
        while calls.pop_if(|call| call.0 < frame).is_some() {}
    }
}

impl Vm {
    /// Runs a program, and reports where an exception that it did not catch came from.
    fn run(&self, main: extern "C" fn(&Vm) -> u64) -> Result<u64, String> {
        // SAFETY: the inner closure owns nothing.
        let result = runtime::with_hooks(self, || unsafe { runtime::catch(|| main(self)) });
        let mut origins = self.origins.take();
        result.map_err(|exception| {
            let functions = origins.remove(&exception).unwrap_or_default();
            format!("tag {} was thrown in {functions:?}", exception.tag)
        })
    }
}
// The guide ends.

thread_local!(static SEEN: RefCell<Vec<Vec<u32>>> = RefCell::default());

extern "C" fn look(vm: &Vm) {
    let calls = vm.calls.borrow().iter().map(|call| call.1).collect();
    SEEN.with_borrow_mut(|seen| seen.push(calls));
}

/// Defines function number `number`, which takes the `Vm`, and returns its number after `body`.
fn traced(
    module: &mut dyn Module,
    number: u32,
    body: impl FnOnce(&mut Writer) -> Written,
) -> FuncId {
    let mut signature = words(module, 2, 0);
    signature.params.push(AbiParam::new(I32));
    let enter = module
        .declare_function("enter", Linkage::Import, &signature)
        .unwrap();
    let leave = import(module, "leave", 1, 0);
    define(module, &format!("function{number}"), 1, |f| {
        let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, 8, 3);
        let slot = f.b.create_sized_stack_slot(slot);
        let slot = f.b.ins().stack_addr(I64, slot, 0);
        let short = f.b.ins().iconst(I32, i64::from(number));
        f.call(enter, &[f.params[0], slot, short])?;
        body(f)?;
        f.call(leave, &[f.params[0]])?;
        let result = f.int(number.into());
        f.return_(&[result])
    })
}

fn the_report_names_the_first_throw(model: Model) {
    let helpers = [
        ("enter", enter as *const u8),
        ("leave", leave as _),
        ("look", look as _),
    ];
    let module = &mut jit(model, &helpers);
    let look = import(module, "look", 1, 0);
    let mut signature = words(module, 2, 0);
    signature.params.insert(0, AbiParam::new(I32));
    let rethrow = module
        .declare_function("sjlj_rethrow", Linkage::Import, &signature)
        .unwrap();

    let [throws_one, throws_two] = [1, 2].map(|tag| {
        traced(module, 10 * tag, |f| {
            let (tag, zero) = (f.int(tag.into()), f.int(0));
            f.throw(tag, zero)?;
            let unreachable = f.b.create_block();
            f.b.switch_to_block(unreachable);
            Ok(())
        })
    });
    let catches = traced(module, 3, |f| {
        f.begin_try(&[catching(2)])?;
        f.call(throws_two, &[f.params[0]])?;
        f.begin_catch()?;
        f.call(look, &[f.params[0]])?;
        f.end_try()
    });
    // Another exception comes and goes while the first waits.
    let cleans = traced(module, 2, |f| {
        f.begin_try(&[catching(1)])?;
        f.call(throws_one, &[f.params[0]])?;
        let word = f.begin_catch()?;
        f.call(catches, &[f.params[0]])?;
        f.call(look, &[f.params[0]])?;
        let tag = f.b.ins().iconst(I32, 1);
        f.call(rethrow, &[tag, word, word])?;
        f.end_try()
    });
    let main = traced(module, 1, |f| f.call(cleans, &[f.params[0]]).map(drop));
    // SAFETY: this is their signature.
    let [main, catches] = [main, catches].map(|id| unsafe { link(module, id) });

    let vm = Vm::default();
    assert_eq!(vm.run(main).unwrap_err(), "tag 1 was thrown in [1, 2, 10]");
    assert_eq!(SEEN.take(), [vec![1, 2, 3], vec![1, 2]]);
    assert_eq!((vm.run(catches), SEEN.take()), (Ok(3), vec![vec![3]]));
    assert!(vm.calls.take().is_empty());
}
