//! The mistakes that `Scopes` reports.

use cranelift_codegen::ir::{Block, Inst};
use cranelift_frontend::Variable;

use super::checked::{CheckError, NO_OPEN_BLOCK};
use super::events::Cleanup;

/// A [`Scopes`](super::Scopes) method was called where it makes no sense.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ScopeError {
    /// The builder has no current block, or that block has its terminator. Source that follows a
    /// throw, a jump or a return needs a new block, which nothing branches to.
    #[error("{NO_OPEN_BLOCK}")]
    NoOpenBlock,
    /// A part was begun or ended outside any `try`.
    #[error("no `try` is open")]
    NoOpenTry,
    /// [`Clause::Finally`](super::Clause::Finally) has another clause after it.
    #[error("`finally` must be the last clause")]
    FinallyNotLast,
    /// The parts of a statement did not follow its clauses, or a scope in one is still open. Holds
    /// the method that was due.
    #[error("`{0}` must come next in this `try`")]
    OutOfOrder(&'static str),
    /// [`rethrow`](super::Scopes::rethrow) or [`decline`](super::Scopes::decline) was called outside any `catch`.
    #[error("there is nothing to rethrow outside a `catch`")]
    NothingCaught,
    /// The label was made in a scope or a part of a `try` that has ended.
    #[error("cannot jump to {0}, which is inside a scope or a part of a `try` that has ended")]
    LabelOutOfScope(Block),
    /// [`finish`](super::Scopes::finish) was called, or a closure returned, with this many scopes and statements
    /// open.
    #[error("{0} scopes or `try` statements were never ended")]
    Unfinished(usize),
    /// A method that needs a scope was called outside any. The code of a cleanup begins in none.
    #[error("no scope is open; call `begin_scope` first")]
    NoOpenScope,
    /// [`cancel`](super::Scopes::cancel) or [`defer_in`](super::Scopes::defer_in) was called after the end of
    /// the scope that it is about.
    #[error("the scope of this cleanup or owner has ended")]
    CleanupOutOfScope(Cleanup),
    /// Some path cancels this cleanup twice: its value is moved in a loop, or moved again.
    #[error("a cleanup is cancelled where it may have been cancelled already")]
    CancelledTwice(Cleanup),
    /// This cleanup is deferred in a branch or in the body of a loop, and is still due after it.
    #[error(
        "a cleanup or an owner outlasts the branch or loop body that makes it; make that a scope, or put an \
         owner outside it and use `defer_in`"
    )]
    NeedsScope(Cleanup),
    /// This variable was set before [`defer_in`](super::Scopes::defer_in), which so cannot release its old value.
    #[error("{0:?} has that value already; call `defer_in` in place of `def_var`")]
    SetAlready(Variable),
    /// This variable was given to [`defer_in`](super::Scopes::defer_in) twice.
    #[error("{0:?} has been given to `defer_in` already; set it with `assign`, or declare another")]
    OwnedAlready(Variable),
    /// This variable was given to [`assign`](super::Scopes::assign), but not to `defer_in` before.
    #[error("{0:?} has no owner; call `defer_in` where it is first set")]
    NotOwned(Variable),
    /// Values do not have the types that they need. Holds the rule.
    #[error("{0}")]
    WrongTypes(&'static str),
    /// The code of a cleanup tried to jump out, return, decline, or cancel a cleanup outside it.
    #[error("the code of a cleanup can affect what is outside it only by throwing")]
    LeavesCleanup,
    /// [`match_pending`](super::Scopes::match_pending) was called outside any `finally`.
    #[error("nothing is pending outside a `finally`")]
    NothingPending,
    /// Two ways to the end of a scope or a `try` have values of different types, or one has none.
    #[error("every way to the end of a scope or a `try` must yield the same types")]
    YieldMismatch,
    /// This call, return or branch would skip a handler or a cleanup, because it did not go through
    /// `Scopes`, was emitted before the cleanup, or goes to a [label](super::Scopes::label) that was made too
    /// late. `func.dfg.display_inst` shows it.
    #[error(
        "{0} skips a handler or a cleanup; emit it with `Scopes::call`, `jump` or `return_`, or \
         declare that its callee cannot throw"
    )]
    Bypassed(Inst),
    /// This way out of a scope is reached only by a branch into the middle of the scope. It traps.
    #[error("{0} is reached without passing the beginning of its scope")]
    EnteredSideways(Block),
    /// A clause names one of the tags that `Scopes` and the runtime keep for themselves.
    #[error("the tag {0:#x} is reserved, and no clause can catch it by number")]
    ReservedTag(u32),
    /// The function's cleanups take more work than this limit, as when thousands of
    /// them read a `Variable` each.
    #[error(
        "the function's cleanups take over {0} steps to emit; if thousands of them read a `Variable`, use \
         stack slots for those, and otherwise split the function"
    )]
    TooManySteps(usize),
    /// More cleanups than this are each deferred in the code of the last.
    #[error(
        "cleanups are nested more than {0} deep in each other's code; call a function for the inner ones"
    )]
    NestedTooDeep(usize),
    /// A [`CheckError`] was converted to this error, as in the code of a cleanup. Holds the reason.
    #[error("a checked operation could not be emitted: {0}")]
    Check(&'static str),
}

/// For the closures that `Scopes` keeps, which write `checks.add(..).map_err(Into::into)?`.
///
/// A `ScopeError` from a cold path comes back as it was. Any other error of a cold path is reported
/// without its message, which a `ScopeError` has no room for.
#[expect(
    clippy::from_over_into,
    reason = "with a second `From`, `?` could no longer infer that an error is a `ScopeError`"
)]
impl Into<ScopeError> for CheckError {
    fn into(self) -> ScopeError {
        use ScopeError::{Check, NoOpenBlock};
        match self {
            Self::NoOpenBlock => NoOpenBlock,
            Self::UnsupportedType(_) => Check("it does not take this type"),
            Self::MixedTypes(..) => Check("its operands have different types"),
            Self::ColdPathNotEnded(_) => Check("its cold path does not end its block"),
            Self::ColdPath(error) => match error.downcast::<Self>() {
                Ok(nested) => (*nested).into(),
                Err(error) => (error.downcast_ref().copied())
                    .unwrap_or(Check("its cold path returned an error")),
            },
        }
    }
}

pub(super) type Result<T = (), E = ScopeError> = std::result::Result<T, E>;
