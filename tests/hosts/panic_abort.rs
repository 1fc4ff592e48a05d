//! The REPL tests again, in a copy of this program that is built with `panic = "abort"`.

use std::path::Path;
use std::process::Command;

use libtest_mimic::Trial;

use crate::support::{self, Need, Run, project_root};

pub fn trial() -> Trial {
    support::trial("built_with_panic_abort", &[Need::Cargo], || {
        let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("hosts-panic-abort.exe");
        // Only the last crate needs the option, so the libraries are those of this build.
        Command::new(env!("CARGO"))
            .args([
                "rustc",
                "--locked",
                "--all-features",
                "--package=cranelift-sjlj",
                "--test=hosts",
            ])
            .args((!cfg!(debug_assertions)).then_some("--release"))
            .args(["--", "-Cpanic=abort"])
            .arg(format!("--emit=link={}", program.display()))
            .current_dir(project_root())
            .run()?
            .success()?;
        let ran = Command::new(program).arg("repl::").run()?.success()?;
        ran.stdout_has("repl::thousands_of_lines").map(drop)
    })
}
