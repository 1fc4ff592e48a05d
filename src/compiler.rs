//! The pipeline. Its order is the correctness argument:
//!
//! 1. **Prepare**: refuse bad input, and rewrite what the optimiser should see rewritten.
//! 2. **Optimise**, while the exceptional edges are real.
//! 3. **Lower** the remaining `try_call`s.
//! 4. **Check** that no value is live into the landing block.
//! 5. **Compile** with the optimiser off, because it would make such values.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{ExceptionTag, Function, UserExternalName};
use cranelift_codegen::isa::TargetIsa;
use cranelift_sjlj_runtime::abi::symbol;
use cranelift_sjlj_runtime::jit::Tenant;

use crate::analysis::{Survey, changes_chain};
use crate::compiled::Assumptions;
use crate::error::{Fault, contain_panic, in_cranelift};
use crate::facts::{Basis, Callee, Facts};
use crate::ir::{Additions, Editor};
use crate::report::Report;
use crate::target::Target;
use crate::{
    Compiled, Config, Error, Import, ImportKind, Intrinsic, Listing, Model, Stats, Symbol, TagKind,
    check, emit, lower, names, prepare,
};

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
    pub(crate) target: Target,
    pub(crate) config: Config,
    pub(crate) facts: Facts,
    /// Tells this compiler's output from another's.
    pub(crate) id: u64,
    /// False in a JIT, which has nowhere to put it.
    pub(crate) wants_unwind_info: bool,
    /// Whether it compiles the runtime, which may use the reserved names.
    pub(crate) is_for_runtime: bool,
    /// Its code, if that is loaded into this process.
    pub(crate) tenant: Arc<Tenant>,
}

/// Which function is being compiled.
pub(crate) struct Identity {
    /// For messages.
    pub(crate) name: String,
    pub(crate) symbol: Symbol,
}

impl Identity {
    fn of(func: &Function) -> Self {
        Self {
            name: func.name.to_string(),
            symbol: Symbol::of_function(func),
        }
    }
}

/// A function that is ready for the back end.
struct Lowered<'a> {
    isa: &'a dyn TargetIsa,
    additions: Additions,
    assumptions: Assumptions,
}

