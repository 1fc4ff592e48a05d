//! Programs that are very large in one dimension, with their answers worked out by arithmetic.

use cranelift_sjlj::codegen::ir::{BlockArg, Function, InstBuilder, JumpTableData, Value, types};

use crate::builder::{Builder, EXN0, function, step};

pub struct Program {
    /// The first takes a word and returns one.
    pub functions: Vec<Function>,
    /// Inputs with their results.
    pub answers: Vec<(u64, u64)>,
}

pub struct Shape {
    pub name: &'static str,
    pub size: u64,
    pub build: fn(u64) -> Program,
}

macro_rules! shapes {
    ($($build:ident: $size:expr,)*) => {
        &[$(Shape { name: stringify!($build), size: $size, build: $build }),*]
    };
}

/// Cranelift's debug assertions are quadratic in the depth of the dominator tree, and would take
/// minutes over the full number.
const CALL_SITES: u64 = if cfg!(debug_assertions) {
    10_000
} else {
    100_000
};

pub const SHAPES: &[Shape] = shapes![
    call_sites_in_one_try: CALL_SITES,
    call_sites_with_own_handlers: CALL_SITES,
    call_sites_with_own_arguments: CALL_SITES,
    interpreter: CALL_SITES / 5,
    unchanged_values_through_joins: 1_000,
    nested_catches: 1_000,
    nested_finally_blocks: 1_000,
    dense_tags: 10_000,
    sparse_tags: 10_000,
    live_values: 5_000,
    live_values_in_many_handlers: 5_000,
    chain_of_cleanups: 10_000,
    chain_of_plain_calls: 10_000,
];

/// A program whose `main(limit)` calls [`step`], tried at both ends of `0..size`, in the middle
/// and past the end, where nothing throws.
fn stepping(
    size: u64,
    answer: impl Fn(u64) -> u64,
    main: impl FnOnce(&mut Builder, Value),
) -> Program {
    Program {
        functions: vec![function("main", 1, |b| main(b, b.params[0])), step()],
        answers: [0, 1, size / 2, size - 1, size]
            .map(|limit| (limit, answer(limit)))
            .into(),
    }
}

/// One handler for every call, which needs a value from before the try.
fn call_sites_in_one_try(size: u64) -> Program {
    let answer = |limit| if limit < size { 2 * limit } else { size };
    stepping(size, answer, |b, limit| {
        let handler = b.block(1);
        let mut count = b.constant(0);
        for _ in 0..size {
            count = b.call("step", &[count, limit], &[(None, handler, vec![EXN0])]);
        }
        b.ret(count);
        let payload = b.enter(handler)[0];
        let sum = b.at.ins().iadd(payload, limit);
        b.ret(sum);
    })
}

/// One handler, which receives the running count from every call.
fn call_sites_with_own_arguments(size: u64) -> Program {
    let answer = |limit| if limit < size { 2 * limit } else { size };
    stepping(size, answer, |b, limit| {
        let handler = b.block(2);
        let mut count = b.constant(0);
        for _ in 0..size {
            count = b.call(
                "step",
                &[count, limit],
                &[(None, handler, vec![count.into(), EXN0])],
            );
        }
        b.ret(count);
        let caught = b.enter(handler);
        let sum = b.at.ins().iadd(caught[0], caught[1]);
        b.ret(sum);
    })
}

/// A row of small tries. Each handler skips three counts and rejoins the normal path.
pub fn call_sites_with_own_handlers(size: u64) -> Program {
    let answer = |limit| if limit < size { size + 3 } else { size };
    stepping(size, answer, |b, limit| {
        let mut count = b.constant(0);
        for _ in 0..size {
            let (handler, join) = (b.block(0), b.block(1));
            let next = b.call("step", &[count, limit], &[(None, handler, vec![])]);
            b.at.ins().jump(join, &[next.into()]);
            b.enter(handler);
            let next = b.at.ins().iadd_imm_u(count, 4);
            b.at.ins().jump(join, &[next.into()]);
            count = b.enter(join)[0];
        }
        b.ret(count);
    })
}

/// A loop that runs each opcode once. Each has a try, whose handler adds one of eight outer values
/// to the total and rejoins the loop.
pub fn interpreter(size: u64) -> Program {
    let answer = |limit| {
        let unharmed = size * (size + 1) / 2;
        if limit < size {
            unharmed - (limit + 1) + 101 + limit % 8
        } else {
            unharmed
        }
    };
    stepping(size, answer, |b, limit| {
        let outer = results_of_calls(b, 100, 8);
        let (head, done, zero) = (b.block(2), b.block(0), b.constant(0));
        b.at.ins().jump(head, &[zero.into(), zero.into()]);
        let [counter, total] = b.enter(head)[..] else {
            unreachable!("it has two parameters")
        };
        let next = b.at.ins().iadd_imm_u(counter, 1);
        let opcodes = Vec::from_iter((0..size).map(|_| b.block(0)));
        let dfg = &mut b.at.func.dfg;
        let edges = Vec::from_iter(opcodes.iter().map(|&block| dfg.block_call(block, &[])));
        let table = JumpTableData::new(dfg.block_call(done, &[]), &edges);
        let table = b.at.func.create_jump_table(table);
        let index = b.at.ins().ireduce(types::I32, counter);
        b.at.ins().br_table(index, table);

        let go_on = |b: &mut Builder, term| {
            let total = b.at.ins().iadd(total, term);
            b.at.ins().jump(head, &[next.into(), total.into()]);
        };
        for (opcode, &value) in opcodes.into_iter().zip(outer.iter().cycle()) {
            b.enter(opcode);
            let handler = b.block(0);
            let result = b.call("step", &[counter, limit], &[(None, handler, vec![])]);
            go_on(b, result);
            b.enter(handler);
            go_on(b, value);
        }
        b.enter(done);
        b.ret(total);
    })
}

