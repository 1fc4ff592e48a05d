//! A copying collector that finds its roots through user stack maps.
//!
//! It moves every object at every allocation and poisons the old copy, so a reference that missed
//! one collection, in a spill or anywhere else, gives a wrong answer.

use std::collections::HashMap;
use std::ptr::null_mut;

use cranelift_sjlj::codegen::ir::condcodes::IntCC;
use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{
    AbiParam, Block, BlockArg, BlockCall, ExceptionTableData, ExceptionTableItem, ExceptionTag,
    InstBuilder, MemFlagsData, TrapCode, Type, Value,
};
use cranelift_sjlj::frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_sjlj::jit::JITModule;
use cranelift_sjlj::module::{FuncId, Linkage, Module};
use cranelift_sjlj::{Config, Model, SjljModule};

use crate::jit::{CLEANUP, module};

cases![references_move_on_both_edges];

#[derive(Clone, Copy)]
#[repr(C)]
struct Pair {
    value: i64,
    next: *mut Pair,
}

const VALUE: i32 = 0;
const NEXT: i32 = 8;

/// The value of a pair that has moved. Its `next` is the new address.
pub const MOVED: i64 = -1 << 40;

#[derive(Default)]
struct Heap {
    /// For each return address, the offsets of references from the stack pointer.
    stack_maps: HashMap<usize, Vec<u32>>,
    /// The generated functions. The walk ends at a return address outside them.
    code: Vec<std::ops::Range<usize>>,
    /// No space is reused, so that a stale reference always finds `MOVED`.
    spaces: Vec<Vec<Pair>>,
}

/// What a frame pointer points to, on x86-64 and aarch64. The caller's stack pointer is just above.
#[repr(C)]
struct FrameRecord {
    caller: *mut FrameRecord,
    link: usize,
}

impl FrameRecord {
    /// Without the signature that aarch64 may keep in the top bits.
    fn return_address(&self) -> usize {
        cfg_select! {
            target_arch = "aarch64" => {
                let address;
                // SAFETY: `xpaclri` changes only that register, and older processors ignore it.
                unsafe { std::arch::asm!("hint 7", inout("x30") self.link => address) };
                address
            }
            _ => { self.link }
        }
    }
}

/// Collects, by Cheney's algorithm, and then allocates.
unsafe extern "C" fn allocate(
    heap: &mut Heap,
    value: i64,
    mut next: *mut Pair,
    mut frame: *mut FrameRecord,
) -> *mut Pair {
    let from = heap
        .spaces
        .last_mut()
        .map_or(null_mut()..null_mut(), |space| space.as_mut_ptr_range());
    let mut to = Vec::with_capacity(heap.spaces.last().map_or(0, Vec::len) + 1);
    let push = |to: &mut Vec<Pair>, pair| {
        to.push(pair);
        to.as_mut_ptr().wrapping_add(to.len() - 1)
    };
    // SAFETY: generated frames have frame records, their stack maps list references, and each
    // reference is checked before use. `to` never outgrows its capacity.
    unsafe {
        let forward = |to: &mut Vec<Pair>, old: *mut Pair| {
            if old.is_null() {
                return old;
            }
            assert!(from.contains(&old), "a reference missed a collection");
            if (*old).value != MOVED {
                *old = Pair {
                    value: MOVED,
                    next: push(to, *old),
                };
            }
            (*old).next
        };
        next = forward(&mut to, next);
        while heap
            .code
            .iter()
            .any(|code| code.contains(&(*frame).return_address()))
        {
            for &offset in heap
                .stack_maps
                .get(&(*frame).return_address())
                .into_iter()
                .flatten()
            {
                let root = frame.add(1).byte_add(offset as usize).cast::<*mut Pair>();
                *root = forward(&mut to, *root);
            }
            frame = (*frame).caller;
        }
        let mut scanned = 0;
        while let Some(&Pair { next, .. }) = to.get(scanned) {
            to[scanned].next = forward(&mut to, next);
            scanned += 1;
        }
    }
    // Also what nothing kept alive.
    for old in heap.spaces.last_mut().into_iter().flatten() {
        (old.value, old.next) = (MOVED, null_mut());
    }
    let pair = push(&mut to, Pair { value, next });
    heap.spaces.push(to);
    pair
}

/// Builds a function of two words that returns a reference.
pub struct Body<'a> {
    pub b: FunctionBuilder<'a>,
    pub module: &'a mut SjljModule<JITModule>,
}

