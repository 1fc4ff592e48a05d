//! The example language, end to end: each program in the JIT and as an executable, in both models.

use std::fs;
use std::process::Command;

use anyhow::Result;
use libtest_mimic::Trial;

use crate::examples::{LINKER, example};
use crate::support::{Outcome, Run, fixture, trial};

const SAMPLES: [&str; 5] = ["tour", "collatz", "queens", "quicksort", "sieve"];
const CASES: [&str; 4] = ["classes", "finally", "runtime_errors", "backtrace"];

/// Source, and the message about it after the file name.
const BAD_SOURCES: &[(&str, &str)] = &[
    ("", "1: there is no function `main`"),
    ("fn main(x) {}", "1: `main` takes no parameters"),
    (
        "fn main() {\n",
        "1: expected an expression, but the file ends",
    ),
    (
        "fn main() {\r\n  let x = 1 @ 2;\r\n}",
        "2: unexpected character '@'",
    ),
    (
        "\u{feff}# é\nfn main() {\n  print \"é;\n}",
        "3: this string does not end on its line",
    ),
    (
        "fn main() {\n  return 9223372036854775808;\n}",
        "2: `9223372036854775808` is not a 64-bit integer",
    ),
    (
        "fn main() {\n  try {}\n}",
        "3: expected `catch` or `finally`, found `}`",
    ),
    (
        "fn main() {\n  try {} catch Nope {}\n}",
        "2: there is no class `Nope`",
    ),
    ("class A: A;", "1: there is no class `A`"),
    ("\nclass Error: Error;", "2: `Error` is defined twice"),
    ("fn main() {}\nfn main() {}", "2: `main` is defined twice"),
    (
        "fn main() {\n  try { let x = 1; } finally {\n    return x; }\n}",
        "3: there is no variable `x`",
    ),
    (
        "fn main() {\n  main(1);\n}",
        "2: `main` takes 0 arguments, not 1",
    ),
    (
        "fn main() {\n  return 5[0];\n}",
        "2: expected an array, found an integer",
    ),
    (
        "fn main() {\n  return array(1);\n}",
        "2: expected an integer, found an array",
    ),
    (
        "fn main() {\n  1 = 2;\n}",
        "2: only a variable or an element can be assigned",
    ),
    ("fn main() {\n  break;\n}", "2: this is not inside a loop"),
    (
        "fn main() {\n  try {} finally { throw; }\n}",
        "2: there is nothing to rethrow outside a `catch`",
    ),
];

pub fn trials() -> Vec<Trial> {
    let samples = SAMPLES.map(|name| (name, format!("examples/toss/programs/{name}.toss")));
    let cases = CASES.map(|name| (name, format!("tests/language/toss/{name}.toss")));
    let mut trials = vec![
        trial("toss::bad_source", &[], bad_source),
        trial("toss::long_backtrace", &[], long_backtrace),
    ];
    for (name, path) in samples.into_iter().chain(cases) {
        for (model, options) in [("direct", &[][..]), ("personality", &["--personality"])] {
            let source = path.clone();
            trials.push(trial(
                format!("toss::{name}::jit::{model}"),
                &[],
                move || {
                    expect(
                        name,
                        example("toss")?
                            .args(options)
                            .args(["run", &source])
                            .run()?,
                    )
                },
            ));
            let source = path.clone();
            trials.push(trial(
                format!("toss::{name}::executable::{model}"),
                LINKER,
                move || {
                    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
                    let executable = directory.path().join(name);
                    let mut toss = example("toss")?;
                    toss.args(options)
                        .args(["build", &source])
                        .arg(&executable)
                        .run()?
                        .clean()?;
                    expect(name, Command::new(executable).run()?)
                },
            ));
        }
    }
    trials
}

/// `NAME.expected` has standard output, then standard error. A program that writes there fails.
fn expect(name: &str, outcome: Outcome) -> Result<()> {
    let expected = fs::read_to_string(fixture(format!("language/toss/{name}.expected")))?;
    assert_eq!(
        format!("{}{}", outcome.stdout, outcome.stderr),
        expected,
        "{outcome}"
    );
    outcome
        .exits_with(expected.contains("uncaught").into())
        .map(drop)
}

fn bad_source() -> Result<()> {
    let endless = |text: &str| format!("fn main() {{{}", text.repeat(100_000));
    let too_deep = "1: this is nested too deeply";
    let too_large = [
        (&*endless("("), too_deep),
        (&*endless("-"), too_deep),
        (&*endless("if 1 {"), too_deep),
        (&*endless("1 + "), "1: this statement is too long"),
    ];
    let directory = tempfile::tempdir()?;
    let run = || {
        example("toss")?
            .current_dir(&directory)
            .args(["run", "bad.toss"])
            .run()?
            .exits_with(1)
    };
    run()?.stderr_has("cannot read bad.toss")?;
    for (source, message) in BAD_SOURCES.iter().copied().chain(too_large) {
        fs::write(directory.path().join("bad.toss"), source)?;
        assert_eq!(run()?.stderr, format!("bad.toss:{message}\n"));
    }
    Ok(())
}

fn long_backtrace() -> Result<()> {
    let source = tempfile::NamedTempFile::new()?;
    fs::write(
        &source,
        "fn f(n) { return 1 / n + f(n - 1); } fn main() { f(1000); }",
    )?;
    let outcome = example("toss")?.arg("run").arg(source.path()).run()?;
    let report = outcome.exits_with(1)?.stderr;
    assert_eq!(report.matches("  in f at ").count(), 32, "{report}");
    assert!(report.ends_with("\n  ...\n"), "{report}");
    Ok(())
}
