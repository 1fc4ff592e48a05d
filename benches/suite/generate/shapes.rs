//! Functions that are compiled and never run.

use anyhow::Result;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, JumpTableData, MemFlagsData, Value};
use cranelift_frontend::Variable;
use cranelift_module::{FuncId, Linkage};

use super::emitter::Emitter;
use super::generator::Generator;
use super::generator::Kind::Fallible;

/// The tries of a function that has many calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Each call has a handler of its own, which changes a variable and carries on.
    Catches,
    /// Every eight calls share a handler, which makes a call and rethrows.
    Cleanups,
    /// There is no try. Each call is skipped if its argument is zero.
    NoTry,
    /// Each call's handler joins its normal path. Many values live across them all, and may be
    /// needlessly `passed` through each join.
    Joins { passed: bool },
    /// A loop around a `br_table`. Each case has a call, whose handler uses one outer value.
    Interpreter,
}

impl Shape {
    pub fn name(self) -> &'static str {
        match self {
            Self::Catches => "a catch for each call",
            Self::Cleanups => "a cleanup for every 8 calls",
            Self::NoTry => "no try",
            Self::Joins { .. } => "joins",
            Self::Interpreter => "an interpreter's loop",
        }
    }
}

const CALLS_PER_CLEANUP: usize = 8;
pub const JOINED_VALUES: i32 = 30;
const OUTER_VALUES: i32 = 8;

pub(super) fn generate(
    g: &mut Generator,
    shape: Shape,
    functions: usize,
    calls: usize,
) -> Result<()> {
    let callee = g.declare("callee", Fallible, 1, Linkage::Import)?;
    for index in 0..functions {
        g.function::<4>(
            &format!("f{index}"),
            Fallible,
            |e, _, parameters| match shape {
                Shape::Catches => in_a_row(e, callee, parameters, calls, Body::catch),
                Shape::Cleanups => in_a_row(
                    e,
                    callee,
                    parameters,
                    calls.div_ceil(CALLS_PER_CLEANUP),
                    Body::cleanup,
                ),
                Shape::NoTry => in_a_row(e, callee, parameters, calls, Body::branch),
                Shape::Joins { passed } => joins(e, callee, parameters[0], calls, passed),
                Shape::Interpreter => interpreter(e, callee, parameters, calls),
            },
        )?;
    }
    Ok(())
}

/// A run of statements, whose results four variables collect. Each ends by jumping to its block.
fn in_a_row(
    e: &mut Emitter,
    callee: FuncId,
    parameters: [Value; 4],
    statements: usize,
    statement: fn(&mut Body, &mut Emitter, Block),
) {
    let variables = parameters.map(|parameter| {
        let variable = e.variable(0);
        e.builder.def_var(variable, parameter);
        variable
    });
    let mut body = Body { callee, variables };
    for _ in 0..statements {
        let next = e.builder.create_block();
        statement(&mut body, e, next);
        e.builder.switch_to_block(next);
    }
    let values = body.variables.map(|variable| e.builder.use_var(variable));
    return_mixture(e, &values);
}

fn joins(e: &mut Emitter, callee: FuncId, memory: Value, tries: usize, passed: bool) {
    // They start as real merges, as variables do. Cranelift's optimiser would see through the
    // parameters of any other value.
    let start = e.builder.create_block();
    let words = load_words(e, memory, 2 * JOINED_VALUES);
    let words = Vec::from_iter(words.into_iter().map(BlockArg::from));
    let (some, others) = words.split_at(words.len() / 2);
    e.ins().brif(memory, start, some, start, others);
    let mut values = Vec::from_iter(
        some.iter()
            .map(|_| e.builder.append_block_param(start, I64)),
    );
    e.builder.switch_to_block(start);
    let mut result = memory;
    for _ in 0..tries {
        let join = e.builder.create_block();
        let through = if passed { values.clone() } else { Vec::new() };
        let rejoin = |e: &mut Emitter, first: Value| {
            let arguments = [first].into_iter().chain(through.iter().copied());
            e.ins()
                .jump(join, &Vec::from_iter(arguments.map(BlockArg::from)));
        };
        e.try_catch(
            |e, handler| {
                let result = e.try_call(callee, &[result], handler);
                rejoin(e, result);
            },
            rejoin,
        );
        result = e.builder.append_block_param(join, I64);
        if passed {
            values.fill_with(|| e.builder.append_block_param(join, I64));
        }
        e.builder.switch_to_block(join);
    }
    values.push(result);
    return_mixture(e, &values);
}

