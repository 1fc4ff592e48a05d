//! The example language, end to end: each program in the JIT and as an executable, in both models.
//!
//! Toss's runtime fails a program that ends with an array or an exception alive, so every test here
//! looks for leaks. Valgrind also sees what is used or freed after it has been freed.

mod exits;
mod panics;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;
use cranelift_sjlj::Model;
use libtest_mimic::Trial;
use tempfile::TempDir;

use crate::examples::{LINKER, example};
use crate::support::{Need, Outcome, Run, fixture, project_root, trial};

const SAMPLES: [&str; 5] = ["tour", "collatz", "queens", "quicksort", "sieve"];
const CASES: [&str; 8] = [
    "classes",
    "finally",
    "runtime_errors",
    "backtrace",
    "ownership",
    "carried",
    "overflow",
    "generators",
];

const MODELS: [(&str, Model); 3] = [
    ("direct", Model::Direct),
    ("walk", Model::Walk),
    ("personality", Model::Personality),
];
const VALGRIND: &[Need] = &[Need::Program("cc"), Need::Program("valgrind")];
const VALGRIND_FOUND_ERRORS: i32 = 99;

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
    ("fn main(): array {}", "1: `main` returns an integer"),
    (
        "fn f(): array {\n  return 1;\n}",
        "2: expected an array, found an integer",
    ),
    (
        "fn main() {\n  throw Error(1, 2);\n}",
        "2: expected an array, found an integer",
    ),
    (
        "fn main() {\n  let n = 1; return len(n);\n}",
        "2: expected an array, found an integer",
    ),
    (
        "fn main() {\n  1 = 2;\n}",
        "2: only a variable or an element can be assigned",
    ),
    (
        "fn main() {\n  yield 1;\n}",
        "2: this is not inside a generator",
    ),
    (
        "fn main() {\n  for x in 1 {}\n}",
        "2: expected a generator, found an integer",
    ),
    ("fn main() {\n  break;\n}", "2: this is not inside a loop"),
    (
        "fn main() {\n  try {} finally { throw; }\n}",
        "2: there is nothing to rethrow outside a `catch`",
    ),
];

/// How a program is run.
#[derive(Clone, Copy)]
struct Way {
    model: Model,
    is_built: bool,
    under_valgrind: bool,
}

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        trial("toss::bad_source", &[], bad_source),
        trial("toss::long_backtrace", &[], long_backtrace),
        trial("toss::planted::leak", VALGRIND, planted_leak),
        trial("toss::planted::double_free", VALGRIND, planted_double_free),
    ];
    for (model_name, model) in MODELS {
        let panics = move || panics::pass_each_catch_and_leak_nothing(model);
        trials.push(trial(format!("toss::panics::{model_name}"), &[], panics));
        for (way_name, needs, is_built, under_valgrind) in [
            ("jit", &[][..], false, false),
            ("executable", LINKER, true, false),
            ("valgrind", VALGRIND, true, true),
            ("valgrind_jit", VALGRIND, false, true),
        ] {
            let way = Way {
                model,
                is_built,
                under_valgrind,
            };
            let full = |name| format!("toss::{name}::{way_name}::{model_name}");
            trials.push(trial(full("exits"), needs, move || every_exit(way)));
            // Valgrind takes seconds over the compiler, and over the samples that compute.
            if under_valgrind && !is_built {
                continue;
            }
            let samples = &SAMPLES[..if under_valgrind { 1 } else { SAMPLES.len() }];
            let folders = [
                ("examples/toss/programs", samples),
                ("tests/language/toss", &CASES),
            ];
            for (folder, names) in folders {
                for &name in names {
                    trials.push(trial(full(name), needs, move || {
                        let (mut command, _directory) =
                            way.command(format!("{folder}/{name}.toss"))?;
                        expect(name, command.run()?)
                    }));
                }
            }
            let needs = [needs, &[Need::Unix]].concat();
            trials.push(trial(full("interrupt"), &needs, move || interrupt(way)));
        }
    }
    trials
}

impl Way {
    /// The command that runs `source`, and the directory that has its executable.
    fn command(self, source: impl AsRef<Path>) -> Result<(Command, TempDir)> {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let mut command = example("toss")?;
        command.args(
            (self.model != Model::Direct).then(|| format!("--{:?}", self.model).to_lowercase()),
        );
        if self.is_built {
            let executable = directory.path().join("program");
            command.arg("build").arg(source.as_ref()).arg(&executable);
            command.run()?.clean()?;
            command = Command::new(executable);
        } else {
            command.arg("run").arg(source.as_ref());
        }
        Ok((self.wrap(&command), directory))
    }

