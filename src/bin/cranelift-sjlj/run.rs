//! The `run` command.

use anyhow::{Context, Result, bail};
use cranelift_reader::Comparison;
use cranelift_sjlj::codegen::data_value::{DataValue, DisplayDataValues};
use cranelift_sjlj::codegen::ir::{Endianness, GlobalValueData, Signature};
use cranelift_sjlj::jit::JITBuilder;
use cranelift_sjlj::module::default_libcall_names;
use cranelift_sjlj::runtime::{Chain, Exception, catch};
use cranelift_sjlj::{ChainLocation, SjljModule};

use crate::args::{Input, Options};
use crate::buffer::{self, STRIDE};
use crate::expectation::expectations;
use crate::harness::define_caller;
use crate::header::Purpose;
use crate::program::{Program, plain, text_name};
use crate::{console, limit, maths, tls, traps};

pub fn run(input: &Input) -> Result<()> {
    let mut program = Program::read(input, &Purpose::Jit)?;
    let expectations = expectations(&program)?;
    put_imports_far_away(&mut program);

    let mut builder = JITBuilder::with_isa(program.isa.clone(), default_libcall_names());
    maths::provide(&mut builder);
    let mut module = SjljModule::jit(builder, input.config())?;
    let ids = program
        .define(&mut module, input)
        .map_err(|error| tls::explain(&program, error))?;
    let callers = expectations.iter().map(|line| {
        define_caller(&mut module, ids[line.function], line).context(line.place.clone())
    });
    let callers: Vec<_> = callers.collect::<Result<_>>()?;
    module
        .finalize_definitions()
        .map_err(plain)
        .context(program.path.clone())?;

    // Not an error: running such a file is a way to see that it compiles and links.
    if expectations.is_empty() {
        console::warn(format_args!(
            "{}: nothing to run: the file has no `; run:` or `; print:` line",
            program.path
        ));
    }
    let mut failures = 0;
    for (line, caller) in expectations.iter().zip(callers) {
        let (place, invocation) = (&line.place, &line.invocation);
        let signature = &program.functions[line.function].func.signature;
        let code = module.get_finalized_function(caller);
        let outcome = traps::reporting(format!("error: {place}: {invocation} trapped\n"), || {
            call(code, signature, &input.options, program.isa.endianness())
        });
        let failure = match (outcome, &line.check) {
            (Err(exception), _) => format!("threw an uncaught {exception}"),
            (Ok(results), None) => {
                console::print(&format!(
                    "{invocation} -> {}\n",
                    DisplayDataValues(&results)
                ))?;
                continue;
            }
            (Ok(results), Some((comparison, expected))) => {
                let equal = results.len() == expected.len()
                    && results
                        .iter()
                        .zip(expected)
                        .all(|(found, expected)| found.bitwise_eq(expected));
                if equal == (*comparison == Comparison::Equals) {
                    continue;
                }
                format!(
                    "gave {}; expected {comparison} {}",
                    DisplayDataValues(&results),
                    DisplayDataValues(expected)
                )
            }
        };
        console::report(format_args!("{place}: {invocation} {failure}"));
        failures += 1;
    }
    if failures > 0 {
        bail!(
            "{}: {failures} of {} lines failed",
            program.path,
            expectations.len()
        );
    }
    Ok(())
}

/// A linker would bring an import within reach of a near call or address; the JIT does not.
fn put_imports_far_away(program: &mut Program) {
    let is_own = |name: &_| text_name(name).is_some_and(|name| program.by_name.contains_key(&name));
    for definition in &mut program.functions {
        for callee in definition.func.dfg.ext_funcs.values_mut() {
            callee.colocated &= is_own(&callee.name);
        }
        for global in definition.func.global_values.values_mut() {
            if let GlobalValueData::Symbol {
                name, colocated, ..
            } = global
            {
                *colocated &= is_own(name);
            }
        }
    }
}

fn call(
    caller: *const u8,
    signature: &Signature,
    options: &Options,
    order: Endianness,
) -> Result<Vec<DataValue>, Exception> {
    let mut results = vec![0_u128; signature.returns.len()];
    let buffer = results.as_mut_ptr();
    // SAFETY: `define_caller` made the function with this signature, and the buffer has room for each
    // result. The closures own nothing, there is one thread, and running the file is what was asked.
    unsafe {
        let caller: extern "C" fn(*mut u128) = std::mem::transmute(caller);
        limit::within(options.poll_word(), || match options.chain {
            ChainLocation::Global => Chain::global().catch(|| caller(buffer)),
            _ => catch(|| caller(buffer)),
        })?;
    }
    const _: () = assert!(STRIDE == size_of::<u128>());
    Ok(results
        .iter()
        .zip(&signature.returns)
        .map(|(bits, result)| buffer::decode(bits.to_ne_bytes(), result.value_type, order))
        .collect())
}
