//! Which programs a run checks, and in which ways.

use std::ops::Range;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use arbitrary::Unstructured;
use cranelift_sjlj::Model;
use cranelift_sjlj::codegen::settings::OptLevel;

use crate::case::{Case, Way};
use crate::support::runs_whole_matrices;

/// How many programs run in the JIT, unless the environment says otherwise.
pub const USUAL_COUNT: u64 = 450;

pub const COUNT: &str = "SJLJ_RANDOM_COUNT";

/// More choices than any program makes. The tally shows a program that needed more.
const ENOUGH_BYTES: usize = 1 << 20;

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
    Ok(first..first + number(COUNT, usual_count)?)
}

pub fn case(seed: u64) -> Result<Case> {
    Ok(Case::generate(Unstructured::new(&bytes(seed)?))?)
}

/// The generator's choices for a seed. Unless `SJLJ_RANDOM_BYTES` is `all`, some run out early,
/// which makes programs small enough to read.
pub fn bytes(seed: u64) -> Result<Vec<u8>> {
    const BYTES: &str = "SJLJ_RANDOM_BYTES";
    let mut random = fastrand::Rng::with_seed(seed);
    let usual = 256 << random.u32(0..8);
    let (length, cap) = match env::var(BYTES).as_deref() {
        Ok("all") => (ENOUGH_BYTES, u64::MAX),
        _ => (usual, number(BYTES, u64::MAX)?),
    };
    let mut bytes = vec![0; length];
    random.fill(&mut bytes);
    bytes.truncate(cap.try_into()?);
    Ok(bytes)
}

pub fn ways(case: &Case, seed: u64) -> Result<Vec<Way>> {
    match env::var("SJLJ_RANDOM_WAYS").as_deref() {
        Ok("all") => Ok(case.ways()),
        Err(_) if runs_whole_matrices() => Ok(case.ways()),
        // The first is the way in which the `reach` tests look for each optimisation.
        Err(_) => {
            let (model, level) = (Model::Direct, OptLevel::Speed);
            let mut ways = vec![Way { model, level }, case.way(seed)];
            ways.dedup();
            Ok(ways)
        }
        Ok("one") => Ok(vec![case.way(seed)]),
        Ok(other) => bail!("SJLJ_RANDOM_WAYS is `one` or `all`, not `{other}`"),
    }
}

/// The programs of the first `count` seeds, or those in `SJLJ_RANDOM_CORPUS` that the fuzzer
/// compiles as [`crate::listing::lower`] does.
pub fn to_search(count: u64) -> Result<Box<dyn Iterator<Item = Result<Case>>>> {
    let Some(corpus) = env::var_os("SJLJ_RANDOM_CORPUS") else {
        return Ok(Box::new((0..count).map(case)));
    };
    let inputs = fs::read_dir(corpus)?.map(|entry| fs::read(entry?.path()));
    let inputs: Vec<_> = inputs.collect::<Result<_, _>>()?;
    let cases = inputs.into_iter().filter_map(|input| {
        let (case, way) = Case::of_input(&input)?;
        (way.model == Model::Direct && way.level == OptLevel::Speed).then_some(Ok(case))
    });
    Ok(Box::new(cases))
}
