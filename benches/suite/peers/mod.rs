//! Everything that runs the workloads.

pub mod build;
pub mod cranelift;
mod floor;
pub mod runner;
mod rust;
pub mod tables;

use std::path::PathBuf;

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
    Personality(Place),
    NoTry(Place),
    Floor(Place),
    FramedFloor(Place),
    Flag,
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
        let placed =
            [Direct, Personality, NoTry, Floor, FramedFloor].map(|peer| Place::BOTH.map(peer));
        let cranelift = placed.into_iter().flatten().chain([Flag, Setjmp, Tables]);
        cranelift.chain([
            Ocaml, RustResult, RustPanic, Gcc, GccNoTry, ClangSjlj, ClangNoTry,
        ])
    }

    pub fn name(self) -> String {
        let (name, place) = match self {
            Self::Direct(place) => ("direct model", Some(place)),
            Self::Personality(place) => ("personality model", Some(place)),
            Self::NoTry(place) => ("Cranelift, no try", Some(place)),
            Self::Floor(place) => ("assembly floor", Some(place)),
            Self::FramedFloor(place) => ("assembly with a frame", Some(place)),
            Self::Flag => ("Cranelift, error flag", None),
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
        matches!(self, Self::Direct(_) | Self::Personality(_))
    }

    pub fn can_run(self, case: Case) -> bool {
        let (throws, one_thread) = (case.failures > 0, case.threads == 1);
        match self {
            Self::NoTry(_) | Self::GccNoTry | Self::ClangNoTry => !throws,
            Self::Floor(_) | Self::FramedFloor(_) => case.workload == Workload::Enter,
            // OCaml 4 runs one thread at a time. Other threads' heaps are out of clang's reach.
            Self::Ocaml => one_thread,
            Self::ClangSjlj => !throws || (one_thread && build::llvm_source().is_ok()),
            _ => true,
        }
    }

    /// Builds the peer and loads a copy for each offset.
    pub fn start(self) -> Result<Vec<Box<dyn Runner>>> {
        let ours = |place, name, handling, model, floor| match place {
            Place::Executable => processes(build::generated(name, handling, model, floor)?),
            Place::Jit => {
                let floor = floor.map(|floor| build::floor_object(floor, Offset::default()));
                let floor = floor.transpose()?;
                copies(|offset| cranelift::sjlj_jit(handling, model, floor.as_deref(), offset))
            }
        };
        let direct =
            |place, name, floor| ours(place, name, Handling::TryCall, Model::Direct, floor);
        let plain = |handling| copies(|offset| cranelift::plain_jit(handling, offset));
        let rust = |entry_point: fn(_) -> _| copies(|_| Ok(InProcess::new(entry_point)));
        match self {
            Self::Direct(place) => direct(place, "direct", None),
            Self::Personality(place) => ours(
                place,
                "personality",
                Handling::TryCall,
                Model::Personality,
                None,
            ),
            Self::NoTry(place) => ours(place, "no-try", Handling::None, Model::Direct, None),
            Self::Floor(place) => direct(place, "floor", Some(Floor::Bare)),
            Self::FramedFloor(place) => direct(place, "framed-floor", Some(Floor::Framed)),
            Self::Flag => plain(Handling::Flag),
            Self::Setjmp => plain(Handling::Setjmp),
            Self::Tables => plain(Handling::Tables),
            Self::Ocaml => processes(build::ocaml()?),
            Self::RustResult => rust(rust::entry_point::<rust::Results>),
            Self::RustPanic => rust(rust::entry_point::<rust::Panics>),
            Self::Gcc => processes(build::cpp("g++", "gcc", "")?),
            Self::GccNoTry => processes(build::cpp("g++", "gcc-no-try", "-DNO_TRY")?),
            Self::ClangSjlj => processes(build::clang_sjlj()?),
            Self::ClangNoTry => processes(build::cpp(build::CLANG, "clang-no-try", "-DNO_TRY")?),
        }
    }
}

fn copies(load: impl Fn(Offset) -> Result<InProcess>) -> Result<Vec<Box<dyn Runner>>> {
    Offset::ALL
        .into_iter()
        .map(|offset| Ok(Box::new(load(offset)?) as _))
        .collect()
}

fn processes(executables: Vec<PathBuf>) -> Result<Vec<Box<dyn Runner>>> {
    executables
        .iter()
        .map(|path| Ok(Box::new(Executable::start(path)?) as _))
        .collect()
}
