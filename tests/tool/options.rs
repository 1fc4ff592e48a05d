//! What the subcommands and options do with good input.

use anyhow::ensure;
use cranelift_sjlj::runtime::abi::C_HEADER;
use libtest_mimic::Trial;

use crate::support::{Result, Run};
use crate::{PROGRAM, Scratch, run, trials};

pub fn trials() -> Vec<Trial> {
    trials![&[] =>
        help_and_version,
        bad_usage_exits_with_2,
        print_lines_show_results,
        failed_expectation_names_its_line,
        uncaught_exception_fails_only_its_line,
        file_test_headers_are_accepted,
        default_convention_is_the_targets,
        opt_level_reaches_the_optimiser,
        every_chain_location_without_a_host_runs,
        a_poll_word_can_be_pinned_without_the_chain,
        stats,
        nothrow_takes_several_patterns,
        explain,
        logging,
        header,
        text_as_editors_save_it,
    ]
}

/// One function with a try around a call of each of three imports.
const IMPORTS: &str = "
function %f() {
    sig0 = ()
    fn0 = %puts_line sig0
    fn1 = %sin_table sig0
    fn2 = %parse sig0
block0:
    try_call fn0(), sig0, block1, [default: block3]
block1:
    try_call fn1(), sig0, block2, [default: block3]
block2:
    try_call fn2(), sig0, block3, [default: block3]
block3:
    return
}";

fn help_and_version() -> Result<()> {
    let help = run("", "--help")?.clean()?;
    ["run", "lower", "compile", "runtime", "header"]
        .into_iter()
        .try_fold(help, |help, name| help.stdout_has(name))?;
    run("", "--version")?
        .clean()?
        .stdout_has(env!("CARGO_PKG_VERSION"))
        .map(drop)
}

fn bad_usage_exits_with_2() -> Result<()> {
    let scratch = Scratch::with(PROGRAM)?;
    for (arguments, named) in [
        ("", "Usage"),
        ("assemble in.clif", "assemble"),
        ("run", "FILE"),
        ("compile in.clif", "-o"),
        ("run in.clif --target aarch64-unknown-linux-gnu", "--target"),
        ("lower in.clif --model tables", "personality"),
        ("lower in.clif --opt-level 3", "speed_and_size"),
        ("lower in.clif --nothrow (", "--nothrow"),
        ("lower in.clif --chain vmctx:far", "--chain"),
        ("lower in.clif --filter 1=x", "--filter"),
    ] {
        scratch.run(arguments)?.exits_with(2)?.stderr_has(named)?;
    }
    Ok(())
}

fn print_lines_show_results() -> Result<()> {
    let source = format!("{PROGRAM}; print: %halve_or_negate(33)\n");
    run(source, "run in.clif")?
        .clean()?
        .stdout_has("%halve_or_negate(33) -> -33")
        .map(drop)
}

fn failed_expectation_names_its_line() -> Result<()> {
    run(PROGRAM.replace("== -7", "== 3"), "run in.clif")?
        .exits_with(1)?
        .stderr_has("in.clif:30")?
        .stderr_has("-7")
        .map(drop)
}

fn uncaught_exception_fails_only_its_line() -> Result<()> {
    let source = format!("{PROGRAM}; run: %halve(3) == 1\n; print: %halve(90)\n");
    for model in ["direct", "walk", "personality"] {
        run(&source, &format!("run in.clif --model {model}"))?
            .exits_with(1)?
            .stderr_has("in.clif:31")?
            .stderr_has("tag 17")?
            .stdout_has("45")?;
    }
    Ok(())
}

fn file_test_headers_are_accepted() -> Result<()> {
    let header = "test interpret\ntest run\nset enable_probestack=true\n\
        target s390x\ntarget x86_64\ntarget aarch64\ntarget riscv64\n";
    run([header, PROGRAM].concat(), "run in.clif")?
        .clean()
        .map(drop)
}

fn default_convention_is_the_targets() -> Result<()> {
    for (target, convention) in [
        ("x86_64-unknown-linux-gnu", "system_v"),
        ("x86_64-pc-windows-msvc", "windows_fastcall"),
        ("aarch64-apple-darwin", "apple_aarch64"),
    ] {
        let signature = format!("%halve(i64) -> i64 {convention}");
        run(PROGRAM, &format!("lower in.clif --target {target}"))?
            .clean()?
            .stdout_has(&signature)?;
    }
    Ok(())
}

