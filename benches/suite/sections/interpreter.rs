//! Compile time for an interpreter's loop, where every handler rejoins every other.

use anyhow::Result;
use cranelift_sjlj::Model;

use super::comparison;
use super::compiler::{Input, Verifier};
use crate::generate::{Handling, Shape};
use crate::measure::{Sampler, Table};
use crate::report::{Report, figure, two_places};

const COMPILERS: [Option<Model>; 2] = [None, Some(Model::Direct)];

pub fn run(sampler: &mut Sampler, report: &mut Report, opcodes: usize) -> Result<()> {
    let variants = [opcodes.div_ceil(10), opcodes]
        .map(|calls| [Verifier::On, Verifier::Off].map(|verifier| (calls, verifier)))
        .concat();
    let name =
        |(calls, verifier): (usize, Verifier)| format!("{calls} opcodes, {}", verifier.name());
    let group =
        |&variant| COMPILERS.map(|by| format!("{}, {}", name(variant), comparison::name(by)));
    let title = "Compiling an interpreter's loop";
    let groups = variants
        .iter()
        .map(|variant| group(variant).into())
        .collect();
    let best = sampler.measure(
        Table {
            title,
            seconds: 10,
            groups,
        },
        |index, _| {
            let (calls, verifier) = variants[index / COMPILERS.len()];
            let input = Input {
                shape: Shape::Interpreter,
                handling: Handling::TryCall,
                functions: 1,
                calls,
            };
            let (time, _) = input.compile(COMPILERS[index % COMPILERS.len()], verifier)?;
            Ok(time.as_secs_f64() * 1e3)
        },
    )?;
    let mut rows = Vec::new();
    for (&variant, &[alone, direct]) in variants.iter().zip(best.values.as_chunks().0) {
        let (name, ratio) = (name(variant), Some(direct / alone));
        rows.push(vec![
            name,
            figure(Some(alone)),
            figure(Some(direct)),
            two_places(ratio),
        ]);
    }
    let caption = format!(
        "Milliseconds for a `br_table` whose opcodes each have a try, and a handler that uses one \
         of 8 outer values and rejoins the loop. {} {}",
        Verifier::NOTE,
        best.summary
    );
    report.table(
        title,
        &caption,
        &["", "Cranelift", "direct", "ratio"],
        &rows,
    );
    Ok(())
}
