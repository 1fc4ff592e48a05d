//! What the module refuses in a function whose front end never asked for a check.

use anyhow::{Result, ensure};
use cranelift_sjlj::builder::{Clause, ScopeError};
use cranelift_sjlj::codegen::ir::types::I64;
use cranelift_sjlj::codegen::ir::{ExceptionTag, InstBuilder, Signature, SourceLoc};
use cranelift_sjlj::module::{FuncId, Linkage, Module};
use cranelift_sjlj::{Config, Model};
use libtest_mimic::Trial;

use crate::jit::{Body, Jit, MODELS, signature};
use crate::support::trial;

extern "C" fn outside() {}

fn jit(model: Model) -> Result<Jit> {
    let config = Config::default().model(model);
    Jit::new(config, "speed", &[("outside", outside as _)])
}

fn no_words(jit: &Jit) -> Signature {
    signature(jit.module.isa().default_call_conv(), &[], &[])
}

fn declare(jit: &mut Jit, name: &str) -> Result<FuncId> {
    let signature = no_words(jit);
    Ok((jit.module).declare_function(name, Linkage::Local, &signature)?)
}

fn define(jit: &mut Jit, id: FuncId, body: impl FnOnce(&mut Body) -> Result<()>) -> Result<()> {
    jit.build(no_words(jit), |f| {
        body(f)?;
        Ok(f.scopes.return_(&mut f.b, &[])?)
    })?;
    Ok(jit.module.define_function(id, &mut jit.context)?)
}

/// `try { callee(); } catch {}`, with a call that goes past `Scopes`.
fn plain_call(f: &mut Body, callee: FuncId) -> Result<()> {
    f.scopes.begin_try(&mut f.b, &[Clause::CatchAll])?;
    let callee = f.module.declare_func_in_func(callee, f.b.func);
    f.b.set_srcloc(SourceLoc::new(77));
    f.b.ins().call(callee, &[]);
    f.scopes.begin_catch(&mut f.b)?;
    Ok(f.scopes.end_try(&mut f.b)?)
}

fn expect_refusal(result: Result<()>, words: &[&str]) -> Result<()> {
    let message = format!("{:#}", result.expect_err("it is refused"));
    ensure!(words.iter().all(|it| message.contains(it)), "{message}");
    Ok(())
}

fn a_plain_call_is_named(model: Model) -> Result<()> {
    let jit = &mut jit(model)?;
    let (callee, caller) = (jit.import("outside", &[])?, declare(jit, "careless")?);
    let defined = define(jit, caller, |f| plain_call(f, callee));
    expect_refusal(defined, &["careless", "outside", "source location 77"])?;

    jit.module.assume_nothrow(callee);
    define(jit, caller, |f| plain_call(f, callee))
}

fn the_closure_of_a_check_is_believed(model: Model) -> Result<()> {
    let jit = &mut jit(model)?;
    let (callee, caller) = (jit.import("outside", &[])?, declare(jit, "checked")?);
    define(jit, caller, |f| {
        plain_call(f, callee)?;
        Ok(f.scopes.check(f.b.func, |_| true)?)
    })?;
    jit.module.finalize_definitions()?;

    // It says nothing of what comes later.
    let later = declare(jit, "later")?;
    let defined = define(jit, later, |f| {
        plain_call(f, callee)?;
        f.scopes.check(f.b.func, |_| true)?;
        plain_call(f, callee)
    });
    expect_refusal(defined, &["later", "outside"])
}

/// `caller` calls `middle` plainly, which calls itself and `leaf`.
fn the_order_of_definitions_does_not_matter(model: Model) -> Result<()> {
    let orders = [
        [0, 1, 2],
        [0, 2, 1],
        [1, 0, 2],
        [1, 2, 0],
        [2, 0, 1],
        [2, 1, 0],
    ];
    for (order, throws) in orders.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let jit = &mut jit(model)?;
        let ids @ [_, middle, leaf] = [
            declare(jit, "caller")?,
            declare(jit, "middle")?,
            declare(jit, "leaf")?,
        ];
        let body = |f: &mut Body, index| match index {
            0 => plain_call(f, middle),
            1 => (f.call(leaf, &[]).and(f.call(middle, &[]))).map(drop),
            _ if throws => {
                let one = f.word(1);
                f.exit_if(one, |f| f.throw(1, [one; 2]))
            }
            _ => Ok(()),
        };
        let defined = (order.into_iter()).try_for_each(|it| define(jit, ids[it], |f| body(f, it)));
        let linked = defined.and_then(|()| Ok(jit.module.finalize_definitions()?));
        match throws {
            true => expect_refusal(linked, &["caller", "middle may throw"])?,
            false => linked?,
        }
    }
    Ok(())
}

