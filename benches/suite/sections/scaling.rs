//! How the pass's own time and memory grow with the number of call sites.

use anyhow::Result;
use cranelift_codegen::Context;
use cranelift_codegen::ir::UserExternalName;
use cranelift_module::Module;
use cranelift_object::ObjectModule;
use cranelift_sjlj::runtime::abi::symbol;
use cranelift_sjlj::{Compiler, Config, Intrinsic};

use crate::generate::{self, Handling, Program, Shape, function_id};
use crate::heap::with_peak;
use crate::measure::{Sampler, Table, cpu_time};
use crate::peers::cranelift::{check_contexts, object_builder};
use crate::report::{Report, figure};

const SHAPES: [Shape; 2] = [Shape::Catches, Shape::Cleanups];
const SIZES: [usize; 2] = [2_000, 20_000];

pub fn run(sampler: &mut Sampler, report: &mut Report) -> Result<()> {
    let inputs = SHAPES
        .into_iter()
        .flat_map(|shape| SIZES.map(|calls| input(shape, calls)));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let lower = |(compiler, program): &(Compiler, Program)| {
        let mut context = Context::for_function(program.functions[0].1.clone());
        let ((stats, peak), time) = cpu_time(|| with_peak(|| compiler.lower_only(&mut context)));
        check_contexts(program, stats?)?;
        anyhow::Ok((time, peak))
    };
    let megabytes = inputs.iter().map(|input| Ok(lower(input)?.1 as f64 / 1e6));
    let megabytes = megabytes.collect::<Result<Vec<_>>>()?;
    let title = "The pass on huge functions";
    let group = |shape: Shape| {
        SIZES
            .map(|calls| format!("{}, {calls}", shape.name()))
            .into()
    };
    let groups = SHAPES.map(group).into();
    let table = Table {
        title,
        seconds: 5,
        groups,
    };
    let best = sampler.measure(table, |index, _| {
        Ok(lower(&inputs[index])?.0.as_secs_f64() * 1e3)
    })?;

    let mut rows = Vec::new();
    for (index, name) in SHAPES.map(Shape::name).into_iter().enumerate() {
        let mut row = vec![name.to_owned()];
        for figures in [&best.values, &megabytes] {
            let [small, large] = figures.as_chunks().0[index];
            row.extend([small, large, large / small].map(Some).map(figure));
        }
        rows.push(row);
    }
    let header = [
        "",
        "ms, 2,000",
        "ms, 20,000",
        "ratio",
        "MB, 2,000",
        "MB, 20,000",
        "ratio",
    ];
    let caption = format!(
        "Time and peak heap for one function of so many calls, up to Cranelift's back end, with \
         optimising and verifying off. {}",
        best.summary,
    );
    report.table(title, &caption, &header, &rows);
    Ok(())
}

fn input(shape: Shape, calls: usize) -> Result<(Compiler, Program)> {
    let settings = [("opt_level", "none"), ("enable_verifier", "off")];
    let mut module = ObjectModule::new(object_builder(generate::host()?, &settings)?);
    let program = Program::shapes(&mut module, shape, Handling::TryCall, 1, calls)?;
    let mut compiler = Compiler::new(module.isa(), Config::default().verify_input(false))?;
    let throw = function_id(&module, symbol::THROW)?.as_u32();
    compiler.declare_intrinsic(UserExternalName::new(0, throw), Intrinsic::Throw);
    Ok((compiler, program))
}
