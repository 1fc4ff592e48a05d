//! Control flow that would leak a value or release it twice is an error, and so is code that was
//! emitted past `Scopes`.

use anyhow::{Result, bail};
use cranelift_sjlj::Config;
use cranelift_sjlj::builder::{
    CheckError, Checks, Clause, Cleanup, Label, ScopeError, Scopes, Sign,
};
use cranelift_sjlj::codegen::ir::types::{F64, I32, I64};
use cranelift_sjlj::codegen::ir::{Block, Inst, InstBuilder, Value};
use cranelift_sjlj::frontend::FunctionBuilder;
use cranelift_sjlj::module::Module;
use cranelift_sjlj::runtime::Exception;
use libtest_mimic::Trial;

use crate::jit::{Jit, signature};
use crate::source::{Source, target};
use crate::support::trial;

/// Fills a scope, and returns the error that its end must give.
type Mistake = fn(&mut Source) -> Result<ScopeError>;

const MISTAKES: [(&str, Mistake); 12] = [
    ("moved_twice", |f| {
        let x = f.own()?;
        f.cancel(x)?;
        f.cancel(x)?;
        Ok(ScopeError::CancelledTwice(x))
    }),
    ("moved_after_a_branch_that_moves", |f| {
        let x = f.own()?;
        f.maybe(|f| f.cancel(x))?;
        f.cancel(x)?;
        Ok(ScopeError::CancelledTwice(x))
    }),
    ("moved_in_a_loop", |f| {
        let x = f.own()?;
        repeat(f, |f| f.scope(|f| f.cancel(x)))?;
        Ok(ScopeError::CancelledTwice(x))
    }),
    ("moved_in_a_body_and_in_its_handler", |f| {
        let x = f.own()?;
        f.scopes.begin_try(&mut f.b, &[Clause::CatchAll])?;
        f.cancel(x)?;
        f.work()?;
        f.scopes.begin_catch(&mut f.b)?;
        f.cancel(x)?;
        f.scopes.end_try(&mut f.b)?;
        Ok(ScopeError::CancelledTwice(x))
    }),
    ("moved_in_a_finally_and_after_it", |f| {
        let x = f.own()?;
        f.try_finally(|f| f.work().map(drop), |f| f.cancel(x))?;
        f.cancel(x)?;
        Ok(ScopeError::CancelledTwice(x))
    }),
    ("deferred_in_a_branch", |f| {
        let mut x = None;
        f.maybe(|f| f.own().map(|it| x = Some(it)))?;
        Ok(ScopeError::NeedsScope(x.expect("it was deferred")))
    }),
    ("deferred_in_a_loop", |f| {
        let mut x = None;
        repeat(f, |f| f.own().map(|it| x = Some(it)))?;
        Ok(ScopeError::NeedsScope(x.expect("it was deferred")))
    }),
    ("a_return_past_a_cleanup", |f| {
        f.own()?;
        Ok(ScopeError::Bypassed(f.b.ins().return_(&[f.param])))
    }),
    ("a_branch_past_a_cleanup", |f| {
        f.own()?;
        let [outside, inside] = [(); 2].map(|()| f.b.create_block());
        let branch = f.b.ins().brif(f.param, outside, &[], inside, &[]);
        f.enter(inside);
        Ok(ScopeError::Bypassed(branch))
    }),
    ("a_branch_back_to_the_beginning", |f| {
        let top = f.b.create_block();
        f.b.ins().jump(top, &[]);
        f.b.switch_to_block(top);
        f.scopes.begin_scope(&mut f.b)?;
        f.own()?;
        Ok(ScopeError::Bypassed(f.b.ins().jump(top, &[])))
    }),
    ("a_call_that_was_emitted_before_its_cleanup", |f| {
        let [first, second, third] = [(); 3].map(|()| f.b.create_block());
        f.b.ins().jump(first, &[]);
        f.b.switch_to_block(second);
        let result = f.work()?;
        f.b.ins().jump(third, &[]);
        f.enter(first);
        f.own()?;
        f.b.ins().jump(second, &[]);
        f.enter(third);
        Ok(ScopeError::Bypassed(
            f.b.func.dfg.value_def(result).unwrap_inst(),
        ))
    }),
    ("a_cleanup_that_leaves_a_scope_open", |f| {
        f.scopes.defer(&mut f.b, Scopes::begin_scope)?;
        Ok(ScopeError::Unfinished(1))
    }),
];

