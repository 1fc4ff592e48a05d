//! The copies that the compiler makes of a `finally`, against cleanups that are written out.

use anyhow::{Result, ensure};
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::codegen::entity::EntitySet;
use cranelift_sjlj::codegen::ir::{Block, ExternalName, Function, InstBuilder, InstructionData};
use cranelift_sjlj::{Compiler, Model};
use libtest_mimic::Trial;

use crate::jit::MODELS;
use crate::source::{Build, Source, compiler, copies_in, parse};
use crate::support::trial;

fn work_twice(f: &mut Source) -> Result<()> {
    f.work()?;
    f.work().map(drop)
}

/// Each with the blocks of the same function.
const SHAPES: [(&str, Build, &str); 4] = [
    (
        "single",
        |f| f.owning(f.param, work_twice),
        "block0(v0: i64):
            try_call fn0(v0), sig0, block1(ret0), [tag0: block9(exn0, exn1)]
        block1(v1: i64):
            try_call fn0(v1), sig0, block2(ret0), [tag0: block9(exn0, exn1)]
        block2(v2: i64):
            call fn1(v0)
            return v2
        block9(v90: i64, v91: i64) cold:
            v92 = call fn3()
            call fn1(v0)
            call fn2(v92, v90, v91)
            trap user1",
    ),
    (
        "sequence",
        |f| {
            f.owning(f.param, |f| f.work().map(drop))?;
            let owned = f.b.use_var(f.variable);
            f.owning(owned, |f| f.work().map(drop))
        },
        "block0(v0: i64):
            try_call fn0(v0), sig0, block1(ret0), [tag0: block8(exn0, exn1)]
        block1(v1: i64):
            call fn1(v0)
            try_call fn0(v1), sig0, block2(ret0), [tag0: block9(exn0, exn1)]
        block2(v2: i64):
            call fn1(v1)
            return v2
        block8(v80: i64, v81: i64) cold:
            v82 = call fn3()
            call fn1(v0)
            call fn2(v82, v80, v81)
            trap user1
        block9(v90: i64, v91: i64) cold:
            v92 = call fn3()
            call fn1(v1)
            call fn2(v92, v90, v91)
            trap user1",
    ),
    (
        "nested",
        |f| {
            f.owning(f.param, |f| {
                let owned = f.work()?;
                f.owning(owned, |f| f.work().map(drop))
            })
        },
        "block0(v0: i64):
            try_call fn0(v0), sig0, block1(ret0), [tag0: block9(exn0, exn1)]
        block1(v1: i64):
            try_call fn0(v1), sig0, block2(ret0), [tag0: block6(exn0, exn1)]
        block2(v2: i64):
            try_call fn1(v1), sig1, block3, [tag0: block9(exn0, exn1)]
        block3:
            call fn1(v0)
            return v2
        block6(v60: i64, v61: i64) cold:
            v62 = call fn3()
            try_call fn1(v1), sig1, block7, [tag0: block9(exn0, exn1)]
        block7 cold:
            try_call fn2(v62, v60, v61), sig2, block8, [tag0: block9(exn0, exn1)]
        block8 cold:
            trap user1
        block9(v90: i64, v91: i64) cold:
            v92 = call fn3()
            call fn1(v0)
            call fn2(v92, v90, v91)
            trap user1",
    ),
    (
        "conditional_release",
        |f| {
            f.try_finally(work_twice, |f| {
                let [owned, done] = [(); 2].map(|()| f.b.create_block());
                f.b.ins().brif(f.param, owned, &[], done, &[]);
                f.enter(owned);
                f.release(f.param)?;
                f.b.ins().jump(done, &[]);
                f.enter(done);
                Ok(())
            })
        },
        "block0(v0: i64):
            try_call fn0(v0), sig0, block1(ret0), [tag0: block7(exn0, exn1)]
        block1(v1: i64):
            try_call fn0(v1), sig0, block2(ret0), [tag0: block7(exn0, exn1)]
        block2(v2: i64):
            brif v0, block3, block4
        block3:
            call fn1(v0)
            jump block4
        block4:
            return v2
        block7(v70: i64, v71: i64) cold:
            v72 = call fn3()
            brif v0, block8, block9
        block8 cold:
            call fn1(v0)
            jump block9
        block9 cold:
            call fn2(v72, v70, v71)
            trap user1",
    ),
];

