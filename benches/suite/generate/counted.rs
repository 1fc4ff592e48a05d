//! The workloads of a language that counts references, as Cranelift IR.

use anyhow::Result;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, TrapCode, Value,
};
use cranelift_module::FuncId;

use super::cleanup::Cleanup;
use super::emitter::Emitter;
use super::generator::Generator;
use super::generator::Kind::{Entry, Fallible, Infallible};
use super::parts::{catch, flip, return_from_one, total};
use crate::workload::{BOXED_FIB, MOST_FINALLYS, RELEASE_WEIGHT, TREE_DEPTH, Workload};

/// The fields of the heap, which every function is given.
mod heap {
    pub const FREE_LIST: i32 = 0;
    pub const FREED: i32 = 8;
    /// The value at which a function throws.
    pub const POISON: i32 = 16;
    pub const SIZE: i64 = 32;
    pub const CELLS: i64 = 256;
}

/// The fields of a cell. A box has only the first two.
mod cell {
    pub const COUNT: i32 = 0;
    /// In a free cell, the next one.
    pub const VALUE: i32 = 8;
    pub const CHILDREN: [i32; 2] = [16, 24];
    pub const SIZE: i64 = 32;
}

pub(super) fn generate(g: &mut Generator, leaf: FuncId) -> Result<()> {
    finallys(g, leaf)?;
    boxed_fib(g)?;
    trees(g)
}

/// Each frame's cleanup adds 1 to a counter of its own, as releasing a shared object would.
fn finallys(g: &mut Generator, leaf: FuncId) -> Result<()> {
    let frame = g.function("finally", Fallible, |e, this, [x, depth, counter]| {
        let finally = |e: &mut Emitter, callee, arguments: &[Value]| {
            let body = |e: &mut Emitter, inner: &mut Cleanup| inner.call(e, callee, arguments);
            Cleanup::None.finally(e, body, |e| _ = add(e, counter, 0, 1))
        };
        let below = e.ins().iadd_imm_s(depth, -1);
        e.leave_if(below, |e| {
            let next = e.ins().iadd_imm_s(counter, 8);
            let result = finally(e, this, &[x, below, next]);
            return_from_one(e, result);
        });
        let result = finally(e, leaf, &[x]);
        e.ret(result);
    })?;
    let catcher = g.function::<3>("finally_catcher", Infallible, |e, _, all| {
        catch(e, frame, &all)
    })?;
    let name = Workload::Finally.symbol();
    g.function(name, Entry, |e, _, [iterations, failures, depth]| {
        let counters = on_stack(e, 8 * MOST_FINALLYS);
        let offsets = || (0..MOST_FINALLYS as i32).map(|index| 8 * index);
        let zero = e.int(0);
        offsets().for_each(|offset| store(e, counters, offset, zero));
        let flip = flip(e, failures);
        let total = total(e, iterations, |e, index| {
            let x = e.ins().bxor(index, flip);
            e.call(catcher, &[x, depth, counters])
        });
        // The weights differ, so that no frame's cleanup can stand in for another's.
        let checksum = offsets().zip(1..).fold(total, |sum, (offset, rank)| {
            let count = load(e, counters, offset);
            add_weighted(e, sum, count, rank * RELEASE_WEIGHT)
        });
        e.ret(checksum);
    })?;
    Ok(())
}

/// A function borrows its argument, and its caller owns its result.
fn boxed_fib(g: &mut Generator) -> Result<()> {
    let release = |e: &mut Emitter, heap, boxed| release(e, boxed, |e| free(e, heap, boxed));
    let fib = g.function("boxed_fib", Fallible, |e, this, [heap, argument]| {
        let n = load(e, argument, cell::VALUE);
        let small = e.ins().icmp_imm_s(IntCC::SignedLessThan, n, 2);
        e.leave_if(small, |e| {
            throw_if_poison(e, heap, n);
            add(e, argument, cell::COUNT, 1);
            e.ret(argument);
        });
        let recurse = |e: &mut Emitter, outer: &mut Cleanup, step: i64| {
            let smaller = e.ins().iadd_imm_s(n, step);
            let smaller = allocate(e, heap, smaller);
            let body = |e: &mut Emitter, inner: &mut Cleanup| inner.call(e, this, &[heap, smaller]);
            outer.finally(e, body, |e| release(e, heap, smaller))
        };
        let left = recurse(e, &mut Cleanup::None, -1);
        let rest = |e: &mut Emitter, inner: &mut Cleanup| {
            let right = recurse(e, inner, -2);
            let [a, b] = [left, right].map(|boxed| load(e, boxed, cell::VALUE));
            let sum = e.ins().iadd(a, b);
            let sum = allocate(e, heap, sum);
            release(e, heap, right);
            sum
        };
        let sum = Cleanup::None.finally(e, rest, |e| release(e, heap, left));
        e.ret(sum);
    })?;
    let main = g.function("boxed_main", Fallible, |e, _, [heap]| {
        let n = e.int(BOXED_FIB);
        let n = allocate(e, heap, n);
        let body = |e: &mut Emitter, inner: &mut Cleanup| inner.call(e, fib, &[heap, n]);
        let result = Cleanup::None.finally(e, body, |e| release(e, heap, n));
        let value = load(e, result, cell::VALUE);
        release(e, heap, result);
        e.ret(value);
    })?;
    // The first 0 is the argument of a second call, below first calls: both cleanups run.
    with_heap(g, Workload::BoxedFib, main, |e, _| e.int(0))
}

