//! `try`, `catch`, `finally` and cleanups for front ends that use a [`FunctionBuilder`].
//!
//! Keep one [`Scopes`] beside the builder and tell it where each part of a statement begins.
//! Emit calls, throws and early exits through it, and everything else as usual. At the end,
//! [`check_with`](Scopes::check_with) finds any that went past it.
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
//! # Owned values
//!
//! [`defer`] puts off the release of a value until control leaves its scope, by whatever way, and
//! [`cancel`] calls that off where the value is moved.
//!
//! ```
//! use cranelift_sjlj::builder::{ScopeError, Scopes};
//! use cranelift_sjlj::codegen::ir::FuncRef;
//! use cranelift_sjlj::frontend::FunctionBuilder;
//!
//! /// `{ let list = make(); fill(list); return list; }`
//! fn body(
//!     scopes: &mut Scopes,
//!     b: &mut FunctionBuilder,
//!     [make, fill, release]: [FuncRef; 3],
//! ) -> Result<(), ScopeError> {
//!     scopes.begin_scope(b)?;
//!     let list = scopes.call(b, make, &[])?[0];
//!     let owned = scopes.defer(b, move |scopes, b| scopes.call(b, release, &[list]).map(drop))?;
//!     scopes.call(b, fill, &[list])?;
//!     scopes.cancel(b, owned)?;
//!     scopes.return_(b, &[list])?;
//!     scopes.end_scope(b)
//! }
//! ```
//!
//! # Blocks and variables
//!
//! [`throw`], [`rethrow`], [`decline`], [`jump`], [`yield_`] and [`return_`] end the current block,
//! as Cranelift's own terminators do. A scope or a part of a `try` may stop in such a block or in
//! an open one. After [`end_try`] the builder is in a new block, which
//! [`FunctionBuilder::is_unreachable`] if no part can get there.
//! `Scopes` seals the blocks that it creates. The traps that it ends them with, after a throw or in
//! dead code, have the code `user1` and never run.
//!
//! A `Variable` read in a handler has the value that it had at the call that threw.
//!
//! [`defer`]: Scopes::defer
//! [`cancel`]: Scopes::cancel
//! [`decline`]: Scopes::decline
//! [`yield_`]: Scopes::yield_
//! [`throw`]: Scopes::throw
//! [`rethrow`]: Scopes::rethrow
//! [`jump`]: Scopes::jump
//! [`return_`]: Scopes::return_
//! [`end_try`]: Scopes::end_try

mod audit;
mod calls;
mod checked;
mod clauses;
mod cleanups;
mod dues;
mod exits;
mod finally;
mod ladder;
mod landings;
mod levels;
mod ownership;
mod pending;
mod statement;
mod yields;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{
    AbiParam, Block, BlockArg, ExceptionTag, FuncRef, Inst, InstBuilder, Type, Value, types,
};
use cranelift_frontend::FunctionBuilder;
use cranelift_module::{Linkage, Module, ModuleResult};

use crate::facts::Intrinsic;
use crate::ir::NEVER_REACHED;
use audit::Audit;
use checked::NO_OPEN_BLOCK;
pub use checked::{CheckError, Checks, Fault, Sign};
use clauses::ActiveClauses;
pub use cleanups::Cleanup;
use cleanups::{Event, ScopeId, Stored};
pub use exits::Label;
use levels::{Kind, Level};
use ownership::Tunnels;
use pending::Displace;
pub use pending::Leaving;

