//! A walk through the lowered function, and the little that it carries along.

use cranelift_codegen::ir::Inst;

use super::term::{Setjmp, Term};
use super::trace::{Definition, Tip};

/// What a path knows of the context. Paths that meet must agree on `is_linked`. The rest is only a
/// guess for the other paths, which is claimed wherever it is used.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct State {
    pub(super) is_linked: bool,
    pub(super) call_site: Option<u64>,
    pub(super) setjmp: Option<Setjmp>,
}

/// What a path knows between a landing and a handler.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Landed {
    /// The call that threw.
    pub(super) call: Inst,
    pub(super) pinned: Term,
    /// Whether the personality model's context has the tag and the payload yet.
    pub(super) is_unpacked: bool,
}

/// A walk through the lowered function.
#[derive(Clone, Copy)]
pub(super) struct Path {
    /// The instruction that runs next.
    pub(super) next: Inst,
    pub(super) tip: Tip,
    pub(super) state: State,
    pub(super) landed: Option<Landed>,
    /// Definitions from this one on were made by this walk.
    pub(super) since: Definition,
    /// It changes whenever the path defines a value that has another term on another path of the
    /// walk. So paths with the same lineage agree on every value that both have defined.
    pub(super) lineage: Definition,
}