/// The root's label is 1, and the children of `n` are `2n` and `2n + 1`.
fn trees(g: &mut Generator) -> Result<()> {
    let destroy = g.function("destroy", Infallible, |e, this, [heap, node]| {
        let [left, right] = cell::CHILDREN.map(|offset| load(e, node, offset));
        free(e, heap, node);
        e.leave_if(left, |e| {
            for child in [left, right] {
                release(e, child, |e| _ = e.call(this, &[heap, child]));
            }
            e.ret(heap);
        });
        e.ret(heap);
    })?;
    let release =
        |e: &mut Emitter, heap, node| release(e, node, |e| _ = e.call(destroy, &[heap, node]));
    let node = |e: &mut Emitter, heap, label, children: [Value; 2]| {
        let node = allocate(e, heap, label);
        for (offset, child) in cell::CHILDREN.into_iter().zip(children) {
            store(e, node, offset, child);
        }
        node
    };

    let build = g.function("build", Fallible, |e, this, [heap, label]| {
        let last_row = IntCC::SignedGreaterThanOrEqual;
        let is_leaf = e.ins().icmp_imm_s(last_row, label, 1 << TREE_DEPTH);
        e.leave_if(is_leaf, |e| {
            throw_if_poison(e, heap, label);
            let null = e.int(0);
            let leaf = node(e, heap, label, [null; 2]);
            e.ret(leaf);
        });
        let even = e.ins().iadd(label, label);
        let left = e.call(this, &[heap, even]);
        let rest = |e: &mut Emitter, inner: &mut Cleanup| {
            let odd = e.ins().iadd_imm_s(even, 1);
            let right = inner.call(e, this, &[heap, odd]);
            add(e, left, cell::COUNT, 1);
            node(e, heap, label, [left, right])
        };
        let tree = Cleanup::None.finally(e, rest, |e| release(e, heap, left));
        e.ret(tree);
    })?;
    let sum = g.function("sum_labels", Fallible, |e, this, [heap, tree]| {
        let label = load(e, tree, cell::VALUE);
        let left = load(e, tree, cell::CHILDREN[0]);
        let is_leaf = e.ins().icmp_imm_s(IntCC::Equal, left, 0);
        e.leave_if(is_leaf, |e| {
            let negated = e.ins().ineg(label);
            throw_if_poison(e, heap, negated);
            e.ret(label);
        });
        let sum = cell::CHILDREN.into_iter().fold(label, |sum, offset| {
            let child = load(e, tree, offset);
            add(e, child, cell::COUNT, 1);
            let body = |e: &mut Emitter, inner: &mut Cleanup| inner.call(e, this, &[heap, child]);
            let below = Cleanup::None.finally(e, body, |e| release(e, heap, child));
            e.ins().iadd(sum, below)
        });
        e.ret(sum);
    })?;
    let main = g.function("trees_main", Fallible, |e, _, [heap]| {
        let root = e.int(1);
        let tree = e.call(build, &[heap, root]);
        let body = |e: &mut Emitter, inner: &mut Cleanup| inner.call(e, sum, &[heap, tree]);
        let sum = Cleanup::None.finally(e, body, |e| release(e, heap, tree));
        e.ret(sum);
    })?;
    // The last leaf but one fails: as it is built in even iterations, and as it is read in odd ones.
    with_heap(g, Workload::Trees, main, |e, index| {
        let label = (2 << TREE_DEPTH) - 2;
        let (building, reading) = (e.int(label), e.int(-label));
        let odd = e.ins().band_imm_u(index, 1);
        e.ins().select(odd, reading, building)
    })
}

