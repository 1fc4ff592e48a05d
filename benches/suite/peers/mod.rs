//! Everything that runs the workloads.

pub mod build;
pub mod counter;
pub mod cranelift;
pub mod epilogue;
pub mod runner;
mod rust;
pub mod tables;

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use cranelift_sjlj::{ChainLocation, Model};

use crate::generate::{Handling, Offset};
use crate::workload::{Case, Workload};
use runner::{Executable, InProcess, Runner};

/// Where this crate's code runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Executable,
    Jit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Peer {
    Direct(Place),
    /// The direct model, with cleanups written through `Scopes`.
    Scopes(Place),
    /// The direct model, calling the runtime to find the chain.
    ByCall(Place),
    Walk(Place),
    /// The walk model, with cleanups written through `Scopes`.
    WalkScopes(Place),
    Personality(Place),
    NoTry(Place),
    Flag(Place),
    /// The error flag in the JIT, with the `mov rsp, rbp` that the others lose.
    StockFlag,
    Setjmp,
    Tables,
    Ocaml,
    RustResult,
    RustPanic,
    Gcc,
    ClangSjlj,
}

impl Place {
    pub const BOTH: [Self; 2] = [Self::Executable, Self::Jit];

    pub fn name(self) -> &'static str {
        match self {
            Self::Executable => "executable",
            Self::Jit => "JIT",
        }
    }
}

impl Peer {
    pub fn all() -> impl Iterator<Item = Self> {
        use Peer::*;
        let placed = [
            Direct,
            Scopes,
            ByCall,
            Walk,
            WalkScopes,
            Personality,
            NoTry,
            Flag,
        ]
        .map(|peer| Place::BOTH.map(peer));
        let cranelift = placed
            .into_iter()
            .flatten()
            .chain([StockFlag, Setjmp, Tables]);
        cranelift.chain([Ocaml, RustResult, RustPanic, Gcc, ClangSjlj])
    }

    pub fn name(self) -> String {
        let (name, place) = match self {
            Self::Direct(place) => ("direct model", Some(place)),
            Self::Scopes(place) => ("direct model, Scopes", Some(place)),
            Self::ByCall(place) => ("direct model, chain by call", Some(place)),
            Self::Walk(place) => ("walk model", Some(place)),
            Self::WalkScopes(place) => ("walk model, Scopes", Some(place)),
            Self::Personality(place) => ("personality model", Some(place)),
            Self::NoTry(place) => ("Cranelift, no try", Some(place)),
            Self::Flag(place) => ("Cranelift, error flag", Some(place)),
            Self::StockFlag => ("Cranelift, error flag, stock epilogue", None),
            Self::Setjmp => ("Cranelift, libc setjmp", None),
            Self::Tables => ("Cranelift, tables", None),
            Self::Ocaml => ("OCaml", None),
            Self::RustResult => ("Rust, Result", None),
            Self::RustPanic => ("Rust, panic", None),
            Self::Gcc => ("g++", None),
            Self::ClangSjlj => ("clang SjLj", None),
        };
        place.map_or(name.into(), |place| format!("{name}, {}", place.name()))
    }

    pub fn is_ours(self) -> bool {
        matches!(
            self,
            Self::Direct(_)
                | Self::Scopes(_)
                | Self::ByCall(_)
                | Self::Walk(_)
                | Self::WalkScopes(_)
                | Self::Personality(_)
        )
    }

    pub fn can_run(self, case: Case) -> bool {
        let (throws, one_thread) = (case.failures > 0, case.threads == 1);
        let has_finally = case.workload.has_finally();
        match self {
            Self::Direct(_)
            | Self::Walk(_)
            | Self::Personality(_)
            | Self::Flag(_)
            | Self::StockFlag
            | Self::Tables => true,
            Self::Scopes(_) | Self::WalkScopes(_) => has_finally,
            Self::ByCall(_) => {
                use Workload::*;
                one_thread && matches!(case.workload, Enter | EarlyExit | Loop | Descend | Cleanup)
            }
            Self::NoTry(_) => !throws,
            // OCaml 4 runs one thread at a time, and counts no references.
            Self::Ocaml => one_thread && (!has_finally || case.workload == Workload::Finally),
            _ if has_finally => false,
            // Other threads' heaps are out of clang's reach.
            Self::ClangSjlj => !throws || (one_thread && build::llvm_source().is_ok()),
            Self::Setjmp | Self::RustResult | Self::RustPanic | Self::Gcc => true,
        }
    }

