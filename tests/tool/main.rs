//! The `cranelift-sjlj` tool as its users meet it: options, output, exit codes and errors.

#[path = "../support/mod.rs"]
mod support;

mod chains;
mod errors;
mod linking;
mod options;
mod outputs;
mod run_lines;
mod with_main;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use support::{Outcome, Result, Run};
use tempfile::TempDir;

fn main() {
    let suites = [
        options::trials,
        errors::trials,
        outputs::trials,
        linking::trials,
        chains::trials,
        run_lines::trials,
        with_main::trials,
    ];
    support::run_trials(suites.into_iter().flat_map(|trials| trials()))
}

/// Makes a test of each function, named after it and its module.
macro_rules! trials {
    ($needs:expr => $($test:ident),* $(,)?) => {{
        let module = module_path!().trim_start_matches("tool::");
        vec![$(crate::support::trial(format!("{module}::{}", stringify!($test)), $needs, $test)),*]
    }};
}
use trials;

/// A program that throws and catches.
const PROGRAM: &str = include_str!("program.clif");

/// A directory that holds `in.clif`, and in which the tool runs.
struct Scratch(TempDir);

impl Scratch {
    fn with(source: impl AsRef<[u8]>) -> Result<Self> {
        let scratch = Self(tempfile::tempdir()?);
        fs::write(scratch.path("in.clif"), source)?;
        Ok(scratch)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut tool = support::tool();
        tool.current_dir(&self.0).args(arguments.split_whitespace());
        tool
    }

    fn run(&self, arguments: &str) -> Result<Outcome> {
        self.command(arguments).run()
    }
}

/// Runs the tool once, with `source` as `in.clif`.
fn run(source: impl AsRef<[u8]>, arguments: &str) -> Result<Outcome> {
    Scratch::with(source)?.run(arguments)
}
