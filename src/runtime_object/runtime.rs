//! The runtime's variables and functions, as they are collected.

use cranelift_codegen::Context;
use cranelift_codegen::ir::{ArgumentPurpose, Signature, Type, Value};
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use cranelift_sjlj_runtime::abi::symbol;
use target_lexicon::Architecture;

use crate::compiled::{Compiled, Part, PartKind};
use crate::compiler::Compiler;
use crate::config::{ChainLocation, Config, Model};
use crate::cranelift::with_flags;
use crate::error::Error;
use crate::ir::{Editor, write_function};
use crate::plan::Placement;
use crate::target::object_flags;
use crate::unwind::Described;

pub(crate) struct Variable {
    pub(crate) name: &'static str,
    pub(crate) bytes: Vec<u8>,
    pub(crate) writable: bool,
    pub(crate) thread_local: bool,
}

pub(crate) struct Runtime {
    pub(crate) variables: Vec<Variable>,
    pub(crate) functions: Vec<(&'static str, Signature, Compiled)>,
    /// The functions that the loader is to run.
    pub(crate) constructors: Vec<&'static str>,
    /// The imports that it can do without.
    pub(crate) weak_imports: Vec<&'static str>,
    /// For the functions that find the chain by themselves.
    pub(super) compiler: Compiler,
    /// For those that are given it, as their `vmctx`.
    given_chain: Compiler,
    pub(super) pointer: Type,
    pub(super) has_thread_poll_word: bool,
}

impl Runtime {
    /// An empty one, whose functions use `chain` unless they are given one.
    pub(super) fn new(
        isa: &dyn TargetIsa,
        model: Model,
        chain: ChainLocation,
    ) -> Result<Self, Error> {
        let isa = for_any_program(isa)?;
        let compiler = |chain| {
            Compiler::placing(
                &*isa,
                Config::default().model(model).chain(chain),
                Placement::Runtime,
            )
        };
        Ok(Self {
            variables: Vec::new(),
            functions: Vec::new(),
            constructors: Vec::new(),
            weak_imports: Vec::new(),
            compiler: compiler(chain)?,
            given_chain: compiler(ChainLocation::VmContext { offset: 0 })?,
            pointer: isa.pointer_type(),
            has_thread_poll_word: false,
        })
    }

    pub(super) fn constant(&mut self, name: &'static str, bytes: &[u8]) {
        self.variables.push(Variable {
            name,
            bytes: bytes.to_vec(),
            writable: false,
            thread_local: false,
        });
    }

    pub(super) fn zeroed(&mut self, name: &'static str, size: usize, thread_local: bool) {
        self.variables.push(Variable {
            name,
            bytes: vec![0; size],
            writable: true,
            thread_local,
        });
    }

    /// Adds a C function.
    pub(super) fn function<const N: usize>(
        &mut self,
        name: &'static str,
        params: [Type; N],
        returns: &[Type],
        body: impl FnOnce(&mut Editor<'_>, [Value; N]),
    ) -> Result<(), Error> {
        let signature = self.compiler.plan.target.c_signature(&params, returns);
        let mut own = signature.clone();
        // These catch on the chain that is their first argument.
        let compiler = if let symbol::TRY_ON | symbol::RUN_HOOKS | symbol::RUN_RETHROW_HOOKS = name
        {
            own.params[0].purpose = ArgumentPurpose::VMContext;
            &self.given_chain
        } else {
            &self.compiler
        };
        let func = write_function(name, own, compiler.env(), |editor, params| {
            body(editor, params.try_into().expect("one value for each type"))
        });
        let compiled = compiler.compile(&mut Context::for_function(func))?;
        self.functions.push((name, signature, compiled));
        Ok(())
    }

    /// Adds a C function that IR cannot express, and that needs no frame and no relocation.
    pub(super) fn machine_code<const N: usize>(
        &mut self,
        name: &'static str,
        params: [Type; N],
        returns: &[Type],
        code: impl Into<Described>,
    ) -> Result<(), Error> {
        self.function(name, params, returns, |editor, _| editor.never_reached())?;
        let (.., compiled) = self.functions.last_mut().expect("it has just been added");
        let code = code.into();
        let unwinding = self
            .compiler
            .plan
            .wants_unwind_info
            .then(|| code.in_dwarf());
        compiled.parts = vec![Part::new(PartKind::Code, code.bytes)];
        compiled.parts[0].unwinding = unwinding;
        Ok(())
    }
}

/// The runtime's ISA, which must suit every program for this target.
fn for_any_program(isa: &dyn TargetIsa) -> Result<OwnedTargetIsa, Error> {
    let mut changes = vec![
        ("opt_level", "speed"),
        // It is called from C, so it must preserve the register that the user's code may pin.
        ("enable_pinned_reg", "false"),
        ("preserve_frame_pointers", "true"),
        ("log2_min_function_alignment", "5"),
    ];
    changes.extend(object_flags(isa.triple()));
    // It is called indirectly. Processors that do not check branch targets ignore the instruction.
    if let Architecture::Aarch64(_) = isa.triple().architecture {
        changes.push(("use_bti", "true"));
    }
    with_flags(isa, &changes)
}
