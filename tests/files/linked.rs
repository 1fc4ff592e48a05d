//! What only a linked program can show: registers, branch protection, unwind tables, kinds of link.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use cranelift_sjlj::runtime::abi::message::UNCAUGHT;
use libtest_mimic::Trial;
use object::elf::{DF_TEXTREL, DT_FLAGS, DT_TEXTREL, PF_X, PT_GNU_STACK};
use object::read::elf::{Dyn, ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectSymbol};

use crate::cases::Case;
use crate::support::{AARCH64, Build, Model, RISCV64, Result, Run, X86_64, fixture, trial};
use crate::ways::Linked;

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    let mut add = |name: &str, applies: fn(Linked) -> bool, test: fn(Linked) -> Result<()>| {
        for way in Linked::all().filter(|way| applies(*way)) {
            trials.push(trial(
                format!("linked::{name}::{}", way.name()),
                &way.needs(),
                move || test(way),
            ));
        }
    };
    let everywhere = |_| true;
    let linux = |way: Linked| way.target.is_linux() && !way.branch_protection;
    add("callee_saved_registers", everywhere, callee_saved_registers);
    add("tail_call_frames", everywhere, tail_call_frames);
    add("uncaught", everywhere, uncaught);
    add(
        "guard_is_enforced",
        |way| way.branch_protection,
        guard_is_enforced,
    );
    add(
        "huge_function",
        |way| *way.target == AARCH64 && way.model == Model::Direct,
        huge_function,
    );
    add(
        "ten_million_catches",
        |way| *way.target == X86_64,
        |way| with_c(way, &["retry.c"]),
    );
    add("wide_vectors", |way| *way.target == RISCV64, wide_vectors);
    add("backtrace", linux, |way| with_c(way, &["backtrace.c"]));
    add(
        "backtrace",
        |way| way.target.is_macos(),
        |way| with_c(way, &["backtrace.c"]),
    );
    add("pie", linux, |way| executable(way, &["-pie", "-fPIE"]));
    add("no_pie", linux, |way| executable(way, &["-no-pie"]));
    add("static", linux, |way| executable(way, &["-static"]));
    add("shared_library", linux, shared_library);
    trials
}

fn source(name: &str) -> PathBuf {
    fixture("files/linked").join(name)
}

fn catchers(way: Linked, build: &Build) -> Result<PathBuf> {
    way.compile(build, &Case::read(source("catchers.clif")).source, &[])
}

/// Runs `catchers.clif` under a `main` written in C.
fn with_c(way: Linked, sources: &[&str]) -> Result<()> {
    let build = way.build()?;
    build
        .run(&way.link(&build, catchers(way, &build)?, sources)?)?
        .clean()
        .map(drop)
}

fn callee_saved_registers(way: Linked) -> Result<()> {
    with_c(
        way,
        &[
            "sentinels.c",
            &format!("sentinels-{}.S", way.target.architecture()),
        ],
    )
}

/// A catcher passes each number of arguments to a function that makes a tail call with none.
fn tail_call_frames(way: Linked) -> Result<()> {
    let text = fs::read_to_string(source("tail-frames.clif"))?;
    let (small, each) = text.split_once("; Repeated").context("no template")?;
    let instances = [0, 7, 8, 9, 10, 11, 24].map(|count| {
        let list = |item: &dyn Fn(usize) -> String| Vec::from_iter((0..count).map(item)).join(", ");
        format!("; Repeated{each}")
            .replace("COUNT", &count.to_string())
            .replace("TYPES", &list(&|_| "i64".into()))
            .replace("PARAMS", &list(&|index| format!("v{index}: i64")))
            .replace("ARGS", &list(&|_| "v0".into()))
    });
    let text = small.to_owned() + &instances.concat();
    let build = way.build()?;
    let object = way.compile(&build, &text, &[])?;
    let program = way.link(&build, object, &["tail-frames.c"])?;
    build.run(&program)?.clean().map(drop)
}

fn uncaught(way: Linked) -> Result<()> {
    let build = way.build()?;
    let outcome = build.run(&way.link(&build, catchers(way, &build)?, &["uncaught.c"])?)?;
    outcome
        .aborts()?
        .stderr_has(&format!("{UNCAUGHT}4000000000"))
        .map(drop)
}