fn a_plain_return_past_a_finally_is_refused(model: Model) -> Result<()> {
    let jit = &mut jit(model)?;
    let id = declare(jit, "hasty")?;
    let defined = define(jit, id, |f| {
        f.scopes.begin_try(&mut f.b, &[Clause::Finally])?;
        f.b.ins().return_(&[]);
        f.scopes.begin_finally(&mut f.b)?;
        Ok(f.scopes.end_try(&mut f.b)?)
    });
    expect_refusal(defined, &["hasty", "skips a `finally`"])
}

fn a_reference_that_waits_needs_its_root(model: Model) -> Result<()> {
    for (is_reference, is_declared) in [(false, false), (true, false), (true, true)] {
        let jit = &mut jit(model)?;
        let collect = jit.import("outside", &[])?;
        let own = signature(jit.module.isa().default_call_conv(), &[I64], &[I64]);
        let defined = jit.define(own, |f| {
            f.scopes.begin_scope(&mut f.b)?;
            let collect = f.module.declare_func_in_func(collect, f.b.func);
            (f.scopes).defer(&mut f.b, move |s, b| s.call(b, collect, &[]).map(drop))?;
            let object = f.b.ins().iadd_imm_u(f.params[0], 8);
            if is_reference {
                f.b.declare_value_needs_stack_map(object);
            }
            if is_declared {
                f.scopes.argument_needs_stack_map(object);
            }
            f.return_(object)?;
            Ok(f.scopes.end_scope(&mut f.b)?)
        });
        if is_reference && !is_declared {
            expect_refusal(defined.map(drop), &["argument_needs_stack_map"])?;
        } else {
            defined?;
            let code = jit.context.compiled_code().expect("it was defined");
            assert_eq!(
                code.buffer.user_stack_maps().len(),
                usize::from(is_reference)
            );
        }
    }
    Ok(())
}

fn a_reserved_tag_cannot_be_caught_by_number(model: Model) -> Result<()> {
    let jit = &mut jit(model)?;
    let id = declare(jit, "catches")?;
    define(jit, id, |f| {
        for tag in [0xc1ea_0000, 0xc1ea_0001] {
            let clause = Clause::Catch(ExceptionTag::from_u32(tag));
            let begun = f.scopes.begin_try(&mut f.b, &[clause]);
            assert_eq!(begun, Err(ScopeError::ReservedTag(tag)));
        }
        Ok(())
    })
}

fn a_name_that_a_backtrace_would_cut_is_refused(model: Model) -> Result<()> {
    let config = Config::default().model(model).backtraces(true);
    let declared = declare(&mut Jit::new(config, "none", &[])?, "a\0b");
    expect_refusal(declared.map(drop), &["NUL"])?;
    declare(&mut jit(model)?, "a\0b").map(drop)
}

pub fn trials() -> Vec<Trial> {
    macro_rules! named {
        ($($test:ident),* $(,)?) => { [$((stringify!($test), $test as fn(Model) -> Result<()>)),*] };
    }
    let tests = named![
        a_plain_call_is_named,
        the_closure_of_a_check_is_believed,
        the_order_of_definitions_does_not_matter,
        a_plain_return_past_a_finally_is_refused,
        a_reference_that_waits_needs_its_root,
        a_reserved_tag_cannot_be_caught_by_number,
        a_name_that_a_backtrace_would_cut_is_refused,
    ];
    let in_each_model = |(name, test): (&str, fn(Model) -> Result<()>)| {
        MODELS.map(|(label, model)| {
            trial(format!("refusals::{name}::{label}"), &[], move || {
                test(model)
            })
        })
    };
    tests.into_iter().flat_map(in_each_model).collect()
}