/// The scopes and `try` statements that are open at the builder's position, in one function.
///
/// A method that returns an error has emitted nothing, unless the error is from a closure that
/// it called. The [module](self) has examples.
#[derive(Debug)]
pub struct Scopes {
    throw: FuncRef,
    /// Without a module, it is imported on first use.
    rethrow: Option<FuncRef>,
    caught_tag: FuncRef,
    /// The type of a payload word.
    word: Type,
    /// Outermost first.
    open: Vec<Level>,
    clauses: ActiveClauses,
    /// Whether the function has been marked as having a `finally`.
    is_marked: bool,
    /// The same for a [`Clause::CatchNative`].
    is_marked_native: bool,
    /// For the next exit that waits for a `finally`.
    next_number: u32,
    next_scope: ScopeId,
    /// For the cleanups of the open scopes, oldest first.
    events: Vec<Event>,
    tunnels: Tunnels,
    on_displaced: Option<Stored<Displace>>,
    audit: Audit,
    /// Values that the collector must find while they wait for a cleanup or a `finally`.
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
    /// Catches everything, Rust panics and foreign exceptions included. Their payload is none of
    /// your objects, so most languages want [`CatchNative`](Self::CatchNative).
    CatchAll,
    /// Runs however control leaves the other parts. It comes last. In a function that has one, or
    /// has a cleanup, the tag `0xc1ea_0000` stands for it, and cannot be caught by number.
    Finally,
    /// Catches every exception of the language, and lets panics and foreign exceptions pass. In a
    /// function that has one, the tag `0xc1ea_0001` stands for it.
    CatchNative,
}

/// The exception that a `catch` received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caught {
    /// The tag that was thrown, an `i32`. With a matcher it may differ from the clause's.
    pub tag: Value,
    /// The two pointer-sized words.
    pub payload: [Value; 2],
}

impl Caught {
    fn types(word: Type) -> [Type; 3] {
        [types::I32, word, word]
    }

    /// The arguments of a throw.
    fn values(self) -> [Value; 3] {
        [self.tag, self.payload[0], self.payload[1]]
    }

    fn of(values: &[Value]) -> Self {
        Self {
            tag: values[0],
            payload: [values[1], values[2]],
        }
    }
}

/// A [`Scopes`] method was called where it makes no sense.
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
    /// [`Clause::Finally`] has another clause after it.
    #[error("`finally` must be the last clause")]
    FinallyNotLast,
    /// The parts of a statement did not follow its clauses, or a scope in one is still open. Holds
    /// the method that was due.
    #[error("`{0}` must come next in this `try`")]
    OutOfOrder(&'static str),
    /// [`Scopes::rethrow`] or [`Scopes::decline`] was called outside any `catch`.
    #[error("there is nothing to rethrow outside a `catch`")]
    NothingCaught,
    /// The label was made in a scope or a part of a `try` that has ended.
    #[error("cannot jump to {0}, which is inside a scope or a part of a `try` that has ended")]
    LabelOutOfScope(Block),
    /// [`Scopes::finish`] was called, or a closure returned, with this many scopes and statements
    /// open.
    #[error("{0} scopes or `try` statements were never ended")]
    Unfinished(usize),
    /// A method that needs a scope was called outside any. The code of a cleanup begins in none.
    #[error("no scope is open; call `begin_scope` first")]
    NoOpenScope,
    /// [`Scopes::cancel`] was called after the end of the cleanup's scope.
    #[error("cannot cancel a cleanup whose scope has ended")]
    CleanupOutOfScope(Cleanup),
    /// Some path cancels this cleanup twice: its value is moved in a loop, or moved again.
    #[error("a cleanup is cancelled where it may have been cancelled already")]
    CancelledTwice(Cleanup),
    /// This cleanup is deferred in a branch or in the body of a loop, and is still due after it.
    #[error("a cleanup outlasts the branch or loop body that defers it, which must be a scope")]
    NeedsScope(Cleanup),
    /// The code of a cleanup tried to jump out, return, decline, or cancel a cleanup outside it.
    #[error("the code of a cleanup can affect what is outside it only by throwing")]
    LeavesCleanup,
    /// [`Scopes::match_pending`] was called outside any `finally`.
    #[error("nothing is pending outside a `finally`")]
    NothingPending,
    /// Two ways to the end of a scope or a `try` have values of different types, or one has none.
    #[error("every way to the end of a scope or a `try` must yield the same types")]
    YieldMismatch,
    /// This call, return or branch would skip a handler or a cleanup, because it did not go through
    /// `Scopes`, was emitted before the cleanup, or goes to a [label](Scopes::label) that was made too
    /// late. `func.dfg.display_inst` shows it.
    #[error(
        "{0} skips a handler or a cleanup; emit it with `Scopes::call`, `jump` or `return_`, or \
         declare that its callee cannot throw"
    )]
    Bypassed(Inst),
    /// This way out of a scope is reached only by a branch into the middle of the scope. It traps.
    #[error("{0} is reached without passing the beginning of its scope")]
    EnteredSideways(Block),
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

