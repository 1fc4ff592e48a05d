//! Bad input ends with exit code 1 and a message that says where and why.

use libtest_mimic::Trial;

use crate::support::{Outcome, Result};
use crate::{PROGRAM, Scratch, run, trials};

pub fn trials() -> Vec<Trial> {
    trials![&[] =>
        missing_file,
        directory_as_input,
        truncated_file,
        empty_file,
        block_number_beyond_the_reader,
        not_utf8,
        syntax_error,
        invalid_ir,
        invalid_ir_with_the_verifier_off,
        intrinsic_with_the_wrong_signature,
        function_defined_twice,
        context_without_a_matcher,
        vmctx_chain_without_a_vmctx,
        lowered_twice,
        bad_run_lines,
        undefined_import_under_run,
        unknown_target,
        unsupported_target,
    ]
}

fn names(outcome: Outcome, parts: &[&str]) -> Result<()> {
    parts
        .iter()
        .try_fold(outcome.exits_with(1)?, |outcome, part| {
            outcome.stderr_has(part)
        })
        .map(drop)
}

/// Every subcommand that reads a file refuses it, with each of `parts` in the message.
fn refused(source: impl AsRef<[u8]>, parts: &[&str]) -> Result<()> {
    let scratch = Scratch::with(source)?;
    ["run in.clif", "lower in.clif", "compile in.clif -o out.o"]
        .into_iter()
        .try_for_each(|arguments| names(scratch.run(arguments)?, parts))
}

fn missing_file() -> Result<()> {
    names(
        run("", "run absent.clif")?,
        &["absent.clif", "No such file"],
    )
}

fn directory_as_input() -> Result<()> {
    names(run("", "lower .")?, &["directory"])
}

fn truncated_file() -> Result<()> {
    for cut_before in ["-> i64 {", "i64, i64)\n", "17\n", "block2]", "}\n; run"] {
        refused(&PROGRAM[..PROGRAM.find(cut_before).unwrap()], &["in.clif:"])?;
    }
    Ok(())
}

fn empty_file() -> Result<()> {
    refused("", &["in.clif", "no functions"])
}

fn block_number_beyond_the_reader() -> Result<()> {
    refused(
        PROGRAM.replace("block2", "block100001"),
        &["in.clif:13", "too many blocks"],
    )
}

fn not_utf8() -> Result<()> {
    let utf16 = format!("\u{feff}{PROGRAM}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect::<Vec<_>>();
    refused(utf16, &["in.clif", "UTF-8"])
}

fn syntax_error() -> Result<()> {
    refused(PROGRAM.replace("ineg", "negate"), &["in.clif:26", "negate"])
}

fn invalid_ir() -> Result<()> {
    refused(
        PROGRAM.replace("ineg v0", "ineg v1"),
        &["halve_or_negate", "ineg"],
    )
}

fn invalid_ir_with_the_verifier_off() -> Result<()> {
    let source = PROGRAM.replace("[tag17: block2]", "[tag17: block2(exn0)]");
    refused(
        format!("set enable_verifier=false\n{source}"),
        &["halve_or_negate", "try_call"],
    )
}

fn intrinsic_with_the_wrong_signature() -> Result<()> {
    let source = PROGRAM
        .replace("(i32, i64, i64)", "(i32, i64)")
        .replace("(v3, v0, v0)", "(v3, v0)");
    refused(source, &["halve", "sjlj_throw", "i32, i64, i64"])
}

fn function_defined_twice() -> Result<()> {
    refused(PROGRAM.replace("halve_or_negate", "halve"), &["halve"])
}

fn context_without_a_matcher() -> Result<()> {
    refused(
        PROGRAM.replace("[tag17", "[context v0, tag17"),
        &["halve_or_negate", "try_call", "matcher"],
    )
}

fn vmctx_chain_without_a_vmctx() -> Result<()> {
    names(
        run(PROGRAM, "lower in.clif --chain vmctx")?,
        &["halve", "vmctx"],
    )
}

fn lowered_twice() -> Result<()> {
    refused(
        run(PROGRAM, "lower in.clif")?.clean()?.stdout,
        &["halve", "lowered"],
    )
}

fn bad_run_lines() -> Result<()> {
    for line in [
        "%absent(1) == 1",
        "%halve(1, 2) == 1",
        "%halve(2) == [1, 1]",
        "%halve(x) == 1",
        "%halve(2) = 1",
    ] {
        names(
            run(format!("{PROGRAM}; run: {line}\n"), "run in.clif")?,
            &["in.clif:31"],
        )?;
    }
    Ok(())
}

fn undefined_import_under_run() -> Result<()> {
    names(
        run(
            PROGRAM.replace("colocated %halve", "%nowhere_defined"),
            "run in.clif",
        )?,
        &["nowhere_defined"],
    )
}

fn unknown_target() -> Result<()> {
    let outcome = run(
        PROGRAM,
        "compile in.clif -o out.o --target pdp11-unknown-bsd",
    )?;
    names(outcome, &["unknown target", "pdp11"])
}

fn unsupported_target() -> Result<()> {
    for (target, model) in [
        ("s390x-unknown-linux-gnu", "direct"),
        ("s390x-unknown-linux-gnu", "personality"),
        ("i686-unknown-linux-gnu", "direct"),
        ("wasm32-unknown-unknown", "abort"),
    ] {
        for subcommand in ["compile in.clif", "runtime"] {
            let outcome = run(
                PROGRAM,
                &format!("{subcommand} -o out.o --target {target} --model {model}"),
            )?;
            names(outcome, &[target, "support"])?;
        }
    }
    Ok(())
}
