//! `try`, `catch` and `finally` for front ends that use a [`FunctionBuilder`].
//!
//! Keep one [`Scopes`] beside the builder and tell it where each part of a statement begins.
//! Emit calls, throws and early exits through it, and everything else as usual.
//!
//! ```
//! use cranelift_sjlj::builder::{Clause, Scopes};
//! use cranelift_sjlj::codegen::ir::{ExceptionTag, FuncRef, InstBuilder, types::I64};
//! use cranelift_sjlj::frontend::FunctionBuilder;
//! use cranelift_sjlj::module::Module;
//!
//! /// `try { return read(); } catch NotFound(code) { return code + 1; } finally { close(); }`
//! fn body(
//!     module: &mut impl Module,
//!     b: &mut FunctionBuilder,
//!     [read, close]: [FuncRef; 2],
//!     not_found: ExceptionTag,
//! ) -> anyhow::Result<()> {
//!     let mut scopes = Scopes::new(module, b)?;
//!
//!     scopes.begin_try(b, &[Clause::Catch(not_found), Clause::Finally])?;
//!     let results = scopes.call(b, read, &[])?;
//!     scopes.return_(b, &results)?;
//!
//!     let [code, _] = scopes.begin_catch(b)?.payload;
//!     let one = b.ins().iconst(I64, 1);
//!     let result = b.ins().iadd(code, one);
//!     scopes.return_(b, &[result])?;
//!
//!     scopes.begin_finally(b)?;
//!     scopes.call(b, close, &[])?;
//!     scopes.end_try(b)?;
//!
//!     Ok(scopes.finish()?)
//! }
//! ```
//!
//! # Blocks and variables
//!
//! [`throw`], [`rethrow`], [`jump`] and [`return_`] end the current block, as Cranelift's own
//! terminators do. A part of a `try` may stop in such a block or in an open one. After [`end_try`]
//! the builder is in a new block, which [`FunctionBuilder::is_unreachable`] if no part can get there.
//! `Scopes` seals the blocks that it creates. The traps that it ends them with, after a throw or in
//! dead code, have the code `user1` and never run.
//!
//! A `Variable` read in a handler has the value that it had at the call that threw.
//!
//! [`throw`]: Scopes::throw
//! [`rethrow`]: Scopes::rethrow
//! [`jump`]: Scopes::jump
//! [`return_`]: Scopes::return_
//! [`end_try`]: Scopes::end_try

mod calls;
mod checked;
mod clauses;
mod exits;
mod finally;
mod statement;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{
    AbiParam, Block, BlockArg, ExceptionTag, FuncRef, InstBuilder, Type, Value, types,
};
use cranelift_frontend::FunctionBuilder;
use cranelift_module::{Linkage, Module, ModuleResult};

use crate::facts::Intrinsic;
pub use checked::{CheckError, Checks, Fault, Sign};
use clauses::ActiveClauses;
pub use exits::Label;
use statement::Try;

/// The `try` statements that are open at the builder's position, in one function.
///
/// A method that returns an error has emitted nothing. The [module](self) has an example.
#[derive(Debug)]
pub struct Scopes {
    throw: FuncRef,
    caught_tag: FuncRef,
    /// The type of a payload word.
    word: Type,
    /// Outermost first.
    open: Vec<Try>,
    clauses: ActiveClauses,
    /// Whether the function has been marked as having a `finally`.
    is_marked: bool,
    /// For the next exit that waits for a `finally`.
    next_number: u32,
    /// Values that the collector must find while they wait for a `finally`.
    references: EntitySet<Value>,
    payload_is_reference: [bool; 2],
}

/// A clause of a `try` statement. The first that matches an exception gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Clause {
    /// Catches this tag, or what the matcher accepts for it with a `context` of 0.
    Catch(ExceptionTag),
    /// Catches what the matcher accepts for this tag and `context`: a pointer-sized value that
    /// is defined before the statement and needs no stack map.
    CatchWithContext(ExceptionTag, Value),
    /// Catches everything, Rust panics included.
    CatchAll,
    /// Runs however control leaves the other parts. It comes last. In a function that has one, the
    /// tag `0xc1ea_0000` stands for it, and cannot be caught by number.
    Finally,
}

/// The exception that a `catch` received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caught {
    /// The tag that was thrown, an `i32`. With a matcher it may differ from the clause's.
    pub tag: Value,
    /// The two pointer-sized words.
    pub payload: [Value; 2],
}

