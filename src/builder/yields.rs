//! The values that a scope or a `try` ends with.

use cranelift_codegen::ir::{Block, Value};
use cranelift_frontend::FunctionBuilder;

use super::finally::{Destination, Exit};
use super::{Result, ScopeError, Scopes, create_block_with, open_block, types_of};

/// Where control continues after a scope or a statement. The first way there makes the block, and
/// so settles what it takes.
#[derive(Clone, Debug, Default)]
pub(super) struct After(Option<Block>);

impl After {
    pub(super) fn block(&self) -> Option<Block> {
        self.0
    }

    /// Refuses to run off the end with no values, if others were yielded.
    pub(super) fn check_end(&self, builder: &FunctionBuilder) -> Result {
        let goes_on = open_block(builder).is_ok() && !builder.is_unreachable();
        if goes_on {
            self.check(builder, &[])?;
        }
        Ok(())
    }

    pub(super) fn block_for(&mut self, builder: &mut FunctionBuilder, values: &[Value]) -> Block {
        let types = types_of(builder, values);
        *(self.0).get_or_insert_with(|| create_block_with(builder, &types))
    }

    fn check(&self, builder: &FunctionBuilder, values: &[Value]) -> Result {
        let taken = (self.0).map(|block| types_of(builder, builder.block_params(block)));
        match taken {
            Some(types) if types != types_of(builder, values) => Err(ScopeError::YieldMismatch),
            _ => Ok(()),
        }
    }
}

impl Scopes {
    /// Leaves the innermost scope or `try` with `values`, through its cleanups and its `finally`.
    /// Returns what stands for them after its end, which is the same for each of its yields.
    ///
    /// All must yield the same types. To run off the end is to yield nothing.
    pub fn yield_(
        &mut self,
        builder: &mut FunctionBuilder,
        values: &[Value],
    ) -> Result<Vec<Value>> {
        open_block(builder)?;
        let is_part = self.innermost_scope()?.after.is_none();
        let depth = self.open.len() - 1 - usize::from(is_part);
        let after = match is_part {
            true => &mut self.statement_at(depth).after,
            false => self.scope_at(depth).after.get_or_insert_default(),
        };
        after.check(builder, values)?;
        let block = after.block_for(builder, values);
        self.inherit_references(builder, block, values);
        let to = Destination::After(block);
        self.leave(builder, Exit { depth, to }, values);
        Ok(builder.block_params(block).to_vec())
    }
}
