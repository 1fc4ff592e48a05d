//! The public way to compile a function: what a front end has said so far, and the errors that it gets.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{ExceptionTag, Function, UserExternalName};
use cranelift_codegen::isa::TargetIsa;
use cranelift_sjlj_runtime::jit::Reservation;

use crate::assemble::{Assembler, Companions, Handlers};
use crate::compiled::{Assumptions, Compiled, Import, ImportKind, Part, PartKind};
use crate::config::Config;
use crate::error::{Error, Fault, contain_panic};
use crate::facts::{Basis, Facts, Intrinsic, Symbol};
use crate::ir::{Additions, Frame};
use crate::model::{self, Model, Tables};
use crate::pipeline::{self, Job, Lowered};
use crate::plan::{Environment, Placement, Plan};
use crate::report::{Listing, Report, Stats};
use crate::tag::TagKind;

/// Compiles functions one at a time, with no `Module`. Any number of threads may share one.
///
/// ```
/// use cranelift_sjlj::codegen::{Context, settings};
/// use cranelift_sjlj::{Compiler, Config};
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let isa = cranelift_native::builder()?.finish(settings::Flags::new(settings::builder()))?;
/// let compiler = Compiler::new(&*isa, Config::default())?;
///
/// let func = cranelift_reader::parse_functions(
///     "function %guard() -> i64 {
///          sig0 = () -> i64
///          fn0 = %risky sig0
///      block0:
///          try_call fn0(), sig0, block1(ret0), [default: block1(exn0)]
///      block1(v0: i64):
///          return v0
///      }",
/// )?
/// .remove(0);
/// println!("{}", compiler.describe(&func)?.ir);
///
/// let compiled = compiler.compile(&mut Context::for_function(func))?;
/// assert_eq!(compiled.stats.contexts, 1);
/// assert!(compiled.imports.iter().any(|import| import.name == "risky"));
/// # Ok(())
/// # }
/// ```
pub struct Compiler {
    pub(crate) plan: Arc<Plan>,
    pub(crate) facts: Facts,
    /// What the plan was made from. The phases never see it.
    pub(crate) config: Config,
    model: &'static dyn Model,
    /// Tells this compiler's output from another's.
    pub(crate) id: u64,
    /// Its code, if that is loaded into this process.
    pub(crate) reservation: Arc<Reservation>,
}

/// Which function is being compiled.
pub(crate) struct Identity {
    /// For messages.
    pub(crate) name: String,
    pub(crate) symbol: Symbol,
    /// The names by which a call is sure to reach this very definition.
    pub(crate) final_symbols: Vec<Symbol>,
}

impl Identity {
    fn of(func: &Function) -> Self {
        Self {
            name: func.name.to_string(),
            symbol: Symbol::of_function(func),
            final_symbols: Vec::new(),
        }
    }
}

impl Compiler {
    /// A compiler for the target and flags of `isa`.
    pub fn new(isa: &dyn TargetIsa, config: Config) -> Result<Self, Error> {
        Self::placing(isa, config, Placement::Linked)
    }