impl Body<'_> {
    pub fn reference(&mut self, value: Value) -> Value {
        self.b.declare_value_needs_stack_map(value);
        value
    }

    pub fn int(&mut self, value: i64) -> Value {
        self.b.ins().iconst(I64, value)
    }

    fn field(&mut self, pair: Value, offset: i32) -> Value {
        self.b
            .ins()
            .load(I64, MemFlagsData::trusted(), pair, offset)
    }

    fn call(&mut self, callee: FuncId, arguments: &[Value]) -> Option<Value> {
        let callee = self.module.declare_func_in_func(callee, self.b.func);
        let call = self.b.ins().call(callee, arguments);
        self.b.inst_results(call).first().copied()
    }

    pub fn cons(&mut self, cons: FuncId, value: Value, next: Value) -> Value {
        let pair = self.call(cons, &[value, next]).unwrap();
        self.reference(pair)
    }

    fn throw(&mut self, pair: Value) {
        let throw = declare(
            self.module,
            "sjlj_throw",
            Linkage::Import,
            &[I32, I64, I64],
            &[],
        );
        let (tag, zero) = (self.b.ins().iconst(I32, 1), self.int(0));
        self.call(throw, &[tag, pair, zero]);
        self.b.ins().trap(TrapCode::unwrap_user(1));
    }

    /// The normal block and the handler, each with the reference that it receives.
    fn try_call(&mut self, callee: FuncId, arguments: &[Value], tag: u32) -> [(Block, Value); 2] {
        let edges = [(); 2].map(|()| {
            let block = self.b.create_block();
            let received = self.b.append_block_param(block, I64);
            (block, self.reference(received))
        });
        let callee = self.module.declare_func_in_func(callee, self.b.func);
        let dfg = &mut self.b.func.dfg;
        let normal = BlockCall::new(edges[0].0, [BlockArg::TryCallRet(0)], &mut dfg.value_lists);
        let handler = BlockCall::new(edges[1].0, [BlockArg::TryCallExn(0)], &mut dfg.value_lists);
        let clause = ExceptionTableItem::Tag(ExceptionTag::from_u32(tag), handler);
        let table = ExceptionTableData::new(dfg.ext_funcs[callee].signature, normal, [clause]);
        let table = dfg.exception_tables.push(table);
        self.b.ins().try_call(callee, arguments, table);
        edges
    }
}

fn declare(
    module: &mut impl Module,
    name: &str,
    linkage: Linkage,
    params: &[Type],
    returns: &[Type],
) -> FuncId {
    let mut signature = module.make_signature();
    signature
        .params
        .extend(params.iter().copied().map(AbiParam::new));
    signature
        .returns
        .extend(returns.iter().copied().map(AbiParam::new));
    module.declare_function(name, linkage, &signature).unwrap()
}

/// A function's size, and the offsets of references for each return offset.
type Layout = (FuncId, usize, Vec<(u32, Vec<u32>)>);

pub struct Mutator {
    module: SjljModule<JITModule>,
    layouts: Vec<Layout>,
}

impl Mutator {
    pub fn define(&mut self, name: &str, build: impl FnOnce(&mut Body, Value, Value)) -> FuncId {
        let module = &mut self.module;
        let id = declare(module, name, Linkage::Local, &[I64, I64], &[I64]);
        let (mut context, mut scratch) = (module.make_context(), FunctionBuilderContext::new());
        context.func.signature = module
            .declarations()
            .get_function_decl(id)
            .signature
            .clone();
        let mut body = Body {
            b: FunctionBuilder::new(&mut context.func, &mut scratch),
            module,
        };
        let entry = body.b.create_block();
        body.b.append_block_params_for_function_params(entry);
        body.b.switch_to_block(entry);
        let &[number, list] = body.b.block_params(entry) else {
            unreachable!()
        };
        body.reference(list);
        build(&mut body, number, list);
        body.b.seal_all_blocks();
        body.b.finalize(body.module.target_config());

        module.define_function(id, &mut context).unwrap();
        let code = context.compiled_code().unwrap();
        let maps = code.buffer.user_stack_maps().iter();
        let maps =
            maps.map(|(at, _, map)| (*at, map.entries().map(|(_, offset)| offset).collect()));
        self.layouts
            .push((id, code.code_buffer().len(), maps.collect()));
        id
    }

    /// Defines `cons(value, next)`, which collects.
    fn define_cons(&mut self, heap: *mut Heap) -> FuncId {
        let allocate = declare(
            &mut self.module,
            "allocate",
            Linkage::Import,
            &[I64; 4],
            &[I64],
        );
        self.define("cons", |f, value, next| {
            let (heap, frame) = (f.int(heap as i64), f.b.ins().get_frame_pointer(I64));
            let pair = f.call(allocate, &[heap, value, next, frame]).unwrap();
            f.b.ins().return_(&[pair]);
        })
    }

