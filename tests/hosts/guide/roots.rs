//! "Shadow stacks".

use cranelift_sjlj::Model;
use cranelift_sjlj::builder::{Clause, Label};
use cranelift_sjlj::module::{FuncId, Module};

use super::front_end::{Writer, Written, catching, define, events, import, jit, link, note};

cases![
    each_handler_sees_the_live_roots,
    a_waiting_result_is_a_root,
    the_list_is_stale_without_the_hook
];

// The guide begins.
use cranelift_sjlj::codegen::ir::{InstBuilder, MemFlagsData, Value, types::I64};
use cranelift_sjlj::codegen::ir::{StackSlot, StackSlotData, StackSlotKind};
use cranelift_sjlj::frontend::FunctionBuilder;
use std::cell::Cell;

/// The start of a record. Its `count` roots follow, a word each.
#[repr(C)]
struct Record {
    older: *const Record,
    count: usize,
}

#[repr(C)]
struct Vm {
    newest: Cell<*const Record>,
}

/// Begins a function that has `count` roots, all null at first.
fn push(b: &mut FunctionBuilder, vm: Value, count: u16) -> StackSlot {
    let size = 16 + 8 * u32::from(count);
    let record =
        b.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, size, 3));
    let older = b.ins().load(I64, MemFlagsData::trusted(), vm, 0);
    let [length, null] = [count, 0].map(|word| b.ins().iconst(I64, i64::from(word)));
    b.ins().stack_store(I64, older, record, 0);
    b.ins().stack_store(I64, length, record, 8);
    (0..count).for_each(|index| set_root(b, record, index, null));
    let address = b.ins().stack_addr(I64, record, 0);
    b.ins().store(MemFlagsData::trusted(), address, vm, 0);
    record
}

fn set_root(b: &mut FunctionBuilder, record: StackSlot, index: u16, object: Value) {
    let offset = 16 + 8 * i32::from(index);
    b.ins().stack_store(I64, object, record, offset);
}

fn pop(b: &mut FunctionBuilder, vm: Value, record: StackSlot) {
    let older = b.ins().stack_load(I64, I64, record, 0);
    b.ins().store(MemFlagsData::trusted(), older, vm, 0);
}
// The guide ends.

// The guide begins.
use cranelift_sjlj::runtime::{Exception, Hooks, catch, with_hooks};

impl Hooks for Vm {
    fn jump(&self, _: &Exception, frame: *const u8) {
        let mut record = self.newest.get();
        while !record.is_null() && record.cast() < frame {
            // SAFETY: the jump has not happened yet, so the record's frame is still there.
            record = unsafe { (*record).older };
        }
        self.newest.set(record);
    }
}

fn run(vm: &Vm, main: extern "C" fn(&Vm) -> u64) -> Result<u64, Exception> {
    // SAFETY: the inner closure owns nothing.
    with_hooks(vm, || unsafe { catch(|| main(vm)) })
}
// The guide ends.

// The guide begins.
use cranelift_sjlj::builder::{Leaving, ScopeError, Scopes};

/// Begins a `finally`. `spare` is a root that nothing else uses until it ends.
fn begin_finally(
    scopes: &mut Scopes,
    b: &mut FunctionBuilder,
    record: StackSlot,
    spare: u16,
) -> Result<(), ScopeError> {
    scopes.begin_finally(b)?;
    scopes.match_pending(b, |_, b, pending| {
        match pending {
            Leaving::Throw(caught) => set_root(b, record, spare, caught.payload[0]),
            // A `return` is a jump here, and no other jump has a value.
            Leaving::Jump(_, values) if !values.is_empty() => set_root(b, record, spare, values[0]),
            _ => {}
        }
        Ok(())
    })
}
// The guide ends.

/// Notes the roots that are set, from the newest record to the oldest, and then a zero.
extern "C" fn collect(vm: &Vm) {
    let mut record = vm.newest.get();
    while !record.is_null() {
        // SAFETY: every record on the list is in a live frame, which is what these tests are about.
        let roots = unsafe {
            let roots = std::slice::from_raw_parts(record.add(1).cast::<u64>(), (*record).count);
            record = (*record).older;
            roots
        };
        for &root in roots.iter().filter(|&&root| root != 0) {
            note(root);
        }
    }
    note(0);
}