    pub(crate) fn placing(
        isa: &dyn TargetIsa,
        config: Config,
        placement: Placement,
    ) -> Result<Self, Error> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let model = model::select(config.model);
        let plan = Plan::new(isa, &config, model.rules(), placement)?;
        Ok(Self {
            reservation: Arc::new(Reservation::new(model.rules().code(&config), plan.frames())),
            plan: Arc::new(plan),
            facts: Facts::default(),
            config,
            model,
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
        })
    }

    /// Says which of the front end's names is an intrinsic. A `%name` needs no declaration.
    ///
    /// Declare each one that the module has. `Scopes::new` imports `sjlj_throw`, `sjlj_rethrow` and
    /// `sjlj_caught_tag`.
    pub fn declare_intrinsic(&mut self, name: UserExternalName, intrinsic: Intrinsic) {
        self.facts.declare_intrinsic(name, intrinsic);
    }

    /// Promises that a function never throws or unwinds, so calls to it need no handlers. If it does,
    /// the behaviour is undefined.
    pub fn assume_nothrow(&mut self, function: impl Into<Symbol>) {
        self.facts.nothrow.insert(function.into(), Basis::Promised);
    }

    /// Gives a tag a meaning in the functions compiled from now on.
    pub fn describe_tag(&mut self, tag: ExceptionTag, kind: TagKind) {
        self.facts.tags.insert(tag, kind);
    }

    /// Gives the function whose `Function::name` is `function` a personality routine of your own.
    /// The other models ignore it.
    pub fn set_personality(&mut self, function: impl Into<Symbol>, routine: impl Into<String>) {
        self.facts
            .personalities
            .insert(function.into(), routine.into());
    }

    /// Optimises, lowers, checks and compiles `ctx.func`. Afterwards `ctx.compiled_code()` has its
    /// stack maps, traps and source locations, and `ctx.func` is spent: do not compile it again.
    ///
    /// Input that is refused is left as it was, unless it is Cranelift's back end that refuses.
    pub fn compile(&self, ctx: &mut Context) -> Result<Compiled, Error> {
        self.compile_as(&Identity::of(&ctx.func), ctx, &mut ControlPlane::default())
    }

    /// Says that no code which was loaded with [`Import::runtime_address`] can run any more.
    ///
    /// Until then abort-model code makes every throw in the process abort, and keeps code of the
    /// other models out, as that keeps it out.
    pub fn code_is_unloaded(&mut self) {
        self.reservation.release();
    }

    /// Shows what [`compile`](Self::compile) would make of a function, and why.
    pub fn describe(&self, func: &Function) -> Result<Listing, Error> {
        let identity = Identity::of(func);
        let mut ctx = Context::for_function(func.clone());
        let mut report = Report::new(&identity.name, true);
        let lowered = self.lower_and_check(&identity, &mut ctx, &mut report)?;
        let Additions {
            wrapper, thunks, ..
        } = &lowered.additions;
        let functions = [&ctx.func].into_iter().chain(wrapper).chain(thunks);
        Ok(Listing {
            ir: Vec::from_iter(functions.map(|func| func.display().to_string())).join("\n"),
            tables: lowered
                .tables
                .map(|tables| tables.to_string())
                .unwrap_or_default(),
            explanation: report.notes.unwrap_or_default(),
            stats: report.stats,
        })
    }

    /// [`compile`](Self::compile) without the back end, so that the benchmarks can measure the rest.
    #[doc(hidden)]
    pub fn lower_only(&self, ctx: &mut Context) -> Result<Stats, Error> {
        let identity = Identity::of(&ctx.func);
        let mut report = Report::new(&identity.name, false);
        self.lower_and_check(&identity, ctx, &mut report)?;
        Ok(report.stats)
    }

    /// The code of a lowered function that Cranelift alone has compiled, with its landing. The tests damage such
    /// functions first.
    #[doc(hidden)]
    pub fn code_with_landing(&self, ctx: &Context) -> Option<Vec<u8>> {
        let mut part = Part::new(PartKind::Code, ctx.compiled_code()?.code_buffer().to_vec());
        if let Some(context) = Frame::find(&ctx.func) {
            let handlers = Handlers {
                context,
                passage: None,
                protected_calls: None,
                returns: Default::default(),
            };
            self.assembler()
                .append_landing(ctx, &handlers, &mut part)
                .ok()?;
        }
        Some(part.bytes)
    }

    /// A copy, whose output counts as this compiler's.
    pub(crate) fn snapshot(&self) -> Self {
        Self {
            plan: Arc::clone(&self.plan),
            facts: self.facts.clone(),
            config: self.config.clone(),
            reservation: Arc::clone(&self.reservation),
            ..*self
        }
    }

    pub(crate) fn env(&self) -> Environment<'_> {
        Environment::new(&self.plan, &self.facts)
    }

    pub(crate) fn assembler(&self) -> Assembler<'_> {
        Assembler {
            isa: &*self.plan.isas.companions,
            shared_code: &self.plan.shared_code,
            patches: self.plan.patches,
            wants_unwind_info: self.plan.wants_unwind_info,
            has_backtraces: self.plan.has_backtraces,
            walks: self.plan.walks(),
            reservation: &self.reservation,
        }
    }

    pub(crate) fn compile_as(
        &self,
        identity: &Identity,
        ctx: &mut Context,
        control: &mut ControlPlane,
    ) -> Result<Compiled, Error> {
        self.guard(identity, || {
            let mut report = Report::new(&identity.name, false);
            let mut lowered = pipeline::lower(self.job(identity), ctx, control, &mut report)?;
            let returns = pipeline::compile(&mut lowered, ctx, control, &report)?;

            let companions = Companions {
                wrapper: lowered.additions.wrapper,
                thunks: lowered.additions.thunks,
                tables: lowered.tables.as_ref().map(Tables::encode),
                handlers: (Frame::find(&ctx.func).filter(|_| report.stats.contexts > 0)).map(
                    |context| Handlers {
                        context,
                        passage: lowered.additions.passage,
                        protected_calls: lowered.additions.protected_calls,
                        returns,
                    },
                ),
            };
            let (parts, body, mut imports) = self.assembler().assemble(ctx, companions)?;
            // Such code may refer to nothing, yet the runtime must learn that it is loaded.
            if self.plan.rules.catching.is_none() && report.stats.calls_replaced > 0 {
                let marker = self.plan.rules.runtime_marker.into();
                imports.push(Import::new(marker, ImportKind::Data, &self.reservation));
            }
            Ok(Compiled {
                parts,
                body,
                imports,
                stats: report.stats,
                frame: lowered.additions.generator,
                assumptions: Assumptions {
                    compiler: self.id,
                    escapes: lowered.escapes,
                    premises: lowered.premises,
                    doubts: lowered.doubts,
                    personality: self.personality_of(identity).map(String::from),
                },
            })
        })
    }

    fn lower_and_check<'a>(
        &'a self,
        identity: &'a Identity,
        ctx: &mut Context,
        report: &mut Report<'_>,
    ) -> Result<Lowered<'a>, Error> {
        self.guard(identity, || {
            let control = &mut ControlPlane::default();
            let lowered = pipeline::lower(self.job(identity), ctx, control, report)?;
            pipeline::check_structure(&ctx.func, report).map(|()| lowered)
        })
    }

    /// Names the function in a fault, and makes one of a panic in this crate.
    fn guard<T>(
        &self,
        identity: &Identity,
        work: impl FnOnce() -> Result<T, Fault>,
    ) -> Result<T, Error> {
        let blame = if self.plan.verifies_input || self.plan.has_verifier {
            "which is a bug in it"
        } else {
            "on IR that was not verified and may be invalid"
        };
        contain_panic(work)
            .unwrap_or_else(|message| {
                Err(Fault::new(format!(
                    "cranelift-sjlj panicked, {blame}: {message}"
                )))
            })
            .map_err(|fault| fault.in_function(&identity.name))
    }

    fn job<'a>(&'a self, identity: &'a Identity) -> Job<'a> {
        Job {
            env: self.env(),
            model: self.model,
            config: &self.config,
            personality: self.personality_of(identity),
            own_symbols: &identity.final_symbols,
        }
    }

    fn personality_of(&self, identity: &Identity) -> Option<&str> {
        (self.facts.personalities.get(&identity.symbol)).map(String::as_str)
    }
}

impl fmt::Debug for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiler")
            .field("target", &self.plan.isas.plain.triple().to_string())
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use cranelift_codegen::settings;

    use super::*;
    use crate::cranelift::in_cranelift;

    #[test]
    fn a_panic_is_blamed_on_whoever_panicked() {
        let flags = settings::Flags::new(settings::builder());
        let isa = cranelift_native::builder().unwrap().finish(flags).unwrap();
        let compiler = Compiler::new(&*isa, Config::default()).unwrap();
        let identity = Identity::of(&Function::new());
        let panic = || -> Result<(), Fault> { std::panic::resume_unwind(Box::new("oops")) };

        let ours = compiler.guard(&identity, panic).unwrap_err();
        assert_eq!(
            ours.to_string(),
            "function u0:0: cranelift-sjlj panicked, which is a bug in it: oops"
        );
        let theirs = compiler.guard(&identity, || in_cranelift(panic));
        assert_eq!(
            theirs.unwrap_err().to_string(),
            "function u0:0: Cranelift cannot compile it: oops"
        );
    }
}