/// Without this, an emulator that ignored branch protection would pass every test of it.
fn guard_is_enforced(way: Linked) -> Result<()> {
    let build = way.build()?;
    let unprotected = Linked {
        branch_protection: false,
        ..way
    };
    let object = unprotected.compile(
        &build,
        &Case::read("run/zero.clif").source,
        &["--with-main"],
    )?;
    build
        .run(&way.link(&build, object, &[])?)?
        .failure()?
        .stderr_has("Illegal instruction")
        .map(drop)
}

/// aarch64 takes the address of a handler with an instruction that reaches 1 MiB.
fn huge_function(way: Linked) -> Result<()> {
    // Few instructions that each make much code, so that counting them does not reveal the size.
    const ROTATIONS: u32 = 13_001;
    let mut rotations = String::new();
    for n in 100..100 + ROTATIONS {
        writeln!(rotations, "v{} = rotl v{n}, v1", n + 1)?;
    }
    // The optimiser would make one rotation of them.
    let program = "set opt_level=none\n".to_owned()
        + &Case::read("templates/helpers.clif").source
        + &(Case::read("templates/huge.clif").source)
            .replace("$ROTATIONS", &rotations)
            .replace("$LAST", &format!("v{}", 100 + ROTATIONS))
            .replace("$ROTATED", &format!("{:#x}", 5u128.rotate_left(ROTATIONS)));

    let build = way.build()?;
    let executable = way.link_with_main(&build, &program)?;
    let bytes = fs::read(&executable)?;
    let size = object::File::parse(&*bytes)?
        .symbol_by_name("huge")
        .context("no symbol")?
        .size();
    ensure!(size > 1 << 20, "the function has only {size} bytes");
    build.run(&executable)?.clean().map(drop)
}

fn wide_vectors(way: Linked) -> Result<()> {
    let build = way.build()?;
    let object = build.compile(source("wide-vectors.clif"), &["--with-main"])?;
    let runner = way.target.runner.context("it is runnable")?;
    Command::new(runner[0])
        .args(
            runner[1..]
                .iter()
                .map(|word| word.replace("vlen=128", "vlen=256")),
        )
        .arg(way.link(&build, object, &[])?)
        .run()?
        .clean()
        .map(drop)
}

fn executable(way: Linked, flags: &[&str]) -> Result<()> {
    let build = way.build()?;
    let inputs = [
        source("threads.c"),
        catchers(way, &build)?,
        build.runtime()?,
    ];
    let executable = build.link(&inputs, flags)?;
    check_hardened(&executable)?;
    build.run(&executable)?.clean().map(drop)
}

/// The runtime is inside the library, and the executable throws into it.
fn shared_library(way: Linked) -> Result<()> {
    let build = way.build()?;
    let inputs = [catchers(way, &build)?, build.runtime()?];
    let library = build.link_as(
        "libcatchers.so",
        &inputs,
        &["-shared", "-Wl,--no-undefined"],
    )?;
    check_hardened(&library)?;
    build
        .run(&build.link(&[source("threads.c"), library], &[])?)?
        .clean()
        .map(drop)
}

/// No text relocations, and no executable stack.
fn check_hardened(path: &Path) -> Result<()> {
    let bytes = fs::read(path)?;
    let elf = ElfFile64::<Endianness>::parse(&*bytes)?;
    let (endian, segments) = (elf.endian(), elf.elf_program_headers());
    let stack = segments
        .iter()
        .find(|segment| segment.p_type(endian) == PT_GNU_STACK);
    ensure!(
        stack.is_some_and(|stack| stack.p_flags(endian) & PF_X == 0),
        "the stack is executable"
    );
    for segment in segments {
        for entry in segment.dynamic(endian, &*bytes)?.unwrap_or_default() {
            let flags = if entry.d_tag(endian) == DT_FLAGS {
                entry.d_val(endian)
            } else {
                0
            };
            ensure!(
                entry.d_tag(endian) != DT_TEXTREL && flags & u64::from(DF_TEXTREL) == 0,
                "text relocations"
            );
        }
    }
    Ok(())
}