fn opt_level_reaches_the_optimiser() -> Result<()> {
    let source = PROGRAM.replace("v2 = ineg v0", "v3 = iconst.i64 8\n    v2 = imul v0, v3");
    run(&source, "lower in.clif --opt-level none")?
        .clean()?
        .stdout_has("imul")?;
    run(&source, "lower in.clif")?
        .clean()?
        .stdout_has("ishl")
        .map(drop)
}

fn every_chain_location_without_a_host_runs() -> Result<()> {
    for chain in ["thread-local", "global"] {
        run(PROGRAM, &format!("run in.clif --chain {chain}"))?.clean()?;
    }
    Ok(())
}

fn a_poll_word_can_be_pinned_without_the_chain() -> Result<()> {
    let source = "function %f() {\nfn0 = %sjlj_poll()\nblock0:\ncall fn0()\nreturn\n}";
    let lowered = run(source, "lower in.clif --poll-word pinned:16")?.clean()?;
    lowered.stdout_has("get_pinned_reg").map(drop)
}

fn stats() -> Result<()> {
    let scratch = Scratch::with(PROGRAM)?;
    for subcommand in ["run", "lower", "compile -o out.o"] {
        let outcome = scratch
            .run(&format!("{subcommand} in.clif --stats"))?
            .success()?;
        for (name, value) in [
            ("calls replaced", 1),
            ("throws", 1),
            ("values spilled", 1),
            ("contexts", 1),
        ] {
            ensure!(
                statistic(&outcome.stderr, name) == Some(value),
                "{name}: {outcome}"
            );
        }
    }
    Ok(())
}

/// The number on the first line that has `name`.
fn statistic(stats: &str, name: &str) -> Option<usize> {
    let line = stats.lines().find(|line| line.contains(name))?;
    line.split_whitespace().find_map(|word| word.parse().ok())
}

fn nothrow_takes_several_patterns() -> Result<()> {
    for (patterns, plain, contexts) in [
        ("", 0, 1),
        ("--nothrow ^p", 2, 1),
        ("--nothrow ^puts --nothrow table$", 2, 1),
        ("--nothrow ^p --nothrow sin", 3, 0),
    ] {
        let outcome = run(IMPORTS, &format!("lower in.clif --stats {patterns}"))?.success()?;
        let found = ["cannot throw", "contexts"].map(|name| statistic(&outcome.stderr, name));
        ensure!(found == [Some(plain), Some(contexts)], "{outcome}");
    }
    Ok(())
}

/// The explanation names the spilled value, and is all comments.
fn explain() -> Result<()> {
    let plain = run(PROGRAM, "lower in.clif")?.clean()?.stdout;
    let explained = run(PROGRAM, "lower in.clif --explain")?.clean()?;
    let added: Vec<&str> = explained
        .stdout
        .lines()
        .filter(|line| !plain.lines().any(|old| old == *line))
        .collect();
    ensure!(
        added.iter().all(|line| line.starts_with(';')),
        "{explained}"
    );
    ensure!(added.iter().any(|line| line.contains("v0")), "{explained}");
    Ok(())
}

fn logging() -> Result<()> {
    let scratch = Scratch::with(PROGRAM)?;
    let logged = scratch
        .command("lower in.clif")
        .env("RUST_LOG", "cranelift_sjlj=debug")
        .run()?;
    let logged = logged.success()?.stderr_has("halve_or_negate")?;
    ensure!(
        logged.stdout == scratch.run("lower in.clif")?.clean()?.stdout,
        "{logged}"
    );
    Ok(())
}

fn header() -> Result<()> {
    ensure!(run("", "header")?.clean()?.stdout == C_HEADER);
    Ok(())
}

fn text_as_editors_save_it() -> Result<()> {
    let source = format!("{PROGRAM}; print: %halve_or_negate(5)\n");
    let results = |source: &str| -> Result<_> {
        Ok([
            run(source, "run in.clif")?.clean()?.stdout,
            run(source, "lower in.clif")?.clean()?.stdout,
        ])
    };
    let expected = results(&source)?;
    for (name, variant) in [
        ("CRLF", source.replace('\n', "\r\n")),
        ("CR", source.replace('\n', "\r")),
        ("a byte-order mark", format!("\u{feff}{source}")),
        ("no final newline", source.trim_end().to_owned()),
        (
            "accents",
            source.replace("Halves", "Halbiert, moitié, 半分:"),
        ),
        ("tabs", source.replace("    ", "\t")),
        ("trailing spaces", source.replace('\n', "  \n")),
    ] {
        ensure!(results(&variant)? == expected, "{name} changed the result");
    }
    let latin1 = [b"; moiti\xe9\n", source.as_bytes()].concat();
    ensure!(run(latin1, "run in.clif")?.clean()?.stdout == expected[0]);
    Ok(())
}
