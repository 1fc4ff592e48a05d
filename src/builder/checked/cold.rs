//! Faults, and the branches to the cold paths that handle them.

use std::error::Error;

use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Block, Function, InstBuilder, Type, Value};
use cranelift_frontend::FunctionBuilder;

pub(in crate::builder) const NO_OPEN_BLOCK: &str = "the builder is not in a block that can take \
    another instruction; after a throw, a jump or a return, switch to a new one";

/// Why an operation of [`Checks`](super::Checks) failed at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// The divisor was 0.
    DivisionByZero,
    /// The result does not fit its type.
    Overflow,
    /// A NaN was to become an integer.
    NotANumber,
    /// The pointer was 0.
    Null,
    /// The index was not less than the length.
    OutOfBounds,
}

/// A method of [`Checks`](super::Checks) could not emit its operation.
///
/// After an error about a cold path the function is half written, and must be discarded. After any
/// other, nothing has been emitted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CheckError {
    /// The builder has no current block, or that block has its terminator.
    #[error("{NO_OPEN_BLOCK}")]
    NoOpenBlock,
    /// The operation does not exist for this type on this target.
    #[error("this operation cannot be checked for the type {0}")]
    UnsupportedType(Type),
    /// The operands have these two types.
    #[error("the operands have different types, {0} and {1}")]
    MixedTypes(Type, Type),
    /// The closure left a block without a terminator.
    #[error("the cold path for {0:?} does not end its block with a throw, a jump or a return")]
    ColdPathNotEnded(Fault),
    /// The closure returned this error.
    #[error(transparent)]
    ColdPath(Box<dyn Error + Send + Sync>),
}

pub(super) type Result<T = (), E = CheckError> = std::result::Result<T, E>;

type ColdPath<'a> =
    &'a mut dyn FnMut(&mut FunctionBuilder, Fault) -> Result<(), Box<dyn Error + Send + Sync>>;

/// A builder that is in an open block, and the front end's way to write a cold path.
pub(super) struct Guard<'a, 'f> {
    pub(super) builder: &'a mut FunctionBuilder<'f>,
    cold: ColdPath<'a>,
}

impl<'a, 'f> Guard<'a, 'f> {
    pub(super) fn new(builder: &'a mut FunctionBuilder<'f>, cold: ColdPath<'a>) -> Result<Self> {
        match builder.current_block() {
            Some(block) if !is_ended(builder.func, block) => Ok(Self { builder, cold }),
            _ => Err(CheckError::NoOpenBlock),
        }
    }

    /// Goes on only if `condition` holds.
    pub(super) fn require(&mut self, condition: Value, fault: Fault) -> Result {
        let (failed, passed) = (self.cold_block(), self.builder.create_block());
        self.branch(condition, passed, failed);
        self.fail_in(failed, fault)?;
        self.enter(passed);
        Ok(())
    }

    /// Goes on only if `condition` does not hold.
    pub(super) fn forbid(&mut self, condition: Value, fault: Fault) -> Result {
        let (failed, passed) = (self.cold_block(), self.builder.create_block());
        self.branch(condition, failed, passed);
        self.fail_in(failed, fault)?;
        self.enter(passed);
        Ok(())
    }

    pub(super) fn cold_block(&mut self) -> Block {
        let block = self.builder.create_block();
        self.builder.set_cold_block(block);
        block
    }

    pub(super) fn branch(&mut self, condition: Value, yes: Block, no: Block) {
        self.builder.ins().brif(condition, yes, &[], no, &[]);
    }

    /// Continues in `block`, which has all its predecessors.
    pub(super) fn enter(&mut self, block: Block) {
        self.builder.seal_block(block);
        self.builder.switch_to_block(block);
    }

    /// Has the front end fill `block`, which has all its predecessors.
    pub(super) fn fail_in(&mut self, block: Block, fault: Fault) -> Result {
        self.enter(block);
        let first_new = self.builder.func.dfg.num_blocks();
        (self.cold)(self.builder, fault).map_err(CheckError::ColdPath)?;

        let last = self.builder.current_block().unwrap_or(block);
        let func = &mut *self.builder.func;
        let added = (first_new..func.dfg.num_blocks()).map(Block::new);
        let ended = added.chain([block]).filter(|&block| is_ended(func, block));
        let ended = Vec::from_iter(ended);
        // Many front ends move to an empty block after a throw. Nothing runs off the end of that.
        let is_dead = func.layout.first_inst(last).is_none()
            && !(ended.iter()).any(|&from| func.block_successors(from).any(|to| to == last));
        if !is_ended(func, block) || !(is_dead || is_ended(func, last)) {
            return Err(CheckError::ColdPathNotEnded(fault));
        }
        // Any other new block is for the front end's later code, which may be hot.
        for block in ended {
            func.layout.set_cold(block);
        }
        Ok(())
    }
}

fn is_ended(func: &Function, block: Block) -> bool {
    (func.layout.last_inst(block)).is_some_and(|last| func.dfg.insts[last].opcode().is_terminator())
}