type Result<T = (), E = ScopeError> = std::result::Result<T, E>;

impl Scopes {
    /// Starts a function of `module`, and imports the intrinsics into it.
    ///
    /// A plain `JITModule` or `ObjectModule` lowers nothing: the function catches nothing there, and
    /// `sjlj_caught_tag` stays undefined.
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
        let throw = import(Intrinsic::Throw.name(), &Caught::types(word), &[])?;
        let caught_tag = import(Intrinsic::CaughtTag.name(), &[], &[types::I32])?;
        let rethrow = import(Intrinsic::Rethrow.name(), &Caught::types(word), &[])?;
        Ok(Self {
            rethrow: Some(rethrow),
            ..Self::with_intrinsics(word, throw, caught_tag)
        })
    }

    /// Starts a function that has imported `sjlj_throw` and `sjlj_caught_tag` itself: in another
    /// calling convention, or for a [`Compiler`](crate::Compiler) with no module. It rethrows with
    /// `%sjlj_rethrow`, which needs no declaration.
    pub fn with_intrinsics(pointer_type: Type, throw: FuncRef, caught_tag: FuncRef) -> Self {
        Self {
            throw,
            rethrow: None,
            caught_tag,
            word: pointer_type,
            open: Vec::new(),
            clauses: ActiveClauses::default(),
            is_marked: false,
            is_marked_native: false,
            next_number: 0,
            next_scope: 0,
            events: Vec::new(),
            tunnels: Tunnels::default(),
            on_displaced: None,
            audit: Audit::default(),
            references: EntitySet::new(),
            payload_is_reference: [false; 2],
        }
    }

    /// Says which payload words are references for a collector, in every exception that can reach
    /// this function. Stack maps then have them during a `catch`, a `finally` or a cleanup.
    pub fn payload_needs_stack_map(&mut self, words: [bool; 2]) {
        self.payload_is_reference = words;
    }

    /// Says that `value`, an argument of a later [`jump`](Self::jump), [`yield_`](Self::yield_) or
    /// [`return_`](Self::return_), is a reference for a collector. Stack maps then have it during
    /// each cleanup and `finally` on the way.
    pub fn argument_needs_stack_map(&mut self, value: Value) {
        self.references.insert(value);
    }

    /// Checks that every scope and statement has ended. It does not see the function, so call
    /// [`check_with`](Self::check_with) first to find what skips a handler.
    pub fn finish(self) -> Result {
        match self.unfinished_from(0) {
            0 => Ok(()),
            open => Err(ScopeError::Unfinished(open)),
        }
    }

    /// How many scopes and statements are open, beyond the outermost `depth` levels.
    fn unfinished_from(&self, depth: usize) -> usize {
        // A statement is counted by its current part.
        let levels = self.open.iter().skip(depth);
        (levels.filter(|level| matches!(level.kind, Kind::Scope(_)))).count()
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

/// Whether control can run off the end of the current block. If not, it is not left unfinished.
fn reaches_end(builder: &mut FunctionBuilder) -> bool {
    if open_block(builder).is_err() {
        return false;
    }
    let is_dead = builder.is_unreachable();
    if is_dead {
        builder.ins().trap(NEVER_REACHED);
    }
    !is_dead
}

fn types_of(builder: &FunctionBuilder, values: &[Value]) -> Vec<Type> {
    let dfg = &builder.func.dfg;
    values.iter().map(|&value| dfg.value_type(value)).collect()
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