impl Compiler {
    /// A compiler for the target and flags of `isa`.
    pub fn new(isa: &dyn TargetIsa, config: Config) -> Result<Self, Error> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        if let Some(matcher) = &config.matcher {
            names::check_definition(matcher).map_err(|reason| Error::symbol(matcher, reason))?;
        }
        Ok(Self {
            is_for_runtime: false,
            tenant: Arc::new(Tenant::new(config.code())),
            target: Target::new(isa, &config)?,
            config,
            facts: Facts::default(),
            id,
            wants_unwind_info: isa.flags().unwind_info(),
        })
    }

    /// Says which of the front end's names is an intrinsic. A `%name` needs no declaration.
    pub fn declare_intrinsic(&mut self, name: UserExternalName, intrinsic: Intrinsic) {
        self.facts.declare_intrinsic(name, intrinsic);
    }

    /// Promises that a function never throws, so calls to it need no handlers. If it does throw,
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
        self.tenant.leave();
    }

    /// Shows what [`compile`](Self::compile) would make of a function, and why.
    pub fn describe(&self, func: &Function) -> Result<Listing, Error> {
        let identity = Identity::of(func);
        let mut ctx = Context::for_function(func.clone());
        let mut report = Report::new(&identity.name, true);
        let lowered = self.guard(&identity, || {
            self.lower(
                &identity,
                &mut ctx,
                &mut ControlPlane::default(),
                &mut report,
            )
        })?;
        let Additions {
            wrapper,
            thunks,
            tables,
            ..
        } = lowered.additions;
        let functions = [&ctx.func].into_iter().chain(&wrapper).chain(&thunks);
        Ok(Listing {
            ir: functions
                .map(|func| func.display().to_string())
                .collect::<Vec<_>>()
                .join("\n"),
            tables: tables.map(|tables| tables.to_string()).unwrap_or_default(),
            explanation: report.notes.unwrap_or_default(),
            stats: report.stats,
        })
    }

    /// [`compile`](Self::compile) without the back end, so that the benchmarks can measure the rest.
    #[doc(hidden)]
    pub fn lower_only(&self, ctx: &mut Context) -> Result<Stats, Error> {
        let identity = Identity::of(&ctx.func);
        let mut report = Report::new(&identity.name, false);
        self.guard(&identity, || {
            self.lower(&identity, ctx, &mut ControlPlane::default(), &mut report)
        })?;
        Ok(report.stats)
    }

    pub(crate) fn compile_as(
        &self,
        identity: &Identity,
        ctx: &mut Context,
        control: &mut ControlPlane,
    ) -> Result<Compiled, Error> {
        self.guard(identity, || {
            let mut report = Report::new(&identity.name, false);
            let Lowered {
                isa,
                additions,
                assumptions,
            } = self.lower(identity, ctx, control, &mut report)?;
            in_cranelift(|| {
                ctx.compile(isa, control)
                    .map(drop)
                    .map_err(|error| error.inner)
            })?;
            let (parts, body, mut imports) = emit::assemble(self, ctx, additions)?;
            // Such code may refer to nothing, yet the runtime must learn that it is loaded.
            if self.config.model == Model::Abort && report.stats.calls_replaced > 0 {
                imports.push(Import::new(
                    symbol::ABORT_MODEL.into(),
                    ImportKind::Data,
                    &self.tenant,
                ));
            }
            Ok(Compiled {
                parts,
                body,
                imports,
                stats: report.stats,
                assumptions,
            })
        })
    }

    /// Names the function in a fault, and makes one of a panic in this crate.
    fn guard<T>(
        &self,
        identity: &Identity,
        work: impl FnOnce() -> Result<T, Fault>,
    ) -> Result<T, Error> {
        let is_verified = self.config.verify_input || self.target.isa.flags().enable_verifier();
        let blame = if is_verified {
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

    /// Steps 1 to 4.
    fn lower(
        &self,
        identity: &Identity,
        ctx: &mut Context,
        control: &mut ControlPlane,
        report: &mut Report<'_>,
    ) -> Result<Lowered<'_>, Fault> {
        let survey = Survey::of(&ctx.func, self);
        prepare::validate(ctx, &survey, self)?;

        let personality = self.facts.personalities.get(&identity.symbol);
        if let Some(routine) = personality {
            names::check_reference(routine)
                .map_err(|reason| Fault::new(format!("its personality {routine}: {reason}")))?;
        }
        let mut additions = Additions::default();
        let mut isa = &*self.target.isa;
        if survey.sites.is_empty() {
            report.note("prepare", || {
                "no context: it has no try_call and no intrinsic".into()
            });
        } else {
            additions.changes_chain =
                survey.first_protected_call.is_some() && changes_chain(&ctx.func, self);
            prepare::run(
                &mut Editor::new(&mut ctx.func, self, &mut additions),
                &survey,
                report,
            )?;
            isa = &*self.target.optimising_isa;
            if survey.first_protected_call.is_some() {
                in_cranelift(|| ctx.optimize(isa, control))?;
                let original = (self.target.isa.flags().enable_verifier())
                    .then(|| (ctx.func.clone(), additions.nothrow.clone()));
                lower::run(
                    ctx,
                    self,
                    &mut additions,
                    personality.map(String::as_str),
                    report,
                )?;
                check::structure(&ctx.func).map_err(Fault::internal)?;
                if let Some((original, mut nothrow)) = original {
                    let callees = original.dfg.ext_funcs.keys();
                    nothrow.extend(callees.filter(|&callee| {
                        matches!(self.facts.callee(&original, callee), Callee::NoThrow(_))
                    }));
                    check::prove(&check::Input {
                        original: &original,
                        lowered: &ctx.func,
                        tables: additions.tables.as_ref().map(|tables| tables.encode()),
                        isa: &*self.target.isa,
                        config: &self.config,
                        tags: &self.facts.tags,
                        nothrow: &nothrow,
                        personality: personality.map(String::as_str),
                        thread_head_offset: self.target.thread_head_offset,
                        arch: self.target.arch,
                    })
                    .map_err(Fault::internal)?;
                }
                isa = &*self.target.back_end_isa;
            } else {
                report.note("prepare", || {
                    "no context: no exception can land in it".into()
                });
            }
            ctx.cfg.clear();
            ctx.domtree.clear();
            if self.target.isa.flags().enable_verifier() {
                ctx.verify(isa)
                    .map_err(|errors| Fault::from(errors).internal())?;
            }
        }
        let assumptions = Assumptions {
            compiler: self.id,
            escapes: survey.escapes,
            personality: personality.cloned(),
        };
        Ok(Lowered {
            isa,
            additions,
            assumptions,
        })
    }
}

#[cfg(test)]
mod tests {
    use cranelift_codegen::settings;

    use super::*;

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
