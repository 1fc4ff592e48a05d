//! Random programs with exceptions, checked against an interpreter.
//!
//! `SJLJ_RANDOM_SEED` and `SJLJ_RANDOM_COUNT` choose the programs, and `SJLJ_RANDOM_BYTES` caps
//! their size. A failure prints the CLIF and the seed. For a long run:
//!
//! ```sh
//! SJLJ_RANDOM_COUNT=100000 cargo test --release --all-features --test random jit
//! ```

mod abort;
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

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, anyhow};

use support::{Need, run_trials, trial};

fn main() {
    let trials = [
        trial("jit", &[], jit_agrees_with_the_oracle),
        trial(abort::TRIAL, &[Need::Unix], abort::jit),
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
    let seeds = seeds::from_environment(seeds::USUAL_COUNT)?;
    for (seed, done) in seeds.zip(1..) {
        let case = seeds::case(seed)?;
        let checked = catch_unwind(AssertUnwindSafe(|| case.check()));
        let checked = checked.unwrap_or_else(|_| Err(anyhow!("the compiler panicked")));
        checked.with_context(|| format!("{case}\nseed {seed}"))?;
        if done % 1000 == 0 {
            println!("{done} programs agree");
        }
    }
    Ok(())
}
