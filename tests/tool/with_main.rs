//! The `main` that `compile --with-main` adds.

use libtest_mimic::Trial;

use crate::support::{Build, Model, Outcome, Result, Target, X86_64};
use crate::{PROGRAM, run, trials};

const S390X: Target = Target {
    name: "s390x",
    triple: "s390x-unknown-linux-gnu",
    cc: &["s390x-linux-gnu-gcc"],
    runner: Some(&["qemu-s390x", "-L", "/usr/s390x-linux-gnu"]),
};

pub fn trials() -> Vec<Trial> {
    let mut trials = trials![&[] => names_that_main_needs, compiles_for_windows_on_aarch64];
    trials.extend(trials![&X86_64.needs(Model::Direct) =>
        file_with_its_own_puts,
        file_that_refers_to_main_and_puts,
        values_on_a_little_endian_target,
    ]);
    trials.extend(trials![&S390X.needs(Model::Abort) => values_on_a_big_endian_target]);
    trials
}

fn link_and_run(target: &'static Target, model: Model, source: &str) -> Result<Outcome> {
    let build = Build::new(target, model)?;
    let object = build.compile(build.write("in.clif", source)?, &["--with-main"])?;
    // Cranelift's s390x code has absolute addresses in it, even with `is_pic`.
    build.run(&build.link(&[object, build.runtime()?], &["-no-pie"])?)
}

/// [`PROGRAM`], and a function of each name that must not be called.
fn defining(names: &[&str]) -> String {
    names.iter().fold(PROGRAM.to_owned(), |source, name| {
        source + &format!("function %{name}() {{\nblock0:\n    trap user1\n}}\n")
    })
}

fn names_that_main_needs() -> Result<()> {
    for names in [&["main"][..], &["puts", "putchar"]] {
        run(defining(names), "compile in.clif -o out.o")?.clean()?;
        run(defining(names), "compile in.clif -o out.o --with-main")?
            .exits_with(1)?
            .stderr_has("in.clif:31: the file defines")?
            .stderr_has(&format!("%{}", names[0]))?
            .stderr_has("--with-main")?;
    }
    Ok(())
}

fn compiles_for_windows_on_aarch64() -> Result<()> {
    let options = "--with-main --model abort --target aarch64-pc-windows-msvc";
    run(PROGRAM, &format!("compile in.clif -o out.o {options}"))?
        .clean()
        .map(drop)
}

fn passes_and_can_fail(source: &str) -> Result<()> {
    link_and_run(&X86_64, Model::Direct, source)?.clean()?;
    link_and_run(&X86_64, Model::Direct, &source.replace("== -7", "== 3"))?
        .exits_with(1)?
        .stdout_has("in.clif:30: %halve_or_negate(7) gave a wrong result\n")
        .map(drop)
}

fn file_with_its_own_puts() -> Result<()> {
    passes_and_can_fail(&defining(&["puts"]))
}

fn file_that_refers_to_main_and_puts() -> Result<()> {
    for (declaration, address) in [
        ("gv0 = symbol %NAME", "symbol_value.i64 gv0"),
        ("fn0 = %NAME(f64) -> f32", "func_addr.i64 fn0"),
    ] {
        let function = format!(
            "function %find_NAME() -> i64 {{\n{declaration}\nblock0:\nv0 = {address}\nreturn v0\n}}\n; run\n"
        );
        let [main, puts] = ["main", "puts"].map(|name| function.replace("NAME", name));
        passes_and_can_fail(&[PROGRAM, &main, &puts].concat())?;
    }
    Ok(())
}

/// Each result depends on the order of bytes and lanes, which merely handing a value back does not.
const VALUES: &str = "
function %add(i16, i32, i64, f32, f64) -> i16, i32, i64, f32, f64 {
block0(v0: i16, v1: i32, v2: i64, v3: f32, v4: f64):
    v5 = iadd v0, v0
    v6 = iadd v1, v1
    v7 = iadd v2, v2
    v8 = fadd v3, v3
    v9 = fadd v4, v4
    return v5, v6, v7, v8, v9
}
; run: %add(128, 129, 130, 0x1.8, 0x2.8) == [256, 258, 260, 0x3.0, 0x5.0]

function %high(i128) -> i64 {
block0(v0: i128):
    v1, v2 = isplit v0
    return v2
}
; run: %high(0x70000000000000009) == 7

function %lanes(i32x4) -> i32, i16x8 {
block0(v0: i32x4):
    v1 = extractlane v0, 1
    v2 = vconst.i16x8 [1 2 3 4 5 6 7 8]
    return v1, v2
}
; run: %lanes([10 20 30 40]) == [20, [1 2 3 4 5 6 7 8]]

function %round() -> i64 {
block0:
    v0 = iconst.i64 256
    return v0
}
; run
; run: %round() != 0x0001000000000000
";

fn values(target: &'static Target) -> Result<()> {
    link_and_run(target, Model::Abort, VALUES)?.clean()?;
    link_and_run(target, Model::Abort, &VALUES.replace("== 7", "== 9"))?
        .exits_with(1)?
        .stdout_has("in.clif:18: %high(")
        .map(drop)
}

fn values_on_a_little_endian_target() -> Result<()> {
    values(&X86_64)
}

fn values_on_a_big_endian_target() -> Result<()> {
    values(&S390X)
}
