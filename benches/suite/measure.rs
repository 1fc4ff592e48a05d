//! The best of many short, interleaved rounds. Whatever else the machine does can only add time,
//! and interleaving gives every contender the same chance of a quiet moment.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Enough for every copy of a peer to run.
const FEWEST_ROUNDS: usize = 4;

/// The least value that each contender gave.
pub struct Best {
    pub values: Vec<f64>,
    /// How many rounds there were, and how far the figures can be trusted.
    pub summary: String,
}

/// Calls `sample(contender, round)` for each contender in turn until the time is up.
pub fn best_of(
    budget: Duration,
    contenders: usize,
    mut sample: impl FnMut(usize, usize) -> Result<f64>,
) -> Result<Best> {
    let mut samples = vec![Vec::new(); contenders];
    let (start, mut rounds) = (Instant::now(), 0);
    while rounds < FEWEST_ROUNDS || start.elapsed() < budget {
        for (contender, samples) in samples.iter_mut().enumerate() {
            samples.push(sample(contender, rounds)?);
        }
        rounds += 1;
    }
    let least = |samples: &[f64]| samples.iter().copied().fold(f64::INFINITY, f64::min);
    let gap = |samples: &Vec<f64>| {
        let (early, late) = samples.split_at(rounds / 2);
        100.0 * (least(early) - least(late)).abs() / least(samples)
    };
    let mut gaps: Vec<_> = samples.iter().map(gap).collect();
    gaps.sort_by(f64::total_cmp);
    let summary = format!(
        "Best of {rounds} rounds. The two halves of the run differ by {:.1}% for the median figure \
         and by {:.1}% at most.",
        gaps[contenders / 2],
        gaps[contenders - 1],
    );
    Ok(Best {
        values: samples.iter().map(|samples| least(samples)).collect(),
        summary,
    })
}

/// The result of `work`, and this thread's CPU time for it. Unlike the clock on the wall, that
/// stays useful for work that is too long to run without being preempted.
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