/// A [`Scopes`] method was called where it makes no sense.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ScopeError {
    /// The builder has no current block, or that block has its terminator.
    #[error("the builder is not in a block that can take another instruction")]
    NoOpenBlock,
    /// A part was begun or ended outside any `try`.
    #[error("no `try` is open")]
    NoOpenTry,
    /// [`Clause::Finally`] has another clause after it.
    #[error("`finally` must be the last clause")]
    FinallyNotLast,
    /// The parts of a statement did not follow its clauses. Holds the method that was due.
    #[error("the clauses of this `try` call for `{0}` next")]
    OutOfOrder(&'static str),
    /// [`Scopes::rethrow`] was called outside any `catch`.
    #[error("there is nothing to rethrow outside a `catch`")]
    NothingCaught,
    /// The label was made in a part of a `try` that has ended.
    #[error("cannot jump to {0}, which is inside a part of a `try` that has ended")]
    LabelOutOfScope(Block),
    /// [`Scopes::finish`] was called with this many statements open.
    #[error("{0} `try` statements were never ended")]
    Unfinished(usize),
}

type Result<T = (), E = ScopeError> = std::result::Result<T, E>;

impl Scopes {
    /// Starts a function of `module`, and imports the two intrinsics into it.
    #[expect(
        clippy::result_large_err,
        reason = "it is the error of every `Module` method"
    )]
    pub fn new(
        module: &mut (impl Module + ?Sized),
        builder: &mut FunctionBuilder,
    ) -> ModuleResult<Self> {
        let word = module.target_config().pointer_type();
        let mut import = |name, params: &[Type], returns: &[Type]| -> ModuleResult<FuncRef> {
            let mut signature = module.make_signature();
            signature.params = params.iter().copied().map(AbiParam::new).collect();
            signature.returns = returns.iter().copied().map(AbiParam::new).collect();
            let id = module.declare_function(name, Linkage::Import, &signature)?;
            Ok(module.declare_func_in_func(id, builder.func))
        };
        Ok(Self::with_intrinsics(
            word,
            import(Intrinsic::Throw.name(), &[types::I32, word, word], &[])?,
            import(Intrinsic::CaughtTag.name(), &[], &[types::I32])?,
        ))
    }

    /// Starts a function that has imported `sjlj_throw` and `sjlj_caught_tag` itself: in another
    /// calling convention, or for a [`Compiler`](crate::Compiler) with no module.
    pub fn with_intrinsics(pointer_type: Type, throw: FuncRef, caught_tag: FuncRef) -> Self {
        Self {
            throw,
            caught_tag,
            word: pointer_type,
            open: Vec::new(),
            clauses: ActiveClauses::default(),
            is_marked: false,
            next_number: 0,
            references: EntitySet::new(),
            payload_is_reference: [false; 2],
        }
    }

    /// Says which payload words are references for a collector, in every exception that can reach
    /// this function. Stack maps then have them during a `catch` or a `finally`.
    pub fn payload_needs_stack_map(&mut self, words: [bool; 2]) {
        self.payload_is_reference = words;
    }

    /// Says that `value`, an argument of a later [`jump`](Self::jump) or
    /// [`return_`](Self::return_), is a reference for a collector. Stack maps then have it during
    /// each `finally` on the way.
    pub fn argument_needs_stack_map(&mut self, value: Value) {
        self.references.insert(value);
    }

    /// Checks that every statement has ended.
    pub fn finish(self) -> Result {
        match self.open.len() {
            0 => Ok(()),
            open => Err(ScopeError::Unfinished(open)),
        }
    }
}

/// The current block, if it can take another instruction.
fn open_block(builder: &FunctionBuilder) -> Result<Block> {
    let block = builder.current_block().ok_or(ScopeError::NoOpenBlock)?;
    match builder.func.layout.last_inst(block) {
        Some(last) if builder.func.dfg.insts[last].opcode().is_terminator() => {
            Err(ScopeError::NoOpenBlock)
        }
        _ => Ok(block),
    }
}

fn create_block_with(builder: &mut FunctionBuilder, params: &[Type]) -> Block {
    let block = builder.create_block();
    for &ty in params {
        builder.append_block_param(block, ty);
    }
    block
}

fn jump(builder: &mut FunctionBuilder, block: Block, args: &[Value]) {
    let args: Vec<_> = args.iter().copied().map(BlockArg::Value).collect();
    builder.ins().jump(block, &args);
}

/// Continues in `block`, which has all its predecessors, and returns the parameters it was given.
fn enter(builder: &mut FunctionBuilder, block: Block) -> Vec<Value> {
    let params = builder.block_params(block).to_vec();
    builder.seal_block(block);
    builder.switch_to_block(block);
    params
}
