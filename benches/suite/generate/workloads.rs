//! The workloads as Cranelift IR.

use anyhow::Result;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F64, I64};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, Value};
use cranelift_module::FuncId;

use super::counted;
use super::emitter::Emitter;
use super::generator::Generator;
use super::generator::Kind::{Entry, Fallible, Infallible};
use super::parts::{catch, flip, return_from_one, total};
use crate::workload::Workload;

/// The function of [`Workload::Enter`] that has the try.
pub const GUARDED: &str = "guarded";

pub(super) fn generate(g: &mut Generator) -> Result<()> {
    let leaf = g.function("leaf", Fallible, |e, _, [x]| leaf_body(e, x))?;
    entering(g, leaf)?;
    try_in_loop(g, leaf)?;
    throwing(g, leaf)?;
    counted::generate(g, leaf)?;
    sqrt(g)?;
    fib(g)
}

fn entering(g: &mut Generator, leaf: FuncId) -> Result<()> {
    let guarded = g.function(GUARDED, Infallible, |e, _, [x]| catch(e, leaf, &[x]))?;
    sum(g, Workload::Enter, |e, x, _| e.call(guarded, &[x]))?;

    let early = g.function("early", Infallible, |e, _, [x]| {
        let low_bits = e.ins().band_imm_u(x, 1023);
        e.leave_if(low_bits, |e| e.ret(x));
        catch(e, leaf, &[x]);
    })?;
    sum(g, Workload::EarlyExit, |e, x, _| e.call(early, &[x]))
}

fn try_in_loop(g: &mut Generator, leaf: FuncId) -> Result<()> {
    let looping = g.function("try_in_loop", Infallible, |e, _, [iterations, failures]| {
        let flip = flip(e, failures);
        let accumulators = [1, 2, 3, 4].map(|initial| e.variable(initial));
        e.repeat(iterations, |e, index| {
            let next = e.builder.create_block();
            // Each accumulator takes in its predecessor, by addition and exclusive or in turn.
            let mix = |e: &mut Emitter, mut input: Value, mut add: bool| {
                for accumulator in accumulators {
                    let old = e.builder.use_var(accumulator);
                    let new = if add {
                        e.ins().iadd(old, input)
                    } else {
                        e.ins().bxor(old, input)
                    };
                    e.builder.def_var(accumulator, new);
                    (input, add) = (old, !add);
                }
                e.ins().jump(next, &[]);
            };
            let x = e.ins().bxor(index, flip);
            e.try_catch(
                |e, handler| {
                    let result = e.try_call(leaf, &[x], handler);
                    mix(e, result, true);
                },
                |e, payload| mix(e, payload, false),
            );
            e.builder.switch_to_block(next);
        });
        let values = accumulators.map(|accumulator| e.builder.use_var(accumulator));
        let checksum = values[1..]
            .iter()
            .fold(values[0], |all, &one| e.ins().bxor(all, one));
        e.ret(checksum);
    })?;
    // Wasmtime's unwinder looks one frame past the handler's, which must not be the host's.
    g.function(
        Workload::Loop.symbol(),
        Entry,
        |e, _, [iterations, failures, _]| {
            let checksum = e.call(looping, &[iterations, failures]);
            e.ret(checksum);
        },
    )?;
    Ok(())
}

fn throwing(g: &mut Generator, leaf: FuncId) -> Result<()> {
    let descend = g.function("descend", Fallible, |e, this, [x, depth]| {
        let below = e.ins().iadd_imm_s(depth, -1);
        e.leave_if(below, |e| {
            let result = e.call(this, &[x, below]);
            return_from_one(e, result);
        });
        leaf_body(e, x);
    })?;
    let catcher = g.function::<2>("catcher", Infallible, |e, _, all| catch(e, descend, &all))?;
    sum(g, Workload::Descend, |e, x, depth| {
        e.call(catcher, &[x, depth])
    })?;

    let mut outermost = catcher;
    for level in 1..=4 {
        outermost = g.function::<2>(&format!("relay{level}"), Infallible, |e, _, all| {
            let result = e.call(outermost, &all);
            return_from_one(e, result);
        })?;
    }
    sum(g, Workload::Relay, |e, x, depth| {
        e.call(outermost, &[x, depth])
    })?;

    let rethrower = g.function("rethrower", Fallible, |e, this, [x, depth]| {
        e.try_catch(
            |e, handler| {
                let below = e.ins().iadd_imm_s(depth, -1);
                e.leave_if(below, |e| {
                    let result = e.try_call(this, &[x, below], handler);
                    return_from_one(e, result);
                });
                let result = e.try_call(leaf, &[x], handler);
                e.ret(result);
            },
            |e, payload| {
                let counted = e.ins().iadd_imm_s(payload, 1);
                e.throw(counted);
            },
        );
    })?;
    let catcher = g.function::<2>("last_catcher", Infallible, |e, _, all| {
        catch(e, rethrower, &all)
    })?;
    sum(g, Workload::Cleanup, |e, x, depth| {
        e.call(catcher, &[x, depth])
    })
}

