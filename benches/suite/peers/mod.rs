//! Everything that runs the workloads.

pub mod build;
pub mod counter;
pub mod cranelift;
pub mod epilogue;
mod floor;
pub mod runner;
mod rust;
pub mod tables;

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use cranelift_sjlj::Model;

use crate::generate::{Handling, Offset};
use crate::workload::{Case, Workload};
use floor::Floor;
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
    Personality(Place),
    NoTry(Place),
    Floor(Place),
    FramedFloor(Place),
    Flag(Place),
    /// The error flag in the JIT, with the `mov rsp, rbp` that the others lose.
    StockFlag,
    Setjmp,
    Tables,
    Ocaml,
    RustResult,
    RustPanic,
    Gcc,
    GccNoTry,
    ClangSjlj,
    ClangNoTry,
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
        let placed = [Direct, Scopes, Personality, NoTry, Floor, FramedFloor, Flag]
            .map(|peer| Place::BOTH.map(peer));
        let cranelift = placed
            .into_iter()
            .flatten()
            .chain([StockFlag, Setjmp, Tables]);
        cranelift.chain([
            Ocaml, RustResult, RustPanic, Gcc, GccNoTry, ClangSjlj, ClangNoTry,
        ])
    }

    pub fn name(self) -> String {
        let (name, place) = match self {
            Self::Direct(place) => ("direct model", Some(place)),
            Self::Scopes(place) => ("direct model, Scopes", Some(place)),
            Self::Personality(place) => ("personality model", Some(place)),
            Self::NoTry(place) => ("Cranelift, no try", Some(place)),
            Self::Floor(place) => ("assembly floor", Some(place)),
            Self::FramedFloor(place) => ("assembly with a frame", Some(place)),
            Self::Flag(place) => ("Cranelift, error flag", Some(place)),
            Self::StockFlag => ("Cranelift, error flag, stock epilogue", None),
            Self::Setjmp => ("Cranelift, libc setjmp", None),
            Self::Tables => ("Cranelift, tables", None),
            Self::Ocaml => ("OCaml", None),
            Self::RustResult => ("Rust, Result", None),
            Self::RustPanic => ("Rust, panic", None),
            Self::Gcc => ("g++", None),
            Self::GccNoTry => ("g++, no try", None),
            Self::ClangSjlj => ("clang SjLj", None),
            Self::ClangNoTry => ("clang, no try", None),
        };
        place.map_or(name.into(), |place| format!("{name}, {}", place.name()))
    }

    pub fn is_ours(self) -> bool {
        matches!(
            self,
            Self::Direct(_) | Self::Scopes(_) | Self::Personality(_)
        )
    }

    pub fn can_run(self, case: Case) -> bool {
        let (throws, one_thread) = (case.failures > 0, case.threads == 1);
        let has_finally = case.workload.has_finally();
        match self {
            Self::Direct(_)
            | Self::Personality(_)
            | Self::Flag(_)
            | Self::StockFlag
            | Self::Tables => true,
            Self::Scopes(_) => has_finally,
            Self::NoTry(_) => !throws,
            Self::Floor(_) | Self::FramedFloor(_) => case.workload == Workload::Enter,
            // OCaml 4 runs one thread at a time, and counts no references.
            Self::Ocaml => one_thread && (!has_finally || case.workload == Workload::Finally),
            _ if has_finally => false,
            Self::GccNoTry | Self::ClangNoTry => !throws,
            // Other threads' heaps are out of clang's reach.
            Self::ClangSjlj => !throws || (one_thread && build::llvm_source().is_ok()),
            Self::Setjmp | Self::RustResult | Self::RustPanic | Self::Gcc => true,
        }
    }

    /// Builds a copy of the peer for each of `offsets`.
    pub fn build(self, offsets: &[Offset]) -> Result<Built> {
        let in_process = |load: &dyn Fn(Offset) -> Result<InProcess>| {
            let copies = offsets.iter().copied().map(load);
            copies.collect::<Result<_>>().map(Built::InProcess)
        };
        let ours = |place, name, handling, model, floor: Option<Floor>| match place {
            Place::Executable => {
                build::generated(name, handling, model, floor, offsets).map(Built::Executables)
            }
            Place::Jit => {
                let floor = floor.map(|floor| build::floor_object(floor, Offset::default()));
                let floor = floor.transpose()?;
                in_process(&|offset| cranelift::sjlj_jit(handling, model, floor.as_deref(), offset))
            }
        };
        let direct = |place, name, handling| ours(place, name, handling, Model::Direct, None);
        let floor =
            |place, name, floor| ours(place, name, Handling::TryCall, Model::Direct, Some(floor));
        let plain = |builder: fn(&[(&str, &str)]) -> _, handling| {
            in_process(&|offset| cranelift::plain_jit(builder(&[])?, handling, offset))
        };
        let rust = |entry_point: fn(_) -> _| in_process(&|_| Ok(InProcess::new(entry_point)));
        let cpp = |compiler, name, flag| {
            build::cpp(compiler, name, flag, offsets).map(Built::Executables)
        };
        match self {
            Self::Direct(place) => direct(place, "direct", Handling::TryCall),
            Self::Scopes(place) => direct(place, "scopes", Handling::Finally),
            Self::Personality(place) => ours(
                place,
                "personality",
                Handling::TryCall,
                Model::Personality,
                None,
            ),
            Self::NoTry(place) => direct(place, "no-try", Handling::None),
            Self::Floor(place) => floor(place, "floor", Floor::Bare),
            Self::FramedFloor(place) => floor(place, "framed-floor", Floor::Framed),
            Self::Flag(Place::Executable) => direct(Place::Executable, "flag", Handling::Flag),
            Self::Flag(Place::Jit) => plain(cranelift::jit_builder, Handling::Flag),
            Self::StockFlag => plain(cranelift::stock_jit_builder, Handling::Flag),
            Self::Setjmp => plain(cranelift::jit_builder, Handling::Setjmp),
            Self::Tables => plain(cranelift::jit_builder, Handling::Tables),
            Self::Ocaml => build::ocaml(offsets).map(Built::Executables),
            Self::RustResult => rust(rust::entry_point::<rust::Results>),
            Self::RustPanic => rust(rust::entry_point::<rust::Panics>),
            Self::Gcc => cpp("g++", "gcc", ""),
            Self::GccNoTry => cpp("g++", "gcc-no-try", "-DNO_TRY"),
            Self::ClangSjlj => build::clang_sjlj(offsets).map(Built::Executables),
            Self::ClangNoTry => cpp(build::CLANG, "clang-no-try", "-DNO_TRY"),
        }
    }
}

/// The copies of a peer.
pub enum Built {
    InProcess(Vec<InProcess>),
    Executables(Vec<PathBuf>),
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
        }
    }
}
