//! What a program says when the processor has a shadow stack.
//!
//! Few machines and no emulator here have one. So each test rewrites, in a finished executable, the
//! one instruction that asks, into one that gives the answer of such a processor.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::ensure;
use cranelift_sjlj::runtime::abi::message::{PREFIX, SHADOW_STACK};
use libtest_mimic::Trial;

use crate::runtimes::Runtime;
use crate::support::{
    AARCH64, Build, MSVC, Model, Result, Run, WINDOWS, X86_64, fixture, tool, trial,
};

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for target in [&X86_64, &AARCH64, &WINDOWS, &MSVC] {
        for runtime in [Runtime::Emitted, Runtime::Crate(Model::Direct)] {
            let name = format!("hardware_stack::warns::{}::{}", target.name, runtime.name());
            trials.push(trial(name, &runtime.needs(target), move || {
                warns(&Build::new(target, Model::Direct)?, runtime)
            }));
        }
    }
    // macOS has no such stack, and would not run a changed executable.
    if cfg!(any(
        target_os = "linux",
        all(windows, target_arch = "x86_64")
    )) {
        trials.push(trial("hardware_stack::jit_refuses", &[], jit_refuses));
    }
    trials
}

/// Copies `program` to `copy`, which is told that it has a shadow stack.
fn pretend(program: &Path, copy: PathBuf, architecture: &str) -> Result<PathBuf> {
    let (question, answer): (&[u8], &[u8]) = match architecture {
        // `rdsspq rax` becomes `mov eax, 8`.
        "x86_64" => (&[0xf3, 0x48, 0x0f, 0x1e, 0xc8], &[0xb8, 8, 0, 0, 0]),
        // `chkfeat x16` becomes `mov x16, #0`.
        _ => (&[0x1f, 0x25, 0x03, 0xd5], &[0x10, 0, 0x80, 0xd2]),
    };
    let mut bytes = fs::read(program)?;
    let asks = |&at: &usize| bytes[at] == question[0] && bytes[at..].starts_with(question);
    let places = Vec::from_iter((0..bytes.len()).filter(asks));
    ensure!(!places.is_empty(), "the program never asks");
    for at in places {
        bytes[at..][..answer.len()].copy_from_slice(answer);
    }
    // Linux does not run a file that is open for writing, as it would be in a child that another
    // test is just starting. So another process makes the one that is run.
    if cfg!(unix) {
        let draft = copy.with_extension("draft");
        fs::write(&draft, bytes)?;
        Command::new("install")
            .args([&draft, &copy])
            .run()?
            .clean()?;
    } else {
        fs::write(&copy, bytes)?;
    }
    Ok(copy)
}

fn warns(build: &Build, runtime: Runtime) -> Result<()> {
    let object = build.compile(fixture("tool/program.clif"), &["--with-main"])?;
    let program = build.link(&[vec![object], runtime.inputs(build)?].concat(), &[])?;
    build.run(&program)?.clean()?;
    let copy = pretend(
        &program,
        build.path("copy.exe"),
        build.target.architecture(),
    )?;
    let ran = build.run(&copy)?.success()?;
    ensure!(
        ran.stderr.trim_end() == [PREFIX, SHADOW_STACK].concat(),
        "{ran}"
    );
    Ok(())
}

fn jit_refuses() -> Result<()> {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let original = PathBuf::from(tool().get_program());
    let copy = pretend(
        &original,
        directory.path().join("tool.exe"),
        std::env::consts::ARCH,
    )?;
    let run = |model| {
        let program = fixture("files/abort/throws.clif");
        Command::new(&copy)
            .args(["run", "--model", model])
            .arg(program)
            .run()
    };
    for model in ["direct", "walk", "personality"] {
        run(model)?
            .exits_with(1)?
            .stderr_has("error: this process has a hardware shadow stack")?;
    }
    run("abort")?.success().map(drop)
}
