//! What `Scopes` emits, and what the compiler makes of it, grows no faster than the source.

use anyhow::{Result, ensure};
use cranelift_sjlj::Model;
use cranelift_sjlj::builder::{Clause, Cleanup, Label, Leaving, ScopeError, Scopes};
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::codegen::ir::types::I64;
use cranelift_sjlj::codegen::ir::{Block, ExceptionTag, FuncRef, Function, InstBuilder, Value};
use cranelift_sjlj::frontend::FunctionBuilder;
use libtest_mimic::Trial;

use crate::allocations::ALLOCATED;
use crate::source::{Build, Source, compiler};
use crate::support::trial;

type Shape = fn(&mut Source, usize) -> Result<()>;

const SIZE: usize = 50;

/// Blocks that each take `width` words.
fn labels(f: &mut Source, count: usize, width: usize) -> Vec<(Block, Label)> {
    let label = |_| {
        let block = f.b.create_block();
        for _ in 0..width {
            f.b.append_block_param(block, I64);
        }
        (block, f.scopes.label(block))
    };
    (0..count).map(label).collect()
}

/// A call and a conditional jump for each label.
fn jump_to_each(f: &mut Source, labels: &[(Block, Label)]) -> Result<()> {
    labels.iter().try_for_each(|&(block, label)| {
        let result = f.work()?;
        let args = vec![result; f.b.block_params(block).len()];
        f.exit_if(result, |f| Ok(f.scopes.jump(&mut f.b, label, &args)?))
    })
}

/// Ends the current block, and has each of the others release its parameters and return.
fn define(f: &mut Source, labels: &[(Block, Label)]) -> Result<()> {
    for &(block, _) in labels {
        let params = f.b.block_params(block).to_vec();
        f.scopes.return_(&mut f.b, &[f.param])?;
        f.enter(block);
        params.into_iter().try_for_each(|param| f.release(param))?;
    }
    Ok(())
}

/// `body`, inside `depth` statements.
fn nest(
    f: &mut Source,
    depth: usize,
    body: impl FnOnce(&mut Source) -> Result<()>,
    mut finally: impl FnMut(&mut Source) -> Result<()>,
) -> Result<()> {
    for _ in 0..depth {
        f.scopes.begin_try(&mut f.b, &[Clause::Finally])?;
    }
    body(f)?;
    for _ in 0..depth {
        f.scopes.begin_finally(&mut f.b)?;
        finally(f)?;
        f.scopes.end_try(&mut f.b)?;
    }
    Ok(())
}

fn release(f: &mut Source) -> Result<()> {
    f.release(f.param)
}

fn jumps_through(f: &mut Source, jumps: usize, depth: usize) -> Result<()> {
    let labels = labels(f, jumps, 2);
    nest(f, depth, |f| jump_to_each(f, &labels), release)?;
    define(f, &labels)
}

fn own_many(f: &mut Source, count: usize) -> Result<Vec<Cleanup>> {
    (0..count).map(|_| f.own()).collect()
}

fn catch(tag: usize) -> Clause {
    Clause::Catch(ExceptionTag::from_u32(tag as u32 + 1))
}

/// A destructor that may throw, and then the fields, which have one too.
fn drop_glue(
    s: &mut Scopes,
    b: &mut FunctionBuilder,
    call: (FuncRef, Value),
    depth: usize,
) -> Result<(), ScopeError> {
    s.begin_scope(b)?;
    if depth > 0 {
        s.defer(b, move |s, b| drop_glue(s, b, call, depth - 1))?;
    }
    s.call(b, call.0, &[call.1])?;
    s.end_scope(b)
}

/// `depth` scopes, each with `before` and `after` around the next.
fn nest_scopes(f: &mut Source, depth: usize, before: Build, after: Build) -> Result<()> {
    for _ in 0..depth {
        f.scopes.begin_scope(&mut f.b)?;
        before(f)?;
    }
    (0..depth).try_for_each(|_| {
        after(f)?;
        Ok(f.scopes.end_scope(&mut f.b)?)
    })
}