    /// Gives the program a small stack, which is quick to overflow, and ends it if it spins for ever.
    fn wrap(self, program: &Command) -> Command {
        if cfg!(windows) {
            // It has no shell to set limits with, and its stack is small already.
            let mut command = Command::new(program.get_program());
            command.args(program.get_args()).current_dir(project_root());
            return command;
        }
        let mut command = Command::new("sh");
        command.current_dir(project_root());
        command.args([
            "-c",
            r#"ulimit -s 1024 && ulimit -t 120 && exec "$@""#,
            "sh",
        ]);
        if self.under_valgrind {
            command.args(["valgrind", "--quiet", "--leak-check=full"]);
            command.arg(format!("--error-exitcode={VALGRIND_FOUND_ERRORS}"));
        }
        command.arg(program.get_program()).args(program.get_args());
        command
    }
}

/// `NAME.expected` has standard output, then standard error. A program that writes there fails.
fn expected(name: &str) -> Result<String> {
    Ok(fs::read_to_string(fixture(format!(
        "language/toss/{name}.expected"
    )))?)
}

fn expect(name: &str, outcome: Outcome) -> Result<()> {
    let expected = expected(name)?;
    assert_eq!(
        format!("{}{}", outcome.stdout, outcome.stderr),
        expected,
        "{outcome}"
    );
    outcome
        .exits_with(expected.contains("uncaught").into())
        .map(drop)
}

fn every_exit(way: Way) -> Result<()> {
    let (program, output) = exits::program();
    let source = tempfile::NamedTempFile::new()?;
    fs::write(&source, program)?;
    let (mut command, _directory) = way.command(&source)?;
    assert_eq!(command.run()?.clean()?.stdout, output);
    Ok(())
}

fn interrupt(way: Way) -> Result<()> {
    let (mut command, _directory) = way.command("tests/language/toss/interrupt.toss")?;
    let mut child = (command.stdout(Stdio::piped()).stderr(Stdio::piped())).spawn()?;
    let id = child.id().to_string();

    let mut printed = String::new();
    for line in BufReader::new(child.stdout.take().expect("it is piped")).lines() {
        let line = line?;
        if line == "waiting" {
            // The child has not been waited for, so the id is its own.
            Command::new("sh")
                .args(["-c", "kill -INT $0", &id])
                .run()?
                .clean()?;
        }
        printed += &(line + "\n");
    }
    let end = child.wait_with_output()?;
    assert_eq!(
        printed + str::from_utf8(&end.stderr)?,
        expected("interrupt")?
    );
    assert_eq!(end.status.code(), Some(1));
    Ok(())
}

/// Runs a program whose calls of `toss_drop_array` go to a C function with this body, natively or
/// under Valgrind.
fn run_with_planted(body: &str, under_valgrind: bool) -> Result<Outcome> {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let path = |name| directory.path().join(name);
    fs::write(path("one.toss"), "fn main() { array(1); array(2); }")?;
    let real = "void __real_toss_drop_array(void *);";
    fs::write(
        path("planted.c"),
        format!("{real} void __wrap_toss_drop_array(void *a) {{ {body} }}"),
    )?;
    fs::write(
        path("link"),
        "#!/bin/sh\nexec cc -Wl,--wrap=toss_drop_array planted.c \"$@\"",
    )?;
    Command::new("chmod")
        .arg("+x")
        .arg(path("link"))
        .run()?
        .clean()?;

    let mut toss = example("toss")?;
    toss.current_dir(&directory).env("CC", path("link"));
    toss.args(["build", "one.toss", "one"]).run()?.clean()?;
    let way = Way {
        model: Model::Direct,
        is_built: true,
        under_valgrind,
    };
    way.wrap(&Command::new(path("one"))).run()
}

fn planted_leak() -> Result<()> {
    (run_with_planted("", false)?.exits_with(1)?).stderr_has("objects still alive: 2")?;
    let outcome = run_with_planted("", true)?.exits_with(VALGRIND_FOUND_ERRORS)?;
    outcome.stderr_has("definitely lost").map(drop)
}

fn planted_double_free() -> Result<()> {
    let twice = "__real_toss_drop_array(a); *(long *)a = 1; __real_toss_drop_array(a);";
    let outcome = run_with_planted(twice, true)?.exits_with(VALGRIND_FOUND_ERRORS)?;
    outcome
        .stderr_has("Invalid free")?
        .stderr_has("objects still alive: -2")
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
