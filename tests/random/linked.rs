//! Batches of random programs as executables, whose `; run:` lines come from the oracle.

use std::fmt::Write;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use arbitrary::Unstructured;
use cranelift_sjlj::codegen::settings::OptLevel;
use libtest_mimic::Trial;

use crate::case::INPUTS;
use crate::generate::{
    self, CLEANUP_TAG, Chain, Dialect, FILTERS, MATCHER, Program, memory, name_of,
};
use crate::oracle::Oracle;
use crate::seeds::{self, bytes};
use crate::support::{AARCH64, Build, Model, RISCV64, Run, Target, WINDOWS, X86_64, trial};

/// The programs of one executable, which share a configuration.
const BATCH: u64 = 4;

pub fn trials() -> impl Iterator<Item = Trial> {
    let platforms: [(&Target, _); _] = [
        (&X86_64, Model::Direct),
        (&X86_64, Model::Personality),
        (&AARCH64, Model::Direct),
        (&AARCH64, Model::Personality),
        (&RISCV64, Model::Direct),
        (&WINDOWS, Model::Direct),
    ];
    platforms.into_iter().map(|(target, model)| {
        let name = format!("linked::{}::{}", target.name, model.name());
        trial(name, &target.needs(model), move || {
            let seeds = seeds::from_environment(5 * BATCH)?;
            seeds.clone().step_by(BATCH as usize).try_for_each(|first| {
                let build = Build::new(target, model)?;
                check_batch(&build, first..seeds.end.min(first + BATCH))
            })
        })
    })
}

fn check_batch(build: &Build, seeds: Range<u64>) -> Result<()> {
    let Err(error) = check(build, seeds.clone()) else {
        return Ok(());
    };
    // A program that fails by itself makes a shorter report.
    let alone = seeds.map(|seed| check(build, seed..seed + 1));
    Err(alone.filter_map(Result::err).next().unwrap_or(error))
}

fn check(build: &Build, seeds: Range<u64>) -> Result<()> {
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
        intrinsic_convention: conventions[batch % conventions.len()],
    };
    let level = if batch % 4 == 2 {
        OptLevel::None
    } else {
        OptLevel::Speed
    };

    let (clif, checks) = programs(&dialect, seeds.clone())?;
    let mut options = options(&dialect, level);
    let mut inputs = Vec::new();
    if matches!(dialect.chain, Chain::VmContext | Chain::PinnedRegister) {
        // The tool's `main` cannot catch on a chain that the program keeps for itself.
        inputs.push(build.write("main.c", c_main(&checks))?);
    } else {
        options += " --with-main";
    }
    let mut run = || {
        let options = Vec::from_iter(options.split(' '));
        inputs.push(build.compile(build.write("random.clif", &clif)?, &options)?);
        inputs.push(runtime(build, dialect.chain)?);
        build.run(&build.link(&inputs, &[])?)?.success().map(drop)
    };
    run().with_context(|| format!("{clif}\nseeds {seeds:?}, compiled with {options}"))
}

/// A function's name, an input and the right result.
type Check = (String, u64, u64);

/// The programs as one CLIF file, and what they must return.
fn programs(dialect: &Dialect, seeds: Range<u64>) -> Result<(String, Vec<Check>)> {
    let mut clif = format!("set {}\n\n", dialect.flags().join(" "));
    let mut checks = Vec::new();
    let matcher = dialect.has_matcher.then(|| generate::matcher(dialect));
    if let Some(matcher) = &matcher {
        writeln!(clif, "{matcher}")?;
    }
    for seed in seeds {
        let prefix = format!("seed{seed}_");
        let program = Program::generate(Unstructured::new(&bytes(seed)), dialect, &prefix);
        let [guarded, checksum] = &generate::checksum_functions(&program, dialect);
        write!(clif, "{program}{guarded}\n{checksum}")?;
        let mut oracle = Oracle::new(program.functions.iter().chain(&matcher).chain([guarded]));
        for input in INPUTS {
            if let Some(result) = oracle.result(checksum, input) {
                let name = name_of(checksum);
                writeln!(clif, "; run: %{name}({input:#x}) == {result:#x}")?;
                checks.push((name, input, result));
            }
        }
    }
    Ok((clif, checks))
}

fn c_main(checks: &[Check]) -> String {
    let check = |(name, input, result): &Check| {
        format!("uint64_t {name}(uint64_t); if ({name}({input:#x}) != {result:#x}) return 1;\n")
    };
    let checks: String = checks.iter().map(check).collect();
    format!("#include <stdint.h>\nint main(void) {{\n{checks}}}\n")
}

fn options(dialect: &Dialect, level: OptLevel) -> String {
    let mut options = format!("--opt-level {level} --cleanup {CLEANUP_TAG}");
    for (tag, allowed) in FILTERS {
        let allowed = Vec::from_iter(allowed.iter().map(u32::to_string));
        options += &format!(" --filter {tag}={}", allowed.join(","));
    }
    if dialect.has_matcher {
        options += &format!(" --matcher {MATCHER}");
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
    if chain == Chain::ThreadLocal {
        return build.runtime();
    }
    let object = build.path("runtime.o");
    let mut tool = build.tool("runtime");
    tool.args(["--chain", &chain_option(chain), "-o"])
        .arg(&object);
    tool.run()?.clean().map(|_| object)
}