const SHAPES: &[(&str, Shape)] = &[
    ("drop_glue", |f, size| {
        Ok(drop_glue(
            &mut f.scopes,
            &mut f.b,
            (f.release, f.param),
            size * 3 / 10,
        )?)
    }),
    ("a_suspension_after_each_cleanup", |f, size| {
        f.scope(|f| {
            (0..size).try_for_each(|_| {
                f.own()?;
                let closes = f.scopes.suspend(&mut f.b, f.param, &[f.param])?[0];
                f.exit_if(closes, Source::return_variable)
            })
        })
    }),
    ("nested_catches_of_distinct_tags", |f, size| {
        for tag in 0..size {
            f.scopes.begin_try(&mut f.b, &[catch(tag)])?;
            f.work()?;
        }
        (0..size).try_for_each(|_| {
            f.scopes.begin_catch(&mut f.b)?;
            f.return_variable()?;
            Ok(f.scopes.end_try(&mut f.b)?)
        })
    }),
    ("a_row_of_guards", |f, size| {
        (f.scopes).begin_try(&mut f.b, &Vec::from_iter((0..size).map(catch)))?;
        f.work()?;
        for _ in 0..size {
            let [word, _] = f.scopes.begin_catch(&mut f.b)?.payload;
            f.exit_if(word, |f| Ok(f.scopes.decline(&mut f.b)?))?;
        }
        Ok(f.scopes.end_try(&mut f.b)?)
    }),
    ("nested_scopes_that_own_first", |f, size| {
        nest_scopes(f, size, |f| f.own().map(drop), |_| Ok(()))
    }),
    ("nested_scopes_that_own_last", |f, size| {
        nest_scopes(f, size, |f| f.work().map(drop), |f| f.own().map(drop))
    }),
    ("a_scope_for_each_value_that_may_move", |f, size| {
        let moved = |f: &mut Source| {
            let cleanup = f.own()?;
            f.maybe(|f| f.cancel(cleanup))
        };
        nest_scopes(f, size, moved, |_| Ok(()))
    }),
    ("a_jump_to_another_label_after_each_cleanup", |f, size| {
        let labels = labels(f, size, 1);
        f.scope(|f| {
            labels
                .chunks(1)
                .try_for_each(|label| f.own().and_then(|_| jump_to_each(f, label)))
        })?;
        define(f, &labels)
    }),
    ("a_match_whose_arms_own_values", |f, size| {
        let end = labels(f, 1, 0);
        f.scope(|f| {
            f.own()?;
            (0..size).try_for_each(|_| {
                f.exit_if(f.param, |f| {
                    f.scope(|f| f.own().and_then(|_| f.work()).map(drop))?;
                    Ok(f.scopes.jump(&mut f.b, end[0].1, &[])?)
                })
            })
        })?;
        define(f, &end)
    }),
    ("a_return_after_each_cleanup", |f, size| {
        f.scope(|f| {
            (0..size).try_for_each(|_| {
                f.own()?;
                f.exit_if(f.param, Source::return_variable)
            })
        })
    }),
    ("a_break_out_of_each_nested_scope", |f, size| {
        let labels = labels(f, 1, 1);
        for _ in 0..size {
            f.scopes.begin_scope(&mut f.b)?;
            f.own()?;
            jump_to_each(f, &labels)?;
        }
        (0..size).try_for_each(|_| f.scopes.end_scope(&mut f.b))?;
        define(f, &labels)
    }),
    ("the_oldest_value_moves_before_each_call", |f, size| {
        f.scope(|f| {
            own_many(f, size)?.into_iter().try_for_each(|cleanup| {
                f.cancel(cleanup)?;
                f.work().map(drop)
            })
        })
    }),
    ("each_return_moves_another_value", |f, size| {
        f.scope(|f| {
            own_many(f, size)?.into_iter().try_for_each(|cleanup| {
                let result = f.work()?;
                f.exit_if(result, |f| {
                    f.cancel(cleanup)?;
                    f.return_variable()
                })
            })
        })
    }),
    ("each_release_may_displace_a_result", |f, size| {
        let release = f.release;
        f.scopes.on_displaced(move |scopes, b, old, _| match old {
            Leaving::Return(values) => scopes.call(b, release, values).map(drop),
            _ => Ok(()),
        });
        f.scope(|f| {
            // Both sizes then have over 256 pads, beyond which each takes a few more bytes.
            for _ in 0..3 * size {
                let value = f.work()?;
                (f.scopes).defer(&mut f.b, move |s, b| s.call(b, release, &[value]).map(drop))?;
                f.exit_if(value, Source::return_variable)?;
            }
            Ok(())
        })
    }),
    ("jumps_through_one_finally", |f, size| {
        jumps_through(f, size, 1)
    }),
    ("jumps_through_as_many_finallys", |f, size| {
        jumps_through(f, size, size)
    }),
    ("one_wide_jump_among_narrow_ones", |f, size| {
        let labels = [labels(f, size, 1), labels(f, 1, size)].concat();
        nest(f, 1, |f| jump_to_each(f, &labels), release)?;
        define(f, &labels)
    }),
    ("a_jump_out_of_each_nested_statement", |f, size| {
        let labels = labels(f, size, 1);
        let mut next = labels.chunks(1);
        let finally = |f: &mut Source| jump_to_each(f, next.next().unwrap_or_default());
        nest(f, size, |f| f.work().map(drop), finally)?;
        define(f, &labels)
    }),
    ("statements_in_sequence", |f, size| {
        (0..size).try_for_each(|_| nest(f, 1, |f| f.work().map(drop), release))
    }),
    ("statements_in_each_others_finally", |f, size| {
        for _ in 0..size {
            f.scopes.begin_try(&mut f.b, &[Clause::Finally])?;
            f.work()?;
            f.scopes.begin_finally(&mut f.b)?;
        }
        (0..size).try_for_each(|_| Ok(f.scopes.end_try(&mut f.b)?))
    }),
    (
        "each_nested_finally_defines_a_value_for_the_end",
        |f, size| {
            let mut values = Vec::new();
            let finally = |f: &mut Source| {
                values.push(f.b.ins().iadd_imm_s(f.param, values.len() as i64));
                Ok(())
            };
            nest(f, size, |f| f.work().map(drop), finally)?;
            values.into_iter().try_for_each(|value| f.release(value))
        },
    ),
    ("nested_catches_of_one_tag", |f, size| {
        let clauses = [Clause::Catch(ExceptionTag::from_u32(1)), Clause::Finally];
        for _ in 0..size {
            f.scopes.begin_try(&mut f.b, &clauses)?;
        }
        for _ in 0..size {
            f.work()?;
            f.scopes.begin_catch(&mut f.b)?;
            f.scopes.rethrow(&mut f.b)?;
            f.scopes.begin_finally(&mut f.b)?;
            f.scopes.end_try(&mut f.b)?;
        }
        Ok(())
    }),
];