fn sqrt(g: &mut Generator) -> Result<()> {
    let flags = MemFlagsData::trusted();
    let for_each = |e: &mut Emitter, numbers, body: &dyn Fn(&mut Emitter, Value) -> Value| {
        let count = e.int(100);
        e.repeat(count, |e, index| {
            let offset = e.ins().imul_imm_s(index, 8);
            let address = e.ins().iadd(numbers, offset);
            let new = body(e, address);
            e.ins().store(flags, new, address, 0);
        });
    };
    let roots = g.function("roots", Fallible, |e, _, [numbers]| {
        for_each(e, numbers, &|e, address| {
            let (number, zero) = (e.ins().load(F64, flags, address, 0), e.ins().f64const(0.0));
            let negative = e.ins().fcmp(FloatCC::LessThan, number, zero);
            throw_zero_if(e, negative);
            e.ins().sqrt(number)
        });
        let one = e.int(1);
        e.ret(one);
    })?;
    let passes = g.function("passes", Infallible, |e, _, [numbers]| {
        let (finished, count) = (e.variable(0), e.int(10));
        e.repeat(count, |e, _| {
            let next = e.builder.create_block();
            let count = |e: &mut Emitter, value| {
                e.add_to(finished, value);
                e.ins().jump(next, &[]);
            };
            e.try_catch(
                |e, handler| {
                    let result = e.try_call(roots, &[numbers], handler);
                    count(e, result);
                },
                count,
            );
            e.builder.switch_to_block(next);
        });
        let finished = e.builder.use_var(finished);
        e.ret(finished);
    })?;
    g.function(
        Workload::Sqrt.symbol(),
        Entry,
        |e, _, [iterations, failures, _]| {
            let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, 800, 3);
            let slot = e.builder.create_sized_stack_slot(slot);
            let numbers = e.ins().stack_addr(I64, slot, 0);
            for_each(e, numbers, &|e, _| e.ins().f64const(4.0));
            let total = total(e, iterations, |e, index| {
                let fails = fails(e, index, failures);
                let (bad, good) = (e.ins().f64const(-1.0), e.ins().f64const(1.0));
                let number = e.ins().select(fails, bad, good);
                e.ins().store(flags, number, numbers, 10 * 8);
                e.call(passes, &[numbers])
            });
            let last = e.ins().load(F64, flags, numbers, 99 * 8);
            let last = e.ins().fcvt_to_sint_sat(I64, last);
            let checksum = e.ins().iadd(total, last);
            e.ret(checksum);
        },
    )?;
    Ok(())
}

fn fib(g: &mut Generator) -> Result<()> {
    let fib = g.function("fib", Fallible, |e, this, [n, limit]| {
        let too_deep = e.ins().icmp_imm_s(IntCC::Equal, limit, 0);
        throw_zero_if(e, too_deep);
        let small = e.ins().icmp_imm_s(IntCC::SignedLessThanOrEqual, n, 2);
        e.leave_if(small, |e| {
            let one = e.int(1);
            e.ret(one);
        });
        let limit = e.ins().iadd_imm_s(limit, -1);
        let [left, right] = [-2, -1].map(|step| {
            let smaller = e.ins().iadd_imm_s(n, step);
            e.call(this, &[smaller, limit])
        });
        let sum = e.ins().iadd(left, right);
        e.ret(sum);
    })?;
    let fib_or_zero = g.function::<2>("fib_or_zero", Infallible, |e, _, all| {
        e.try_catch(
            |e, handler| {
                let result = e.try_call(fib, &all, handler);
                e.ret(result);
            },
            |e, payload| e.ret(payload),
        );
    })?;
    g.function(
        Workload::Fib.symbol(),
        Entry,
        |e, _, [iterations, failures, _]| {
            let total = total(e, iterations, |e, index| {
                let fails = fails(e, index, failures);
                let [n, shallow, enough] = [15, 13, 16].map(|value| e.int(value));
                let limit = e.ins().select(fails, shallow, enough);
                e.call(fib_or_zero, &[n, limit])
            });
            e.ret(total);
        },
    )?;
    Ok(())
}

fn leaf_body(e: &mut Emitter, x: Value) {
    let negative = e.ins().icmp_imm_s(IntCC::SignedLessThan, x, 0);
    e.leave_if(negative, |e| e.throw(x));
    let result = e.ins().iadd_imm_s(x, 1);
    e.ret(result);
}

fn throw_zero_if(e: &mut Emitter, condition: Value) {
    e.leave_if(condition, |e| {
        let zero = e.int(0);
        e.throw(zero);
    });
}

/// Adds an entry point that sums `step(x, depth)`, where `x` is negative if it should fail.
fn sum(
    g: &mut Generator,
    workload: Workload,
    step: impl FnOnce(&mut Emitter, Value, Value) -> Value,
) -> Result<()> {
    g.function(
        workload.symbol(),
        Entry,
        |e, _, [iterations, failures, depth]| {
            let flip = flip(e, failures);
            let total = total(e, iterations, |e, index| {
                let x = e.ins().bxor(index, flip);
                step(e, x, depth)
            });
            e.ret(total);
        },
    )?;
    Ok(())
}

/// True for exactly `failures` indices, well scattered, of every thousand.
fn fails(e: &mut Emitter, index: Value, failures: Value) -> Value {
    let scattered = e.ins().imul_imm_s(index, 617);
    let scattered = e.ins().urem_imm_u(scattered, 1000);
    e.ins().icmp(IntCC::SignedLessThan, scattered, failures)
}
