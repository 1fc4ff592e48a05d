//! The result of compiling one function, for those who place code themselves.

use std::fmt;
use std::sync::Arc;

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::{KnownSymbol, LibCall, Signature, SourceLoc, UserExternalName};
use cranelift_sjlj_runtime::abi::backtrace::WalkedCall;
use cranelift_sjlj_runtime::jit::Reservation;

use crate::facts::{Doubt, Escapes, Premises};
use crate::generator_frame::GeneratorFrame;
use crate::report::Stats;
use crate::unwind::Unwinding;

/// A function's machine code, with the helpers and tables that it needs.
#[derive(Debug)]
#[non_exhaustive]
pub struct Compiled {
    /// What to place in memory. The first part is the function's entry point.
    pub parts: Vec<Part>,
    /// The part that `Context::compiled_code` describes, with its stack maps, traps and source
    /// locations. It is 0, unless the function [has a wrapper](crate::SjljModule::body_of).
    pub body: usize,
    /// The named symbols that the code needs: the runtime's, and any `%name` in the input.
    pub imports: Vec<Import>,
    /// What the lowering did.
    pub stats: Stats,
    /// What it needs of its frame, if it is a generator.
    pub frame: Option<GeneratorFrame>,
    pub(crate) assumptions: Assumptions,
}

/// What a module must know before it accepts code that was compiled elsewhere.
#[derive(Debug)]
pub(crate) struct Assumptions {
    pub(crate) compiler: u64,
    pub(crate) escapes: Escapes,
    pub(crate) premises: Premises,
    pub(crate) personality: Option<String>,
    pub(crate) doubts: Vec<Doubt>,
}

/// A piece of code or read-only data.
#[derive(Debug)]
#[non_exhaustive]
pub struct Part {
    /// What it is.
    pub kind: PartKind,
    /// Its contents, before relocation. For the body, use these and not the context's.
    pub bytes: Vec<u8>,
    /// Its alignment in bytes.
    pub alignment: u64,
    /// The addresses to fill in.
    pub relocations: Vec<Relocation>,
    /// How to unwind through it, if the ISA's `unwind_info` flag is on.
    pub(crate) unwinding: Option<Unwinding>,
    pub(crate) calls: Calls,
}

/// What a walk of the stack needs to know of a part. It is empty unless the `Config` asks for backtraces or the walk model.
#[derive(Debug, Default)]
pub(crate) struct Calls {
    /// The offset that each call returns to, in order, and its instruction's location.
    pub(crate) sites: Vec<(u32, SourceLoc)>,
    /// In the walk model, what a throw does at each of those.
    pub(crate) walked: Vec<WalkedCall>,
    /// Whether the part has no frame in a backtrace, because the lowering made it or none is asked for.
    pub(crate) are_hidden: bool,
}

impl Part {
    pub(crate) fn new(kind: PartKind, bytes: Vec<u8>) -> Self {
        Self {
            kind,
            bytes,
            alignment: 16,
            relocations: Vec::new(),
            unwinding: None,
            calls: Calls::default(),
        }
    }
}

/// What a [`Part`] is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PartKind {
    /// Code that belongs to this function.
    Code,
    /// Code that is the same wherever this name appears, so one copy is enough.
    SharedCode(String),
    /// The function's exception tables: data.
    Tables,
}

/// An address to fill in.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Relocation {
    /// Where in the part.
    pub offset: u32,
    /// In what form.
    pub kind: Reloc,
    /// Whose address.
    pub target: RelocationTarget,
    /// What to add to it.
    pub addend: i64,
}

/// What a [`Relocation`] points to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RelocationTarget {
    /// One of the front end's own names.
    User(UserExternalName),
    /// One of Cranelift's library routines.
    LibCall(LibCall),
    /// A symbol that the linker provides.
    KnownSymbol(KnownSymbol),
    /// An index into [`Compiled::imports`].
    Import(usize),
    /// An index into [`Compiled::parts`].
    Part(usize),
    /// An offset into the same part.
    Offset(u32),
}

/// A symbol that is referred to by name.
#[derive(Clone)]
#[non_exhaustive]
pub struct Import {
    /// The name.
    pub name: String,
    /// What it names.
    pub kind: ImportKind,
    reservation: Arc<Reservation>,
}

impl Import {
    pub(crate) fn new(name: String, kind: ImportKind, reservation: &Arc<Reservation>) -> Self {
        Self {
            name,
            kind,
            reservation: Arc::clone(reservation),
        }
    }

    /// The address in this process, if the runtime crate defines the symbol. A JIT asks this of
    /// every import, and chooses [`ThreadLocalByCall`](crate::ChainLocation::ThreadLocalByCall).
    ///
    /// An answer tells the runtime that the compiler's code is loaded, until
    /// [`Compiler::code_is_unloaded`](crate::Compiler::code_is_unloaded). There is none for
    /// abort-model code while code of another model is loaded, nor the other way round. The same holds between
    /// the walk model and a loader's code of another model that has no [`CallTable`](crate::CallTable).
    pub fn runtime_address(&self) -> Option<*const u8> {
        let address = self.reservation.code().symbol(&self.name)?;
        self.reservation.load().then_some(address)
    }
}

impl PartialEq for Import {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.kind) == (&other.name, &other.kind)
    }
}

impl Eq for Import {}

impl fmt::Debug for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Import")
            .field("name", &self.name)
            .field("kind", &self.kind)
            .finish()
    }
}

/// What an [`Import`] names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ImportKind {
    /// A function.
    Function(Signature),
    /// A variable or constant.
    Data,
    /// A thread-local variable.
    ThreadLocal,
}