/// Adds an entry point that calls `main(heap)` under a catch. Its checksum takes in the cells that
/// were freed, and every cell's final count, which must be 0.
fn with_heap(
    g: &mut Generator,
    workload: Workload,
    main: FuncId,
    poison: impl FnOnce(&mut Emitter, Value) -> Value,
) -> Result<()> {
    let name = format!("{}_catcher", workload.symbol());
    let catcher = g.function::<1>(&name, Infallible, |e, _, all| catch(e, main, &all))?;
    g.function(
        workload.symbol(),
        Entry,
        |e, _, [iterations, failures, _]| {
            let heap = on_stack(e, heap::SIZE + heap::CELLS * cell::SIZE);
            let (zero, cells) = (e.int(0), e.int(heap::CELLS));
            let nth_cell = |e: &mut Emitter, index| {
                let first = e.ins().iadd_imm_s(heap, heap::SIZE);
                add_weighted(e, first, index, cell::SIZE)
            };
            store(e, heap, heap::FREE_LIST, zero);
            let unfreed = e.int(-heap::CELLS);
            store(e, heap, heap::FREED, unfreed);
            e.repeat(cells, |e, index| {
                let cell = nth_cell(e, index);
                store(e, cell, cell::COUNT, zero);
                free(e, heap, cell);
            });

            let results = total(e, iterations, |e, index| {
                let (poison, harmless) = (poison(e, index), e.int(i64::MIN));
                let poison = e.ins().select(failures, poison, harmless);
                store(e, heap, heap::POISON, poison);
                e.call(catcher, &[heap])
            });

            let miscounted = total(e, cells, |e, index| {
                let cell = nth_cell(e, index);
                let count = load(e, cell, cell::COUNT);
                e.ins().iabs(count)
            });
            let freed = load(e, heap, heap::FREED);
            let checksum = add_weighted(e, results, freed, RELEASE_WEIGHT);
            let checksum = add_weighted(e, checksum, miscounted, RELEASE_WEIGHT.pow(2));
            e.ret(checksum);
        },
    )?;
    Ok(())
}

/// Pops the free list. Only a leak can empty it.
fn allocate(e: &mut Emitter, heap: Value, value: Value) -> Value {
    let cell = load(e, heap, heap::FREE_LIST);
    e.ins().trapz(cell, TrapCode::unwrap_user(2));
    let (next, one) = (load(e, cell, cell::VALUE), e.int(1));
    store(e, heap, heap::FREE_LIST, next);
    store(e, cell, cell::COUNT, one);
    store(e, cell, cell::VALUE, value);
    cell
}

fn free(e: &mut Emitter, heap: Value, cell: Value) {
    let next = load(e, heap, heap::FREE_LIST);
    store(e, cell, cell::VALUE, next);
    store(e, heap, heap::FREE_LIST, cell);
    add(e, heap, heap::FREED, 1);
}

fn release(e: &mut Emitter, cell: Value, at_zero: impl FnOnce(&mut Emitter)) {
    let (last, next) = (e.builder.create_block(), e.builder.create_block());
    let count = add(e, cell, cell::COUNT, -1);
    e.ins().brif(count, next, &[], last, &[]);
    e.builder.switch_to_block(last);
    at_zero(e);
    e.ins().jump(next, &[]);
    e.builder.switch_to_block(next);
}

fn throw_if_poison(e: &mut Emitter, heap: Value, value: Value) {
    let poison = load(e, heap, heap::POISON);
    let poisoned = e.ins().icmp(IntCC::Equal, value, poison);
    e.leave_if(poisoned, |e| e.throw(value));
}

fn on_stack(e: &mut Emitter, bytes: i64) -> Value {
    let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, bytes as u32, 4);
    let slot = e.builder.create_sized_stack_slot(slot);
    e.ins().stack_addr(I64, slot, 0)
}

fn load(e: &mut Emitter, base: Value, field: i32) -> Value {
    e.ins().load(I64, MemFlagsData::trusted(), base, field)
}

fn store(e: &mut Emitter, base: Value, field: i32, value: Value) {
    e.ins().store(MemFlagsData::trusted(), value, base, field);
}

/// Adds to a field, and returns its new value.
fn add(e: &mut Emitter, base: Value, field: i32, addend: i64) -> Value {
    let old = load(e, base, field);
    let new = e.ins().iadd_imm_s(old, addend);
    store(e, base, field, new);
    new
}

fn add_weighted(e: &mut Emitter, sum: Value, term: Value, weight: i64) -> Value {
    let weighted = e.ins().imul_imm_s(term, weight);
    e.ins().iadd(sum, weighted)
}
