//! Times the peers against each other, counts their instructions, and checks every answer.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::generate::Offset;
use crate::measure::{Figures, Sampler, Table};
use crate::peers::counter::Counter;
use crate::peers::runner::Runner;
use crate::peers::{Built, Peer, build};
use crate::report::Report;
use crate::workload::{ALWAYS, Case, Workload, same_answer};

/// Short enough to fit between interruptions, long enough for OCaml's microsecond clock.
const SAMPLE: Duration = Duration::from_micros(200);

/// What to find out about each peer.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Measure {
    Times,
    Counts,
}

/// Figures per iteration.
pub struct Timings {
    nanoseconds: HashMap<(Peer, Case), f64>,
    instructions: HashMap<(Peer, Case), f64>,
    pub summary: String,
}

impl Timings {
    pub fn get(&self, peer: Peer, case: Case) -> Option<f64> {
        self.nanoseconds.get(&(peer, case)).copied()
    }

    pub fn instructions(&self, peer: Peer, case: Case) -> Option<f64> {
        self.instructions.get(&(peer, case)).copied()
    }
}

/// A peer that is loaded and ready.
struct Entrant {
    copies: Vec<Box<dyn Runner>>,
    /// The program, with its arguments, that runs the first copy in a process of its own.
    program: (PathBuf, Vec<String>),
    counter: Option<Counter>,
}

/// The peers, each built when a table first needs it.
pub struct Field {
    wanted: Vec<Peer>,
    only: Option<Measure>,
    /// `None` for one whose tools are missing.
    entrants: HashMap<Peer, Option<Entrant>>,
    answers: HashMap<(Case, i64), i64>,
}

impl Field {
    pub fn new(wanted: Vec<Peer>, only: Option<Measure>) -> Self {
        Self {
            wanted,
            only,
            entrants: HashMap::new(),
            answers: HashMap::new(),
        }
    }

    /// Times every peer that can run a case. The cases of a group are compared with each other.
    pub fn time(
        &mut self,
        (title, seconds): (&str, u64),
        groups: &[Vec<Case>],
        sampler: &mut Sampler,
        report: &mut Report,
    ) -> Result<Timings> {
        let mut grouped = Vec::new();
        if self.only != Some(Measure::Counts) {
            for cases in groups {
                grouped.push(self.pairs(cases, report)?);
            }
        }
        let name = |(peer, case): &(Peer, Case)| format!("{} on {case:?}", peer.name());
        let groups = grouped.iter().map(|pairs| pairs.iter().map(name).collect());
        let table = Table {
            title,
            seconds,
            groups: groups.collect(),
        };
        let pairs = grouped.concat();
        let lengths = pairs.iter().map(|&(peer, case)| self.calibrate(peer, case));
        let lengths = lengths.collect::<Result<Vec<_>>>()?;
        let Figures { values, summary } = sampler.measure(table, |index, round| {
            let ((peer, case), iterations) = (pairs[index], lengths[index]);
            Ok(self.run(peer, round, case, iterations)?.as_nanos() as f64 / iterations as f64)
        })?;
        Ok(Timings {
            nanoseconds: pairs.into_iter().zip(values).collect(),
            instructions: HashMap::new(),
            summary,
        })
    }

    /// Adds the instructions that each peer executes in `cases`.
    pub fn count(
        &mut self,
        cases: &[Case],
        timings: &mut Timings,
        report: &mut Report,
    ) -> Result<()> {
        if self.only == Some(Measure::Times) {
            return Ok(());
        }
        let pairs = self.pairs(cases, report)?;
        // They are all started first, so that they share the CPUs as they load.
        for &(peer, _) in &pairs {
            let entrant = self.entrant(peer);
            if entrant.counter.is_none() {
                let (program, arguments) = &entrant.program;
                let counter = Counter::start(&peer.name(), program, arguments);
                entrant.counter = build::unless_missing(counter, "x86-64 instructions", report)?;
            }
        }
        for (peer, case) in pairs {
            if let Some(counter) = &mut self.entrant(peer).counter {
                let count = counter.per_iteration(case).with_context(|| peer.name())?;
                timings.instructions.insert((peer, case), count);
            }
        }
        Ok(())
    }

    /// Each case, with each peer that can run it.
    fn pairs(&mut self, cases: &[Case], report: &mut Report) -> Result<Vec<(Peer, Case)>> {
        let mut pairs = Vec::new();
        for &case in cases {
            if case.threads > std::thread::available_parallelism()?.get() {
                report.not_measured("two threads", "there is one CPU");
                continue;
            }
            for peer in self.wanted.clone() {
                if peer.can_run(case) && self.enter(peer, report)? {
                    pairs.push((peer, case));
                }
            }
        }
        Ok(pairs)
    }

    /// Builds and loads `peer`, the first time. False if its tools are missing.
    fn enter(&mut self, peer: Peer, report: &mut Report) -> Result<bool> {
        if let Some(entrant) = self.entrants.get(&peer) {
            return Ok(entrant.is_some());
        }
        let offsets = match self.only {
            Some(Measure::Counts) => &Offset::ALL[..1],
            _ => &Offset::ALL,
        };
        let Some(built) = build::unless_missing(peer.build(offsets), &peer.name(), report)? else {
            self.entrants.insert(peer, None);
            return Ok(false);
        };
        let program = match &built {
            Built::Executables(paths) => (paths[0].clone(), Vec::new()),
            Built::InProcess(_) | Built::Served(_) => {
                (std::env::current_exe()?, peer.serving(Offset::default()))
            }
        };
        let entrant = Entrant {
            copies: built.start()?,
            program,
            counter: None,
        };
        self.entrants.insert(peer, Some(entrant));
        if let (Peer::ClangSjlj, Err(missing)) = (peer, build::llvm_source()) {
            report.not_measured("clang SjLj's throws, for which g++'s stand in", missing);
        }

        // A try that is timed with nothing thrown must still be one that catches.
        let throwing = Workload::ALL.map(|workload| Case::new(workload).failing(ALWAYS));
        for case in throwing.into_iter().filter(|&case| peer.can_run(case)) {
            self.run(peer, 0, case, case.period().max(16))?;
        }
        Ok(true)
    }

    fn entrant(&mut self, peer: Peer) -> &mut Entrant {
        let entrant = self.entrants.get_mut(&peer).and_then(Option::as_mut);
        entrant.expect("`pairs` gives only peers that have entered")
    }

    /// The iterations that fill a sample.
    fn calibrate(&mut self, peer: Peer, case: Case) -> Result<i64> {
        // A new thread starts with cold caches and predictors, which a short sample would show.
        let sample = if case.threads > 1 { 5 * SAMPLE } else { SAMPLE };
        let (case, mut iterations) = (case.threads(1), case.period());
        // Asking twice keeps one interruption from ending the search early.
        while self.run(peer, 0, case, iterations)? < sample
            || self.run(peer, 0, case, iterations)? < sample
        {
            iterations *= 2;
        }
        Ok(iterations)
    }

    /// Times one run and checks its answer.
    fn run(&mut self, peer: Peer, round: usize, case: Case, iterations: i64) -> Result<Duration> {
        let copies = &mut self.entrant(peer).copies;
        let copy = round % copies.len();
        let what = || format!("{} on {iterations} iterations of {case:?}", peer.name());
        let (time, answer) = copies[copy].run(case, iterations).with_context(what)?;
        let right = self.answers.entry((case, iterations));
        let right = *right.or_insert_with(|| case.answer(iterations));
        ensure!(
            same_answer(answer, right),
            "{} answers {answer}, not {right}",
            what()
        );
        Ok(time)
    }
}
