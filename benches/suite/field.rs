//! Times the peers against each other, and checks every answer.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::measure::{Best, best_of};
use crate::peers::Peer;
use crate::peers::build;
use crate::peers::runner::Runner;
use crate::report::Report;
use crate::workload::{ALWAYS, Case, Workload, same_answer};

/// Short enough to fit between interruptions, long enough for OCaml's microsecond clock.
const SAMPLE: Duration = Duration::from_micros(600);

/// Nanoseconds per iteration.
pub struct Timings {
    times: HashMap<(Peer, Case), f64>,
    pub summary: String,
}

impl Timings {
    pub fn get(&self, peer: Peer, case: Case) -> Option<f64> {
        self.times.get(&(peer, case)).copied()
    }

    pub fn ratio(&self, case: Case, peer: Peer, other: Peer) -> Option<f64> {
        Some(self.get(peer, case)? / self.get(other, case)?)
    }
}

/// The peers that could be built, loaded and ready.
pub struct Field {
    peers: Vec<(Peer, Vec<Box<dyn Runner>>)>,
    answers: HashMap<(Case, i64), i64>,
    cpus: usize,
}

impl Field {
    pub fn start(report: &mut Report) -> Result<Self> {
        let mut peers = Vec::new();
        for peer in Peer::all() {
            let copies = build::unless_missing(peer.start(), &peer.name(), report)?;
            peers.extend(copies.map(|copies| (peer, copies)));
        }
        if let Err(missing) = build::llvm_source() {
            report.not_measured("clang SjLj's throws, for which g++'s stand in", missing);
        }
        let cpus = std::thread::available_parallelism()?.get();
        if cpus < 2 {
            report.not_measured("two threads", "there is one CPU");
        }
        let mut field = Self {
            peers,
            answers: HashMap::new(),
            cpus,
        };

        // A try that is timed with nothing thrown must still be one that catches.
        let throwing = Workload::ALL.map(|workload| Case::new(workload).failing(ALWAYS));
        for (peer, case) in field.pairs(&throwing) {
            field.run(peer, 0, case, case.workload.period())?;
        }
        Ok(field)
    }

    pub fn measure(&mut self, cases: &[Case], budget: Duration) -> Result<Timings> {
        let pairs = self.pairs(cases);
        let lengths = pairs.iter().map(|&(peer, case)| self.calibrate(peer, case));
        let lengths = lengths.collect::<Result<Vec<_>>>()?;
        let Best { values, summary } = best_of(budget, pairs.len(), |index, round| {
            let ((peer, case), iterations) = (pairs[index], lengths[index]);
            Ok(self.run(peer, round, case, iterations)?.as_nanos() as f64 / iterations as f64)
        })?;
        let keys = pairs.iter().map(|&(peer, case)| (self.peers[peer].0, case));
        Ok(Timings {
            times: keys.zip(values).collect(),
            summary,
        })
    }

    /// Each case, with the index of each peer that can run it.
    fn pairs(&self, cases: &[Case]) -> Vec<(usize, Case)> {
        let possible = cases.iter().filter(|case| case.threads <= self.cpus);
        let all = possible.flat_map(|&case| (0..self.peers.len()).map(move |peer| (peer, case)));
        all.filter(|&(peer, case)| self.peers[peer].0.can_run(case))
            .collect()
    }

    /// The iterations that fill a sample.
    fn calibrate(&mut self, peer: usize, case: Case) -> Result<i64> {
        // A new thread starts with cold caches and predictors, which a short sample would show.
        let sample = if case.threads > 1 { 3 * SAMPLE } else { SAMPLE };
        let (case, mut iterations) = (case.threads(1), case.workload.period());
        // Asking twice keeps one interruption from ending the search early.
        while self.run(peer, 0, case, iterations)? < sample
            || self.run(peer, 0, case, iterations)? < sample
        {
            iterations *= 2;
        }
        Ok(iterations)
    }

    /// Times one run and checks its answer.
    fn run(&mut self, peer: usize, round: usize, case: Case, iterations: i64) -> Result<Duration> {
        let (peer, copies) = &mut self.peers[peer];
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
