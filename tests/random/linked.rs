//! Batches of random programs as executables, whose `; run:` lines come from the oracle.

use std::fmt::Write;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use arbitrary::Unstructured;
use cranelift_sjlj::codegen::settings::OptLevel;
use cranelift_sjlj::runtime::abi::message;
use libtest_mimic::Trial;

use crate::case::INPUTS;
use crate::generate::{
    self, CLEANUP_TAG, Chain, Dialect, FILTERS, Features, MATCHER, NATIVE_TAG, Program, memory,
    name_of,
};
use crate::oracle::Oracle;
use crate::seeds::{self, bytes};
use crate::support::{
    AARCH64, Build, MACOS_AARCH64, MACOS_X86_64, MSVC, Model, RISCV64, Run, Target, WINDOWS,
    X86_64, fixture, trial,
};
use crate::tally::Tally;

/// The programs of one executable, which share a configuration.
const BATCH: u64 = 4;

const ALL_RIGHT: &str = "all the results are right";

pub fn trials() -> impl Iterator<Item = Trial> {
    let platforms: [(&Target, _); _] = [
        (&X86_64, Model::Direct),
        (&X86_64, Model::Personality),
        (&AARCH64, Model::Direct),
        (&AARCH64, Model::Personality),
        (&RISCV64, Model::Direct),
        (&WINDOWS, Model::Direct),
        (&X86_64, Model::Abort),
        (&AARCH64, Model::Abort),
        (&MACOS_X86_64, Model::Direct),
        (&MACOS_X86_64, Model::Personality),
        (&MACOS_AARCH64, Model::Direct),
        (&MACOS_AARCH64, Model::Personality),
        (&X86_64, Model::Walk),
        (&AARCH64, Model::Walk),
        (&MSVC, Model::Walk),
        (&MACOS_X86_64, Model::Walk),
        (&MACOS_AARCH64, Model::Walk),
    ];
    let usual = platforms.map(|(target, model)| (target, model, false));
    let with_crate = [&MACOS_X86_64, &MACOS_AARCH64].map(|target| (target, Model::Direct, true));
    usual
        .into_iter()
        .chain(with_crate)
        .map(|(target, model, prefers_crate)| {
            let (runtime, needs) = match prefers_crate {
                true => ("crate_", target.needs(Model::Personality)),
                false => ("", target.needs(model)),
            };
            let name = format!("linked::{}::{runtime}{}", target.name, model.name());
            trial(name, &needs, move || {
                let seeds = seeds::from_environment(5 * BATCH)?;
                let mut tally = Tally::default();
                for first in seeds.clone().step_by(BATCH as usize) {
                    let mut build = Build::new(target, model)?;
                    build.links_crate |= prefers_crate;
                    check_batch(&build, first..seeds.end.min(first + BATCH), &mut tally)?;
                }
                tally.print();
                Ok(())
            })
        })
}

fn check_batch(build: &Build, seeds: Range<u64>, tally: &mut Tally) -> Result<()> {
    let Err(error) = check(build, seeds.clone(), tally) else {
        return Ok(());
    };
    // A program that fails by itself makes a shorter report.
    let alone = seeds.map(|seed| check(build, seed..seed + 1, tally));
    Err(alone.filter_map(Result::err).next().unwrap_or(error))
}

fn check(build: &Build, seeds: Range<u64>, tally: &mut Tally) -> Result<()> {
    let batch = (seeds.start / BATCH) as usize;
    let chains = match build.model {
        Model::Personality => &[Chain::ThreadLocal][..],
        // It has no pinned register.
        _ if *build.target == RISCV64 => &[Chain::ThreadLocal, Chain::VmContext, Chain::Global],
        _ => &[
            Chain::ThreadLocal,
            Chain::VmContext,
            Chain::ThreadLocal,
            Chain::Global,
            Chain::PinnedRegister,
        ],
    };
    let triple = build
        .target
        .triple
        .parse()
        .map_err(|error| anyhow!("{error}"))?;
    let conventions = generate::conventions(&triple);
    let dialect = Dialect {
        triple,
        chain: chains[batch % chains.len()],
        has_matcher: batch % 3 == 1,
        spares_matcher: batch % 6 == 1,
        intrinsic_convention: conventions[batch % conventions.len()],
        features: Features {
            changes_chain: !batch.is_multiple_of(7),
            inlines: batch % 3 == 1,
            // Only the JIT's host has the stack maps.
            collects: false,
            shadow_stack: matches!(batch % 6, 0 | 2),
            single_pass: batch % 4 == 3,
            frame_pointers: batch % 2 == 1,
        },
    };
    let level = if batch % 4 == 2 {
        OptLevel::None
    } else {
        OptLevel::Speed
    };

    let (clif, programs, mut checks) = programs(&dialect, seeds.clone())?;
    let mut options = options(&dialect, level);
    let mut inputs = Vec::new();
    let fatal = match build.model {
        Model::Abort => take_throwing(&mut checks),
        _ => None,
    };
    // The tool's `main` cannot catch on a chain that the program keeps for itself.
    let keeps_chain = matches!(dialect.chain, Chain::VmContext | Chain::PinnedRegister);
    if keeps_chain || build.model == Model::Abort {
        inputs.push(build.write("main.c", c_main(&checks, fatal.as_ref()))?);
    } else {
        options += " --with-main";
    }
    if dialect.features.shadow_stack {
        inputs.push(fixture("random/host/shadow.c"));
    }
    let mut run = || {
        let options = Vec::from_iter(options.split(' '));
        inputs.push(build.compile(build.write("random.clif", &clif)?, &options)?);
        inputs.push(runtime(build, dialect.chain)?);
        let outcome = build.run(&build.link(&inputs, &[])?)?;
        match fatal.as_ref().and_then(|check| check.first_tag) {
            Some(tag) => outcome
                .aborts()?
                .stdout_has(ALL_RIGHT)?
                .stderr_has(&format!("{}{tag}\n", message::ABORT_MODEL)),
            None => outcome.success(),
        }
    };
    run().with_context(|| format!("{clif}\nseeds {seeds:?}, compiled with {options}"))?;
    for program in &programs {
        let made = checks.iter().chain(&fatal);
        let inputs = made.filter(|check| check.function.starts_with(&program.prefix));
        tally.program(program, &dialect, inputs.count());
    }
    Ok(())
}

