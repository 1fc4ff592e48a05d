//! Functions that are compiled and never run.

use anyhow::Result;
use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_frontend::Variable;
use cranelift_module::{FuncId, Linkage};

use super::emitter::Emitter;
use super::generator::Generator;
use super::generator::Kind::Fallible;

/// The tries of a function that is a long run of calls, whose results four variables collect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Each call has a handler of its own, which changes a variable and carries on.
    Catches,
    /// Every eight calls share a handler, which makes a call and rethrows.
    Cleanups,
    /// There is no try. Each call is skipped if its argument is zero.
    NoTry,
}

impl Shape {
    pub fn name(self) -> &'static str {
        match self {
            Self::Catches => "a catch for each call",
            Self::Cleanups => "a cleanup for every 8 calls",
            Self::NoTry => "no try",
        }
    }
}

const CALLS_PER_CLEANUP: usize = 8;

pub(super) fn generate(
    g: &mut Generator,
    shape: Shape,
    functions: usize,
    calls: usize,
) -> Result<()> {
    let callee = g.declare("callee", Fallible, 1, Linkage::Import)?;
    for index in 0..functions {
        g.function::<4>(&format!("f{index}"), Fallible, |e, _, parameters| {
            let variables = parameters.map(|parameter| {
                let variable = e.variable(0);
                e.builder.def_var(variable, parameter);
                variable
            });
            let mut body = Body { callee, variables };
            let step = if shape == Shape::Cleanups {
                CALLS_PER_CLEANUP
            } else {
                1
            };
            for _ in (0..calls).step_by(step) {
                body.statement(e, shape);
            }
            let result = body.mixture(e);
            e.ret(result);
        })?;
    }
    Ok(())
}

struct Body {
    callee: FuncId,
    variables: [Variable; 4],
}

impl Body {
    fn statement(&mut self, e: &mut Emitter, shape: Shape) {
        let (next, before) = (e.builder.create_block(), Self { ..*self });
        let mut try_calls = |count, e: &mut Emitter, handler| {
            for _ in 0..count {
                self.call(e, |e, callee, argument| {
                    e.try_call(callee, &[argument], handler)
                });
            }
            e.ins().jump(next, &[]);
        };
        match shape {
            Shape::Catches => e.try_catch(
                |e, handler| try_calls(1, e, handler),
                |e, payload| {
                    e.add_to(before.variables[2], payload);
                    e.ins().jump(next, &[]);
                },
            ),
            Shape::Cleanups => e.try_catch(
                |e, handler| try_calls(CALLS_PER_CLEANUP, e, handler),
                |e, payload| {
                    let resource = e.builder.use_var(before.variables[0]);
                    e.call(before.callee, &[resource]);
                    e.throw(payload);
                },
            ),
            Shape::NoTry => {
                self.call(e, |e, callee, argument| {
                    let call = e.builder.create_block();
                    e.ins().brif(argument, call, &[], next, &[]);
                    e.builder.switch_to_block(call);
                    e.call(callee, &[argument])
                });
                e.ins().jump(next, &[]);
            }
        }
        e.builder.switch_to_block(next);
    }

    /// Passes one variable and adds the result to the next, which the following call passes.
    fn call(&mut self, e: &mut Emitter, call: impl FnOnce(&mut Emitter, FuncId, Value) -> Value) {
        let argument = e.builder.use_var(self.variables[0]);
        let result = call(e, self.callee, argument);
        e.add_to(self.variables[1], result);
        self.variables.rotate_left(1);
    }

    fn mixture(&self, e: &mut Emitter) -> Value {
        let values = self.variables.map(|variable| e.builder.use_var(variable));
        values[1..]
            .iter()
            .fold(values[0], |all, &one| e.ins().bxor(all, one))
    }
}