    /// The arguments that make the suite run one copy, as an executable would.
    pub fn serving(self, Offset(offset): Offset) -> Vec<String> {
        vec!["--serve".into(), self.name(), format!("--offset={offset}")]
    }

    /// Builds a copy of the peer for each of `offsets`.
    pub fn build(self, offsets: &[Offset]) -> Result<Built> {
        match self {
            // While its code is loaded, every throw in the process walks.
            Self::Walk(Place::Jit) | Self::WalkScopes(Place::Jit) => Ok(Built::Served(
                offsets.iter().map(|&offset| self.serving(offset)).collect(),
            )),
            _ => self.build_here(offsets),
        }
    }

    /// The same, with a JIT's code in this process.
    pub fn build_here(self, offsets: &[Offset]) -> Result<Built> {
        let in_process = |load: &dyn Fn(Offset) -> Result<InProcess>| {
            let copies = offsets.iter().copied().map(load);
            copies.collect::<Result<_>>().map(Built::InProcess)
        };
        let ours = |place, name, handling, config| match place {
            Place::Executable => {
                build::generated(name, handling, config, offsets).map(Built::Executables)
            }
            Place::Jit => in_process(&|offset| cranelift::sjlj_jit(handling, config, offset)),
        };
        let usual = (Model::Direct, ChainLocation::ThreadLocal);
        let walk = (Model::Walk, ChainLocation::ThreadLocal);
        let direct = |place, name, handling| ours(place, name, handling, usual);
        let plain = |builder: fn(&[(&str, &str)]) -> _, handling| {
            in_process(&|offset| cranelift::plain_jit(builder(&[])?, handling, offset))
        };
        let rust = |entry_point: fn(_) -> _| in_process(&|_| Ok(InProcess::new(entry_point)));
        match self {
            Self::Direct(place) => direct(place, "direct", Handling::TryCall),
            Self::Scopes(place) => direct(place, "scopes", Handling::Finally),
            Self::ByCall(place) => {
                let config = (Model::Direct, ChainLocation::ThreadLocalByCall);
                ours(place, "by-call", Handling::TryCall, config)
            }
            Self::Walk(place) => ours(place, "walk", Handling::TryCall, walk),
            Self::WalkScopes(place) => ours(place, "walk-scopes", Handling::Finally, walk),
            Self::Personality(place) => ours(
                place,
                "personality",
                Handling::TryCall,
                (Model::Personality, ChainLocation::ThreadLocal),
            ),
            Self::NoTry(place) => direct(place, "no-try", Handling::None),
            Self::Flag(Place::Executable) => direct(Place::Executable, "flag", Handling::Flag),
            Self::Flag(Place::Jit) => plain(cranelift::jit_builder, Handling::Flag),
            Self::StockFlag => plain(cranelift::stock_jit_builder, Handling::Flag),
            Self::Setjmp => plain(cranelift::jit_builder, Handling::Setjmp),
            Self::Tables => plain(cranelift::jit_builder, Handling::Tables),
            Self::Ocaml => build::ocaml(offsets).map(Built::Executables),
            Self::RustResult => rust(rust::entry_point::<rust::Results>),
            Self::RustPanic => rust(rust::entry_point::<rust::Panics>),
            Self::Gcc => build::gcc(offsets).map(Built::Executables),
            Self::ClangSjlj => build::clang_sjlj(offsets).map(Built::Executables),
        }
    }
}

/// The copies of a peer.
pub enum Built {
    InProcess(Vec<InProcess>),
    Executables(Vec<PathBuf>),
    /// By the suite itself, with each of these lists of arguments.
    Served(Vec<Vec<String>>),
}

impl Built {
    pub fn start(self) -> Result<Vec<Box<dyn Runner>>> {
        match self {
            Self::InProcess(copies) => {
                Ok(copies.into_iter().map(|copy| Box::new(copy) as _).collect())
            }
            Self::Executables(paths) => paths
                .iter()
                .map(|path| Ok(Box::new(Executable::start(&mut Command::new(path))?) as _))
                .collect(),
            Self::Served(copies) => {
                let suite = std::env::current_exe()?;
                let start = |arguments| {
                    Ok(Box::new(Executable::start(Command::new(&suite).args(arguments))?) as _)
                };
                copies.iter().map(start).collect()
            }
        }
    }
}
