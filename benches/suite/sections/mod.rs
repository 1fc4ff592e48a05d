//! The parts of the suite. Each adds its tables to the report.

mod aarch64;
mod adopting;
mod backtraces;
mod cases;
mod comparison;
mod compiler;
mod compiling;
mod helpers;
mod interpreter;
mod language;
mod locals;
mod polls;
mod running;
mod scaling;

use anyhow::Result;

use crate::field::Field;
use crate::measure::Sampler;
use crate::report::Report;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Section {
    /// A try when nothing is thrown: enter, early exit, loop
    Enter,
    /// Throws through 1, 10 and 100 frames, and through 10 that rethrow
    Throw,
    /// A cleanup in every frame: 10 frames, boxed fib, binary trees
    Cleanup,
    /// The sqrt and fib workloads of the C++ paper P2544
    P2544,
    /// Two threads throwing at once
    Threads,
    /// What a jump costs the returns after it
    Predictor,
    /// Throws from a Rust helper, and into a Rust host
    Helpers,
    /// Capturing a backtrace, for each frame and in all
    Backtraces,
    /// Polls for stack overflow and interrupts, in fib
    Polls,
    /// Programs in the example language
    Language,
    /// Compile time and code size
    Compile,
    /// Building and compiling a reference-counted program through Scopes
    Adopting,
    /// Code size and compile time for a function with 64 owned locals
    Locals,
    /// Compile time for an interpreter's loop of 2,000 and 20,000 opcodes
    Interpreter,
    /// The pass's own time and memory, at 2,000 and 20,000 call sites
    Scaling,
    /// Instruction counts on aarch64
    Aarch64,
}

impl Section {
    /// `opcodes` is the size of the larger interpreter.
    pub fn run(
        self,
        field: &mut Field,
        sampler: &mut Sampler,
        report: &mut Report,
        opcodes: usize,
    ) -> Result<()> {
        match self {
            Self::Enter => running::entering(field, sampler, report),
            Self::Throw => running::throwing(field, sampler, report),
            Self::Cleanup => running::cleaning(field, sampler, report),
            Self::P2544 => running::p2544(field, sampler, report),
            Self::Threads => running::threads(field, sampler, report),
            Self::Predictor => running::predictor(field, sampler, report),
            Self::Helpers => helpers::run(sampler, report),
            Self::Backtraces => backtraces::run(sampler, report),
            Self::Polls => polls::run(sampler, report),
            Self::Language => language::run(sampler, report),
            Self::Compile => compiling::run(sampler, report),
            Self::Adopting => adopting::run(sampler, report),
            Self::Locals => locals::run(sampler, report),
            Self::Interpreter => interpreter::run(sampler, report, opcodes),
            Self::Scaling => scaling::run(sampler, report),
            Self::Aarch64 => aarch64::run(report),
        }
    }
}