    /// Defines the program that [`expected`] mirrors, and returns its entry.
    fn define_program(&mut self, cons: FuncId) -> FuncId {
        // Returns a longer list for an even number, and throws it for an odd one.
        let extend = self.define("extend", |f, number, list| {
            let (odd, even) = (f.b.create_block(), f.b.create_block());
            let (pair, one) = (f.cons(cons, number, list), f.int(1));
            let is_odd = f.b.ins().band(number, one);
            f.b.ins().brif(is_odd, odd, &[], even, &[]);
            f.b.switch_to_block(odd);
            f.throw(pair);
            f.b.switch_to_block(even);
            f.b.ins().return_(&[pair]);
        });
        // The payload itself moves while the cleanup runs.
        let extend_and_clean = self.define("extend_and_clean", |f, number, list| {
            let [(normal, returned), (cleanup, thrown)] =
                f.try_call(extend, &[number, list], CLEANUP);
            f.b.switch_to_block(normal);
            f.b.ins().return_(&[returned]);
            f.b.switch_to_block(cleanup);
            f.cons(cons, number, list);
            f.throw(thrown);
        });
        self.define("main", |f, rounds, empty| {
            let (header, round, exit) =
                (f.b.create_block(), f.b.create_block(), f.b.create_block());
            let number = f.b.append_block_param(header, I64);
            let list = f.b.append_block_param(header, I64);
            f.reference(list);
            let (one, hundred, thousand) = (f.int(1), f.int(100), f.int(1000));
            // Each of these is used on one edge only; `list` is used on both.
            let for_edges = [f.cons(cons, hundred, empty), f.cons(cons, thousand, empty)];
            f.b.ins().jump(header, &[one.into(), for_edges[0].into()]);

            f.b.switch_to_block(header);
            let done = f.b.ins().icmp(IntCC::SignedGreaterThan, number, rounds);
            f.b.ins().brif(done, exit, &[], round, &[]);

            f.b.switch_to_block(round);
            let edges = f.try_call(extend_and_clean, &[number, list], 1);
            for ((block, longer), own) in edges.into_iter().zip(for_edges) {
                f.b.switch_to_block(block);
                let tail = f.field(longer, NEXT);
                let distance = f.b.ins().isub(tail, list);
                let (bonus, last) = (f.field(own, VALUE), f.field(list, VALUE));
                let sum = f.b.ins().iadd(bonus, last);
                let sum = f.b.ins().iadd(sum, distance);
                let (list, number) = (f.cons(cons, sum, longer), f.b.ins().iadd(number, one));
                f.b.ins().jump(header, &[number.into(), list.into()]);
            }

            f.b.switch_to_block(exit);
            f.b.ins().return_(&[list]);
        })
    }
}

/// The program's list, oldest value first.
fn expected(rounds: i64) -> Vec<i64> {
    let mut list = vec![100];
    for number in 1..=rounds {
        let bonus = if number % 2 == 0 { 100 } else { 1000 };
        list.extend([number, bonus + list[list.len() - 1]]);
    }
    list
}

fn references_move_on_both_edges(model: Model) {
    const ROUNDS: i64 = 50;
    assert_eq!(
        run(model, ROUNDS, Mutator::define_program),
        expected(ROUNDS)
    );
}

/// Calls the function that `define` makes from `cons`, with `number` and an empty list. Returns the
/// values of the resulting list, oldest first.
pub fn run(
    model: Model,
    number: i64,
    define: impl FnOnce(&mut Mutator, FuncId) -> FuncId,
) -> Vec<i64> {
    let mut heap = Heap::default();
    let heap = &raw mut heap;
    let config = Config::default().model(model);
    let module = module(
        config,
        &["preserve_frame_pointers"],
        &[("allocate", allocate as _)],
    );
    let mut mutator = Mutator {
        module,
        layouts: Vec::new(),
    };
    let cons = mutator.define_cons(heap);
    let main = define(&mut mutator, cons);
    let Mutator {
        mut module,
        layouts,
    } = mutator;
    module.finalize_definitions().unwrap();

    // SAFETY: `main` has this signature and returns a list in the heap, which nothing else uses.
    let mut values: Vec<i64> = unsafe {
        for (id, size, maps) in layouts {
            let start = module.get_finalized_function(id) as usize;
            (*heap).code.push(start..start + size);
            (*heap).stack_maps.extend(
                maps.into_iter()
                    .map(|(at, roots)| (start + at as usize, roots)),
            );
        }
        let main: extern "C" fn(i64, *mut Pair) -> *mut Pair =
            std::mem::transmute(module.get_finalized_function(main));
        let pairs =
            std::iter::successors(main(number, null_mut()).as_ref(), |pair| pair.next.as_ref());
        pairs.map(|pair| pair.value).collect()
    };
    values.reverse();
    values
}