/// Defines a function of the `Vm`, with `number` in the first of its two roots. `body` must end
/// with a throw, or with a jump to the label that returns.
fn rooted(
    module: &mut dyn Module,
    number: u64,
    body: impl FnOnce(&mut Writer, StackSlot, Label) -> Written,
) -> FuncId {
    define(module, &format!("function{number}"), 1, |f| {
        let (record, root) = (push(&mut f.b, f.params[0], 2), f.int(number));
        set_root(&mut f.b, record, 0, root);
        let exit = f.b.create_block();
        let (result, label) = (f.b.append_block_param(exit, I64), f.scopes.label(exit));
        body(f, record, label)?;
        f.b.switch_to_block(exit);
        pop(&mut f.b, f.params[0], record);
        f.return_(&[result])
    })
}

/// `try { return callee(); } finally { collect(); }`
fn with_finally(module: &mut dyn Module, number: u64, callee: FuncId) -> FuncId {
    let collect = import(module, "collect", 1, 0);
    rooted(module, number, |f, record, exit| {
        f.begin_try(&[Clause::Finally])?;
        let results = f.call(callee, &[f.params[0]])?;
        f.scopes.jump(&mut f.b, exit, &results)?;
        begin_finally(&mut f.scopes, &mut f.b, record, 1)?;
        f.call(collect, &[f.params[0]])?;
        f.end_last_try()
    })
}

/// Function 3, which has no try, calls function 4, which collects and throws the object 77.
fn throwing_pair(module: &mut dyn Module) -> FuncId {
    let collect = import(module, "collect", 1, 0);
    let throws = rooted(module, 4, |f, _, _| {
        f.call(collect, &[f.params[0]])?;
        let [tag, object] = [1, 77].map(|word| f.int(word));
        f.throw(tag, object)
    });
    rooted(module, 3, |f, _, exit| {
        let results = f.call(throws, &[f.params[0]])?;
        f.scopes.jump(&mut f.b, exit, &results)
    })
}

fn empty_vm() -> Vm {
    let newest = Cell::new(std::ptr::null());
    Vm { newest }
}

const THROWN: Exception = Exception::new(1, [77, 0]);

fn each_handler_sees_the_live_roots(model: Model) {
    let module = &mut jit(model, &[("collect", collect as _)]);
    let (collect, fails) = (import(module, "collect", 1, 0), throwing_pair(module));
    let cleans = with_finally(module, 2, fails);
    let catches = rooted(module, 1, |f, record, exit| {
        f.begin_try(&[catching(1)])?;
        let results = f.call(cleans, &[f.params[0]])?;
        f.scopes.jump(&mut f.b, exit, &results)?;
        let object = f.begin_catch()?;
        set_root(&mut f.b, record, 1, object);
        f.call(collect, &[f.params[0]])?;
        f.scopes.jump(&mut f.b, exit, &[object])?;
        f.end_last_try()
    });
    // SAFETY: this is their signature.
    let [catches, cleans] = [catches, cleans].map(|id| unsafe { link(module, id) });

    let vm = empty_vm();
    assert_eq!(run(&vm, catches), Ok(77));
    assert_eq!(events(), [4, 3, 2, 1, 0, 2, 77, 1, 0, 1, 77, 0]);
    assert!(vm.newest.get().is_null());
    assert_eq!(run(&vm, cleans), Err(THROWN));
    assert_eq!(events(), [4, 3, 2, 0, 2, 77, 0]);
    assert!(vm.newest.get().is_null());
}

fn a_waiting_result_is_a_root(model: Model) {
    let module = &mut jit(model, &[("collect", collect as _)]);
    let makes = rooted(module, 2, |f, _, exit| {
        let object = f.int(55);
        f.scopes.jump(&mut f.b, exit, &[object])
    });
    let main = with_finally(module, 1, makes);
    // SAFETY: this is its signature.
    let main = unsafe { link(module, main) };
    let vm = empty_vm();
    assert_eq!((run(&vm, main), events()), (Ok(55), vec![1, 55, 0]));
    assert!(vm.newest.get().is_null());
}

fn the_list_is_stale_without_the_hook(model: Model) {
    let module = &mut jit(model, &[("collect", collect as _)]);
    let fails = throwing_pair(module);
    // SAFETY: this is its signature.
    let fails: extern "C" fn(&Vm) -> u64 = unsafe { link(module, fails) };
    let vm = empty_vm();
    assert_eq!(crate::frames::catch(|| fails(&vm)), Err(THROWN));
    assert!(!vm.newest.get().is_null());
}
