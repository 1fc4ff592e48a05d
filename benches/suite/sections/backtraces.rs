//! What capturing a backtrace costs: for a generated frame, for one of the host's, and in all.

use std::cell::Cell;
use std::fmt::Write;
use std::hint::black_box;

use anyhow::{Result, ensure};
use cranelift_codegen::Context;
use cranelift_module::{Linkage, Module};
use cranelift_reader::{ParseOptions, parse_test};
use cranelift_sjlj::runtime::{Backtrace, Frame};
use cranelift_sjlj::{Config, SjljModule};

use crate::measure::{Sampler, Table, cpu_time};
use crate::peers::cranelift::stock_jit_builder;
use crate::report::{Report, figure};

/// How many frames the deep stacks add. Each generated one is another function's.
const DEPTH: usize = 100;
const CAPTURES: u32 = 2000;

type Closure<'a> = &'a dyn Fn();
type Caller = extern "C" fn(extern "C" fn(&Closure), &Closure);

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    generated: usize,
    host: usize,
    room: usize,
}

const SHALLOW: Case = Case {
    name: "1 generated frame, and the host's to the end of the stack",
    generated: 1,
    host: 0,
    room: 2 * DEPTH,
};
const CASES: [Case; 4] = [
    Case {
        name: "1 generated frame, into a buffer that it fills",
        room: 1,
        ..SHALLOW
    },
    SHALLOW,
    Case {
        name: "each further generated frame",
        generated: 1 + DEPTH,
        ..SHALLOW
    },
    Case {
        name: "each further host frame",
        host: DEPTH,
        ..SHALLOW
    },
];

pub fn run(sampler: &mut Sampler, report: &mut Report) -> Result<()> {
    let (callers, title) = (callers()?, "Capturing a backtrace");
    let table = Table {
        title,
        seconds: 2,
        groups: vec![CASES.map(|case| case.name.into()).into()],
    };
    let best = sampler.measure(table, |index, _| time(CASES[index], &callers))?;
    let mut times = best.values.clone();
    for deep in &mut times[2..] {
        *deep = (*deep - best.values[1]) / DEPTH as f64;
    }
    let row = |(case, &time): (&Case, _)| vec![case.name.into(), figure(Some(time))];
    let rows = Vec::from_iter(CASES.iter().zip(&times).map(row));
    let caption = format!(
        "Nanoseconds for a Rust helper, in the JIT. {}",
        best.summary
    );
    report.table(title, &caption, &["", "time"], &rows);
    Ok(())
}

fn time(case: Case, callers: &[Caller]) -> Result<f64> {
    extern "C" fn call(closure: &Closure) {
        closure();
    }
    let result = Cell::default();
    let helper = || {
        let buffer = &mut [Frame::default(); 2 * DEPTH][..case.room];
        let capture = |_| Backtrace::capture_into(black_box(buffer));
        result.set(cpu_time(|| (0..CAPTURES).map(capture).min()));
    };
    let enter = || callers[case.generated - 1](call, &(&helper as Closure));
    under_host_frames(case.host, &enter);
    let (count, time) = result.get();
    ensure!(
        count == Some(case.generated),
        "it captured {count:?} frames"
    );
    Ok(time.as_secs_f64() * 1e9 / f64::from(CAPTURES))
}

#[inline(never)]
fn under_host_frames(depth: usize, body: Closure) {
    match depth {
        0 => body(),
        _ => under_host_frames(depth - 1, body),
    }
    black_box(depth);
}

/// Each calls the one before, and the first calls the host.
fn callers() -> Result<Vec<Caller>> {
    let mut text = String::new();
    for index in 0..=DEPTH {
        let (callee, call) = match index.checked_sub(1) {
            None => ("sig0 = (i64)".into(), "call_indirect sig0, v0(v1)"),
            Some(inner) => (format!("fn0 = %f{inner}(i64, i64)"), "call fn0(v0, v1)"),
        };
        let body = format!("{callee}\nblock0(v0: i64, v1: i64):\n{call}\nreturn");
        writeln!(text, "function %f{index}(i64, i64) {{\n{body}\n}}")?;
    }
    let mut module = SjljModule::jit(stock_jit_builder(&[])?, Config::default().backtraces(true))?;
    let options = ParseOptions {
        default_calling_convention: module.isa().default_call_conv(),
        ..ParseOptions::default()
    };
    let mut ids = Vec::new();
    for (index, (func, _)) in parse_test(&text, options)?
        .functions
        .into_iter()
        .enumerate()
    {
        let id = module.declare_function(&format!("f{index}"), Linkage::Local, &func.signature)?;
        module.define_function(id, &mut Context::for_function(func))?;
        ids.push(id);
    }
    module.finalize_definitions()?;
    let caller = |id| {
        // SAFETY: this is their signature, and the module's memory is never freed.
        unsafe { std::mem::transmute::<*const u8, Caller>(module.get_finalized_function(id)) }
    };
    Ok(ids.into_iter().map(caller).collect())
}
