//! What a reference-counted language pays to build and compile its programs through `Scopes`.

use anyhow::{Result, ensure};
use cranelift_frontend::FunctionBuilderContext;
use cranelift_module::Module;
use cranelift_object::{ObjectModule, ObjectProduct};
use cranelift_sjlj::{Config, Model, SjljModule};
use object::SectionKind;

use super::comparison::{self, COMPILERS};
use super::compiler::{Verifier, builder, bytes};
use crate::generate::owning::{Errors, MOST_OWNED, Owning};
use crate::measure::{Sampler, Table, cpu_time};
use crate::report::Report;

const FUNCTIONS: usize = 300;

/// Each with what it does without this crate.
const PROGRAMS: [(&str, Errors); 2] = [
    ("nothing throws", Errors::None),
    ("all may throw", Errors::Flag),
];

pub fn run(sampler: &mut Sampler, report: &mut Report) -> Result<()> {
    let verifiers = [Verifier::On, Verifier::Off, Verifier::Neither];
    let variants = PROGRAMS
        .map(|program| verifiers.map(|verifier| (program, verifier)))
        .concat();
    let names = Vec::from_iter(
        variants
            .iter()
            .map(|((name, _), it)| format!("{name}, {}", it.name())),
    );
    let title = "Compile time through Scopes";
    let table = Table {
        title,
        seconds: 15,
        groups: names.iter().map(|name| comparison::group(name)).collect(),
    };
    let best = sampler.measure(table, |index, _| {
        let ((_, errors), verifier) = variants[index / COMPILERS.len()];
        Ok(compile(errors, COMPILERS[index % COMPILERS.len()], verifier)?.0)
    })?;
    let times = names.iter().zip(best.values.as_chunks().0);
    let mut rows = Vec::from_iter(times.map(|(name, &times)| comparison::row(name, times)));
    for (name, errors) in PROGRAMS {
        let mut sizes = [0.0; COMPILERS.len()];
        for (size, model) in sizes.iter_mut().zip(COMPILERS) {
            let (_, product) = compile(errors, model, Verifier::Neither)?;
            *size = bytes(&product.emit()?, SectionKind::Text)? as f64 / FUNCTIONS as f64;
        }
        rows.push(comparison::row(&format!("{name}, bytes of code"), sizes));
    }
    let caption = format!(
        "Microseconds to build the IR and compile it, for each of {FUNCTIONS} functions that own 1 to {MOST_OWNED} values. \
         Without this crate, the first program has no error handling, and the second tests a flag after each \
         call. {}",
        best.summary
    );
    report.table(title, &caption, &comparison::header("without"), &rows);
    Ok(())
}

/// The microseconds for each function, and the object.
fn compile(
    without: Errors,
    model: Option<Model>,
    verifier: Verifier,
) -> Result<(f64, ObjectProduct)> {
    let Some(model) = model else {
        let mut module = ObjectModule::new(builder(verifier)?);
        let program = Owning::declare(&mut module, FUNCTIONS)?;
        return Ok((define(&mut module, &program, without)?, module.finish()));
    };
    let config = Config::default()
        .model(model)
        .verify_input(verifier != Verifier::Neither);
    let mut module = SjljModule::object(builder(verifier)?, config)?;
    let program = Owning::declare(&mut module, FUNCTIONS)?;
    let ([make, free], may_throw) = (program.helpers, without == Errors::Flag);
    module.assume_nothrow(free);
    if !may_throw {
        module.assume_nothrow(make);
    }
    let time = define(&mut module, &program, Errors::Scopes)?;
    let contexts = module.stats().contexts;
    ensure!(
        contexts == FUNCTIONS * usize::from(may_throw),
        "there are {contexts} contexts"
    );
    Ok((time, module.finish()?))
}

fn define(module: &mut dyn Module, program: &Owning, errors: Errors) -> Result<f64> {
    let (mut context, mut scratch) = (module.make_context(), FunctionBuilderContext::new());
    let (defined, time) = cpu_time(|| {
        for (index, &id) in program.functions.iter().enumerate() {
            module.clear_context(&mut context);
            program.build(module, (index, errors), &mut context.func, &mut scratch)?;
            module.define_function(id, &mut context)?;
        }
        anyhow::Ok(())
    });
    defined.map(|()| time.as_secs_f64() * 1e6 / FUNCTIONS as f64)
}
