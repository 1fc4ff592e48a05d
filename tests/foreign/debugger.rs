//! Backtraces in gdb.

use std::process::Command;

use anyhow::ensure;
use cranelift_sjlj::runtime::abi::symbol;
use libtest_mimic::Trial;

use crate::runtimes::{RUNTIMES, Runtime, source};
use crate::support::{Build, Model, Need, Result, Run, X86_64, trial};

/// The stack of `uncaught.c` at its throw.
const STACK: [&str; 6] = [
    "throw_from_clif",
    "thrower",
    "with_cleanup",
    "middle",
    "catch_one",
    "main",
];

pub fn trials() -> Vec<Trial> {
    let trials = RUNTIMES.into_iter().flat_map(|runtime| {
        let needs = [runtime.needs(&X86_64), vec![Need::Program("gdb")]].concat();
        // The direct and walk models learn that there is no handler only in the last frame that has a try.
        let uncaught = if runtime.model() != Model::Personality {
            &STACK[4..]
        } else {
            &STACK
        };
        let entry = match runtime.model() {
            Model::Walk => symbol::WALK_THROW,
            _ => symbol::THROW,
        };
        [
            ("breakpoint", Some(entry), &STACK[..]),
            ("uncaught", None, uncaught),
        ]
        .map(|(name, breakpoint, stack)| {
            trial(
                format!("debugger::{name}::{}", runtime.name()),
                &needs,
                move || stops_in(runtime, breakpoint, stack),
            )
        })
    });
    trials.collect()
}

fn stops_in(runtime: Runtime, breakpoint: Option<&str>, expected: &[&str]) -> Result<()> {
    let build = Build::new(&X86_64, runtime.model())?;
    let program = runtime.link(&build, &[source("uncaught.c")], &[])?;
    let setup = breakpoint.map(|function| format!("break {function}"));
    let commands = (setup.as_deref().into_iter())
        .chain(["run", "backtrace"])
        .flat_map(|command| ["-ex", command]);
    let gdb = Command::new("gdb")
        .args(["-nx", "-batch"])
        .args(commands)
        .arg(program)
        .run()?
        .success()?;

    // A line is `#1  0x401136 in name (..)`, or has no address.
    let lines = gdb.stdout.lines().filter(|line| line.starts_with('#'));
    let stack: Vec<&str> = lines
        .filter_map(|line| line.split(" (").next()?.rsplit(' ').next())
        .collect();
    ensure!(stack.ends_with(expected), "expected {expected:?}: {gdb}");
    Ok(())
}
