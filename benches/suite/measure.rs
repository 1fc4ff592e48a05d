//! A low quantile of many short, interleaved rounds. Whatever else the machine does can only add
//! time, and interleaving gives every contender the same chance of a quiet moment.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::journal::Journal;

/// Enough for every copy of a peer to run.
const FEWEST_ROUNDS: usize = 4;
/// One sample in this many is quicker than the figure, so that a lucky one does not count.
const QUANTILE: usize = 100;
/// By how much a figure from the slower half of its samples may exceed that from the quicker.
pub const TOLERANCE: f64 = 0.05;

/// Decides how long each table is measured, and remembers those that never settled.
pub struct Sampler {
    effort: f64,
    tries: usize,
    /// The time left for second and later tries. A table may use half of it.
    spare: Duration,
    journal: Journal,
    /// Each table whose halves still disagree, and where.
    pub unsettled: Vec<String>,
}

/// What is to be measured.
pub struct Table<'a> {
    pub title: &'a str,
    /// The usual time for one try.
    pub seconds: u64,
    /// The contenders' names. Those that are compared with each other are in one group.
    pub groups: Vec<Vec<String>>,
}

pub struct Figures {
    /// One for each contender, group after group.
    pub values: Vec<f64>,
    /// How many rounds there were, and how far the figures can be trusted.
    pub summary: String,
}

impl Sampler {
    pub fn new(effort: f64, tries: usize, spare: Duration, journal: Journal) -> Self {
        Self {
            effort,
            tries,
            spare: spare.mul_f64(effort),
            journal,
            unsettled: Vec::new(),
        }
    }

    /// Calls `sample(contender, round)` for each contender in turn until the time is up. Then each
    /// group with a figure whose halves disagree gets more rounds, which join the earlier ones.
    pub fn measure(
        &mut self,
        table: Table,
        mut sample: impl FnMut(usize, usize) -> Result<f64>,
    ) -> Result<Figures> {
        let names = table.groups.concat();
        if names.is_empty() {
            return Ok(Figures {
                values: Vec::new(),
                summary: "Nothing was timed.".into(),
            });
        }
        let saved = self.journal.read(table.title, &names)?;
        let mut samples = saved.unwrap_or_else(|| vec![Vec::new(); names.len()]);
        let mut open = ranges(&table.groups);
        open.retain(|group| !agree(&samples[group.clone()]));
        let budget = Duration::from_secs(table.seconds).mul_f64(self.effort);
        let (mut tries, mut extra) = (0, Duration::ZERO);
        while !open.is_empty() && (tries == 0 || (tries < self.tries && extra < self.spare / 2)) {
            let (start, mut rounds) = (Instant::now(), 0);
            while rounds < FEWEST_ROUNDS || start.elapsed() < budget {
                for contender in open.iter().cloned().flatten() {
                    let round = samples[contender].len();
                    samples[contender].push(sample(contender, round)?);
                }
                rounds += 1;
            }
            open.retain(|group| !agree(&samples[group.clone()]));
            if tries > 0 {
                extra += start.elapsed();
            }
            tries += 1;
        }
        self.spare = self.spare.saturating_sub(extra);
        self.journal.write(table.title, &names, &samples)?;

        let mut gaps = Vec::from_iter(samples.iter().map(|s| 100.0 * gap(s)).zip(&names));
        gaps.sort_by(|a, b| a.0.total_cmp(&b.0));
        let ((median, _), (worst, culprit)) = (gaps[gaps.len() / 2], gaps[gaps.len() - 1]);
        if !open.is_empty() {
            let title = table.title;
            self.unsettled.push(format!(
                "{title}: after try {tries}, the halves of \"{culprit}\" differ by {worst:.1}%"
            ));
        }
        let rounds = samples.iter().map(Vec::len).fold(usize::MAX, usize::min);
        Ok(Figures {
            values: samples.iter().map(|samples| low(samples)).collect(),
            summary: format!(
                "At least {rounds} rounds. The halves differ by \
                 {median:.1}% for the median figure and by {worst:.1}% at most."
            ),
        })
    }
}

/// The numbers of each group's contenders.
fn ranges(groups: &[Vec<String>]) -> Vec<Range<usize>> {
    let next = |end: &mut usize, group: &Vec<String>| {
        *end += group.len();
        Some(*end - group.len()..*end)
    };
    groups.iter().scan(0, next).collect()
}

fn low(samples: &[f64]) -> f64 {
    let rank = samples.len() / QUANTILE;
    *samples
        .to_vec()
        .select_nth_unstable_by(rank, f64::total_cmp)
        .1
}

fn agree(group: &[Vec<f64>]) -> bool {
    let agrees = |samples: &Vec<f64>| !samples.is_empty() && gap(samples) <= TOLERANCE;
    group.iter().all(agrees)
}

/// How far apart the figures of the earlier and the later half are, as a share of the smaller.
fn gap(samples: &[f64]) -> f64 {
    let (early, late) = samples.split_at(samples.len() / 2);
    let (early, late) = (low(early), low(late));
    early.max(late) / early.min(late) - 1.0
}

/// The result of `work`, and this thread's CPU time for it. Unlike the clock on the wall, that
/// stays useful for work that is too long to run without being preempted.
#[cfg(unix)]
pub fn cpu_time<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let now = || {
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: it writes `time` and nothing else.
        let status = unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
        assert_eq!(status, 0);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };
    let start = now();
    (work(), now() - start)
}

/// The suite refuses to run here, but `cargo test` builds it.
#[cfg(not(unix))]
pub fn cpu_time<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = std::time::Instant::now();
    (work(), start.elapsed())
}
