//! Throws between Rust and generated code.

use std::hint::black_box;

use anyhow::{Result, ensure};
use cranelift_codegen::Context;
use cranelift_module::{Linkage, Module};
use cranelift_reader::parse_functions;
use cranelift_sjlj::runtime::{Exception, catch, helpers};
use cranelift_sjlj::{Config, Model, SjljModule};

use crate::measure::{Sampler, Table, cpu_time};
use crate::peers::cranelift::stock_jit_builder;
use crate::report::{Report, figure};

const THROWS: usize = 10_000;
const MODELS: [Model; 3] = [Model::Direct, Model::Walk, Model::Personality];

/// A row's name, and its function, which ends with its argument as a result or as a payload.
const CASES: [(&str, &str); 2] = [
    (
        "a helper throws, and its caller catches",
        "function %f(i64) -> i64 system_v {
            sig0 = (i64) -> i64 system_v
            fn0 = %failing_helper sig0
        block0(v0: i64):
            try_call fn0(v0), sig0, block1(ret0), [tag1: block2(exn0)]
        block1(v1: i64):
            trap user1
        block2(v2: i64):
            return v2
        }",
    ),
    (
        "generated code throws, and `catch` catches",
        "function %f(i64) -> i64 system_v {
            fn0 = %sjlj_throw(i32, i64, i64) system_v
        block0(v0: i64):
            v1 = iconst.i32 1
            call fn0(v1, v0, v0)
            trap user1
        }",
    ),
];

helpers! {
    fn failing_helper(payload: usize) -> Result<usize, Exception> {
        Err(Exception::new(1, [black_box(payload), 0]))
    }
}

pub fn run(sampler: &mut Sampler, report: &mut Report) -> Result<()> {
    let title = "Throws between Rust and generated code";
    let group = |(name, _)| MODELS.map(|model| format!("{name}, {model:?}")).into();
    let table = Table {
        title,
        seconds: 2,
        groups: CASES.map(group).into(),
    };
    let best = sampler.measure(table, |index, _| {
        time(CASES[index / MODELS.len()].1, MODELS[index % MODELS.len()])
    })?;
    let rows = CASES
        .iter()
        .zip(best.values.chunks(MODELS.len()))
        .map(|((name, _), times)| {
            let times = times.iter().map(|&time| figure(Some(time)));
            Vec::from_iter([name.to_string()].into_iter().chain(times))
        });
    let caption = format!(
        "Nanoseconds in the JIT for each call from Rust. {}",
        best.summary
    );
    let header = ["", "direct", "walk", "personality"];
    report.table(title, &caption, &header, &Vec::from_iter(rows));
    Ok(())
}

/// The code is loaded only for this sample, since every throw in the process walks while the walk model's is.
fn time(source: &str, model: Model) -> Result<f64> {
    let mut builder = stock_jit_builder(&[])?;
    builder.symbol("failing_helper", failing_helper as _);
    let mut module = SjljModule::jit(builder, Config::default().model(model))?;
    let func = parse_functions(source)?.remove(0);
    let id = module.declare_function("f", Linkage::Local, &func.signature)?;
    module.define_function(id, &mut Context::for_function(func))?;
    module.finalize_definitions()?;
    // SAFETY: this is the function's signature, the closure owns nothing, a function that catches once always does, and the code is not used once it is freed.
    let (sum, time) = unsafe {
        let function: extern "C" fn(usize) -> usize =
            std::mem::transmute(module.get_finalized_function(id));
        let call = |x| catch(|| function(x)).unwrap_or_else(|exception| exception.payload[0]);
        let timed = match catch(|| function(0)) {
            Ok(_) => cpu_time(|| (0..THROWS).map(|x| function(x)).sum::<usize>()),
            Err(_) => cpu_time(|| (0..THROWS).map(call).sum::<usize>()),
        };
        module.free_memory();
        timed
    };
    ensure!(sum == (0..THROWS).sum(), "the {model:?} model gives {sum}");
    Ok(time.as_secs_f64() * 1e9 / THROWS as f64)
}