struct Check {
    function: String,
    input: u64,
    result: u64,
    /// The tag of the run's first throw.
    first_tag: Option<u32>,
}

/// Removes the checks that throw, and returns one: a process can abort only once.
fn take_throwing(checks: &mut Vec<Check>) -> Option<Check> {
    checks
        .extract_if(.., |check| check.first_tag.is_some())
        .last()
}

/// One CLIF file, the programs in it, and what they must return.
fn programs(dialect: &Dialect, seeds: Range<u64>) -> Result<(String, Vec<Program>, Vec<Check>)> {
    let mut clif = String::new();
    for (name, value) in dialect.flags() {
        writeln!(clif, "set {name}={value}")?;
    }
    let (mut programs, mut checks) = (Vec::new(), Vec::new());
    let matcher = dialect.has_matcher.then(|| generate::matcher(dialect));
    if let Some(matcher) = &matcher {
        writeln!(clif, "{matcher}")?;
    }
    for seed in seeds {
        let prefix = format!("seed{seed}_");
        let program = Program::generate(Unstructured::new(&bytes(seed)?), dialect, &prefix);
        let [guarded, checksum] = &generate::checksum_functions(&program, dialect);
        write!(clif, "{program}{guarded}\n{checksum}")?;
        let functions = program.functions.iter().chain(&matcher).chain([guarded]);
        let mut oracle = Oracle::new(functions, &program.inlined);
        oracle.spares_matcher = dialect.spares_matcher;
        for input in INPUTS {
            if let Some(result) = oracle.result(checksum, input) {
                let function = name_of(checksum);
                writeln!(clif, "; run: %{function}({input:#x}) == {result:#x}")?;
                checks.push(Check {
                    function,
                    input,
                    result,
                    first_tag: oracle.first_throw().map(|exception| exception.tag),
                });
            }
        }
        programs.push(program);
    }
    Ok((clif, programs, checks))
}

/// A `main` that makes the checks, says so, and then makes the `fatal` one.
fn c_main(checks: &[Check], fatal: Option<&Check>) -> String {
    let check = |check: &Check| {
        let (name, input, result) = (&check.function, check.input, check.result);
        format!("uint64_t {name}(uint64_t); if ({name}({input:#x}) != {result:#x}) return 1;\n")
    };
    let checks: String = checks.iter().map(check).collect();
    let fatal = fatal.map(check).unwrap_or_default();
    format!(
        "#include <stdint.h>\n#include <stdio.h>\n\
         int main(void) {{\n{checks}puts(\"{ALL_RIGHT}\");\nfflush(stdout);\n{fatal}}}\n"
    )
}

fn options(dialect: &Dialect, level: OptLevel) -> String {
    let mut options = format!("--opt-level {level} --cleanup {CLEANUP_TAG} --native {NATIVE_TAG}");
    for (tag, allowed) in FILTERS {
        let allowed = Vec::from_iter(allowed.iter().map(u32::to_string));
        options += &format!(" --filter {tag}={}", allowed.join(","));
    }
    if dialect.has_matcher {
        options += &format!(" --matcher {MATCHER}");
        if !dialect.spares_matcher {
            options += " --spare-matcher=false";
        }
    }
    options + " --chain " + &chain_option(dialect.chain)
}

fn chain_option(chain: Chain) -> String {
    match chain {
        Chain::ThreadLocal | Chain::ThreadLocalByCall => "thread-local".into(),
        Chain::Global => "global".into(),
        Chain::VmContext => format!("vmctx:{}", memory::CHAIN),
        Chain::PinnedRegister => format!("pinned:{}", memory::CHAIN),
    }
}

fn runtime(build: &Build, chain: Chain) -> Result<PathBuf> {
    if chain == Chain::ThreadLocal || build.links_crate {
        return build.runtime();
    }
    let object = build.path("runtime.o");
    let mut tool = build.tool("runtime");
    tool.args(["--chain", &chain_option(chain), "-o"])
        .arg(&object);
    tool.run()?.clean().map(|_| object)
}
