//! The `cranelift-sjlj` tool: runs, lowers and compiles CLIF files that use `try_call`.

mod args;
mod buffer;
mod comment;
mod compile;
mod console;
mod expectation;
mod harness;
mod header;
mod limit;
mod maths;
mod output;
mod panics;
mod program;
mod run;
mod source;
mod tls;
mod traps;

use std::process::ExitCode;
use std::thread;

use anyhow::Result;
use clap::Parser;

use args::Command;

/// What Linux and macOS give a main thread. Windows gives it 1 MiB.
const STACK_SIZE: usize = 8 << 20;

fn main() -> ExitCode {
    if !cfg!(windows) {
        return start();
    }
    let thread = thread::Builder::new().stack_size(STACK_SIZE).spawn(start);
    thread.map_or_else(
        |_| start(),
        |thread| thread.join().unwrap_or(ExitCode::FAILURE),
    )
}

fn start() -> ExitCode {
    env_logger::init();
    let command = Command::parse().checked();
    output::survive_size_limit();
    panics::record();
    let outcome =
        panics::contain(|| execute(command)).unwrap_or_else(|panic| Err(panic.into_bug()));
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            console::report(format_args!("error: {error:#}"));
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
        Command::Header => console::print(cranelift_sjlj::runtime::abi::C_HEADER),
    }
}