/// `do { body } while (parameter)`
fn repeat(f: &mut Source, body: impl FnOnce(&mut Source) -> Result<()>) -> Result<()> {
    let [top, after] = [(); 2].map(|()| f.b.create_block());
    f.b.ins().jump(top, &[]);
    f.b.switch_to_block(top);
    body(f)?;
    f.b.ins().brif(f.param, top, &[], after, &[]);
    f.b.seal_block(top);
    f.enter(after);
    Ok(())
}

/// Runs assertions on a function that is then abandoned.
fn unfinished(body: impl FnOnce(&mut Source) -> Result<()>) -> Result<()> {
    let mut outcome = Ok(());
    let built = Source::build(|f| {
        outcome = body(f);
        bail!("abandoned")
    });
    drop(built);
    outcome
}

fn is_reported(mistake: impl FnOnce(&mut Source) -> Result<ScopeError>) -> Result<()> {
    unfinished(|f| {
        f.scopes.begin_scope(&mut f.b)?;
        let expected = mistake(f)?;
        assert_eq!(f.scopes.end_scope(&mut f.b), Err(expected));
        Ok(())
    })
}

fn a_variable_has_one_owner_that_sets_it() -> Result<()> {
    unfinished(|f| {
        let set = |f: &mut Source, owner, value| {
            (f.scopes
                .defer_in(&mut f.b, owner, f.variable, value, |_, _, _| Ok(())))
            .err()
        };
        f.scopes.begin_scope(&mut f.b)?;
        let outer = f.scopes.owner(&mut f.b)?;
        f.scopes.begin_scope(&mut f.b)?;
        let (inner, value) = (f.scopes.owner(&mut f.b)?, f.work()?);
        assert_eq!(
            set(f, inner, value),
            Some(ScopeError::SetAlready(f.variable))
        );
        let narrow = f.b.ins().ireduce(I32, value);
        assert!(matches!(
            set(f, inner, narrow),
            Some(ScopeError::WrongTypes(_))
        ));
        let assign = |f: &mut Source| f.scopes.assign(&mut f.b, f.variable, value).err();
        assert_eq!(assign(f), Some(ScopeError::NotOwned(f.variable)));
        assert_eq!(set(f, inner, f.param), None);
        assert_eq!(
            set(f, outer, value),
            Some(ScopeError::OwnedAlready(f.variable))
        );
        f.scopes.end_scope(&mut f.b)?;
        assert!(matches!(assign(f), Some(ScopeError::CleanupOutOfScope(_))));
        Ok(())
    })
}

fn a_cleanup_stays_inside_itself() -> Result<()> {
    use ScopeError::*;
    type Escape = fn(&mut Scopes, &mut FunctionBuilder, Label, Cleanup) -> Result<(), ScopeError>;
    let escapes: [(Escape, ScopeError); 7] = [
        (|s, b, _, _| s.return_(b, &[]), LeavesCleanup),
        (|s, b, label, _| s.jump(b, label, &[]), LeavesCleanup),
        (|s, b, _, other| s.cancel(b, other), LeavesCleanup),
        (|s, b, _, _| s.decline(b), LeavesCleanup),
        (|s, b, _, _| s.yield_(b, &[]).map(drop), NoOpenScope),
        (|s, b, _, _| s.end_scope(b), NoOpenScope),
        (|s, b, _, _| s.end_try(b), NoOpenTry),
    ];
    for (escape, expected) in escapes {
        is_reported(|f| {
            let label = f.scopes.label(f.b.create_block());
            f.scopes.begin_try(&mut f.b, &[Clause::CatchAll])?;
            f.work()?;
            f.scopes.begin_catch(&mut f.b)?;
            f.scopes.begin_scope(&mut f.b)?;
            let other = f.own()?;
            (f.scopes).defer(&mut f.b, move |s, b| escape(s, b, label, other))?;
            Ok(expected)
        })?;
    }
    is_reported(|f| {
        let block = f.b.create_block();
        let label = f.scopes.label(block);
        f.scopes
            .defer(&mut f.b, move |s, b| s.jump(b, label, &[]))?;
        Ok(LabelOutOfScope(block))
    })
}

