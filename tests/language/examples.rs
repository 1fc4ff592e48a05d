//! The short examples do what their comments say.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};
use libtest_mimic::Trial;

use crate::support::{Need, Run, project_root, tool, trial};

pub const LINKER: &[Need] = &[Need::Program("cc")];

/// A command for an example. `cargo test --test` does not build them, so this does, once.
pub fn example(name: &str) -> Result<Command> {
    static BUILT: OnceLock<Result<PathBuf>> = OnceLock::new();
    let directory = BUILT
        .get_or_init(build_examples)
        .as_ref()
        .map_err(|error| anyhow!("{error:#}"))?;
    let mut command = Command::new(directory.join(name));
    command.current_dir(project_root());
    Ok(command)
}

fn build_examples() -> Result<PathBuf> {
    let profile = PathBuf::from(tool().get_program()).with_file_name("");
    if !Need::Cargo.is_met() {
        // Whoever cross-compiled this test has built them too.
        return Ok(profile.join("examples"));
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(project_root());
    cargo.args(["build", "--examples", "--all-features", "--target-dir"]);
    cargo.arg(profile.parent().context("no target directory")?);
    cargo.args(profile.ends_with("release").then_some("--release"));
    cargo.run()?.success()?;
    Ok(profile.join("examples"))
}

pub fn trials() -> Vec<Trial> {
    vec![
        trial("examples::hello_clif", &[], || {
            let hello = project_root().join("examples/hello.clif");
            tool()
                .arg("run")
                .arg(hello)
                .run()?
                .clean()?
                .stdout_has("-> -84")?;
            Ok(())
        }),
        trial("examples::jit", &[], || {
            let printed = example("jit")?.run()?.clean()?.stdout;
            let expected = "84 / 2: Ok(42)\n84 / 0: Ok(-84)\n\
                -9223372036854775808 / -1: Err(\"exception with tag 2 (0x0, 0x0)\")\n";
            assert_eq!(printed, expected);
            Ok(())
        }),
        trial("examples::object", LINKER, || {
            let directory = tempfile::tempdir()?;
            example("object")?.current_dir(&directory).run()?.clean()?;
            let mut cc = Command::new("cc");
            cc.args(["answer.o", "-o", "answer"])
                .current_dir(&directory)
                .run()?
                .clean()?;
            Command::new(directory.path().join("answer"))
                .run()?
                .exits_with(42)?;
            Ok(())
        }),
    ]
}
