//! No expectation goes unchecked in silence, and prose stays prose.

use anyhow::ensure;
use libtest_mimic::Trial;

use crate::support::Result;
use crate::{PROGRAM, Scratch, run, trials};

pub fn trials() -> Vec<Trial> {
    trials![&[] =>
        near_misses_are_errors,
        prose_is_accepted,
        near_misses_do_not_stop_plain_compiling,
        nothing_to_run_is_a_warning,
        main_says_that_it_skips_print_lines,
        bare_run_wants_a_result_other_than_zero,
        values_beyond_a_run_line,
        maths_library,
        a_trap_names_its_line,
        colocated_address_of_an_import,
    ]
}

const COMMANDS: [&str; 2] = ["run in.clif", "compile in.clif -o out.o --with-main"];

fn near_misses_are_errors() -> Result<()> {
    for line in [
        "; run %halve(2) == 9",
        "; run %halve(2) = 9",
        "; run halve(2) != 1",
        "; run; %halve(2) == 9",
        "; run\u{ff1a} %halve(2) == 9",
        "; Run: %halve(2) == 9",
        ";; RUN: %halve == 9",
        "; rnu: %halve(2) == 9",
        "; runs: %halve(2) == 9",
        "; print %halve(2)",
        "; Print: %halve(2) ; one",
        "; pritn: %halve(2)",
        "; print: %halve(2) == 9",
        "; run: %halve(2) == 1, 9",
        "; run: %halve(2) == 1 + 8",
        "; run: %halve(2) == 1 ; run: %halve(2) == 9",
        "; \x1b[1;32mrun\x1b[0m: %halve(2) == 9",
        "; \u{200b}run: %halve(2) == 9",
    ] {
        let scratch = Scratch::with(format!("{PROGRAM}{line}\n"))?;
        for command in COMMANDS {
            let outcome = scratch.run(command)?.exits_with(1)?;
            outcome.stderr_has("in.clif:31: this comment is nearly a run line")?;
        }
        ensure!(!scratch.path("out.o").exists(), "{line}");
    }
    Ok(())
}