/// The `count` numbers after `start`, which the optimiser cannot know.
fn results_of_calls(b: &mut Builder, start: u64, count: u64) -> Vec<Value> {
    let (start, never) = (b.constant(start), b.constant(u64::MAX));
    let next = |last: &mut Value, _| {
        *last = b.call("step", &[*last, never], &[]);
        Some(*last)
    };
    Vec::from_iter((0..count).scan(start, next))
}

fn unchanged_values_through_joins(size: u64) -> Program {
    row_of_tries(size, true)
}

/// A row of tries after which 30 values are summed. They are parameters of a block with two
/// predecessors, and if `passes_them_on`, of every join.
pub fn row_of_tries(size: u64, passes_them_on: bool) -> Program {
    const VALUES: u64 = 30;
    let answer = |limit| {
        let count = if limit < size { size + 3 } else { size };
        let first = if limit == 0 { 100 } else { 0 };
        count + VALUES * first + VALUES * (VALUES + 1) / 2
    };
    let as_args = |values: &[Value]| Vec::from_iter(values.iter().copied().map(BlockArg::Value));
    stepping(size, answer, |b, limit| {
        let [some, others] = [0, 100].map(|first| as_args(&results_of_calls(b, first, VALUES)));
        let start = b.block(VALUES as usize);
        b.at.ins().brif(limit, start, &some, start, &others);
        let mut values = b.enter(start);
        let mut count = b.constant(0);
        for _ in 0..size {
            let passed = if passes_them_on { &values[..] } else { &[] };
            let (handler, join) = (b.block(0), b.block(1 + passed.len()));
            let next = b.call("step", &[count, limit], &[(None, handler, vec![])]);
            b.at.ins().jump(join, &as_args(&[&[next], passed].concat()));
            b.enter(handler);
            let next = b.at.ins().iadd_imm_u(count, 4);
            b.at.ins().jump(join, &as_args(&[&[next], passed].concat()));
            let params = b.enter(join);
            count = params[0];
            if passes_them_on {
                values = params[1..].to_vec();
            }
        }
        let sum = (values.into_iter()).fold(count, |sum, value| b.at.ins().iadd(sum, value));
        b.ret(sum);
    })
}

/// Each call lists the handlers of all the tries around it. The one at depth `d` takes tag `2d`
/// and the outermost takes the rest.
fn nested_catches(size: u64) -> Program {
    let answer = |limit| match limit {
        _ if limit == size => size,
        _ if limit % 2 == 0 => limit / 2 * 3,
        _ => 0,
    };
    stepping(size, answer, |b, limit| {
        let (mut clauses, mut handlers) = (Vec::new(), Vec::new());
        let mut count = b.constant(0);
        for depth in 0..size as u32 {
            let handler = b.block(0);
            clauses.insert(0, ((depth > 0).then_some(2 * depth), handler, vec![]));
            handlers.push((handler, count));
            count = b.call("step", &[count, limit], &clauses);
        }
        b.ret(count);
        for (handler, count) in handlers {
            b.enter(handler);
            let result = b.at.ins().imul_imm_u(count, 3);
            b.ret(result);
        }
    })
}

/// Each `finally` adds a value from its own level to the payload, and rethrows to the next.
fn nested_finally_blocks(size: u64) -> Program {
    let answer = |limit| {
        if limit < size {
            limit + limit * (limit + 1) / 2
        } else {
            size
        }
    };
    stepping(size, answer, |b, limit| {
        let outermost = b.block(1);
        let mut levels = Vec::new();
        let (mut count, mut outer) = (b.constant(0), outermost);
        for _ in 0..size {
            let handler = b.block(1);
            levels.push((handler, count, outer));
            count = b.call("step", &[count, limit], &[(None, handler, vec![EXN0])]);
            outer = handler;
        }
        b.ret(count);
        for (handler, count, outer) in levels {
            let payload = b.enter(handler)[0];
            let payload = b.at.ins().iadd(payload, count);
            // The call is real, so that the lowering cannot turn the chain into branches.
            b.call("step", &[payload, payload], &[(None, outer, vec![EXN0])]);
            b.ret(limit);
        }
        let total = b.enter(outermost)[0];
        b.ret(total);
    })
}

