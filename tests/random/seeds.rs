//! Which programs a run checks.

use std::env;
use std::ops::Range;

use anyhow::{Context, Result};
use arbitrary::Unstructured;

use crate::case::Case;

/// How many programs run in the JIT, unless the environment says otherwise.
pub const USUAL_COUNT: u64 = 450;

fn number(name: &str, default: u64) -> Result<u64> {
    match env::var(name) {
        Ok(text) => text
            .parse()
            .with_context(|| format!("{name} is not a number")),
        Err(_) => Ok(default),
    }
}

/// `SJLJ_RANDOM_COUNT` seeds, starting at `SJLJ_RANDOM_SEED`.
pub fn from_environment(usual_count: u64) -> Result<Range<u64>> {
    let first = number("SJLJ_RANDOM_SEED", 0)?;
    Ok(first..first + number("SJLJ_RANDOM_COUNT", usual_count)?)
}

/// The program for a seed, from at most `SJLJ_RANDOM_BYTES` of its choices.
pub fn case(seed: u64) -> Result<Case> {
    let mut bytes = bytes(seed);
    bytes.truncate(number("SJLJ_RANDOM_BYTES", u64::MAX)?.try_into()?);
    Ok(Case::generate(Unstructured::new(&bytes))?)
}

/// The generator's choices for a seed. Some run out early, which makes programs small enough to
/// read.
pub fn bytes(seed: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut bytes = vec![0; 256 << random.u32(0..8)];
    random.fill(&mut bytes);
    bytes
}
