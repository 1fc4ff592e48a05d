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
        input_on_which_the_reader_panics,
        not_utf8,
        stray_characters,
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
        tls_model_that_the_target_lacks,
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
        &["absent.clif", "(os error 2)"],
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

fn input_on_which_the_reader_panics() -> Result<()> {
    let source = PROGRAM.replace("    sig0 =", "    dt0 = i32*gv0\n    sig0 =");
    refused(source, &["in.clif:19: ", "expected vector type"])
}

fn not_utf8() -> Result<()> {
    for mark in ["\u{feff}", ""] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let text = [mark, PROGRAM].concat();
            let utf16: Vec<u8> = text.encode_utf16().flat_map(order).collect();
            refused(utf16, &["in.clif:1: ", "UTF-16", "UTF-8"])?;
        }
    }
    let (before, after) = PROGRAM.split_once("ineg ").unwrap();
    let latin1 = [before.as_bytes(), b"ineg\xa0", after.as_bytes()].concat();
    refused(latin1, &["in.clif:26: ", "not UTF-8"])
}

fn stray_characters() -> Result<()> {
    for (stray, cause) in [
        ("\x1b[1;31m", "colour code"),
        ("\u{200b}", "U+200B"),
        ("\u{a0}", "U+00A0"),
        ("$", "character $"),
    ] {
        let source = PROGRAM.replace("ineg", &format!("{stray}ineg"));
        refused(source, &["in.clif:26: ", cause])?;
        let source = PROGRAM.replace("ineg ", &format!("ineg {stray}"));
        refused(source, &["in.clif:26: ", cause])?;
        let source = PROGRAM.replace("-7", &format!("{stray}-7"));
        names(run(source, "run in.clif")?, &["in.clif:30: ", cause])?;
    }
    Ok(())
}

fn syntax_error() -> Result<()> {
    refused(PROGRAM.replace("ineg", "negate"), &["in.clif:26", "negate"])?;
    refused(
        format!("feature fast\n{PROGRAM}"),
        &["in.clif:1: unexpected token in `feature fast`"],
    )?;
    refused(
        PROGRAM.replace("(ret0)", "(result)"),
        &["in.clif:22: unexpected token in `try_call"],
    )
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
        ("aarch64_be-unknown-linux-gnu", "abort"),
        ("arm64_32-apple-watchos", "abort"),
        ("s390x-apple-darwin", "abort"),
        ("riscv64gc-pc-windows-gnu", "abort"),
        ("x86_64-unknown-none", "direct"),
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

fn tls_model_that_the_target_lacks() -> Result<()> {
    let function = "function %f() -> i64 {
        gv0 = symbol tls %counter
    block0:
        v0 = tls_value.i64 gv0
        return v0
    }";
    for (target, right) in [
        ("x86_64-unknown-linux-gnu", Some("elf_gd")),
        ("x86_64-apple-darwin", Some("macho")),
        ("x86_64-pc-windows-gnu", Some("coff")),
        ("aarch64-unknown-linux-gnu", Some("elf_gd")),
        ("aarch64-apple-darwin", Some("macho")),
        ("aarch64-pc-windows-msvc", None),
        ("riscv64gc-unknown-linux-gnu", Some("elf_gd")),
        ("s390x-unknown-linux-gnu", Some("elf_gd")),
    ] {
        let command = format!("compile in.clif -o out.o --model abort --target {target}");
        for model in ["none", "elf_gd", "macho", "coff"] {
            let outcome = run(format!("set tls_model={model}\n{function}"), &command)?;
            let cause = match right {
                Some(right) if right == model => {
                    outcome.clean()?;
                    continue;
                }
                Some(right) => format!("needs `tls_model={right}`"),
                None => "no thread-local data".to_owned(),
            };
            names(outcome, &["in.clif:5: ", target, &cause])?;
        }
    }
    // The setting alone does no harm.
    let source = format!("set tls_model=coff\n{PROGRAM}");
    run(source, "compile in.clif -o out.o")?.clean().map(drop)
}
