//! Building and lowering take no more than linear work, counted in instructions by Valgrind.
//!
//! These are the shapes in which a search could grow while the output does not.

use std::env;
use std::process::{self, Command};

use anyhow::{Context as _, Result, ensure};
use cranelift_sjlj::builder::Clause;
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::codegen::ir::{ExceptionTag, StackSlotData, StackSlotKind};
use cranelift_sjlj::{Compiler, Config};
use libtest_mimic::Trial;

use crate::source::{Source, target};
use crate::support::{Need, Run, trial};

/// Holds the shape and the size, in the process that is counted.
const CHILD: &str = "SJLJ_WORK_CHILD";
const SIZE: usize = 100;

type Shape = fn(usize) -> Result<()>;

const SHAPES: [(&str, Shape); 3] = [
    (
        "slots_and_calls_under_one_finally",
        slots_and_calls_under_one_finally,
    ),
    (
        "calls_and_exits_deep_in_catches",
        calls_and_exits_deep_in_catches,
    ),
    ("jumps_to_many_labels", jumps_to_many_labels),
];

fn slots_and_calls_under_one_finally(size: usize) -> Result<()> {
    let func = Source::build(|f| {
        for _ in 0..50 * size {
            f.b.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 8, 3));
        }
        let calls = |f: &mut Source| (0..size).try_for_each(|_| f.work().map(drop));
        f.try_finally(calls, |f| f.release(f.param))
    })?;
    let config = Config::default().verify_input(false);
    let compiler = Compiler::new(&*target("none", false)?, config)?;
    compiler.lower_only(&mut Context::for_function(func))?;
    Ok(())
}

fn calls_and_exits_deep_in_catches(size: usize) -> Result<()> {
    let build = |f: &mut Source| {
        // Much deeper, and a set that `FunctionBuilder` clears for each `try_call` would show.
        let depth = 4 * size;
        f.scopes.begin_try(&mut f.b, &[Clause::CatchAll])?;
        f.release(f.param)?;
        f.scopes.begin_catch(&mut f.b)?;
        for _ in 0..depth {
            f.scopes
                .begin_try(&mut f.b, &[Clause::Catch(ExceptionTag::from_u32(1))])?;
        }
        for _ in 0..depth {
            f.exit_if(f.param, |f| Ok(f.scopes.rethrow(&mut f.b)?))?;
            f.scopes.begin_catch(&mut f.b)?;
            f.scopes.return_(&mut f.b, &[f.param])?;
            f.scopes.end_try(&mut f.b)?;
        }
        Ok(f.scopes.end_try(&mut f.b)?)
    };
    Source::build(build).map(drop)
}

fn jumps_to_many_labels(size: usize) -> Result<()> {
    let build = |f: &mut Source| {
        let blocks = Vec::from_iter((0..10 * size).map(|_| f.b.create_block()));
        let labels = Vec::from_iter(blocks.iter().map(|&block| f.scopes.label(block)));
        let jumps = |f: &mut Source| {
            labels.iter().try_for_each(|&label| {
                f.exit_if(f.param, |f| Ok(f.scopes.jump(&mut f.b, label, &[])?))
            })
        };
        f.try_finally(jumps, |f| f.release(f.param))?;
        for block in blocks {
            f.scopes.return_(&mut f.b, &[f.param])?;
            f.enter(block);
        }
        Ok(())
    };
    Source::build(build).map(drop)
}

pub fn run_if_child() {
    if let Ok(job) = env::var(CHILD) {
        let (index, size) = job.split_once(' ').expect("the parent wrote it");
        let [index, size] = [index, size].map(|number| number.parse::<usize>().expect("a number"));
        SHAPES[index].1(size).expect("the shape is valid");
        process::exit(0);
    }
}

fn instructions(shape: usize, size: usize) -> Result<u64> {
    let counted = Command::new("valgrind")
        .args([
            "--tool=cachegrind",
            "--cache-sim=no",
            "--cachegrind-out-file=/dev/null",
        ])
        .arg(env::current_exe()?)
        .env(CHILD, format!("{shape} {size}"))
        .run()?
        .success()?;
    let count = counted
        .stderr
        .lines()
        .find_map(|line| line.split_once("refs:"));
    Ok(count
        .context("Valgrind gave no count")?
        .1
        .trim()
        .replace(',', "")
        .parse()?)
}

/// Four times the source may take a little more than four times the work, for the sorted sets.
fn is_linear(shape: usize) -> Result<()> {
    let (small, large) = (instructions(shape, SIZE)?, instructions(shape, 4 * SIZE)?);
    ensure!(
        large <= 5 * small,
        "the instructions grow from {small} to {large}"
    );
    Ok(())
}

pub fn trials() -> Vec<Trial> {
    let trial = |(index, (name, _))| {
        trial(
            format!("work::{name}"),
            &[Need::Program("valgrind")],
            move || is_linear(index),
        )
    };
    SHAPES.into_iter().enumerate().map(trial).collect()
}
