//! Beginning and ending a scope.
//!
//! While a scope is open, nothing is emitted for its cleanups. Each exit stops in an empty block,
//! and each call gets an empty landing. When the scope ends its control flow is complete, so
//! `ownership` can tell which cleanups are due at each of those, and `ladder` emits them.

use cranelift_codegen::ir::Block;
use cranelift_frontend::FunctionBuilder;

use super::blocks::{enter, jump, open_block, reaches_end};
use super::error::Result;
use super::ladder;
use super::parts::After;
use super::scopes::{Kind, Scope, Scopes};

impl Scopes {
    /// Begins a scope for [`defer`](Self::defer). Control must enter it here, and nowhere else.
    pub fn begin_scope(&mut self, builder: &mut FunctionBuilder) -> Result {
        let entry = open_block(builder)?;
        // Until it is in the layout, an empty entry block passes for an unreachable one.
        builder.ensure_inserted_block();
        self.open_scope(builder, entry, Some(After::default()));
        Ok(())
    }

    /// Ends the innermost scope, and continues after its cleanups. If control cannot get there,
    /// the builder is in a block that [`FunctionBuilder::is_unreachable`].
    ///
    /// This is where a mistake in the scope's control flow is reported: a cleanup that would be
    /// skipped, cancelled twice, or run without having been deferred.
    pub fn end_scope(&mut self, builder: &mut FunctionBuilder) -> Result {
        let Some(after) = self.innermost_scope()?.after.clone() else {
            // It is a part of a `try`.
            return Err(self.innermost_try()?.1.is_due());
        };
        after.check_end(builder)?;
        let goes_on = self.close_scope(builder)?;
        self.seal_forwarders(builder);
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
            first_event: self.events.count(),
            first_number: self.events.cleanups(),
            cleanups: Vec::new(),
            exits: Vec::new(),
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
        ladder::emit(self, builder)
    }
}
