//! The `Module` that lowers what it is given.
//!
//! It compiles each function itself and hands the inner module only bytes, so no definition can
//! get past the lowering, or meet the optimiser after it.

mod any;
mod backtraces;
mod doubts;
mod forward;
mod inner;
mod install;
#[cfg(feature = "jit")]
mod jit;
mod nothrow;
#[cfg(feature = "object")]
mod object;
mod snapshot;

pub use any::AnyModule;
#[cfg(feature = "object")]
pub use object::runtime_object;
pub use snapshot::CompilerSnapshot;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::mem::take;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{ExceptionTag, UserExternalName};
use cranelift_codegen::{Context, FxHashMap};
use cranelift_module::{DataId, FuncId, FuncOrDataId, Module, ModuleError, ModuleResult};

use crate::analysis::cannot_throw;
use crate::compiled::{Assumptions, Compiled};
use crate::compiler::{Compiler, Identity};
use crate::cranelift::{describe, name_of};
use crate::error::Error;
use crate::facts::{Doubt, Escapes, Symbol};
use crate::generator_frame::GeneratorFrame;
use crate::report::Stats;
use crate::tag::{TagKind, named_tag};
use crate::unwind::Unwinding;
use inner::Inner;

/// A [`Module`] in which `try_call` works. Make one with `SjljModule::jit` or `SjljModule::object`,
/// and use it as you would the module inside.
///
/// After `define_function`, `ctx.compiled_code()` has the function's stack maps, traps and source
/// locations as usual, and `ctx.func` is spent. After an error the module is as it was before.
///
/// Names that start with `sjlj_` are reserved. Those that are in use are refused, except as imports
/// of the runtime's symbols.
pub struct SjljModule<M> {
    inner: Inner<M>,
    compiler: Compiler,
    stats: Stats,
    defined: EntitySet<FuncId>,
    defined_data: EntitySet<DataId>,
    /// Everything that a definition refers to.
    referenced: BTreeSet<FuncOrDataId>,
    promised: EntitySet<FuncId>,
    /// Functions that were found, not promised, not to throw.
    inferred: EntitySet<FuncId>,
    /// Definitions that throw only if their callees do.
    undecided: FxHashMap<FuncId, Escapes>,
    doubts: Vec<(FuncId, Doubt)>,
    /// Functions that may be defined by their bytes.
    without_handlers: EntitySet<FuncId>,
    bodies: FxHashMap<FuncId, FuncId>,
    frames: FxHashMap<FuncId, GeneratorFrame>,
    tag_names: BTreeMap<ExceptionTag, String>,
    /// In a JIT, only of the parts that are not linked yet.
    unwinding: BTreeMap<FuncId, Unwinding>,
    #[cfg(feature = "jit")]
    unwind_tables: cranelift_sjlj_runtime::jit::UnwindTables,
    recorded: backtraces::Recorded,
    #[cfg(feature = "object")]
    tls_accesses: Vec<object::format::TlsAccess>,
}

impl<M> fmt::Debug for SjljModule<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SjljModule")
            .field("compiler", &self.compiler)
            .field("stats", &self.stats)
            .finish_non_exhaustive()
    }
}

fn user_name(id: FuncId) -> UserExternalName {
    name_of(FuncOrDataId::Func(id))
}

impl<M: Module> SjljModule<M> {
    #[cfg(any(feature = "jit", feature = "object"))]
    fn wrap(inner: Inner<M>, compiler: Compiler) -> Self {
        Self {
            inner,
            compiler,
            stats: Stats::default(),
            defined: EntitySet::new(),
            defined_data: EntitySet::new(),
            referenced: Default::default(),
            promised: EntitySet::new(),
            inferred: EntitySet::new(),
            undecided: FxHashMap::default(),
            doubts: Vec::new(),
            without_handlers: EntitySet::new(),
            bodies: FxHashMap::default(),
            frames: FxHashMap::default(),
            tag_names: BTreeMap::new(),
            unwinding: BTreeMap::new(),
            #[cfg(feature = "jit")]
            unwind_tables: Default::default(),
            recorded: Default::default(),
            #[cfg(feature = "object")]
            tls_accesses: Vec::new(),
        }
    }

    /// What the lowering has done, over all the functions defined so far.
    pub fn stats(&self) -> Stats {
        self.stats
    }

    /// [`named_tag`], checked against the other names that this module has seen. ELF objects also
    /// record the name, so that the linker reports a collision between objects.
    pub fn tag(&mut self, name: &str) -> Result<ExceptionTag, Error> {
        let tag = named_tag(name);
        match self.tag_names.entry(tag).or_insert_with(|| name.to_owned()) {
            known if known == name => Ok(tag),
            other => Err(Error::TagCollision(other.clone(), name.to_owned())),
        }
    }

