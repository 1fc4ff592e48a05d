//! Random programs with exceptions, checked against an interpreter.
//!
//! A failure prints the CLIF and the seed. `.ci/evidence` makes long runs, with these variables:
//!
//! | Variable | Value |
//! |---|---|
//! | `SJLJ_RANDOM_SEED` | the first seed |
//! | `SJLJ_RANDOM_COUNT` | how many programs each test takes; with it, they print what they ran |
//! | `SJLJ_RANDOM_BYTES` | a cap on each program's choices, or `all`, with which they never run out |
//! | `SJLJ_RANDOM_WAYS` | `one` or `all` of the models and levels for each program; usually it takes two |
//! | `SJLJ_RANDOM_CORPUS` | a folder of the fuzzer's inputs, for the `reach` tests to look through |

mod abort;
mod alone;
mod case;
mod generate;
mod host;
mod isolate;
mod linked;
mod listing;
mod oracle;
mod planted;
mod polls;
mod reach;
mod seeds;
#[path = "../support/mod.rs"]
mod support;
mod tally;

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, anyhow};

use support::{run_trials, trial};
use tally::Tally;

fn main() {
    let trials = [
        trial("jit", &[], jit_agrees_with_the_oracle),
        alone::lone_trial(abort::TRIAL.into(), abort::jit),
        trial("polls", &[], polls::jit),
        trial("reach::features", &[], reach::features),
        trial("reach::abort_model", &[], reach::abort_model),
        trial("reach::events", &[], reach::events),
        trial("reach::control_flow", &[], reach::control_flow),
        trial("reach::optimisations", &[], reach::optimisations),
        trial("reach::nothrow_inference", &[], reach::nothrow_inference),
    ];
    run_trials(
        trials
            .into_iter()
            .chain(planted::trials())
            .chain(linked::trials()),
    )
}

fn jit_agrees_with_the_oracle() -> Result<()> {
    let mut tally = Tally::default();
    for seed in seeds::from_environment(seeds::USUAL_COUNT)? {
        let case = seeds::case(seed)?;
        let ways = seeds::ways(&case, seed)?;
        let checked = catch_unwind(AssertUnwindSafe(|| case.check(&ways)));
        let checked = checked.unwrap_or_else(|_| Err(anyhow!("the compiler panicked")));
        checked.with_context(|| format!("{case}\nseed {seed}"))?;
        tally.case(&case, &ways);
    }
    tally.print();
    Ok(())
}
