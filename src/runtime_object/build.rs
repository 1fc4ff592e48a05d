//! Which entries the runtime has, for each model and chain.

use cranelift_codegen::isa::TargetIsa;
use cranelift_sjlj_runtime::abi::symbol;
use target_lexicon::{BinaryFormat, Environment, OperatingSystem};

use super::runtime::Runtime;
use crate::config::{ChainLocation, Config, Model};
use crate::cranelift::with_flags;
use crate::error::Error;

impl Runtime {
    /// Limits need more of the C library, so they are left out unless something asks for them.
    pub(crate) fn build(
        isa: &dyn TargetIsa,
        config: &Config,
        uses_limits: bool,
    ) -> Result<Self, Error> {
        let own_chain = match config.chain {
            ChainLocation::ThreadLocal | ChainLocation::ThreadLocalByCall => {
                Some(ChainLocation::ThreadLocal)
            }
            ChainLocation::Global => Some(ChainLocation::Global),
            ChainLocation::VmContext { .. } | ChainLocation::PinnedRegister { .. } => None,
        };
        let add_model = match config.model {
            Model::Direct => Self::direct_model,
            Model::Abort => Self::abort_model,
            Model::Walk => return Err(not_emitted("walk model's runtime")),
            Model::Personality => return Err(not_emitted("personality model's unwinder")),
        };

        // A backtrace from a hook crosses the runtime's own frames. In Mach-O it follows their records.
        let needs_tables = config.backtraces && isa.triple().binary_format != BinaryFormat::Macho;
        let changes = needs_tables.then_some(("unwind_info", "true"));
        let isa = &*with_flags(isa, changes.as_slice())?;
        let mut runtime = Self::new(isa, config.model, own_chain.unwrap_or_default())?;
        // First, so that it is the first duplicate that a linker reports.
        runtime.constant(symbol::ONE_RUNTIME, &[0]);
        runtime.hooks()?;
        runtime.fatal()?;
        runtime.try_on_any_chain()?;
        runtime.releases()?;
        let word = (uses_limits || config.poll_word.is_some())
            .then(|| config.poll_word.unwrap_or(config.chain));
        runtime.has_thread_poll_word = word.is_some_and(ChainLocation::is_thread_local);
        add_model(&mut runtime, own_chain)?;
        if config.model == Model::Direct {
            let triple = isa.triple();
            runtime.shadow_stack_check(triple)?;
            if own_chain == Some(ChainLocation::ThreadLocal)
                && triple.operating_system == OperatingSystem::Linux
                && triple.environment != Environment::Android
            {
                runtime.neighbour()?;
            }
        }
        if config.backtraces {
            runtime.backtraces(isa)?;
        }
        if let Some(word) = word {
            runtime.limits(word, own_chain.is_some())?;
            runtime.weak_imports.retain(|&name| name != "getauxval");
        }
        Ok(runtime)
    }
}

fn not_emitted(what: &str) -> Error {
    Error::Config(format!(
        "the {what} is not emitted; link the crate cranelift-sjlj-runtime, \
         built with `cargo rustc -p cranelift-sjlj-runtime --release --crate-type staticlib`"
    ))
}
