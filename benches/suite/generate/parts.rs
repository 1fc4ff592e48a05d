//! Pieces of IR that several workloads share.

use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_module::FuncId;

use super::emitter::Emitter;
use crate::workload::ALWAYS;

/// Returns the callee's result plus 1, or else the payload that it throws.
pub(super) fn catch(e: &mut Emitter, callee: FuncId, arguments: &[Value]) {
    e.try_catch(
        |e, handler| {
            let result = e.try_call(callee, arguments, handler);
            let result = e.ins().iadd_imm_s(result, 1);
            e.ret(result);
        },
        |e, payload| e.ret(payload),
    );
}

/// Returns `1 - value`, which no compiler turns into a tail call or a loop.
pub(super) fn return_from_one(e: &mut Emitter, value: Value) {
    let one = e.int(1);
    let result = e.ins().isub(one, value);
    e.ret(result);
}

pub(super) fn total(
    e: &mut Emitter,
    count: Value,
    term: impl FnOnce(&mut Emitter, Value) -> Value,
) -> Value {
    let total = e.variable(0);
    e.repeat(count, |e, index| {
        let term = term(e, index);
        e.add_to(total, term);
    });
    e.builder.use_var(total)
}

/// All ones if every iteration fails, otherwise zero.
pub(super) fn flip(e: &mut Emitter, failures: Value) -> Value {
    let divisor = e.int(-ALWAYS);
    e.ins().sdiv(failures, divisor)
}
