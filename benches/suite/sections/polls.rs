//! What polls cost the recursive `fib`, which does little else than call.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use cranelift_codegen::Context;
use cranelift_module::{FuncId, Linkage};
use cranelift_sjlj::runtime::Limit;
use cranelift_sjlj::{ChainLocation, Config, SjljModule};

use crate::generate::{self, Offset, Padded};
use crate::measure::{Sampler, Table};
use crate::peers::cranelift::{jit_builder, object_builder, stock_jit_builder};
use crate::peers::{build, epilogue};
use crate::report::{Report, figure, two_places};

/// As in `fib.c`.
const ARGUMENT: i64 = 23;
const ANSWER: i64 = 28_657;
const CALLS: f64 = 92_735.0;

const FIB: &str = "
function %fib(i64) -> i64 system_v {
    fn0 = colocated %fib(i64) -> i64 system_v
    fn1 = %sjlj_poll() system_v
block0(v0: i64):
    ; at the entry
    v1 = iconst.i64 1
    v2 = iconst.i64 2
    v3 = icmp slt v0, v2
    brif v3, block1, block2
block1:
    return v0
block2:
    ; before the first call
    v4 = isub v0, v1
    v5 = call fn0(v4)
    v6 = isub v0, v2
    v7 = call fn0(v6)
    v8 = iadd v5, v7
    return v8
}";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Variant {
    /// No poll, and the epilogue that a function with one has.
    Baseline,
    /// No poll, as Cranelift compiles it.
    Stock,
    /// A poll in place of this comment.
    Poll(&'static str),
}

const VARIANTS: [Variant; 4] = [
    Variant::Baseline,
    Variant::Stock,
    Variant::Poll("at the entry"),
    Variant::Poll("before the first call"),
];

type Fib = extern "C" fn(i64) -> i64;

impl Variant {
    fn name(self) -> String {
        match self {
            Self::Baseline => "no poll".into(),
            Self::Stock => "no poll, Cranelift's own epilogue".into(),
            Self::Poll(place) => format!("a poll {place}"),
        }
    }

    fn define(self, module: &mut impl Padded, offset: Offset) -> Result<FuncId> {
        let text = match self {
            Self::Poll(place) => FIB.replace(&format!("; {place}"), "call fn1()"),
            Self::Baseline | Self::Stock => FIB.into(),
        };
        let func = cranelift_reader::parse_functions(&text)?.remove(0);
        let id = module.declare_function("fib", Linkage::Export, &func.signature)?;
        offset.pad(module)?;
        module.define_function(id, &mut Context::for_function(func))?;
        Ok(id)
    }

    fn load(self, offset: Offset) -> Result<Fib> {
        let builder = match self {
            Self::Baseline => jit_builder(&[])?,
            _ => stock_jit_builder(&[])?,
        };
        let mut module = SjljModule::jit(builder, Config::default())?;
        let id = self.define(&mut module, offset)?;
        module.finalize_definitions()?;
        // SAFETY: this is its signature, and the module's memory is never freed.
        Ok(unsafe { std::mem::transmute::<*const u8, Fib>(module.get_finalized_function(id)) })
    }

    fn link(self, name: &str, offset: Offset) -> Result<PathBuf> {
        let config = Config::default().poll_word(ChainLocation::ThreadLocal);
        let mut module = SjljModule::object(object_builder(generate::host()?, &[])?, config)?;
        self.define(&mut module, offset)?;
        let mut object = module.finish_with_runtime()?.emit()?;
        if self == Self::Baseline {
            object = epilogue::shorten_in_object(object)?;
        }
        let object = build::write_scratch(&format!("{name}.o"), object)?;
        let include = Path::new(env!("CARGO_MANIFEST_DIR")).join("runtime/include");
        let flags = ["-O2".as_ref(), "-I".as_ref(), include.as_os_str()];
        build::compile("cc", name, &[build::source("fib.c"), object], &flags)
    }
}

pub fn run(sampler: &mut Sampler, report: &mut Report) -> Result<()> {
    let (mut loaded, mut linked) = (Vec::new(), Vec::new());
    for (index, variant) in VARIANTS.into_iter().enumerate() {
        for offset in Offset::ALL {
            loaded.push(variant.load(offset)?);
            linked.push(variant.link(&format!("fib-{index}-{}", offset.0), offset)?);
        }
    }
    let places = ["JIT", "executable"];
    let group = |place| VARIANTS.map(|it| format!("{place}, {}", it.name())).into();
    let table = Table {
        title: "Polls",
        seconds: 4,
        groups: places.map(group).into(),
    };
    let best = sampler.measure(table, |index, round| {
        let copy = index % VARIANTS.len() * Offset::ALL.len() + round % Offset::ALL.len();
        let (answer, nanoseconds) = match index < VARIANTS.len() {
            true => time_in_process(loaded[copy])?,
            false => time_executable(&linked[copy])?,
        };
        ensure!(answer == ANSWER, "fib answers {answer}, not {ANSWER}");
        Ok(nanoseconds / CALLS)
    })?;

    let (in_jit, in_executable) = best.values.split_at(VARIANTS.len());
    let mut rows = Vec::new();
    for (index, variant) in VARIANTS.into_iter().enumerate() {
        let mut row = vec![variant.name()];
        for times in [in_jit, in_executable] {
            let ratio = Some(times[index] / times[0]);
            row.extend([two_places(Some(times[index])), two_places(ratio)]);
        }
        let count = count(&linked[index * Offset::ALL.len()]);
        row.push(figure(build::unless_missing(
            count,
            "the instructions of polls",
            report,
        )?));
        rows.push(row);
    }
    let caption = format!(
        "Nanoseconds for each call of the recursive `fib`, and the executable's instructions. {}",
        best.summary
    );
    let header = ["", "JIT", "ratio", "executable", "ratio", "instructions"];
    report.table("Polls", &caption, &header, &rows);
    Ok(())
}

fn time_in_process(fib: Fib) -> Result<(i64, f64)> {
    let limit = Limit::for_thread().context("the stack is unknown")?;
    let timed = || {
        fib(ARGUMENT);
        let start = Instant::now();
        (fib(ARGUMENT), start.elapsed().as_nanos() as f64)
    };
    // SAFETY: nothing throws.
    Ok(unsafe { limit.enter(|_| Ok(()), timed) })
}

fn time_executable(program: &Path) -> Result<(i64, f64)> {
    let printed = build::run(&mut Command::new(program))?;
    let (answer, time) = printed
        .trim()
        .split_once(' ')
        .context("no time was printed")?;
    Ok((answer.parse()?, time.parse()?))
}

/// Callgrind's count for each call. It writes a profile at each reading of the clock, so the second one
/// has a single run.
fn count(program: &Path) -> Result<f64> {
    let profile = build::scratch("fib.profile")?;
    build::run(
        Command::new("valgrind")
            .args([
                "-q",
                "--tool=callgrind",
                "--vgdb=no",
                "--dump-before=clock_gettime*",
            ])
            .arg(format!("--callgrind-out-file={}", profile.display()))
            .arg(program),
    )?;
    let text = std::fs::read_to_string(profile.with_added_extension("2"))?;
    let total = text.lines().find_map(|line| line.strip_prefix("totals: "));
    Ok(total.context("the profile has no total")?.parse::<f64>()? / CALLS)
}