    /// Gives a tag a meaning in the functions defined from now on.
    pub fn describe_tag(&mut self, tag: ExceptionTag, kind: TagKind) {
        self.compiler.describe_tag(tag, kind);
    }

    /// Gives a function, before it is defined, a personality routine of your own. The other models
    /// ignore it.
    pub fn set_personality(&mut self, function: FuncId, routine: &str) {
        for symbol in self.symbols(function) {
            self.compiler.set_personality(symbol, routine);
        }
    }

    /// The compiler, to share with other threads. It knows the declarations made so far. Name each
    /// function `UserFuncName::user(0, id.as_u32())`, and bring the result to
    /// [`define_compiled`](Self::define_compiled).
    pub fn compiler(&self) -> &Compiler {
        &self.compiler
    }

    /// Defines a function that this module's [`compiler`](Self::compiler), or a
    /// [snapshot](Self::compiler_snapshot) of it, has compiled.
    pub fn define_compiled(
        &mut self,
        function: FuncId,
        mut compiled: Compiled,
    ) -> ModuleResult<()> {
        let identity = self.definable(function)?;
        self.check_assumptions(&identity, &compiled.assumptions)?;
        let (facts, own) = (&self.compiler.facts, &identity.final_symbols);
        let cannot_throw =
            self.is_final(function) && cannot_throw(&compiled.assumptions.escapes, facts, own);
        if self.inferred.contains(function) && !cannot_throw {
            let reason = "it can throw, unlike the body that was given to infer_nothrow";
            return Err(Error::symbol(&identity.name, reason).into());
        }
        self.check_doubts(function, &compiled.assumptions.doubts)?;
        let (
            stats,
            Assumptions {
                doubts, escapes, ..
            },
        ) = (compiled.stats, &mut compiled.assumptions);
        let (doubts, escapes) = (take(doubts), take(escapes));
        let frame = compiled.frame.take();
        self.install(function, compiled)?;
        self.frames.extend(frame.map(|frame| (function, frame)));
        self.stats += stats;
        if cannot_throw {
            self.infer(function);
        } else if !escapes.is_certain() && self.is_final(function) {
            self.undecided.insert(function, escapes);
        }
        (self.doubts).extend(doubts.into_iter().map(|doubt| (function, doubt)));
        Ok(())
    }

    /// Promises that the machine code which you will give to `define_function_bytes` has no `try_call`.
    ///
    /// Such code is not lowered, so a handler in it would never run, and nothing in it shows whether it has
    /// one. It may throw, and exceptions may pass through it.
    pub fn assume_no_handlers(&mut self, function: FuncId) {
        self.without_handlers.insert(function);
    }

    /// The function whose code `ctx.compiled_code()` described when `function` was defined. That is
    /// `function` itself, unless it is behind a wrapper. That is so if it has both a try and an implicit
    /// return area, or if it polls and has a frame of over 4 KiB.
    pub fn body_of(&self, function: FuncId) -> FuncId {
        self.bodies.get(&function).copied().unwrap_or(function)
    }

    /// What a generator needs of its frame. `None` unless the function is defined and has a suspension.
    pub fn frame_of(&self, function: FuncId) -> Option<&GeneratorFrame> {
        self.frames.get(&function)
    }

    fn compile_and_define(
        &mut self,
        function: FuncId,
        ctx: &mut Context,
        control: &mut ControlPlane,
    ) -> ModuleResult<()> {
        let identity = self.definable(function)?;
        let compiled = self.compiler.compile_as(&identity, ctx, control)?;
        self.define_compiled(function, compiled)
    }

    fn definable(&self, function: FuncId) -> ModuleResult<Identity> {
        let declaration = self.declarations().get_function_decl(function);
        let name = declaration.linkage_name(function).into_owned();
        if !declaration.linkage.is_definable() {
            Err(ModuleError::InvalidImportDefinition(name))
        } else if self.defined.contains(function) {
            Err(ModuleError::DuplicateDefinition(name))
        } else {
            Ok(Identity {
                name,
                symbol: Symbol::User(user_name(function)),
                final_symbols: self
                    .symbols(function)
                    .filter(|_| self.is_final(function))
                    .collect(),
            })
        }
    }

    /// The ways in which IR can refer to a function.
    fn symbols(&self, function: FuncId) -> impl Iterator<Item = Symbol> + use<M> {
        let name = self.declarations().get_function_decl(function).name.clone();
        [Symbol::User(user_name(function))]
            .into_iter()
            .chain(name.map(Symbol::Named))
    }

    /// The name of something that is declared, and whether this module has to define it but has not.
    fn describe_symbol(&self, id: FuncOrDataId) -> (String, bool) {
        let (name, linkage) = describe(self.declarations(), id);
        let is_defined = match id {
            FuncOrDataId::Func(id) => self.defined.contains(id),
            FuncOrDataId::Data(id) => self.defined_data.contains(id),
        };
        (name, linkage.requires_definition() && !is_defined)
    }
}
