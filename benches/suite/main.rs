//! The benchmark suite. `docs/performance.md` has the method.
//!
//! ```sh
//! # Everything, repeated until it settles, and written to docs/: about ten minutes at most.
//! cargo bench --all-features --bench suite -- --write-docs
//! # If that refuses, carry on with only the figures that had not settled.
//! cargo bench --all-features --bench suite -- --write-docs --resume
//! # For tuning, in seconds: some sections, some peers, and only counts or only times.
//! cargo bench --all-features --bench suite -- enter throw cleanup --peers direct,flag --only counts
//! cargo bench --all-features --bench suite -- cleanup --peers direct,flag,ocaml --only times
//! cargo bench --all-features --bench suite -- aarch64
//! cargo bench --all-features --bench suite -- compile interpreter --opcodes 2000 --effort 0.3
//! # With no release build. The JIT's throws then go through an unoptimised runtime.
//! cargo test --all-features --bench suite -- cleanup --peers direct,flag --only counts
//! ```

mod field;
mod generate;
mod heap;
mod journal;
mod measure;
mod peers;
mod report;
mod sections;
mod toss;
mod workload;

use std::fs;
use std::num::NonZero;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{Parser, ValueEnum};

use field::{Field, Measure};
use generate::Offset;
use journal::Journal;
use measure::{Sampler, TOLERANCE};
use peers::{Peer, build, runner};
use report::{DOCS, Report};
use sections::Section;

/// The tries that a table gets when the docs are to be written.
const TRIES: usize = 20;
/// The time that all tables share for their second and later tries.
const SPARE: Duration = Duration::from_secs(330);
/// The larger interpreter's opcodes, under `cargo bench` and under `cargo test`.
const OPCODES: (usize, usize) = (20_000, 200);

/// Measures cranelift-sjlj beside its peers, and prints the figures as Markdown.
#[derive(Parser)]
#[command(bin_name = "cargo bench --all-features --")]
struct Options {
    /// The sections to run [default: all]
    sections: Vec<Section>,
    /// Runs only the peers that have one of these words in their names
    #[arg(long, value_delimiter = ',')]
    peers: Vec<String>,
    /// Only times the peers, or only counts their x86-64 instructions
    #[arg(long)]
    only: Option<Measure>,
    /// The opcodes of the larger interpreter [default: 20000]
    #[arg(long, value_parser = RangedU64ValueParser::<usize>::new().range(1..=1_000_000))]
    opcodes: Option<usize>,
    /// Multiplies the time that each table spends on its rounds
    #[arg(long, default_value_t = 1.0)]
    effort: f64,
    /// The most tries for a table whose halves disagree [default: 1, or 20 with --write-docs]
    #[arg(long)]
    tries: Option<NonZero<usize>>,
    /// Rewrites the figures and the chart in docs/, if the halves of every table agree
    #[arg(long, requires = "bench", conflicts_with_all = ["sections", "peers", "only"])]
    write_docs: bool,
    /// Keeps the samples of this build's last run, and adds to those that had not settled
    #[arg(long)]
    resume: bool,
    /// Passed by `cargo bench`. Under `cargo test` the suite runs only its fewest rounds.
    #[arg(long, hide = true)]
    bench: bool,
    /// Runs one peer as its executable would, so that Valgrind can count it.
    #[arg(long, hide = true)]
    serve: Option<String>,
    /// Where in a cache line that peer's functions start.
    #[arg(long, hide = true, default_value_t = 0)]
    offset: usize,
}

fn main() -> Result<()> {
    let Options {
        mut sections,
        peers,
        only,
        opcodes,
        effort,
        tries,
        write_docs,
        resume,
        bench,
        serve,
        offset,
    } = Options::parse();
    ensure!(
        cfg!(all(target_arch = "x86_64", target_os = "linux")),
        "this needs x86-64 Linux"
    );
    ensure!(
        (0.0..=1000.0).contains(&effort),
        "--effort must be between 0 and 1000"
    );
    if let Some(name) = serve {
        let peer = Peer::all().find(|peer| peer.name() == name);
        let built = peer
            .context("there is no such peer")?
            .build_here(&[Offset(offset)])?;
        return runner::serve(&mut *built.start()?[0]);
    }
    if sections.is_empty() {
        sections = Section::value_variants().to_vec();
    }
    let tries = tries.map_or(if write_docs { TRIES } else { 1 }, NonZero::get);
    let opcodes = opcodes.unwrap_or(if bench { OPCODES.0 } else { OPCODES.1 });
    let journal = Journal::open(build::scratch("samples")?, resume)?;
    let mut sampler = Sampler::new(if bench { effort } else { 0.0 }, tries, SPARE, journal);
    let mut field = Field::new(peers_named(&peers)?, only);
    let mut report = Report::default();

    let machine = machine()?;
    println!("{machine}\n");
    for section in sections {
        section.run(&mut field, &mut sampler, &mut report, opcodes)?;
    }
    print!("{}", report.gaps());
    for table in &sampler.unsettled {
        eprintln!("Unsettled: {table}");
    }
    ensure!(
        !write_docs || sampler.unsettled.is_empty(),
        "the docs are unchanged, because the halves of those tables differ by more than {}%; \
         add --resume to repeat only them",
        100.0 * TOLERANCE
    );

    let folder = if write_docs {
        DOCS.into()
    } else {
        build::scratch("")?
    };
    report.write_pages(&folder, &machine)?;
    eprintln!("The pages and the chart are in {}", folder.display());
    Ok(())
}

/// The peers whose names have one of `words`, or all if there is none.
fn peers_named(words: &[String]) -> Result<Vec<Peer>> {
    let has = |peer: Peer, word: &String| peer.name().to_lowercase().contains(&word.to_lowercase());
    for word in words {
        ensure!(
            Peer::all().any(|peer| has(peer, word)),
            "no peer has `{word}` in its name"
        );
    }
    let wanted = |&peer: &Peer| words.is_empty() || words.iter().any(|word| has(peer, word));
    Ok(Peer::all().filter(wanted).collect())
}

/// The processor, and the versions of the compilers that are installed.
fn machine() -> Result<String> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let field = |name| {
        let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
        fields
            .find(|(key, _)| key.trim() == name)
            .map_or("", |(_, value)| value.trim())
    };
    let mut versions = vec![format!("Cranelift {}", cranelift_codegen::VERSION)];
    for (name, tool, flag) in [
        ("Rust", "rustc", "--version"),
        ("g++", "g++", "-dumpfullversion"),
        ("clang", build::CLANG, "-dumpversion"),
        ("OCaml", "ocamlopt", "-version"),
    ] {
        let output = build::run(Command::new(tool).arg(flag)).unwrap_or_default();
        let number = output
            .split_whitespace()
            .find(|word| word.starts_with(char::is_numeric));
        versions.extend(number.map(|number| format!("{name} {number}")));
    }
    Ok(format!(
        "{} (family {}, model {}), {} CPUs{}. {}.",
        field("model name"),
        field("cpu family"),
        field("model"),
        std::thread::available_parallelism()?,
        if field("flags").contains("hypervisor") {
            " of a virtual machine"
        } else {
            ""
        },
        versions.join(", "),
    ))
}
