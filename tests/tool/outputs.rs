//! The files that the tool writes.

use std::fs;

use anyhow::ensure;
use libtest_mimic::Trial;
use object::{Object, ObjectSymbol};

use crate::support::{Result, TARGETS, fixture};
use crate::{PROGRAM, Scratch, run, trials};

pub fn trials() -> Vec<Trial> {
    trials![&[] =>
        functions_are_exported_and_the_rest_imported,
        output_is_deterministic,
        unwritable_output,
        failure_leaves_an_existing_output_alone,
        success_replaces_an_existing_output,
    ]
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
