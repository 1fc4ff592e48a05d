//! Every case, in the JIT and as an executable.

use std::env::consts::ARCH;

use libtest_mimic::Trial;

use crate::cases::{self, Case};
use crate::support::{Need, Outcome, Result, runs_whole_matrices, trial};
use crate::ways::{Jit, Linked};

/// Each way of linking takes one case in so many, and the next way starts one further on. So each case
/// runs on several targets, and under both runtimes.
const STRIDE: usize = 5;

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for jit in Jit::all() {
        trials.extend(suite(
            &jit.name(),
            cases::for_architecture(ARCH),
            &[],
            move |source| jit.run(source),
        ));
    }
    for (start, way) in Linked::all().enumerate() {
        let mut cases = cases::for_architecture(way.target.architecture());
        if !runs_whole_matrices() {
            cases = Vec::from_iter(cases.into_iter().skip(start % STRIDE).step_by(STRIDE));
        }
        if way.branch_protection {
            cases.retain(|case| {
                case.directive("not with")
                    .is_none_or(|words| words[0] != "bti")
            });
        }
        trials.extend(suite(&way.name(), cases, &way.needs(), move |source| {
            way.run(source)
        }));
    }
    trials
}

/// The tests of one way of running, with a control which shows that they can fail.
fn suite(
    way: &str,
    cases: Vec<Case>,
    needs: &[Need],
    run: impl Fn(&str) -> Result<Outcome> + Copy + Send + 'static,
) -> Vec<Trial> {
    let passes = |Case { name, source }| {
        trial(format!("run::{name}::{way}"), needs, move || {
            run(&source)?.clean().map(drop)
        })
    };
    let mut trials: Vec<Trial> = cases.into_iter().map(passes).collect();
    trials.push(trial(
        format!("run::wrong_answer_fails::{way}"),
        needs,
        move || {
            let source = Case::read("run/zero.clif")
                .source
                .replace("== [0, 0]", "== [0, 1]");
            run(&source)?.exits_with(1).map(drop)
        },
    ));
    trials
}
