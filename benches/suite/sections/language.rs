//! Programs in the example language that throw nothing, against the same on Cranelift's tables.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, ensure};
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{Function, Opcode, Value};
use cranelift_codegen::isa::CallConv;
use cranelift_jit::JITModule;
use cranelift_sjlj::runtime::Limit;
use cranelift_sjlj::{Config, Model, SjljModule};

use super::comparison::{self, COMPILERS};
use crate::measure::{Sampler, Table, cpu_time};
use crate::peers::cranelift::jit_builder;
use crate::report::Report;
use crate::toss::compiler::{Backend, Options, compile, declare_nothrow_helpers};
use crate::toss::runtime::{Program, helpers};

/// Each program is loaded this many times, since an unlucky address can cost several percent.
const COPIES: usize = 4;

pub fn run(sampler: &mut Sampler, report: &mut Report) -> Result<()> {
    let programs = [
        ("collatz", 26_623),
        ("queens", 724),
        ("quicksort", median()),
        ("sieve", 20 * 9592),
    ];
    let (mut loaded, mut modules) = (Vec::new(), Vec::new());
    for (name, answer) in programs {
        for model in COMPILERS {
            let copies = (0..COPIES)
                .map(|_| load(name, model, &mut modules))
                .collect::<Result<Vec<_>>>()?;
            loaded.push((name, answer, copies));
        }
    }
    let limit = Limit::new(0..0);
    let title = "Programs in the example language";
    let groups = programs.map(|(name, _)| comparison::group(name)).into();
    let best = sampler.measure(
        Table {
            title,
            seconds: 8,
            groups,
        },
        |index, round| {
            let (name, right, copies) = &loaded[index];
            let (answer, time) = cpu_time(|| copies[round % COPIES].run(&limit));
            ensure!(
                answer == Ok(*right),
                "{name} answers {answer:?}, not {right}"
            );
            Ok(time.as_secs_f64() * 1e3)
        },
    )?;
    for module in modules {
        // SAFETY: the programs have ended. While the walk model's are loaded, every throw in the process walks.
        unsafe { module.free_memory() };
    }
    let rows = programs
        .iter()
        .zip(best.values.as_chunks().0)
        .map(|((name, _), &times)| comparison::row(name, times));
    let rows: Vec<_> = rows.collect();
    let caption = format!("Milliseconds in the JIT. {}", best.summary);
    report.table(title, &caption, &comparison::header("tables"), &rows);
    Ok(())
}

/// What `quicksort.toss` looks for.
fn median() -> i64 {
    let numbers = std::iter::successors(Some(1), |seed| Some(seed * 48_271 % 2_147_483_647));
    let mut numbers: Vec<i64> = numbers.skip(1).take(100_000).collect();
    *numbers.select_nth_unstable(50_000).1
}

impl Backend for JITModule {
    fn frame_size(&self, _: cranelift_module::FuncId) -> u32 {
        unreachable!("these programs have no generators")
    }
}

/// `Scopes` leaves some calls of `sjlj_caught_tag` for this crate's compiler, which removes them.
fn drop_unused_tags(func: &mut Function) {
    func.dfg.resolve_all_aliases();
    let insts = Vec::from_iter((func.layout.blocks()).flat_map(|it| func.layout.block_insts(it)));
    let used = HashSet::<Value>::from_iter(insts.iter().flat_map(|&it| func.dfg.inst_values(it)));
    for inst in insts {
        if func.dfg.insts[inst].opcode() == Opcode::Call
            && func.dfg.inst_args(inst).is_empty()
            && let &[result] = func.dfg.inst_results(inst)
            && func.dfg.value_type(result) == I32
            && !used.contains(&result)
        {
            func.layout.remove_inst(inst);
        }
    }
}

/// The program lasts until its module is freed, if that is one of those that it adds to `modules`.
fn load<'a>(
    name: &str,
    model: Option<Model>,
    modules: &mut Vec<SjljModule<JITModule>>,
) -> Result<&'a Program> {
    extern "C" fn never_called() {
        unreachable!("these programs throw nothing");
    }

    let programs = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/toss/programs");
    let source = std::fs::read_to_string(programs.join(name).with_extension("toss"))?;
    let mut builder = jit_builder(&[("log2_min_function_alignment", "6")])?;
    builder.symbols(helpers::symbols());
    // Cranelift alone has no polls, so neither side gets them.
    let options = |call_conv| Options {
        call_conv,
        polls: false,
        pass: if model.is_some() {
            |_| {}
        } else {
            drop_unused_tags
        },
    };
    let (program, _size) = if let Some(model) = model {
        let config = Config::default()
            .model(model)
            .matcher(helpers::MATCHER)
            .matcher_reads_payload(false);
        let mut module = SjljModule::jit(builder, config)?;
        for helper in declare_nothrow_helpers(&mut module)? {
            module.assume_nothrow(helper);
        }
        let program = compile(&mut module, options(CallConv::Fast), name, &source)?;
        // The sieve's try covers only its own bounds checks, whose throws become branches.
        let stats = module.stats();
        ensure!(
            stats.contexts + stats.local_throws > 0,
            "{name} has lost its try"
        );
        module.finalize_definitions()?;
        modules.push_mut(module).get_finalized_data(program)
    } else {
        builder.symbols(
            [
                "sjlj_throw",
                "sjlj_rethrow",
                "sjlj_caught_tag",
                "sjlj_release",
            ]
            .map(|name| (name, never_called as _)),
        );
        let mut module = JITModule::new(builder);
        let program = compile(&mut module, options(CallConv::Tail), name, &source)?;
        module.finalize_definitions()?;
        module.get_finalized_data(program)
    };
    // SAFETY: the compiler laid the data out as a `Program`.
    Ok(unsafe { &*program.cast() })
}
