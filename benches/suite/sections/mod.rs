//! The parts of the suite. Each adds its tables and targets to the report.

mod aarch64;
mod comparison;
mod compiling;
mod language;
mod running;
mod scaling;

use std::time::Duration;

use anyhow::Result;

use crate::field::Field;
use crate::report::Report;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Section {
    /// A try when nothing is thrown: enter, early exit, loop
    Enter,
    /// Throws through 1, 10 and 100 frames, and through 10 cleanups
    Throw,
    /// The sqrt and fib workloads of the C++ paper P2544
    P2544,
    /// Two threads throwing at once
    Threads,
    /// What a jump costs the returns after it
    Predictor,
    /// Programs in the example language
    Language,
    /// Compile time and code size
    Compile,
    /// The pass's own time and memory, at 2,000 and 20,000 call sites
    Scaling,
    /// Instruction counts on aarch64
    Aarch64,
}

/// Runs `sections`, each for its usual time multiplied by `effort`.
pub fn run(sections: &[Section], effort: f64, report: &mut Report) -> Result<()> {
    let seconds = |seconds| Duration::from_secs(seconds).mul_f64(effort);
    let mut started = None;
    for section in sections {
        let mut on_peers = |run: fn(&mut Field, &mut Report, Duration) -> Result<()>, budget| {
            let field = match &mut started {
                Some(field) => field,
                None => started.insert(Field::start(report)?),
            };
            run(field, report, budget)
        };
        match section {
            Section::Enter => on_peers(running::entering, seconds(8)),
            Section::Throw => on_peers(running::throwing, seconds(8)),
            Section::P2544 => on_peers(running::p2544, seconds(40)),
            Section::Threads => on_peers(running::threads, seconds(6)),
            Section::Predictor => on_peers(running::predictor, seconds(8)),
            Section::Language => language::run(report, seconds(8)),
            Section::Compile => compiling::run(report, seconds(10)),
            Section::Scaling => scaling::run(report, seconds(5)),
            Section::Aarch64 => aarch64::run(report),
        }?;
    }
    Ok(())
}