fn the_check_names_what_went_past() -> Result<()> {
    type Past = fn(&mut Source) -> Inst;
    let instructions: [Past; 4] = [
        |f| f.b.ins().call(f.work, &[f.param]),
        |f| {
            let signature = f.b.func.dfg.ext_funcs[f.release].signature;
            let address = f.b.ins().func_addr(I64, f.release);
            f.b.ins().call_indirect(signature, address, &[f.param])
        },
        |f| f.b.ins().return_(&[f.param]),
        |f| f.b.ins().return_call(f.work, &[f.param]),
    ];
    // Each begins something, and says whether that protects what follows.
    let places: [fn(&mut Source) -> Result<bool>; 6] = [
        |_| Ok(false),
        |f| Ok(f.scopes.begin_scope(&mut f.b).map(|()| false)?),
        |f| f.scope(|f| f.own().map(drop)).map(|()| false),
        |f| f.owning(f.param, |f| f.work().map(drop)).map(|()| false),
        |f| {
            Ok(f.scopes
                .begin_try(&mut f.b, &[Clause::CatchAll])
                .map(|()| true)?)
        },
        |f| {
            f.scopes.begin_scope(&mut f.b)?;
            f.own()?;
            f.b.ins().call(f.release, &[f.param]);
            Ok(true)
        },
    ];
    for (past, place) in instructions
        .into_iter()
        .flat_map(|it| places.map(|place| (it, place)))
    {
        unfinished(|f| {
            let (is_protected, inst) = (place(f)?, past(f));
            let found = f.scopes.check(f.b.func, |callee| callee == f.release);
            assert_eq!(
                found.err(),
                is_protected.then_some(ScopeError::Bypassed(inst))
            );
            Ok(())
        })?;
    }
    Ok(())
}

fn the_check_sees_into_cleanups() -> Result<()> {
    unfinished(|f| {
        f.scope(|f| f.own().map(drop))?;
        let found = f.scopes.check(f.b.func, |_| false);
        let Err(ScopeError::Bypassed(call)) = found else {
            bail!("it found {found:?}");
        };
        let text = f.b.func.dfg.display_inst(call).to_string();
        assert!(text.starts_with(&format!("call {}(", f.release)), "{text}");
        Ok(())
    })
}

fn the_check_finds_a_way_into_the_middle() -> Result<()> {
    unfinished(|f| {
        let [top, middle] = [(); 2].map(|()| f.b.create_block());
        f.b.ins().brif(f.param, top, &[], middle, &[]);
        f.enter(top);
        f.scope(|f| {
            f.return_variable()?;
            f.enter(middle);
            f.own().map(drop)
        })?;
        let found = f.scopes.check(f.b.func, |_| true);
        assert_eq!(found, Err(ScopeError::EnteredSideways(middle)));
        Ok(())
    })
}

