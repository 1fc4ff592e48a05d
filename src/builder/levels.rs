//! The stack of what is open. Each part of a `try` is a scope, just above its statement.

use super::Scopes;
use super::cleanups::Scope;
use super::statement::Try;

#[derive(Debug)]
pub(super) struct Level {
    pub(super) kind: Kind,
    /// It cannot change while this level is open.
    outside: Around,
}

#[derive(Debug)]
pub(super) enum Kind {
    Try(Try),
    Scope(Scope),
}

/// The index of the innermost level of each sort, so that nothing searches the stack.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Around {
    pub(super) statement: Option<usize>,
    /// A statement that is in a `catch`.
    pub(super) catch: Option<usize>,
    /// A statement whose `finally` has not begun.
    pub(super) finally_ahead: Option<usize>,
    /// A statement that is in its `finally`.
    pub(super) in_finally: Option<usize>,
    /// A scope that has cleanups.
    pub(super) cleanups: Option<usize>,
    /// A scope that is emitting the code of a cleanup.
    pub(super) in_cleanup: Option<usize>,
}

impl Scopes {
    /// What the builder's position is inside.
    pub(super) fn around(&self) -> Around {
        let Some(Level { kind, outside }) = self.open.last() else {
            return Around::default();
        };
        let this_if = |holds: bool| holds.then_some(self.open.len() - 1);
        match kind {
            Kind::Try(statement) => Around {
                statement: this_if(true),
                catch: this_if(statement.is_in_catch()).or(outside.catch),
                finally_ahead: this_if(statement.finally.is_some()).or(outside.finally_ahead),
                in_finally: this_if(statement.resumption().is_some()).or(outside.in_finally),
                ..*outside
            },
            Kind::Scope(scope) => Around {
                cleanups: this_if(!scope.cleanups.is_empty()).or(outside.cleanups),
                in_cleanup: this_if(scope.is_ending).or(outside.in_cleanup),
                ..*outside
            },
        }
    }

    pub(super) fn push(&mut self, kind: Kind) {
        let outside = self.around();
        self.open.push(Level { kind, outside });
    }

    /// The level at an index that [`Around`] gives for a statement.
    pub(super) fn statement_at(&mut self, index: usize) -> &mut Try {
        match &mut self.open[index].kind {
            Kind::Try(statement) => statement,
            Kind::Scope(_) => unreachable!("level {index} is a scope"),
        }
    }

    /// The level at an index that [`Around`] gives for a scope.
    pub(super) fn scope_at(&mut self, index: usize) -> &mut Scope {
        match &mut self.open[index].kind {
            Kind::Scope(scope) => scope,
            Kind::Try(_) => unreachable!("level {index} is a statement"),
        }
    }

    /// The innermost of the outermost `depth` levels, if it is a scope.
    pub(super) fn scope_within(&self, depth: usize) -> Option<&Scope> {
        match &self.open.get(depth.checked_sub(1)?)?.kind {
            Kind::Scope(scope) => Some(scope),
            Kind::Try(_) => None,
        }
    }
}
