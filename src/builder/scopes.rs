//! [`Scopes`]: its state, and its stack of what is open. Each part of a `try` is a scope, just above its
//! statement.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;

use cranelift_codegen::FxHashMap;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{AbiParam, Block, FuncRef, StackSlot, Type, Value, types};
use cranelift_frontend::{FunctionBuilder, Variable};
use cranelift_module::{Linkage, Module, ModuleResult};

use super::audit::{Audit, Protection};
use super::budget::Budget;
use super::clauses::ActiveClauses;
use super::error::{Result, ScopeError};
use super::events::{Cleanup, Events, ScopeId};
use super::finally::FinallyPaths;
use super::landings::Landing;
use super::leaving::{Caught, Exit, Leaving};
use super::parts::{After, Step, Try};
use super::states::StateTable;
use super::summary::Summary;
use crate::facts::Intrinsic;

/// The scopes and `try` statements that are open at the builder's position, in one function.
///
/// A method that returns an error has emitted nothing, unless the error is from a closure that
/// it called. The [module](super) has examples.
#[derive(Debug)]
pub struct Scopes {
    pub(super) throw: FuncRef,
    /// Without a module, it is imported on first use.
    pub(super) rethrow: Option<FuncRef>,
    pub(super) suspend: Option<FuncRef>,
    pub(super) caught_tag: FuncRef,
    /// The type of a payload word.
    pub(super) word: Type,
    /// Outermost first.
    pub(super) open: Vec<Level>,
    pub(super) clauses: ActiveClauses,
    /// The mark that says that the function has a `finally` or a cleanup, once it has.
    pub(super) finally_mark: Option<StackSlot>,
    /// The same for a clause that catches every native exception.
    pub(super) native_mark: Option<StackSlot>,
    /// For the next exit that waits for a `finally`.
    pub(super) next_number: u32,
    pub(super) next_scope: ScopeId,
    pub(super) events: Events,
    pub(super) states: StateTable,
    /// For the scopes that have ended, by their first blocks.
    pub(super) summaries: FxHashMap<Block, Summary>,
    pub(super) budget: Budget,
    pub(super) finally_paths: FinallyPaths,
    pub(super) on_displaced: Option<Stored<Displace>>,
    /// By the scope and the number of each owner's cleanup, oldest first.
    pub(super) owners: FxHashMap<(ScopeId, usize), Vec<OwnedVariable>>,
    pub(super) variables: SecondaryMap<Variable, Option<OwnedVariable>>,
    pub(super) audit: Audit,
    /// By a label's depth and block, the unsealed block through which waiting jumps reach it.
    pub(super) forwarders: BTreeMap<(usize, Block), Block>,
    /// Values that the collector must find while they wait for a cleanup or a `finally`.
    pub(super) references: EntitySet<Value>,
    pub(super) payload_is_reference: [bool; 2],
}

#[derive(Debug)]
pub(super) struct Level {
    pub(super) kind: Kind,
    /// It cannot change while this level is open.
    outside: Innermost,
}

#[derive(Debug)]
pub(super) enum Kind {
    Try(Try),
    Scope(Scope),
}

/// The index of the innermost level of each sort, so that nothing searches the stack.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Innermost {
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
    /// How many of those there are.
    pub(super) nested_cleanups: usize,
}

/// A closure of the front end's. `Scopes` only calls it, so a panic leaves nothing half changed.
pub(super) struct Stored<F: ?Sized>(pub(super) AssertUnwindSafe<Rc<F>>);

pub(super) type Emit = dyn Fn(&mut Scopes, &mut FunctionBuilder) -> Result;

pub(super) type Displace = dyn Fn(&mut Scopes, &mut FunctionBuilder, &Leaving, &Leaving) -> Result;

pub(super) type Release = dyn Fn(&mut Scopes, &mut FunctionBuilder, Value) -> Result;

