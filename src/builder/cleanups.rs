//! Scopes, and the cleanups that are deferred to their ends.
//!
//! While a scope is open, nothing is emitted for its cleanups. Each exit stops in an empty block,
//! and each call gets an empty landing. When the scope ends its control flow is complete, so
//! `ownership` can tell which cleanups are due at each of those, and `ladder` emits them.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use cranelift_codegen::ir::{Block, Inst};
use cranelift_frontend::FunctionBuilder;

use super::finally::Exit;
use super::landings::Landing;
use super::levels::Kind;
use super::ownership::Ownership;
use super::yields::After;
use super::{Result, ScopeError, Scopes, enter, jump, ladder, open_block, reaches_end};

/// Code that [`Scopes::defer`] has put off until its scope is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cleanup {
    /// How many levels are open, with its scope.
    depth: usize,
    pub(super) scope: ScopeId,
    /// How many its scope had before it.
    pub(super) index: usize,
}

/// Tells a scope from every other in the function.
pub(super) type ScopeId = u32;

/// A closure of the front end's. `Scopes` only calls it, so a panic leaves nothing half changed.
pub(super) struct Stored<F: ?Sized>(pub(super) AssertUnwindSafe<Arc<F>>);

type Emit = dyn Fn(&mut Scopes, &mut FunctionBuilder) -> Result + Send + Sync;

#[derive(Clone, Debug)]
pub(super) enum Action {
    Emit(Stored<Emit>),
    /// Gives up what waits for the `finally` of the statement at this level.
    Displace(usize),
}

#[derive(Debug)]
pub(super) struct Scope {
    pub(super) id: ScopeId,
    /// Absent in a part of a `try`, which goes on where its statement does.
    pub(super) after: Option<After>,
    /// How many clauses are active outside it.
    pub(super) clauses: usize,
    /// The block that it begins in.
    pub(super) entry: Block,
    /// How many instructions the function had then.
    pub(super) first_inst: usize,
    /// How many it had at the first cleanup. Older calls have no landing.
    pub(super) first_protected: usize,
    /// How many events there were when it began.
    pub(super) first_event: usize,
    pub(super) cleanups: Vec<Action>,
    /// Exits that wait for the cleanups, each in an empty block that takes its values.
    pub(super) departures: Vec<(Block, Exit)>,
    pub(super) landings: Vec<Landing>,
    /// Whether its cleanups are being emitted.
    pub(super) is_ending: bool,
}

/// The place where a cleanup is deferred or cancelled.
#[derive(Clone, Copy, Debug)]
pub(super) struct Event {
    pub(super) cleanup: Cleanup,
    pub(super) is_due: bool,
    pub(super) block: Block,
    /// Absent at the top of the block.
    pub(super) follows: Option<Inst>,
}

impl Scopes {
    /// Begins a scope for [`defer`](Self::defer). Control must enter it here, and nowhere else.
    pub fn begin_scope(&mut self, builder: &mut FunctionBuilder) -> Result {
        let entry = open_block(builder)?;
        // Until it is in the layout, an empty entry block passes for an unreachable one.
        builder.ensure_inserted_block();
        self.open_scope(builder, entry, Some(After::default()));
        Ok(())
    }

    /// Puts off some code until control leaves the innermost scope or part of a `try`: at its end,
    /// by a jump or a return, or with an exception. Cleanups run once, the newest first.
    ///
    /// `emit` is called when the scope ends, for each copy of the code that is needed. A `Variable`
    /// that it reads has the value that it had on the way out. The code may branch, call and throw,
    /// but not jump out or return. If it throws, the remaining cleanups still run.
    ///
    /// An error from `emit` is returned by the method that ends the scope, and the function cannot
    /// be finished. To pass on an error of [`Checks`](super::Checks), use `.map_err(Into::into)?`.
    pub fn defer(
        &mut self,
        builder: &mut FunctionBuilder,
        emit: impl Fn(&mut Scopes, &mut FunctionBuilder) -> Result + Send + Sync + 'static,
    ) -> Result<Cleanup> {
        let emit = Stored::<Emit>(AssertUnwindSafe(Arc::new(emit)));
        self.add_cleanup(builder, Action::Emit(emit))
    }

