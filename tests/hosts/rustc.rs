//! Hosts that need options of their own from the Rust compiler.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::ensure;
use libtest_mimic::Trial;
use regex::{Captures, Regex};
use target_lexicon::HOST;

use crate::support::{LIBUNWIND, Need, Result, Run, RuntimeCrate, fixture, trial};

pub fn trials() -> [Trial; 4] {
    [
        trial("helpers::cost_nothing", &[Need::Unix], helpers_cost_nothing),
        trial(
            "unwinding::under_panic_abort",
            &[Need::Cargo],
            under_panic_abort,
        ),
        trial(
            "linking::the_runtime_in_a_rust_dylib",
            &[Need::Unix],
            in_a_rust_dylib,
        ),
        trial(
            "linking::a_jit_without_libgcc",
            &[LIBUNWIND.need(), Need::Linux],
            a_jit_without_libgcc,
        ),
    ]
}

/// Builds a file of `rust/` for this machine.
fn build(directory: &Path, runtime: RuntimeCrate, file: &str, options: &[&str]) -> Result<PathBuf> {
    let mut rustc = runtime.rustc(directory)?;
    rustc.arg(fixture("hosts/rust").join(file));
    rustc.args(options).args(["-o", "output"]).run()?.clean()?;
    Ok(directory.join("output"))
}

/// One function's instructions and labels, in order. The labels are numbered afresh.
fn instructions(assembly: &str, function: &str) -> Vec<String> {
    let start = format!("{function}:");
    let lines = assembly.lines().skip_while(|line| !line.ends_with(&start));
    let lines = lines.take_while(|line| !line.contains(".cfi_endproc"));
    let code = lines.skip(1).filter(|line| !line.starts_with("\t."));
    let label = Regex::new(r"\bL(BB\d+_|tmp|func_begin|func_end|loh)\d+").unwrap();
    let mut numbers = HashMap::new();
    let mut number = |found: &Captures| {
        let next = numbers.len();
        format!("L{}", numbers.entry(found[0].to_owned()).or_insert(next))
    };
    code.map(|line| label.replace_all(line, &mut number).into_owned())
        .collect()
}

fn helpers_cost_nothing() -> Result<()> {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let host = HOST.to_string();
    let options = ["-O", "--crate-type=lib", "--emit=asm"];
    let output = build(
        directory.path(),
        RuntimeCrate::new(&host),
        "twins.rs",
        &options,
    )?;
    let text = fs::read_to_string(output)?;
    for name in ["plain", "calling", "chained"] {
        let (by_hand, by_macro) = (format!("{name}_by_hand"), format!("{name}_by_macro"));
        // The compiler makes a function an alias of another that has the very same code.
        let has_both = |line: &str| line.contains(&by_hand) && line.contains(&by_macro);
        let [expected, got] = [&by_hand, &by_macro].map(|name| instructions(&text, name));
        let is_same = text.lines().any(has_both) || (!got.is_empty() && got == expected);
        ensure!(is_same, "{name} has {got:#?}, not {expected:#?}");
    }
    Ok(())
}

fn under_panic_abort() -> Result<()> {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let host = HOST.to_string();
    let runtime = RuntimeCrate::new(&host).aborting_on_panic();
    let program = build(directory.path(), runtime, "no_unwinding.rs", &[])?;
    let ran = Command::new(program).current_dir(&directory).run()?;
    (ran.aborts()?.stdout_has("caught no disk")?)
        .stderr_has("under panic = \"abort\": no disk")
        .map(drop)
}

fn in_a_rust_dylib() -> Result<()> {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let (host, holder) = (HOST.to_string(), directory.path().join("holder.rs"));
    fs::write(&holder, "pub use cranelift_sjlj_runtime::*;")?;
    let mut rustc = RuntimeCrate::new(&host).rustc(directory.path())?;
    rustc
        .arg(holder)
        .args(["--crate-type=dylib", "-Cprefer-dynamic"]);
    rustc.run()?.clean()?;
    for level in ["-Copt-level=0", "-Copt-level=3"] {
        let options = [
            level,
            "-L.",
            "--extern=holder",
            "-Cprefer-dynamic",
            "-Crpath",
        ];
        let program = build(
            directory.path(),
            RuntimeCrate::new(&host),
            "dylib_user.rs",
            &options,
        )?;
        Command::new(program).run()?.clean()?;
    }
    Ok(())
}

/// As on the systems where LLVM's libunwind is installed under libgcc's name.
fn a_jit_without_libgcc() -> Result<()> {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    // Debian builds it with empty stand-ins for libgcc's own functions, which others leave out.
    let (library, theirs) = (
        fs::read(LIBUNWIND.path())?,
        regex::bytes::Regex::new("_frame_info")?,
    );
    fs::write(
        directory.path().join("libgcc_s.so"),
        theirs.replace_all(&library, b"_frame_none"),
    )?;
    let host = HOST.to_string();
    let program = build(
        directory.path(),
        RuntimeCrate::new(&host),
        "registers_a_table.rs",
        &["-L."],
    )?;
    let names = String::from_utf8_lossy(&fs::read(&program)?).into_owned();
    ensure!(!names.contains("libgcc_s.so"), "it needs libgcc");
    Command::new(program).run()?.clean().map(drop)
}