fn the_check_finds_a_branch_past_a_finally() -> Result<()> {
    /// Emits a way to the block from inside a loop that begins with a `try`.
    type Way = fn(&mut Source, Block, Label) -> Result<()>;
    let plain: Way = |f, to, _| {
        f.b.ins().jump(to, &[]);
        Ok(())
    };
    let by_a_late_label: Way = |f, to, _| Ok(f.scopes.jump(&mut f.b, f.scopes.label(to), &[])?);
    let by_its_label: Way = |f, _, label| Ok(f.scopes.jump(&mut f.b, label, &[])?);

    let ways = [
        (plain, true),
        (by_a_late_label, true),
        (by_its_label, false),
    ];
    for (way, is_direct) in ways {
        // The way out is in the body, a `catch` or the `finally` of the inner statement.
        for (part, is_continue, is_nested) in (0..12).map(|n| (n / 4, n & 1 != 0, n & 2 != 0)) {
            Source::build(|f| {
                let [top, exit] = [(); 2].map(|()| f.b.create_block());
                f.b.ins().jump(top, &[]);
                f.b.switch_to_block(top);
                let to = if is_continue { top } else { exit };
                let (label, mut from) = (f.scopes.label(to), None);
                let mut fill = |f: &mut Source, this_part| {
                    f.work()?;
                    if this_part == part {
                        f.exit_if(f.param, |f| {
                            from = f.b.current_block();
                            way(f, to, label)
                        })?;
                    }
                    anyhow::Ok(())
                };
                let outer = if is_nested {
                    Clause::Finally
                } else {
                    Clause::CatchAll
                };
                f.scopes.begin_try(&mut f.b, &[outer])?;
                (f.scopes).begin_try(&mut f.b, &[Clause::CatchNative, Clause::Finally])?;
                fill(f, 0)?;
                f.scopes.begin_catch(&mut f.b)?;
                fill(f, 1)?;
                f.scopes.begin_finally(&mut f.b)?;
                fill(f, 2)?;
                f.scopes.end_try(&mut f.b)?;
                match is_nested {
                    true => f.scopes.begin_finally(&mut f.b)?,
                    false => _ = f.scopes.begin_catch(&mut f.b)?,
                }
                f.scopes.end_try(&mut f.b)?;
                f.b.ins().brif(f.param, top, &[], exit, &[]);
                f.b.seal_block(top);
                f.enter(exit);

                let branch = from.and_then(|block| f.b.func.layout.last_inst(block));
                let skips = is_direct && (part < 2 || is_nested);
                let expected = branch.filter(|_| skips).map(ScopeError::Bypassed);
                assert_eq!(f.scopes.check(f.b.func, |_| false).err(), expected);
                Ok(())
            })?;
        }
    }
    Ok(())
}

fn the_check_takes_the_promises_made_to_the_module() -> Result<()> {
    let mut jit = Jit::new(Config::default(), "none", &[])?;
    let (promised, unknown) = (jit.import("promised", &[])?, jit.import("unknown", &[])?);
    jit.module.assume_nothrow(promised);
    let empty = signature(jit.module.isa().default_call_conv(), &[], &[]);
    let inferred = jit.define(empty.clone(), |f| Ok(f.scopes.return_(&mut f.b, &[])?))?;
    for callee in [promised, unknown, inferred] {
        jit.build(empty.clone(), |f| {
            let imported = f.module.declare_func_in_func(callee, f.b.func);
            f.scopes.begin_try(&mut f.b, &[Clause::CatchAll])?;
            let call = f.b.ins().call(imported, &[]);
            f.scopes.begin_catch(&mut f.b)?;
            f.scopes.end_try(&mut f.b)?;
            f.scopes.return_(&mut f.b, &[])?;
            assert_eq!(
                f.scopes.check_with(f.b.func, f.module.compiler()).err(),
                (callee != promised).then_some(ScopeError::Bypassed(call))
            );
            Ok(())
        })?;
    }
    Ok(())
}