fn prose_is_accepted() -> Result<()> {
    let prose = "
        ; run the loop twice
        ; Run: cranelift-sjlj run in.clif
        ; run %halve twice
        ; run %halve(8) first, then the rest
        ; runs %halve(8)
        ; run count = 3
        ; Print
        ; print halve(x)
        ; prints the result
        ; %halve(2) == 1
        ; so %halve(2) == 1
        ; TODO: %halve(3) == 1
        ; disabled ; run: %halve(2) == 9
        ; run: %halve(2) == 1 ; run it again
        ; a \x1b[31mred\x1b[0m word
    ";
    let scratch = Scratch::with([PROGRAM, prose].concat())?;
    COMMANDS
        .into_iter()
        .try_for_each(|command| scratch.run(command)?.clean().map(drop))
}

fn near_misses_do_not_stop_plain_compiling() -> Result<()> {
    let scratch = Scratch::with(format!("{PROGRAM}; Run: %halve(2) == 9\n"))?;
    scratch.run("lower in.clif")?.clean()?;
    scratch.run("compile in.clif -o out.o")?.clean().map(drop)
}

fn without_run_lines() -> &'static str {
    &PROGRAM[..PROGRAM.find("; run").unwrap()]
}

fn nothing_to_run_is_a_warning() -> Result<()> {
    let scratch = Scratch::with(without_run_lines())?;
    for command in COMMANDS {
        let outcome = scratch.run(command)?.success()?;
        outcome
            .stderr_has("warning: in.clif: ")?
            .stderr_has("nothing to run")?;
    }
    ensure!(scratch.path("out.o").exists());
    Ok(())
}

fn main_says_that_it_skips_print_lines() -> Result<()> {
    for (program, line, has_checks) in [(PROGRAM, 31, true), (without_run_lines(), 29, false)] {
        let scratch = Scratch::with(format!("{program}; print: %halve(2)\n"))?;
        scratch.run(COMMANDS[0])?.clean()?;
        let warning = format!("warning: in.clif:{line}: `main` skips `; print:`");
        let outcome = scratch.run(COMMANDS[1])?.success()?.stderr_has(&warning)?;
        ensure!(
            outcome.stderr.contains("nothing to run") != has_checks,
            "{outcome}"
        );
    }
    Ok(())
}

fn bare_run_wants_a_result_other_than_zero() -> Result<()> {
    for (ty, value, status) in [("i8", 0, 1), ("i32", 0, 1), ("i64", 0, 1), ("i64", 256, 0)] {
        let source = format!(
            "function %f() -> {ty} {{\nblock0:\nv0 = iconst.{ty} {value}\nreturn v0\n}}\n; run"
        );
        run(source, "run in.clif")?.exits_with(status)?;
    }
    Ok(())
}

fn values_beyond_a_run_line() -> Result<()> {
    let too_long = format!("; print: %f(0x{})", "01".repeat(17));
    for (signature, line, reason) in [
        ("() -> i32x8", "; print: %f()", "the type i32x8"),
        ("(i8x16)", &too_long, ""),
    ] {
        let source = format!("function %f{signature} {{\nblock0:\ntrap user1\n}}\n{line}");
        let outcome = run(source, "run in.clif")?.exits_with(1)?;
        outcome
            .stderr_has("error: in.clif:5: ")?
            .stderr_has(reason)?;
    }
    Ok(())
}

fn a_trap_names_its_line() -> Result<()> {
    for body in [
        "trap user1",
        "v1 = udiv v0, v0\nreturn v1",
        "v1 = load.i64 v0\nreturn v1",
        "v1 = call fn0(v0)\nreturn v1",
    ] {
        let source = format!(
            "; run: %f(0) == 0\nfunction %f(i64) -> i64 {{\nfn0 = colocated %f(i64) -> i64\n\
             block0(v0: i64):\n{body}\n}}"
        );
        run(source, "run in.clif")?
            .exits_with(1)?
            .stderr_has("error: in.clif:1: %f(0) trapped")?;
    }
    Ok(())
}

fn maths_library() -> Result<()> {
    let source = "
        function %imports(f64, f64) -> f64, f64 {
            fn0 = %fmod(f64, f64) -> f64
            fn1 = colocated %hypot(f64, f64) -> f64
        block0(v0: f64, v1: f64):
            v2 = call fn0(v0, v1)
            v3 = call fn1(v0, v1)
            return v2, v3
        }
        ; run: %imports(0xc.0, 0x5.0) == [0x2.0, 0xd.0]

        function %libcalls(f32) -> f32, f32, f32 {
            fn0 = %CeilF32(f32) -> f32
            fn1 = %NearestF32(f32) -> f32
            fn2 = %FmaF32(f32, f32, f32) -> f32
        block0(v0: f32):
            v1 = call fn0(v0)
            v2 = call fn1(v0)
            v3 = call fn2(v1, v2, v0)
            return v1, v2, v3
        }
        ; run: %libcalls(0x2.8) == [0x3.0, 0x2.0, 0x8.8]";
    for model in ["direct", "walk", "personality", "abort"] {
        run(source, &format!("run in.clif --model {model}"))?.clean()?;
    }
    Ok(())
}

/// The tool's own code is far from the JIT's, however near the file says that it is.
fn colocated_address_of_an_import() -> Result<()> {
    let source = "
        function %same() -> i8 {
            gv0 = symbol colocated %sjlj_swap_chain
            gv1 = symbol %sjlj_swap_chain
        block0:
            v0 = symbol_value.i64 gv0
            v1 = symbol_value.i64 gv1
            v2 = icmp eq v0, v1
            return v2
        }
        ; run";
    run(source, "run in.clif")?.clean().map(drop)
}
