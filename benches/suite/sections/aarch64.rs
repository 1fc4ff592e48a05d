//! Instruction counts for aarch64. An emulator's timings would say nothing about a processor.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cranelift_codegen::isa;
use cranelift_object::ObjectModule;
use cranelift_sjlj::Model;
use object::{Object, ObjectSymbol};

use super::running::{CLEANUP_10, EARLY_EXIT, ENTER, LOOP, THROW_1, THROW_10};
use crate::generate::{GUARDED, Handling, Offset, Program};
use crate::peers::runner::request;
use crate::peers::{build, cranelift};
use crate::report::{Report, Row};
use crate::workload::Case;

const CASES: [(&str, Case); 6] = [
    ("enter", ENTER),
    ("early exit", EARLY_EXIT),
    ("loop", LOOP),
    ("throw-1", THROW_1),
    ("throw-10", THROW_10),
    ("cleanup-10", CLEANUP_10),
];

pub fn run(report: &mut Report) -> Result<()> {
    let ours =
        |handling, model| cranelift::object(target()?, handling, model, false, Offset::default());
    let objects = [
        ("no try", ours(Handling::None, Model::Direct)?),
        ("error flag", without_this_crate(Handling::Flag)?),
        ("direct model", ours(Handling::TryCall, Model::Direct)?),
        (
            "personality model",
            ours(Handling::TryCall, Model::Personality)?,
        ),
        ("tables", without_this_crate(Handling::Tables)?),
    ];

    let functions = [GUARDED, "early", "try_in_loop", "rethrower"];
    let emitted = objects.iter().map(|(name, object)| {
        let file = object::File::parse(&**object)?;
        let length = |name| anyhow::Ok(file.symbol_by_name(name).context(name)?.size() / 4);
        row(name, functions.map(|name| length(name).map(Some)))
    });
    let header = ["", "enter", "early exit", "loop", "a frame of cleanup-10"];
    let caption = "The length of the function that has the try, handlers included.";
    let emitted = emitted.collect::<Result<Vec<_>>>()?;
    report.table("aarch64 instructions emitted", caption, &header, &emitted);

    // The others need a Rust runtime, built for aarch64, to throw.
    let executed = objects[..3].iter().map(|(name, object)| {
        let executable = link(name, object)?;
        let count = |case: Case| {
            let possible = *name != objects[0].0 || case.failures == 0;
            possible
                .then(|| per_iteration(&executable, case))
                .transpose()
        };
        row(name, CASES.map(|(_, case)| count(case)))
    });
    let executed = executed.collect::<Result<Vec<_>>>();
    if let Some(rows) = build::unless_missing(executed, "aarch64 instructions executed", report)? {
        let header = [&[""], &CASES.map(|(name, _)| name)[..]].concat();
        let caption = "Per iteration in an executable, with the loop, the callees and the runtime.";
        report.table("aarch64 instructions executed", caption, &header, &rows);
    }
    Ok(())
}

fn target() -> Result<isa::Builder> {
    Ok(isa::lookup_by_name("aarch64-unknown-linux-gnu")?)
}

fn row<const N: usize>(name: &str, counts: [Result<Option<u64>>; N]) -> Result<Row> {
    let cell = |count: Result<Option<u64>>| Ok(count?.map_or("–".into(), |n| n.to_string()));
    [Ok(name.into())]
        .into_iter()
        .chain(counts.map(cell))
        .collect()
}

fn without_this_crate(handling: Handling) -> Result<Vec<u8>> {
    let mut module = ObjectModule::new(cranelift::object_builder(target()?, &[])?);
    Program::workloads(&mut module, handling, None)?.define(&mut module)?;
    Ok(module.finish().emit()?)
}

fn link(name: &str, object: &[u8]) -> Result<PathBuf> {
    let name = format!("aarch64-{}", name.replace(' ', "-"));
    let inputs = [
        build::source("driver.c"),
        build::write_scratch(&format!("{name}.o"), object)?,
        build::write_scratch("aarch64-runtime.o", cranelift::runtime(target()?)?)?,
    ];
    build::compile(
        "aarch64-linux-gnu-gcc",
        &name,
        &inputs,
        &["-O2", "-static", "-pthread"],
    )
}

/// The difference between two runs leaves out starting up. Rounding leaves out printing, which
/// varies with the numbers printed.
fn per_iteration(executable: &Path, case: Case) -> Result<u64> {
    const ITERATIONS: i64 = 1024;
    let extra =
        executed(executable, case, 2 * ITERATIONS)? - executed(executable, case, ITERATIONS)?;
    Ok((extra as f64 / ITERATIONS as f64).round() as u64)
}

/// Stepping singly, QEMU logs a line for each instruction.
fn executed(executable: &Path, case: Case, iterations: i64) -> Result<usize> {
    let log = build::scratch("qemu.log")?;
    let request = File::open(build::write_scratch("request", request(case, iterations))?)?;
    // Later versions renamed the option, so each version's variable is set.
    let reply = build::run(
        Command::new("qemu-aarch64")
            .envs([("QEMU_SINGLESTEP", "1"), ("QEMU_ONE_INSN_PER_TB", "1")])
            .args(["-d", "exec,nochain", "-D"])
            .args([&log, executable])
            .stdin(request),
    )?;
    let right = format!(" {}\n", case.answer(iterations));
    ensure!(
        reply.ends_with(&right),
        "{} is wrong on {case:?}",
        executable.display()
    );
    let lines = BufReader::new(File::open(&log)?).split(b'\n').count();
    fs::remove_file(log)?;
    Ok(lines)
}
