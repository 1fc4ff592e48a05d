//! Counts x86-64 instructions with Valgrind, which needs no performance counters.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::build;
use super::runner::{Executable, Runner};
use crate::workload::{Case, same_answer};

/// Every peer reads the clock just before and just after a run, with one of these.
const CLOCKS: [&str; 2] = ["clock_gettime*", "*unix_gettimeofday*"];

/// An executable under Callgrind, which writes a profile whenever it reads the clock.
pub struct Counter {
    child: Executable,
    profiles: PathBuf,
    read: usize,
}

impl Counter {
    /// `name` is for the files that it writes.
    pub fn start(name: &str, program: &Path, arguments: &[String]) -> Result<Self> {
        build::run(Command::new("valgrind").arg("--version"))?;
        let directory = build::scratch(&format!("profiles/{name}"))?;
        if directory.exists() {
            fs::remove_dir_all(&directory)?;
        }
        fs::create_dir_all(&directory)?;
        let child = Executable::start(
            Command::new("valgrind")
                .args([
                    "-q",
                    "--tool=callgrind",
                    "--vgdb=no",
                    "--callgrind-out-file=part",
                ])
                .args(CLOCKS.map(|clock| format!("--dump-before={clock}")))
                .arg(program)
                .args(arguments)
                .current_dir(&directory),
        )?;
        Ok(Self {
            child,
            profiles: directory.join("part"),
            read: 0,
        })
    }

    /// The difference between two runs leaves out all but the iterations. A run before them pays
    /// for whatever is set up on first use.
    pub fn per_iteration(&mut self, case: Case) -> Result<f64> {
        let period = case.period();
        self.run(case, period)?;
        let (short, long) = (self.run(case, period)?, self.run(case, 2 * period)?);
        ensure!(long > short, "the iterations of {case:?} were not counted");
        Ok((long - short) as f64 / period as f64)
    }

    /// The instructions between the last two readings of the clock.
    fn run(&mut self, case: Case, iterations: i64) -> Result<u64> {
        let (_, answer) = self.child.run(case, iterations)?;
        let right = case.answer(iterations);
        ensure!(
            same_answer(answer, right),
            "{case:?} gives {answer}, not {right}"
        );
        let mut last = None;
        loop {
            let path = self.profiles.with_extension((self.read + 1).to_string());
            if !path.exists() {
                break;
            }
            last = Some(fs::read_to_string(&path)?);
            fs::remove_file(path)?;
            self.read += 1;
        }
        let last = last.context("Callgrind wrote no profile")?;
        let total = last.lines().find_map(|line| line.strip_prefix("totals: "));
        Ok(total.context("the profile has no total")?.parse()?)
    }
}