    /// Says that `cleanup` is not to run if control has passed this point, as when its value is
    /// moved. On other paths it still runs. Where paths of both kinds meet, a flag tells them apart.
    ///
    /// If some path cancels it twice, as in a loop, the end of its scope reports
    /// [`ScopeError::CancelledTwice`].
    pub fn cancel(&mut self, builder: &mut FunctionBuilder, cleanup: Cleanup) -> Result {
        let block = open_block(builder)?;
        let scope = self.scope_within(cleanup.depth);
        if !scope.is_some_and(|it| it.id == cleanup.scope && cleanup.index < it.cleanups.len()) {
            return Err(ScopeError::CleanupOutOfScope(cleanup));
        }
        self.may_reach(cleanup.depth - 1)?;
        self.note_event(builder, block, cleanup, false);
        Ok(())
    }

    /// Ends the innermost scope, and continues after its cleanups. If control cannot get there,
    /// the builder is in a block that [`FunctionBuilder::is_unreachable`].
    ///
    /// This is where a mistake in the scope's control flow is reported: a cleanup that would be
    /// skipped, cancelled twice, or run without having been deferred.
    pub fn end_scope(&mut self, builder: &mut FunctionBuilder) -> Result {
        let Some(after) = self.innermost_scope()?.after.clone() else {
            return Err(self.step_that_is_due());
        };
        after.check_end(builder)?;
        let goes_on = self.close_scope(builder)?;
        match after.block() {
            None if goes_on => {}
            block => {
                let block = block.unwrap_or_else(|| builder.create_block());
                if goes_on {
                    jump(builder, block, &[]);
                }
                enter(builder, block);
            }
        }
        Ok(())
    }

    pub(super) fn open_scope(
        &mut self,
        builder: &FunctionBuilder,
        entry: Block,
        after: Option<After>,
    ) {
        self.next_scope += 1;
        self.push(Kind::Scope(Scope {
            id: self.next_scope,
            after,
            clauses: self.clauses.len(),
            entry,
            first_inst: builder.func.dfg.num_insts(),
            first_protected: 0,
            first_event: self.events.len(),
            cleanups: Vec::new(),
            departures: Vec::new(),
            landings: Vec::new(),
            is_ending: false,
        }));
    }

    /// Pops the innermost scope and emits its cleanups. Returns whether control runs off its end,
    /// into the current block. If not, no block is left unfinished.
    pub(super) fn close_scope(&mut self, builder: &mut FunctionBuilder) -> Result<bool> {
        let scope = self.innermost_scope()?;
        if scope.cleanups.is_empty() {
            self.open.pop();
            return Ok(reaches_end(builder));
        }
        let (events, end) = (&self.events[scope.first_event..], open_block(builder).ok());
        let ownership = Ownership::find(builder.func, scope, events, &self.tunnels, end)?;
        ladder::emit(self, builder, &ownership)
    }

    pub(super) fn innermost_scope(&self) -> Result<&Scope> {
        let scope = self.scope_within(self.open.len());
        (scope.filter(|scope| !scope.is_ending)).ok_or(ScopeError::NoOpenScope)
    }

    pub(super) fn add_cleanup(
        &mut self,
        builder: &mut FunctionBuilder,
        action: Action,
    ) -> Result<Cleanup> {
        let (block, scope) = (open_block(builder)?, self.innermost_scope()?);
        let cleanup = Cleanup {
            depth: self.open.len(),
            scope: scope.id,
            index: scope.cleanups.len(),
        };
        let scope = self.scope_at(cleanup.depth - 1);
        if scope.cleanups.is_empty() {
            scope.first_protected = builder.func.dfg.num_insts();
        }
        scope.cleanups.push(action);
        self.note_event(builder, block, cleanup, true);
        self.note_protection(builder);
        Ok(cleanup)
    }

    /// Refuses the code of a cleanup a way to leave all but `depth` levels, or to change the next.
    pub(super) fn may_reach(&self, depth: usize) -> Result {
        match self.around().in_cleanup {
            Some(scope) if depth <= scope => Err(ScopeError::LeavesCleanup),
            _ => Ok(()),
        }
    }

    fn note_event(&mut self, builder: &FunctionBuilder, block: Block, of: Cleanup, is_due: bool) {
        self.events.push(Event {
            cleanup: of,
            is_due,
            block,
            follows: builder.func.layout.last_inst(block),
        });
    }
}

impl<F: ?Sized> Clone for Stored<F> {
    fn clone(&self) -> Self {
        Self(AssertUnwindSafe(Arc::clone(&self.0)))
    }
}

impl<F: ?Sized> fmt::Debug for Stored<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<closure>")
    }
}