#[derive(Clone, Debug)]
pub(super) struct OwnedVariable {
    pub(super) owner: Cleanup,
    pub(super) variable: Variable,
    pub(super) is_due: Variable,
    pub(super) release: Stored<Release>,
}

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
    /// The number of its first cleanup.
    pub(super) first_number: usize,
    pub(super) cleanups: Vec<Action>,
    /// Exits that wait for the cleanups, each in an empty block that takes its values.
    pub(super) exits: Vec<(Block, Exit)>,
    pub(super) landings: Vec<Landing>,
    /// Whether its cleanups are being emitted.
    pub(super) is_ending: bool,
}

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
            suspend: None,
            caught_tag,
            word: pointer_type,
            open: Vec::new(),
            clauses: ActiveClauses::default(),
            finally_mark: None,
            native_mark: None,
            next_number: 0,
            next_scope: 0,
            events: Events::default(),
            states: StateTable::new(),
            summaries: FxHashMap::default(),
            budget: Budget::default(),
            finally_paths: FinallyPaths::default(),
            on_displaced: None,
            owners: FxHashMap::default(),
            variables: SecondaryMap::new(),
            audit: Audit::new(pointer_type),
            forwarders: BTreeMap::new(),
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
    /// each cleanup and `finally` on the way. A function that forgets this is refused.
    pub fn argument_needs_stack_map(&mut self, value: Value) {
        self.references.insert(value);
    }

    /// Checks that every scope and statement has ended. Whatever skips a handler or a cleanup is refused
    /// later, by the module.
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

impl Scopes {
    /// What the builder's position is inside.
    pub(super) fn innermost(&self) -> Innermost {
        let Some(Level { kind, outside }) = self.open.last() else {
            return Innermost::default();
        };
        let this_if = |holds: bool| holds.then_some(self.open.len() - 1);
        match kind {
            Kind::Try(statement) => Innermost {
                statement: this_if(true),
                catch: this_if(statement.is_in_catch()).or(outside.catch),
                finally_ahead: this_if(statement.finally.is_some()).or(outside.finally_ahead),
                in_finally: this_if(statement.resumption().is_some()).or(outside.in_finally),
                ..*outside
            },
            Kind::Scope(scope) => Innermost {
                cleanups: this_if(!scope.cleanups.is_empty()).or(outside.cleanups),
                in_cleanup: this_if(scope.is_ending).or(outside.in_cleanup),
                nested_cleanups: outside.nested_cleanups + usize::from(scope.is_ending),
                ..*outside
            },
        }
    }

    pub(super) fn push(&mut self, kind: Kind) {
        let outside = self.innermost();
        self.open.push(Level { kind, outside });
    }

    /// The level at an index that [`Innermost`] gives for a statement.
    pub(super) fn statement_at(&mut self, index: usize) -> &mut Try {
        match &mut self.open[index].kind {
            Kind::Try(statement) => statement,
            Kind::Scope(_) => unreachable!("level {index} is a scope"),
        }
    }

    /// The level at an index that [`Innermost`] gives for a scope.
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

    pub(super) fn innermost_scope(&self) -> Result<&Scope> {
        let scope = self.scope_within(self.open.len());
        (scope.filter(|scope| !scope.is_ending)).ok_or(ScopeError::NoOpenScope)
    }

    /// The level of the statement whose part is the innermost scope, and what comes next in it.
    pub(super) fn innermost_try(&mut self) -> Result<(usize, Step)> {
        let innermost = self.innermost();
        let level = (innermost.statement)
            .filter(|&level| Some(level) > innermost.in_cleanup)
            .ok_or(ScopeError::NoOpenTry)?;
        if level + 2 != self.open.len() {
            return Err(ScopeError::OutOfOrder("end_scope"));
        }
        Ok((level, self.statement_at(level).next_step()))
    }

    /// Refuses the code of a cleanup a way to leave all but `depth` levels, or to change the next.
    pub(super) fn may_reach(&self, depth: usize) -> Result {
        match self.innermost().in_cleanup {
            Some(scope) if depth <= scope => Err(ScopeError::LeavesCleanup),
            _ => Ok(()),
        }
    }

    /// To be called when a `try` or a cleanup may have begun or ceased to apply.
    pub(super) fn note_protection(&mut self, builder: &mut FunctionBuilder) {
        let innermost = self.innermost();
        let protection = match innermost.statement {
            _ if innermost.cleanups.or(innermost.finally_ahead).is_some() => Protection::Cleanups,
            Some(_) if self.clauses.len() > 0 => Protection::Handlers,
            Some(_) => Protection::Statement,
            None => Protection::None,
        };
        (self.audit).set_protection(builder.func, protection, self.caught_tag);
    }

    /// Runs a closure of the front end's, which must end all that it begins.
    pub(super) fn emit_balanced<E: From<ScopeError>>(
        &mut self,
        emit: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        let depth = self.open.len();
        emit(self)?;
        match self.unfinished_from(depth) {
            0 => Ok(()),
            open => Err(ScopeError::Unfinished(open).into()),
        }
    }
}

impl<F: ?Sized> Clone for Stored<F> {
    fn clone(&self) -> Self {
        Self(AssertUnwindSafe(Rc::clone(&self.0)))
    }
}

impl<F: ?Sized> fmt::Debug for Stored<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<closure>")
    }
}
