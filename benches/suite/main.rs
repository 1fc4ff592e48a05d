//! The benchmark suite: `cargo bench --all-features [SECTION]`. `docs/performance.md` has the method.

mod field;
mod generate;
mod heap;
mod measure;
mod peers;
mod report;
mod sections;
mod toss;
mod workload;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use peers::build;
use report::{Report, chart};
use sections::Section;

/// Measures cranelift-sjlj beside its peers, and prints the figures as Markdown.
#[derive(Parser)]
#[command(bin_name = "cargo bench --all-features --")]
struct Options {
    /// The sections to run [default: all]
    sections: Vec<Section>,
    /// Multiplies the time that each section spends on its rounds
    #[arg(long, default_value_t = 1.0)]
    effort: f64,
    /// Rewrites the figures and the chart in docs/
    #[arg(long, conflicts_with = "sections")]
    write_docs: bool,
    /// Passed by `cargo bench`. Under `cargo test` the suite runs only its fewest rounds.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let Options {
        mut sections,
        effort,
        write_docs,
        bench,
    } = Options::parse();
    ensure!(
        cfg!(all(target_arch = "x86_64", target_os = "linux")),
        "this needs x86-64 Linux"
    );
    ensure!(
        (0.0..=1000.0).contains(&effort),
        "--effort must be between 0 and 1000"
    );
    if sections.is_empty() {
        sections = Section::value_variants().to_vec();
    }
    let machine = machine()?;
    println!("{machine}\n");
    let mut report = Report::default();
    sections::run(&sections, if bench { effort } else { 0.0 }, &mut report)?;
    print!("{}", report.targets());

    let mut chart_path = build::scratch("performance.svg")?;
    if write_docs {
        let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/performance.md");
        fs::write(
            &page,
            report.insert_into(&fs::read_to_string(&page)?, &machine)?,
        )?;
        chart_path = page.with_extension("svg");
    }
    if !report.panels.is_empty() {
        fs::write(&chart_path, chart::svg(&report.panels))?;
        eprintln!("The chart is in {}", chart_path.display());
    }
    Ok(())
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
