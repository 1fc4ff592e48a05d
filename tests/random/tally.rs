//! What a test really ran, as lines of `tally COUNT LABEL` that `.ci/evidence` adds up.

use std::collections::BTreeMap;
use std::env;

use crate::case::{Case, Way};
use crate::generate::{Dialect, Program};
use crate::listing::insts;
use crate::seeds;

const MARK: &str = "tally ";

#[derive(Default)]
pub struct Tally(BTreeMap<String, usize>);

impl Tally {
    fn add(&mut self, label: impl Into<String>, count: usize) {
        *self.0.entry(label.into()).or_default() += count;
    }

    /// Counts a program that gave the oracle's answer on so many inputs.
    pub fn program(&mut self, program: &Program, dialect: &Dialect, inputs: usize) {
        if inputs == 0 {
            return self.add("only compiled, for want of an input to check", 1);
        }
        self.add("programs", 1);
        self.add("programs cut short", program.is_cut_short.into());
        self.add("inputs", inputs);
        self.add("functions", program.to_compile.len());
        let instructions = program.to_compile.iter().flat_map(insts);
        self.add("instructions", instructions.count());
        self.add(format!("on the {:?} chain", dialect.chain), 1);
    }

    /// The same, for one that did so in each of these ways.
    pub fn case(&mut self, case: &Case, ways: &[Way]) {
        self.program(&case.program, &case.dialect, case.expected.len());
        for way in ways {
            self.add(format!("compiled in the {way}"), 1);
        }
    }

    /// Silent unless the environment chose how many programs to run.
    pub fn print(&self) {
        if env::var_os(seeds::COUNT).is_some() {
            let line = |(label, count)| format!("{MARK}{count} {label}\n");
            print!("\n{}", String::from_iter(self.0.iter().map(line)));
        }
    }

    /// Prints the tally that is in another process's output.
    pub fn repeat(output: &str) {
        let lines = output.split_inclusive('\n');
        let tally = String::from_iter(lines.filter(|line| line.starts_with(MARK)));
        if !tally.is_empty() {
            print!("\n{tally}");
        }
    }
}