/// One table with these tags; `main` throws its input and returns the clause's position.
fn table_of(tags: &[u32], strangers: [u32; 2]) -> Program {
    let main = function("main", 1, |b| {
        let handler = b.block(1);
        let clauses = tags.iter().copied().map(Some).chain([None]).zip(0..);
        let clauses =
            Vec::from_iter(clauses.map(|(tag, i)| (tag, handler, vec![b.constant(i).into()])));
        let tag = b.params[0];
        b.call("step", &[tag, tag], &clauses);
        b.ret(tag);
        let position = b.enter(handler)[0];
        b.ret(position);
    });
    let listed = tags.iter().copied().zip(0..).step_by(37);
    let others = strangers.map(|tag| (tag, tags.len() as u64));
    Program {
        functions: vec![main, step()],
        answers: listed
            .chain(others)
            .map(|(tag, position)| (tag.into(), position))
            .collect(),
    }
}

fn dense_tags(size: u64) -> Program {
    table_of(&Vec::from_iter(0..size as u32), [size as u32, u32::MAX])
}

/// The largest tag that a table can name, then even ones scattered over the whole range.
fn sparse_tags(size: u64) -> Program {
    let scattered = |i: u32| (u32::MAX - 1).wrapping_add(i.wrapping_mul(0x9e37_79b9) << 1);
    table_of(
        &Vec::from_iter((0..size as u32).map(scattered)),
        [1, u32::MAX],
    )
}

/// `size` results of calls are live across `tries` protected calls, and only handlers use them.
fn live_across(size: u64, tries: u64) -> Program {
    let answer = |limit| {
        if limit < tries {
            2 * limit + size * (size + 1) / 2
        } else {
            tries
        }
    };
    stepping(tries, answer, |b, limit| {
        let (zero, values) = (b.constant(0), results_of_calls(b, 0, size));
        let handlers = Vec::from_iter((0..tries).map(|_| b.block(1)));
        let protected =
            |count, &handler| b.call("step", &[count, limit], &[(None, handler, vec![EXN0])]);
        let count = handlers.iter().fold(zero, protected);
        b.ret(count);
        let join = b.block(1);
        for (handler, position) in handlers.into_iter().zip(0..) {
            let payload = b.enter(handler)[0];
            let start = b.at.ins().iadd_imm_u(payload, position);
            b.at.ins().jump(join, &[start.into()]);
        }
        let start = b.enter(join)[0];
        let sum = values
            .into_iter()
            .fold(start, |sum, value| b.at.ins().iadd(sum, value));
        b.ret(sum);
    })
}

fn live_values(size: u64) -> Program {
    live_across(size, 1)
}

/// Reloading every value in every pad would take the product of the two numbers.
fn live_values_in_many_handlers(size: u64) -> Program {
    live_across(size, size / 5)
}

/// `main` calls through `size` links to a `step` that throws on input 0, and doubles what it
/// catches. Each link adds 1 to the result.
fn chain(size: u64, link: impl Fn(&mut Builder, &str) -> Value, on_throw: u64) -> Program {
    let main = function("main", 1, |b| {
        let handler = b.block(1);
        let result = b.call("link0", &[b.params[0]], &[(None, handler, vec![EXN0])]);
        b.ret(result);
        let payload = b.enter(handler)[0];
        let doubled = b.at.ins().iadd(payload, payload);
        b.ret(doubled);
    });
    let links = (0..size).map(|i| {
        function(&format!("link{i}"), 1, |b| {
            let result = link(b, &format!("link{}", i + 1));
            let result = b.at.ins().iadd_imm_u(result, 1);
            b.ret(result);
        })
    });
    let last = function(&format!("link{size}"), 1, |b| {
        let seven = b.constant(7);
        let limit = b.at.ins().iadd(b.params[0], seven);
        let result = b.call("step", &[seven, limit], &[]);
        b.ret(result);
    });
    Program {
        functions: [main]
            .into_iter()
            .chain(links)
            .chain([last, step()])
            .collect(),
        answers: vec![(0, 2 * on_throw), (1, 8 + size)],
    }
}

/// Every link catches, adds 2 to the payload and throws again.
fn chain_of_cleanups(size: u64) -> Program {
    let link = |b: &mut Builder, next: &str| {
        let (handler, done) = (b.block(1), b.block(0));
        let result = b.call(next, &[b.params[0]], &[(None, handler, vec![EXN0])]);
        b.at.ins().jump(done, []);
        let payload = b.enter(handler)[0];
        let payload = b.at.ins().iadd_imm_u(payload, 2);
        b.throw(payload, payload, &[]);
        b.enter(done);
        result
    };
    chain(size, link, 7 + 2 * size)
}

/// The inference of what can throw has to carry one throw up the whole chain.
fn chain_of_plain_calls(size: u64) -> Program {
    chain(size, |b, next| b.call(next, &[b.params[0]], &[]), 7)
}