/// Instructions, operands and edges.
fn size_of(func: &Function) -> usize {
    let (layout, dfg) = (&func.layout, &func.dfg);
    let insts = layout.blocks().flat_map(|block| layout.block_insts(block));
    let edges = |inst| dfg.insts[inst].branch_destination(&dfg.jump_tables, &dfg.exception_tables);
    insts
        .map(|inst| 1 + dfg.inst_values(inst).count() + edges(inst).len())
        .sum()
}

/// Four times the source may give a little more than four times the code, for longer branches. A vector
/// may be half empty.
fn is_linear(name: &str, shape: Shape) -> Result<()> {
    let compiler = compiler(Model::Direct, "speed")?;
    let measure = |size| -> Result<_> {
        let before = ALLOCATED.get();
        let mut context = Context::for_function(Source::build(|f| shape(f, size))?);
        let allocated = ALLOCATED.get() - before;
        let built = size_of(&context.func);
        let compiled = compiler.compile(&mut context)?;
        let code = compiled.parts[compiled.body].bytes.len();
        Ok([built, size_of(&context.func), code, allocated])
    };
    // A landing in drop glue moves outwards level by level, which only the limit on its depth bounds.
    let allocations = if name == "drop_glue" { 16 } else { 8 };
    let (small, large) = (measure(SIZE)?, measure(4 * SIZE)?);
    ensure!(
        (0..4).all(|index| large[index] <= [5, 5, 5, allocations][index] * small[index]),
        "the IR as built, the IR as lowered, the code and the builder's allocations grow from {small:?} to {large:?}"
    );
    Ok(())
}

fn is_refused_past_a_limit() -> Result<()> {
    let error_of = |body: Build| Source::build(body).err()?.downcast::<ScopeError>().ok();
    let glue = error_of(|f| {
        Ok(drop_glue(
            &mut f.scopes,
            &mut f.b,
            (f.release, f.param),
            1000,
        )?)
    });
    ensure!(
        matches!(glue, Some(ScopeError::NestedTooDeep(_))),
        "{glue:?}"
    );
    let (_, in_each_others) = SHAPES
        .iter()
        .find(|it| it.0 == "statements_in_each_others_finally")
        .unwrap();
    let deep = Source::build(|f| in_each_others(f, 300))?;
    let error = compiler(Model::Direct, "none")?.describe(&deep).err();
    ensure!(error.is_some_and(|error| error.to_string().contains("over 256 caught exceptions")));
    let variables = error_of(|f| {
        f.scope(|f| {
            for _ in 0..2500 {
                let (value, variable, release) = (f.work()?, f.b.declare_var(I64), f.release);
                f.b.def_var(variable, value);
                f.scopes.defer(&mut f.b, move |s, b| {
                    let value = b.use_var(variable);
                    s.call(b, release, &[value]).map(drop)
                })?;
            }
            Ok(())
        })
    });
    ensure!(
        matches!(variables, Some(ScopeError::TooManySteps(_))),
        "{variables:?}"
    );
    Ok(())
}

/// From the third level on, an exception shares its ladder with the other ways out.
fn glue_that_cannot_throw_does_not_rethrow() -> Result<()> {
    for depth in 0..6 {
        let func = Source::build(|f| {
            let call = (f.release, f.param);
            Ok(drop_glue(&mut f.scopes, &mut f.b, call, depth)?)
        })?;
        let mut compiler = crate::source::compiler(cranelift_sjlj::Model::Direct, "speed")?;
        let may_throw = compiler.describe(&func)?.stats;
        ensure!(
            (may_throw.throws > 0) == (depth > 0),
            "{depth}: {may_throw:?}"
        );
        compiler.assume_nothrow("release");
        let stats = compiler.describe(&func)?.stats;
        ensure!(
            (stats.contexts, stats.throws) == (0, 0),
            "{depth}: {stats:?}"
        );
    }
    Ok(())
}

pub fn trials() -> Vec<Trial> {
    let trial = |(name, shape)| {
        trial(format!("growth::{name}"), &[], move || {
            is_linear(name, shape)
        })
    };
    let limits = crate::support::trial("growth::past_a_limit", &[], is_refused_past_a_limit);
    let glue = crate::support::trial(
        "growth::glue_that_cannot_throw",
        &[],
        glue_that_cannot_throw_does_not_rethrow,
    );
    SHAPES
        .iter()
        .copied()
        .map(trial)
        .chain([limits, glue])
        .collect()
}
