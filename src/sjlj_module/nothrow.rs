//! What a module knows about functions that cannot throw.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::ir::Function;
use cranelift_module::{FuncId, FuncOrDataId, Linkage, Module};

use super::SjljModule;
use crate::analysis::{Survey, find_nothrow};
use crate::error::Error;
use crate::facts::{Basis, Escapes, Symbol};

impl<M: Module> SjljModule<M> {
    /// Promises that a function, usually an import, never throws or unwinds. Its `try_call`s become plain calls,
    /// and its plain calls need no call-site store. If it does, the behaviour is undefined.
    ///
    /// A promise about [a helper](Self::is_helper) is an error from `finalize_definitions` or `finish`, if
    /// anything uses it. If this program lacks the helper, an ELF or COFF object fails to link with it.
    pub fn assume_nothrow(&mut self, function: FuncId) {
        self.promised.insert(function);
        for symbol in self.symbols(function) {
            self.compiler.assume_nothrow(symbol);
        }
    }

    /// Whether this is the import of a function that [`helpers!`](crate::runtime::helpers) has made in this
    /// program, and which so may throw. A JIT goes by its address, and an object by the name that it exports.
    pub fn is_helper(&self, function: FuncId) -> bool {
        self.inner.is_helper(function)
    }

    /// Finds which of these functions cannot throw, and returns them. Those that are defined already
    /// are passed over.
    ///
    /// Without this, the module still learns that of each function as it is defined, which covers
    /// callees defined before their callers, and self-recursion. This covers any order and any
    /// recursion. `Preemptible` functions are never inferred, and a later definition that can throw
    /// after all is refused.
    pub fn infer_nothrow<'a>(
        &mut self,
        functions: impl IntoIterator<Item = (FuncId, &'a Function)>,
    ) -> Vec<FuncId> {
        let functions = functions
            .into_iter()
            .filter(|&(id, _)| self.is_final(id) && !self.defined.contains(id));
        let escapes = |(id, func)| {
            (
                id,
                Survey::of(func, self.compiler.env().about(func)).escapes,
            )
        };
        self.infer_among(functions.map(escapes).collect())
    }

    /// Any callee that is not among them throws, unless it is known not to.
    pub(super) fn infer_among(&mut self, functions: Vec<(FuncId, Escapes)>) -> Vec<FuncId> {
        let (ids, escapes): (Vec<FuncId>, Vec<Escapes>) = functions.into_iter().unzip();
        let indices: FxHashMap<Symbol, usize> = ids
            .iter()
            .enumerate()
            .flat_map(|(index, &id)| self.symbols(id).map(move |symbol| (symbol, index)))
            .collect();
        let nothrow = find_nothrow(&Vec::from_iter(&escapes), &self.compiler.facts, |symbol| {
            indices.get(symbol).copied()
        });
        let found: Vec<FuncId> = ids
            .into_iter()
            .zip(nothrow)
            .filter_map(|(id, nothrow)| nothrow.then_some(id))
            .collect();
        found.iter().for_each(|&id| self.infer(id));
        found
    }

    pub(super) fn is_final(&self, function: FuncId) -> bool {
        self.declarations()
            .get_function_decl(function)
            .linkage
            .is_final()
    }

    pub(super) fn infer(&mut self, function: FuncId) {
        log::debug!(
            "{}: nothrow: it cannot throw",
            self.declarations()
                .get_function_decl(function)
                .linkage_name(function)
        );
        self.inferred.insert(function);
        self.undecided.remove(&function);
        for symbol in self.symbols(function) {
            let nothrow = &mut self.compiler.facts.nothrow;
            if !nothrow.contains_key(&symbol) {
                nothrow.insert(symbol, Basis::Inferred);
            }
        }
    }

    /// Refuses to let a linker replace a function whose callers may have lost their handlers.
    pub(super) fn check_preemption(&self, name: &str) -> Result<(), Error> {
        match self.get_name(name) {
            Some(FuncOrDataId::Func(id))
                if self.inferred.contains(id)
                    && self.compiler.plan.has_preemption
                    // That linkage would stay as it is.
                    && self.declarations().get_function_decl(id).linkage != Linkage::Export =>
            {
                Err(Error::symbol(
                    name,
                    "it was found not to throw, and a replacement might; declare it `Preemptible` \
                     before it is defined or given to `infer_nothrow`",
                ))
            }
            _ => Ok(()),
        }
    }
}
