//! The `cranelift-sjlj` tool: runs, lowers and compiles CLIF files that use `try_call`.

mod args;
mod compile;
mod expectation;
mod harness;
mod header;
mod program;
mod run;
mod traps;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use clap::Parser;

use args::Command;

fn main() -> ExitCode {
    env_logger::init();
    let command = Command::parse().checked();
    // Cranelift's reader and back ends panic on some input. That is reported as an error.
    std::panic::set_hook(Box::new(|panic| log::debug!("{panic}")));
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| execute(command)))
        .unwrap_or_else(|panic| {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            Err(anyhow!(
                "Cranelift gave up on this input: {}",
                text.unwrap_or("it panicked")
            ))
        });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> Result<()> {
    match command {
        Command::Run { input } => run::run(&input),
        Command::Lower {
            input,
            target,
            explain,
        } => compile::lower(&input, target.triple, explain),
        Command::Compile {
            input,
            target,
            output,
            with_main,
        } => compile::compile(&input, target.triple, &output, with_main),
        Command::Runtime {
            options,
            target,
            output,
        } => compile::runtime(&options, target.triple, &output),
        Command::Header => print(cranelift_sjlj::runtime::abi::C_HEADER),
    }
}

fn print(text: &str) -> Result<()> {
    std::io::stdout()
        .write_all(text.as_bytes())
        .context("cannot write to standard output")
}
