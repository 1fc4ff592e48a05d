//! The files that the tool writes.

use std::fs;
use std::io::pipe;
use std::process::Command;

use anyhow::ensure;
use libtest_mimic::Trial;
use object::{Object, ObjectSymbol};

use crate::support::{Need, Result, Run, TARGETS, fixture};
use crate::{PROGRAM, Scratch, run, trials};

pub fn trials() -> Vec<Trial> {
    let mut trials = trials![&[] =>
        functions_are_exported_and_the_rest_imported,
        output_is_deterministic,
        unwritable_output,
        failure_leaves_an_existing_output_alone,
        success_replaces_an_existing_output,
        output_that_is_the_input,
        closed_pipes_leave_the_status_alone,
    ];
    trials.extend(trials![&[Need::Unix, Need::Program("sh")] => write_beyond_the_size_limit]);
    trials
}

fn functions_are_exported_and_the_rest_imported() -> Result<()> {
    let scratch = Scratch::with(PROGRAM.replace("colocated %halve", "%elsewhere"))?;
    scratch
        .run("compile in.clif -o out.o --target x86_64-unknown-linux-gnu")?
        .clean()?;
    let bytes = fs::read(scratch.path("out.o"))?;
    let object = object::File::parse(&*bytes)?;
    for (name, defined) in [
        ("halve", true),
        ("halve_or_negate", true),
        ("elsewhere", false),
    ] {
        let symbol = object.symbol_by_name(name);
        ensure!(
            symbol.is_some_and(|s| s.is_global() && s.is_definition() == defined),
            "{name}"
        );
    }
    Ok(())
}

/// Each process seeds its hash maps differently.
fn output_is_deterministic() -> Result<()> {
    let source = fs::read(fixture("files/run/wrong-call-site.clif"))?;
    let output = |arguments: &str| -> Result<Vec<u8>> {
        let scratch = Scratch::with(&source)?;
        scratch.run(&format!("{arguments} -o out.o"))?.clean()?;
        Ok(fs::read(scratch.path("out.o"))?)
    };
    let for_each_target = TARGETS.into_iter().flat_map(|target| {
        ["compile in.clif --with-main", "runtime"]
            .map(|command| format!("{command} --target {}", target.triple))
    });
    for arguments in for_each_target.chain(["compile in.clif --model personality".to_owned()]) {
        let first = output(&arguments)?;
        ensure!(
            output(&arguments)? == first && output(&arguments)? == first,
            "{arguments}"
        );
    }
    Ok(())
}

/// Permissions would not stop root, so these paths are unwritable for everyone.
fn unwritable_output() -> Result<()> {
    for subcommand in ["compile in.clif", "runtime"] {
        for output in ["absent/out.o", "in.clif/out.o"] {
            run(PROGRAM, &format!("{subcommand} -o {output}"))?
                .exits_with(1)?
                .stderr_has(output)?;
        }
    }
    Ok(())
}

fn failure_leaves_an_existing_output_alone() -> Result<()> {
    // The first function compiles, and the second does not.
    let scratch = Scratch::with(PROGRAM.replace("[tag17", "[context v0, tag17"))?;
    fs::write(scratch.path("out.o"), "precious")?;
    scratch.run("compile in.clif -o out.o")?.exits_with(1)?;
    ensure!(fs::read(scratch.path("out.o"))? == b"precious");
    ensure!(
        fs::read_dir(scratch.path(""))?.count() == 2,
        "a temporary file is left"
    );
    Ok(())
}

fn success_replaces_an_existing_output() -> Result<()> {
    let scratch = Scratch::with(PROGRAM)?;
    fs::write(scratch.path("old.o"), [0xff; 100_000])?;
    let usual_permissions = fs::metadata(scratch.path("old.o"))?.permissions();
    for output in ["old.o", "new.o"] {
        scratch
            .run(&format!("compile in.clif -o {output}"))?
            .clean()?;
        ensure!(
            fs::metadata(scratch.path(output))?.permissions() == usual_permissions,
            "{output}"
        );
    }
    ensure!(fs::read(scratch.path("old.o"))? == fs::read(scratch.path("new.o"))?);
    Ok(())
}

fn output_that_is_the_input() -> Result<()> {
    let scratch = Scratch::with(PROGRAM)?;
    fs::create_dir(scratch.path("folder"))?;
    fs::hard_link(scratch.path("in.clif"), scratch.path("hard"))?;
    #[cfg(unix)]
    std::os::unix::fs::symlink("in.clif", scratch.path("soft"))?;
    let names = ["in.clif", "./in.clif", "folder/../in.clif", "hard"];
    for name in names.into_iter().chain(cfg!(unix).then_some("soft")) {
        for (input, output) in [("in.clif", name), (name, "in.clif")] {
            scratch
                .run(&format!("compile {input} -o {output}"))?
                .exits_with(1)?
                .stderr_has(&format!("cannot write {output}: it is the input"))?;
            ensure!(fs::read_to_string(scratch.path(output))? == PROGRAM);
        }
    }
    Ok(())
}

fn write_beyond_the_size_limit() -> Result<()> {
    let scratch = Scratch::with(PROGRAM)?;
    fs::write(scratch.path("out.o"), "precious")?;
    // One block has room for the message, but for none of these outputs.
    for (arguments, output) in [
        ("compile in.clif -o out.o", "out.o"),
        ("runtime -o new.o", "new.o"),
        ("header", "to standard output"),
    ] {
        Command::new("sh")
            .current_dir(scratch.path(""))
            .args(["-c", &format!("ulimit -f 1; exec \"$0\" {arguments}")])
            .arg(scratch.command("").get_program())
            .run()?
            .exits_with(1)?
            .stderr_has(&format!("cannot write {output}: File too large"))?;
        ensure!(fs::read(scratch.path("out.o"))? == b"precious");
        ensure!(
            fs::read_dir(scratch.path(""))?.count() == 2,
            "a file is left"
        );
    }
    Ok(())
}

fn closed_pipes_leave_the_status_alone() -> Result<()> {
    let closed = || pipe().map(|(_, writer)| writer);
    let printing = format!("{PROGRAM}; print: %halve(2)\n");
    let failing = format!("{printing}; run: %halve(2) == 9\n");
    for (source, arguments, status, says) in [
        (&printing, "header", 0, None),
        (&printing, "lower in.clif", 0, None),
        (&printing, "run in.clif", 0, None),
        (&printing, "run in.clif --stats", 0, Some("contexts")),
        (&failing, "run in.clif", 1, Some("in.clif:32")),
    ] {
        let scratch = Scratch::with(source)?;
        let mut command = scratch.command(arguments);
        let output = command.stdout(closed()?).output()?;
        let stderr = String::from_utf8(output.stderr)?;
        let is_right = says.map_or(stderr.is_empty(), |text| stderr.contains(text));
        ensure!(
            is_right && output.status.code() == Some(status),
            "{arguments}: {stderr}"
        );
        let without_stderr = command.stderr(closed()?).status()?;
        ensure!(
            without_stderr.code() == Some(status),
            "{arguments}: {without_stderr}"
        );
    }
    Ok(())
}
