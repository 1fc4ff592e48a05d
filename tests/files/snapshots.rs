//! `lower/NAME.clif` must lower to `lower/NAME.expected`, statistics included.
//!
//! A file may give the tool more arguments on an `; options:` line.

use anyhow::anyhow;
use libtest_mimic::Trial;
use snapbox::{Assert, Data};

use crate::cases::{Case, files_in};
use crate::support::{Run, X86_64, tool, trial};

pub fn trials() -> Vec<Trial> {
    let snapshot = |path: std::path::PathBuf| {
        let case = Case::read(&path);
        trial(format!("lower::{}", case.name), &[], move || {
            let mut options = case.directive("options").unwrap_or_default();
            if !options.contains(&"--target") {
                options.extend(["--target", X86_64.triple]);
            }
            let lowered = tool()
                .args(["lower", "--stats"])
                .arg(&path)
                .args(options)
                .run()?
                .success()?;
            let expected = Data::read_from(&path.with_extension("expected"), None).raw();
            Assert::new()
                .action_env("SNAPSHOTS")
                .try_eq(None, Data::text(lowered.stdout + &lowered.stderr), expected)
                .map_err(|difference| anyhow!("{difference}"))
        })
    };
    files_in("lower").into_iter().map(snapshot).collect()
}