fn interpreter(
    e: &mut Emitter,
    callee: FuncId,
    [code, memory, start, _]: [Value; 4],
    opcodes: usize,
) {
    let outer = load_words(e, memory, OUTER_VALUES);
    let (head, exit) = (e.builder.create_block(), e.builder.create_block());
    let [pc, accumulator] = [I64; 2].map(|ty| e.builder.append_block_param(head, ty));
    e.ins().jump(head, &[code.into(), start.into()]);

    e.builder.switch_to_block(head);
    let opcode = e.ins().load(I32, MemFlagsData::trusted(), pc, 0);
    let next = e.ins().iadd_imm_s(pc, 4);
    let blocks = Vec::from_iter((0..opcodes).map(|_| e.builder.create_block()));
    let dfg = &mut e.builder.func.dfg;
    let cases = Vec::from_iter(blocks.iter().map(|&block| dfg.block_call(block, &[])));
    let table = JumpTableData::new(dfg.block_call(exit, &[]), &cases);
    let table = e.builder.create_jump_table(table);
    e.ins().br_table(opcode, table);

    for (block, &value) in blocks.into_iter().zip(outer.iter().cycle()) {
        let rejoin =
            |e: &mut Emitter, result: Value| _ = e.ins().jump(head, &[next.into(), result.into()]);
        e.builder.switch_to_block(block);
        e.try_catch(
            |e, handler| {
                let result = e.try_call(callee, &[accumulator], handler);
                rejoin(e, result);
            },
            |e, payload| {
                let sum = e.ins().iadd(payload, value);
                rejoin(e, sum);
            },
        );
    }
    e.builder.switch_to_block(exit);
    e.ret(accumulator);
}

fn load_words(e: &mut Emitter, memory: Value, count: i32) -> Vec<Value> {
    let load = |index| {
        e.ins()
            .load(I64, MemFlagsData::trusted(), memory, 8 * index)
    };
    (0..count).map(load).collect()
}

fn return_mixture(e: &mut Emitter, values: &[Value]) {
    let mixture = values[1..]
        .iter()
        .fold(values[0], |all, &one| e.ins().bxor(all, one));
    e.ret(mixture);
}

struct Body {
    callee: FuncId,
    variables: [Variable; 4],
}

impl Body {
    fn catch(&mut self, e: &mut Emitter, next: Block) {
        let changed = self.variables[2];
        e.try_catch(
            |e, handler| self.try_calls(e, 1, handler, next),
            |e, payload| {
                e.add_to(changed, payload);
                e.ins().jump(next, &[]);
            },
        );
    }

    fn cleanup(&mut self, e: &mut Emitter, next: Block) {
        let (callee, resource) = (self.callee, self.variables[0]);
        e.try_catch(
            |e, handler| self.try_calls(e, CALLS_PER_CLEANUP, handler, next),
            |e, payload| {
                let resource = e.builder.use_var(resource);
                e.call(callee, &[resource]);
                e.throw(payload);
            },
        );
    }

    fn branch(&mut self, e: &mut Emitter, next: Block) {
        self.call(e, |e, callee, argument| {
            let call = e.builder.create_block();
            e.ins().brif(argument, call, &[], next, &[]);
            e.builder.switch_to_block(call);
            e.call(callee, &[argument])
        });
        e.ins().jump(next, &[]);
    }

    fn try_calls(&mut self, e: &mut Emitter, count: usize, handler: Block, next: Block) {
        for _ in 0..count {
            self.call(e, |e, callee, argument| {
                e.try_call(callee, &[argument], handler)
            });
        }
        e.ins().jump(next, &[]);
    }

    /// Passes one variable and adds the result to the next, which the following call passes.
    fn call(&mut self, e: &mut Emitter, call: impl FnOnce(&mut Emitter, FuncId, Value) -> Value) {
        let argument = e.builder.use_var(self.variables[0]);
        let result = call(e, self.callee, argument);
        e.add_to(self.variables[1], result);
        self.variables.rotate_left(1);
    }
}