fn a_cleanup_uses_checked_operations() -> Result<()> {
    let mut jit = Jit::new(Config::default(), "none", &[])?;
    let checks = Checks::new(jit.module.isa());
    let entry = jit.entry(|f| {
        let (x, y) = (f.params[0], f.params[1]);
        f.scopes.begin_scope(&mut f.b)?;
        f.scopes.defer(&mut f.b, move |scopes, b| {
            let throw = |b: &mut FunctionBuilder, _| {
                let tag = b.ins().iconst(I32, 3);
                Ok(scopes.throw(b, tag, [x, y])?)
            };
            (checks.div(b, Sign::Unsigned, x, y, throw)).map_err(Into::into)?;
            Ok(())
        })?;
        f.scopes.end_scope(&mut f.b)?;
        f.return_(x)
    })?;
    assert_eq!(entry.call(6, 2), Ok(6));
    assert_eq!(entry.call(6, 0), Err(Exception::new(3, [6, 0])));
    Ok(())
}

fn a_cleanup_reports_the_errors_of_checked_operations() -> Result<()> {
    use ScopeError::{Check, NoOpenBlock, NothingCaught};
    type Misuse = fn(Checks, &mut Scopes, &mut FunctionBuilder, Value) -> Result<(), CheckError>;
    let misuses: [(Misuse, ScopeError); 6] = [
        (
            |checks, _, b, x| checks.not_null(b, x, |_, _| Ok(())),
            Check("its cold path does not end its block"),
        ),
        (
            |checks, _, b, _| {
                let float = b.ins().f64const(0.0);
                let error = checks.not_null(b, float, |_, _| Ok(()));
                assert!(matches!(error, Err(CheckError::UnsupportedType(F64))));
                error
            },
            Check("it does not take this type"),
        ),
        (
            |checks, _, b, x| {
                let narrow = b.ins().ireduce(I32, x);
                checks.in_bounds(b, x, narrow, |_, _| Ok(()))
            },
            Check("its operands have different types"),
        ),
        (
            |checks, _, b, x| checks.not_null(b, x, |_, _| Err("its own".into())),
            Check("its cold path returned an error"),
        ),
        (
            |checks, scopes, b, x| {
                checks.not_null(b, x, |b, _| {
                    Ok(checks.not_null(b, x, |b, _| Ok(scopes.rethrow(b)?))?)
                })
            },
            NothingCaught,
        ),
        (
            |checks, _, b, x| {
                b.ins().return_(&[x]);
                checks.not_null(b, x, |_, _| Ok(()))
            },
            NoOpenBlock,
        ),
    ];
    let checks = Checks::new(&*target("none", false)?);
    for (misuse, expected) in misuses {
        is_reported(|f| {
            let x = f.param;
            (f.scopes).defer(&mut f.b, move |s, b| {
                misuse(checks, s, b, x).map_err(Into::into)
            })?;
            Ok(expected)
        })?;
    }
    Ok(())
}

pub fn trials() -> Vec<Trial> {
    let others = [
        (
            "a_cleanup_stays_inside_itself",
            a_cleanup_stays_inside_itself as fn() -> _,
        ),
        (
            "a_variable_has_one_owner_that_sets_it",
            a_variable_has_one_owner_that_sets_it,
        ),
        (
            "the_check_names_what_went_past",
            the_check_names_what_went_past,
        ),
        ("the_check_sees_into_cleanups", the_check_sees_into_cleanups),
        (
            "the_check_finds_a_way_into_the_middle",
            the_check_finds_a_way_into_the_middle,
        ),
        (
            "the_check_finds_a_branch_past_a_finally",
            the_check_finds_a_branch_past_a_finally,
        ),
        (
            "the_check_takes_the_promises_made_to_the_module",
            the_check_takes_the_promises_made_to_the_module,
        ),
        (
            "a_cleanup_uses_checked_operations",
            a_cleanup_uses_checked_operations,
        ),
        (
            "a_cleanup_reports_the_errors_of_checked_operations",
            a_cleanup_reports_the_errors_of_checked_operations,
        ),
    ];
    let mistakes = MISTAKES.map(|(name, mistake)| {
        trial(format!("mistakes::{name}"), &[], move || {
            is_reported(mistake)
        })
    });
    let others = others.map(|(name, test)| trial(format!("mistakes::{name}"), &[], test));
    mistakes.into_iter().chain(others).collect()
}