fn compiles_as_if_written_out(model: Model, build: Build, blocks: &str) -> Result<()> {
    let compiler = compiler(model, "speed")?;
    let compile = |func| -> Result<_> {
        let mut context = Context::for_function(func);
        context.set_disasm(true);
        let mut compiled = compiler.compile(&mut context)?;
        let listing = context.compiled_code().and_then(|code| code.vcode.clone());
        Ok((
            compiled.parts.swap_remove(compiled.body).bytes,
            listing.unwrap_or_default(),
        ))
    };
    let (built, built_listing) = compile(Source::build(build)?)?;
    let (written, written_listing) = compile(parse(blocks)?)?;
    ensure!(
        built == written,
        "{built_listing}\nis not\n{written_listing}"
    );
    Ok(())
}

/// It has a call that never runs, and that leads to the dispatch block.
fn is_landing(func: &Function, block: Block, model: Model) -> bool {
    func.layout
        .block_insts(block)
        .any(|inst| match func.dfg.insts[inst] {
            InstructionData::Call { func_ref, .. } => {
                func.dfg.ext_funcs[func_ref].name == ExternalName::testcase("sjlj_landing")
            }
            other => model != Model::Walk && other.exception_table().is_some(),
        })
}

/// Whether the lowered function has a path from a landing to a return.
fn can_resume(compiler: &Compiler, func: Function, model: Model) -> Result<bool> {
    let mut context = Context::for_function(func);
    ensure!(
        compiler.lower_only(&mut context)?.contexts == 1,
        "it has no context"
    );
    let func = &context.func;
    let end = |block| func.dfg.insts[func.layout.last_inst(block).expect("it is verified")];
    let mut work = Vec::from_iter(
        func.layout
            .blocks()
            .filter(|&block| is_landing(func, block, model)),
    );
    ensure!(!work.is_empty(), "it has no landing:\n{func}");
    let mut seen = EntitySet::new();
    while let Some(block) = work.pop() {
        work.extend(
            func.block_successors(block)
                .filter(|&next| seen.insert(next)),
        );
    }
    Ok(seen.iter().any(|block| end(block).opcode().is_return()))
}

fn no_cleanup_leads_to_a_return(model: Model) -> Result<()> {
    let statement_in_a_finally: Build = |f| {
        f.try_finally(work_twice, |f| {
            f.try_finally(work_twice, |f| f.owning(f.param, work_twice))
        })
    };
    let early_return: Build = |f| {
        f.owning(f.param, |f| {
            let first = f.work()?;
            f.exit_if(first, Source::return_variable)?;
            f.work().map(drop)
        })?;
        f.work().map(drop)
    };
    let shapes = SHAPES.map(|(_, build, _)| build);
    for opt_level in ["none", "speed"] {
        let compiler = compiler(model, opt_level)?;
        for build in shapes
            .into_iter()
            .chain([statement_in_a_finally, early_return])
        {
            let func = Source::build(build)?;
            ensure!(
                !can_resume(&compiler, func.clone(), model)?,
                "at {opt_level}:\n{func}"
            );
        }
    }
    Ok(())
}

fn a_long_finally_stays_shared(model: Model) -> Result<()> {
    let compiler = compiler(model, "none")?;
    let outcome = |calls| -> Result<_> {
        let func = Source::build(|f| {
            let body = |f: &mut Source| {
                let first = f.work()?;
                f.exit_if(first, Source::return_variable)
            };
            f.try_finally(body, |f| (0..calls).try_for_each(|_| f.release(f.param)))
        })?;
        let copies = copies_in(&compiler.describe(&func)?.explanation);
        Ok((copies, can_resume(&compiler, func, model)?))
    };
    assert_eq!(outcome(10)?, (1, false));
    assert_eq!(outcome(100)?, (1, false));
    assert_eq!(outcome(1000)?, (0, true));
    Ok(())
}

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for (label, model) in MODELS {
        for (name, build, blocks) in SHAPES {
            trials.push(trial(
                format!("copies::as_if_written_out::{name}::{label}"),
                &[],
                move || compiles_as_if_written_out(model, build, blocks),
            ));
        }
        trials.push(trial(
            format!("copies::no_cleanup_leads_to_a_return::{label}"),
            &[],
            move || no_cleanup_leads_to_a_return(model),
        ));
        trials.push(trial(
            format!("copies::a_long_finally_stays_shared::{label}"),
            &[],
            move || a_long_finally_stays_shared(model),
        ));
    }
    trials
}
