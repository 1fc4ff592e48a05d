//! Instruction counts for aarch64. An emulator's timings would say nothing about a processor.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cranelift_codegen::isa;
use cranelift_object::ObjectModule;
use cranelift_sjlj::{ChainLocation, Model};
use object::{Object, ObjectSymbol};

use super::cases::*;
use crate::generate::{GUARDED, Handling, Offset, Program};
use crate::peers::runner::request;
use crate::peers::{Peer, Place, build, cranelift};
use crate::report::{Report, Row};
use crate::workload::Case;

const TRIPLE: &str = "aarch64-unknown-linux-gnu";

const COLUMNS: [Column; 11] = [
    ENTER,
    EARLY_EXIT,
    LOOP,
    THROW_1,
    THROW_10,
    RETURN_10,
    CLEANUP_10,
    FINALLY_RETURN,
    FINALLY_THROW,
    BOXED_FIB,
    TREES,
];

pub fn run(report: &mut Report) -> Result<()> {
    let ours = |handling, model| {
        let config = (model, ChainLocation::ThreadLocal);
        cranelift::object(target()?, handling, config, Offset::default())
    };
    let objects = [
        ("no try", ours(Handling::None, Model::Direct)?),
        ("error flag", without_this_crate(Handling::Flag)?),
        ("direct model", ours(Handling::TryCall, Model::Direct)?),
        (
            "direct model, Scopes",
            ours(Handling::Finally, Model::Direct)?,
        ),
        ("walk model", ours(Handling::TryCall, Model::Walk)?),
        ("walk model, Scopes", ours(Handling::Finally, Model::Walk)?),
        (
            "personality model",
            ours(Handling::TryCall, Model::Personality)?,
        ),
        ("tables", without_this_crate(Handling::Tables)?),
    ];

    let functions = [GUARDED, "early", "try_in_loop", "rethrower", "finally"];
    let emitted = objects.iter().map(|(name, object)| {
        let file = object::File::parse(&**object)?;
        let length = |name| anyhow::Ok(file.symbol_by_name(name).context(name)?.size() / 4);
        let lengths = functions.into_iter().map(|name| length(name).map(Some));
        Ok(row(name, &lengths.collect::<Result<Vec<_>>>()?))
    });
    let header = [
        "",
        "enter",
        "early exit",
        "loop",
        "a frame of cleanup-10",
        "a frame of finally-10",
    ];
    let caption = "The length of the function that has the try, handlers included.";
    let emitted = emitted.collect::<Result<Vec<_>>>()?;
    report.table("aarch64 instructions emitted", caption, &header, &emitted);

    let place = Place::Executable;
    let peers = [
        Peer::NoTry(place),
        Peer::Flag(place),
        Peer::Direct(place),
        Peer::Scopes(place),
        Peer::Walk(place),
        Peer::WalkScopes(place),
    ];
    let executed = objects.iter().zip(peers).map(|((name, object), peer)| {
        let walks = matches!(peer, Peer::Walk(_) | Peer::WalkScopes(_));
        let executable = link(name, object, walks)?;
        let count = |case| peer.can_run(case).then(|| per_iteration(&executable, case));
        let counts = COLUMNS.iter().map(|&(_, case)| count(case).transpose());
        Ok((*name, counts.collect::<Result<Vec<_>>>()?))
    });
    let executed = executed.collect::<Result<Vec<_>>>();
    let title = "aarch64 instructions executed";
    let Some(executed) = build::unless_missing(executed, title, report)? else {
        return Ok(());
    };
    let rows = Vec::from_iter(executed.iter().map(|(name, counts)| row(name, counts)));
    let header = [&[""], &COLUMNS.map(|(name, _)| name)[..]].concat();
    let caption = "Per iteration in an executable, with the loop, the callees and the runtime.";
    report.table(title, caption, &header, &rows);
    Ok(())
}

fn target() -> Result<isa::Builder> {
    Ok(isa::lookup_by_name(TRIPLE)?)
}

fn row(name: &str, counts: &[Option<u64>]) -> Row {
    let cell = |count: &Option<u64>| count.map_or("–".into(), |count| count.to_string());
    [name.into()]
        .into_iter()
        .chain(counts.iter().map(cell))
        .collect()
}

fn without_this_crate(handling: Handling) -> Result<Vec<u8>> {
    let mut module = ObjectModule::new(cranelift::object_builder(target()?, &[])?);
    Program::workloads(&mut module, handling)?.define(&mut module)?;
    Ok(module.finish().emit()?)
}

fn link(name: &str, object: &[u8], needs_crate: bool) -> Result<PathBuf> {
    let name = format!("aarch64-{}", name.replace(',', "").replace(' ', "-"));
    let inputs = [
        build::source("driver.c"),
        build::write_scratch(&format!("{name}.o"), object)?,
        match needs_crate {
            true => build::runtime_library(Some(TRIPLE))?,
            false => build::write_scratch("aarch64-runtime.o", cranelift::runtime(target()?)?)?,
        },
    ];
    build::compile(
        "aarch64-linux-gnu-gcc",
        &name,
        &inputs,
        &["-O2", "-static", "-pthread"],
    )
}

/// The difference between two runs leaves out all but the iterations, and what the first of them set up.
fn per_iteration(executable: &Path, case: Case) -> Result<u64> {
    let iterations = case.period();
    let extra =
        executed(executable, case, 2 * iterations)? - executed(executable, case, iterations)?;
    Ok((extra as f64 / iterations as f64).round() as u64)
}

/// The instructions from the entry point's first to its last. Stepping singly, QEMU logs a line for
/// each, which ends with the name of its function.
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
    let text = fs::read_to_string(&log)?;
    fs::remove_file(log)?;
    let in_entry = text
        .lines()
        .enumerate()
        .filter(|(_, line)| line.ends_with(case.workload.symbol()));
    let mut numbers = in_entry.map(|(number, _)| number);
    let span = numbers.next().zip(numbers.last());
    let (first, last) = span.context("QEMU's log does not name the entry point")?;
    Ok(last - first)
}
