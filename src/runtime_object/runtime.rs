//! The runtime's variables and functions, as they are collected.

use cranelift_codegen::Context;
use cranelift_codegen::ir::{ArgumentPurpose, Signature, Type, Value};
use cranelift_codegen::isa::TargetIsa;
use cranelift_module::Linkage;

use crate::abi::names;
use crate::compiled::{Compiled, Part, PartKind};
use crate::compiler::Compiler;
use crate::config::{ChainLocation, Config, Model};
use crate::cranelift::for_runtime;
use crate::error::Error;
use crate::ir::{Editor, write_function};
use crate::plan::Placement;
use crate::target::Described;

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
    pub(super) compiler: Compiler,
    /// For those that are given it, as their `vmctx`.
    given_chain: Compiler,
    pub(super) pointer: Type,
}

impl Runtime {
    /// An empty one, whose functions use `chain` unless they are given one.
    pub(super) fn new(
        isa: &dyn TargetIsa,
        model: Model,
        chain: ChainLocation,
    ) -> Result<Self, Error> {
        let isa = for_runtime(isa)?;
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
            compiler: compiler(chain)?,
            given_chain: compiler(ChainLocation::VmContext { offset: 0 })?,
            pointer: isa.pointer_type(),
        })
    }

    pub(super) fn constant(&mut self, name: &'static str, linkage: Linkage, bytes: &[u8]) {
        self.variables.push(Variable {
            name,
            linkage,
            bytes: bytes.to_vec(),
            writable: false,
            thread_local: false,
        });
    }

    pub(super) fn zeroed(&mut self, name: &'static str, size: usize, thread_local: bool) {
        self.variables.push(Variable {
            name,
            linkage: Linkage::Export,
            bytes: vec![0; size],
            writable: true,
            thread_local,
        });
    }

    /// Adds a C function. With `given_chain`, its first parameter is the chain.
    pub(super) fn function<const N: usize>(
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
        let signature = compiler.plan.target.c_signature(&params, returns);
        let mut own = signature.clone();
        if given_chain {
            own.params[0].purpose = ArgumentPurpose::VMContext;
        }
        let func = write_function(name, own, compiler.given(), |editor, params| {
            body(editor, params.try_into().expect("one value for each type"))
        });
        let linkage = if names::is_private(name) {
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

    /// Adds a C function that IR cannot express, and that needs no frame and no relocation.
    pub(super) fn machine_code<const N: usize>(
        &mut self,
        name: &'static str,
        signature: ([Type; N], &[Type]),
        code: impl Into<Described>,
    ) -> Result<(), Error> {
        self.function(name, false, signature, |editor, _| editor.never_reached())?;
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
