//! Tests whose code cannot share a process with the models of the others.

use std::env;
use std::process::Command;

use anyhow::Result;
use libtest_mimic::Trial;

use crate::support::{Need, Run, trial};
use crate::tally::Tally;

/// Set in a process that runs no other test.
const IS_ALONE: &str = "SJLJ_RANDOM_ALONE";

/// A trial that runs itself again in a new process.
pub fn lone_trial(name: String, test: impl FnOnce() -> Result<()> + Send + 'static) -> Trial {
    trial(name.clone(), &[Need::Unix], move || {
        if env::var_os(IS_ALONE).is_some() {
            return test();
        }
        let mut alone = Command::new(env::current_exe()?);
        alone.args(["--exact", &name]).env(IS_ALONE, "1");
        let outcome = alone.run()?.success()?.stdout_has(" 1 passed")?;
        Tally::repeat(&outcome.stdout);
        Ok(())
    })
}
