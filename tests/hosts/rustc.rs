//! Hosts that need options of their own from the Rust compiler.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::ensure;
use libtest_mimic::Trial;

use crate::support::{Need, Result, Run, fixture, project_root, trial};

pub fn trials() -> [Trial; 2] {
    [
        trial("helpers::cost_nothing", &[Need::Unix], helpers_cost_nothing),
        trial(
            "unwinding::under_panic_abort",
            &[Need::Cargo],
            under_panic_abort,
        ),
    ]
}

/// Builds the runtime crate and then a file of `rust/`, both with `option`.
fn build(directory: &Path, file: &str, option: &str, kind: &[&str]) -> Result<PathBuf> {
    let (runtime, output) = (directory.join("libruntime.rlib"), directory.join("output"));
    let rustc = |source: PathBuf, output: &Path| {
        let mut rustc = Command::new("rustc");
        rustc.arg(source).args(["--edition=2024", option, "-o"]);
        rustc.arg(output);
        rustc
    };
    rustc(project_root().join("runtime/src/lib.rs"), &runtime)
        .args(["--crate-name=cranelift_sjlj_runtime", "--crate-type=rlib"])
        .args(["--cfg=can_jump", "--cfg=feature=\"std\""])
        .run()?
        .clean()?;
    rustc(fixture("hosts/rust").join(file), &output)
        .arg(format!(
            "--extern=cranelift_sjlj_runtime={}",
            runtime.display()
        ))
        .args(kind)
        .run()?
        .clean()?;
    Ok(output)
}

/// Those of one function's instructions, sorted.
fn mnemonics<'a>(assembly: &'a str, function: &str) -> Vec<&'a str> {
    let label = format!("{function}:");
    let lines = assembly.lines().skip_while(|line| !line.ends_with(&label));
    let lines = lines.take_while(|line| !line.contains(".cfi_endproc"));
    let words = lines.filter_map(|line| line.strip_prefix('\t')?.split_whitespace().next());
    let mut mnemonics = Vec::from_iter(words.filter(|word| !word.starts_with('.')));
    mnemonics.sort();
    mnemonics
}

fn helpers_cost_nothing() -> Result<()> {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let kind = ["--crate-type=lib", "--emit=asm"];
    let text = fs::read_to_string(build(directory.path(), "twins.rs", "-O", &kind)?)?;
    for name in ["plain", "calling", "chained"] {
        let (by_hand, by_macro) = (format!("{name}_by_hand"), format!("{name}_by_macro"));
        // The compiler makes a function an alias of another that has the very same code.
        let has_both = |line: &str| line.contains(&by_hand) && line.contains(&by_macro);
        let (expected, got) = (mnemonics(&text, &by_hand), mnemonics(&text, &by_macro));
        let is_same = text.lines().any(has_both) || (!got.is_empty() && got == expected);
        ensure!(is_same, "{name} has {got:?}, not {expected:?}");
    }
    Ok(())
}

fn under_panic_abort() -> Result<()> {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let program = build(directory.path(), "no_unwinding.rs", "-Cpanic=abort", &[])?;
    let ran = Command::new(program).current_dir(&directory).run()?;
    (ran.aborts()?.stdout_has("caught no disk")?)
        .stderr_has("under panic = \"abort\": no disk")
        .map(drop)
}
