//! Deferring a cleanup, and cancelling it. Its code is emitted when its scope ends.

use std::panic::AssertUnwindSafe;
use std::rc::Rc;

use cranelift_codegen::ir::{InstBuilder, types::I8};
use cranelift_frontend::{FunctionBuilder, Variable};

use super::blocks::open_block;
use super::error::{Result, ScopeError};
use super::events::Cleanup;
use super::scopes::{Action, Emit, Scopes, Stored};

impl Scopes {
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
        emit: impl Fn(&mut Scopes, &mut FunctionBuilder) -> Result + 'static,
    ) -> Result<Cleanup> {
        let emit = Stored::<Emit>(AssertUnwindSafe(Rc::new(emit)));
        self.add_cleanup(builder, Action::Emit(emit))
    }

    /// Says that `cleanup` is not to run if control has passed this point, as when its value is
    /// moved. On other paths it still runs. Where paths of both kinds meet, a flag tells them apart.
    ///
    /// If some path cancels it twice, as in a loop, the end of its scope reports
    /// [`ScopeError::CancelledTwice`].
    pub fn cancel(&mut self, builder: &mut FunctionBuilder, cleanup: Cleanup) -> Result {
        let block = open_block(builder)?;
        if !self.events.is_open(cleanup) {
            return Err(ScopeError::CleanupOutOfScope(cleanup));
        }
        self.may_reach(cleanup.depth - 1)?;
        match cleanup.flag {
            Some(flag) => {
                let no = builder.ins().iconst(I8, 0);
                builder.def_var(Variable::from_u32(flag), no);
            }
            None => (self.events).note(cleanup, block, builder.func.layout.last_inst(block)),
        }
        Ok(())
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
            number: self.events.cleanups(),
            flag: None,
        };
        let scope = self.scope_at(cleanup.depth - 1);
        if scope.cleanups.is_empty() {
            scope.first_protected = builder.func.dfg.num_insts();
        }
        scope.cleanups.push(action);
        (self.events).note(cleanup, block, builder.func.layout.last_inst(block));
        self.note_protection(builder);
        Ok(cleanup)
    }
}
