//! The runtime of the direct and abort models, as IR, so that it can be emitted for any target.
//!
//! It behaves as `cranelift-sjlj-runtime` does; `sjlj.h` and `docs/abi.md` describe the symbols.

mod abort;
mod catching;
mod direct;
mod fatal;
mod hooks;

use cranelift_codegen::Context;
use cranelift_codegen::ir::{ArgumentPurpose, Function, Signature, Type, UserFuncName, Value};
use cranelift_codegen::isa::{self, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::Configurable;
use cranelift_module::Linkage;
use cranelift_sjlj_runtime::abi::symbol;
use target_lexicon::{Architecture, BinaryFormat};

use crate::ir::{Additions, Editor};
use crate::names::object::{FATAL, RAISE_SLOWLY};
use crate::target::with_flags;
use crate::{ChainLocation, Compiled, Compiler, Config, Error, Model};

pub(crate) struct Variable {
    pub(crate) name: &'static str,
    pub(crate) linkage: Linkage,
    pub(crate) bytes: Vec<u8>,
    pub(crate) writable: bool,
    pub(crate) thread_local: bool,
}

pub(crate) struct Runtime {
    pub(crate) variables: Vec<Variable>,
    pub(crate) functions: Vec<(&'static str, Linkage, Signature, Compiled)>,
    /// For the functions that find the chain by themselves.
    compiler: Compiler,
    /// For those that are given it, as their `vmctx`.
    given_chain: Compiler,
    pointer: Type,
}

impl Runtime {
    pub(crate) fn build(isa: &dyn TargetIsa, config: &Config) -> Result<Self, Error> {
        if config.model == Model::Personality {
            return Err(Error::Config(
                "the personality model's unwinder is not emitted; link the crate cranelift-sjlj-runtime, \
                 built with `cargo rustc -p cranelift-sjlj-runtime --release --crate-type staticlib`"
                    .into(),
            ));
        }
        let (tls_model, is_pic) = match isa.triple().binary_format {
            BinaryFormat::Coff => ("coff", "false"),
            BinaryFormat::Macho => ("macho", "true"),
            _ => ("elf_gd", "true"),
        };
        // It is called from C, so it must preserve the register that the user's code may pin.
        let isa = with_flags(
            &*with_branch_targets(isa)?,
            &[
                ("opt_level", "speed"),
                ("enable_pinned_reg", "false"),
                ("tls_model", tls_model),
                ("is_pic", is_pic),
                ("preserve_frame_pointers", "true"),
                ("log2_min_function_alignment", "5"),
            ],
        )?;
        let own_chain = match config.chain {
            ChainLocation::ThreadLocal | ChainLocation::ThreadLocalByCall => {
                Some(ChainLocation::ThreadLocal)
            }
            ChainLocation::Global => Some(ChainLocation::Global),
            ChainLocation::VmContext { .. } | ChainLocation::PinnedRegister { .. } => None,
        };
        let compiler = |chain| {
            let mut compiler =
                Compiler::new(&*isa, Config::default().model(config.model).chain(chain))?;
            compiler.is_for_runtime = true;
            Ok::<_, Error>(compiler)
        };
        let mut runtime = Self {
            variables: Vec::new(),
            functions: Vec::new(),
            compiler: compiler(own_chain.unwrap_or_default())?,
            given_chain: compiler(ChainLocation::VmContext { offset: 0 })?,
            pointer: isa.pointer_type(),
        };

        // First, so that it is the first duplicate that a linker reports.
        runtime.constant(symbol::ONE_RUNTIME, Linkage::Export, &[0]);
        runtime.hooks()?;
        runtime.fatal()?;
        runtime.catching_entry(symbol::TRY_ON, true)?;
        if config.model == Model::Abort {
            runtime.abort_model()?;
            // No context is ever on it, but code that switches chains names it in every model.
            if config.chain == ChainLocation::Global {
                runtime.zeroed(symbol::GLOBAL_HEAD, 8, false);
            }
        } else {
            runtime.direct_model()?;
            match own_chain {
                Some(chain) => runtime.own_chain(chain)?,
                None => runtime.constant(symbol::PROGRAMS_OWN_CHAIN, Linkage::Export, &[0]),
            }
        }
        Ok(runtime)
    }

    fn constant(&mut self, name: &'static str, linkage: Linkage, bytes: &[u8]) {
        self.variables.push(Variable {
            name,
            linkage,
            bytes: bytes.to_vec(),
            writable: false,
            thread_local: false,
        });
    }

    fn zeroed(&mut self, name: &'static str, size: usize, thread_local: bool) {
        self.variables.push(Variable {
            name,
            linkage: Linkage::Export,
            bytes: vec![0; size],
            writable: true,
            thread_local,
        });
    }

    /// Adds a C function. With `given_chain`, its first parameter is the chain.
    fn function<const N: usize>(
        &mut self,
        name: &'static str,
        given_chain: bool,
        (params, returns): ([Type; N], &[Type]),
        body: impl FnOnce(&mut Editor<'_>, [Value; N]),
    ) -> Result<(), Error> {
        let compiler = if given_chain {
            &self.given_chain
        } else {
            &self.compiler
        };
        let signature = compiler.target.c_signature(&params, returns);
        let mut func =
            Function::with_name_signature(UserFuncName::testcase(name), signature.clone());
        if given_chain {
            func.signature.params[0].purpose = ArgumentPurpose::VMContext;
        }
        let mut additions = Additions::default();
        let mut editor = Editor::new(&mut func, compiler, &mut additions);
        let params = editor
            .start_function()
            .try_into()
            .expect("one value for each type");
        body(&mut editor, params);
        let linkage = if [RAISE_SLOWLY, FATAL].contains(&name) {
            Linkage::Local
        } else {
            Linkage::Export
        };
        self.functions.push((
            name,
            linkage,
            signature,
            compiler.compile(&mut Context::for_function(func))?,
        ));
        Ok(())
    }
}

/// A copy of `isa` whose functions can be called indirectly where aarch64 checks branch targets.
/// Processors that do not check ignore the extra instruction.
fn with_branch_targets(isa: &dyn TargetIsa) -> Result<OwnedTargetIsa, Error> {
    let mut builder = isa::Builder::from_target_isa(isa);
    if let Architecture::Aarch64(_) = isa.triple().architecture {
        builder.enable("use_bti").expect("aarch64 has this flag");
    }
    builder
        .finish(isa.flags().clone())
        .map_err(|error| Error::Config(error.to_string()))
}
