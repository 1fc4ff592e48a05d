//! Finding what a front end emitted past `Scopes`.

use cranelift_codegen::ir::{ExternalName, FuncRef, Function};

use super::error::{Result, ScopeError};
use super::scopes::Scopes;
use crate::compiler::Compiler;
use crate::facts::{Basis, Callee};
use crate::inspect::{direct_callee, insts};

impl Scopes {
    /// Looks for an instruction from `builder.ins()` that skips a handler or a cleanup, and reports
    /// the first as [`ScopeError::Bypassed`]. Call it when `func` is complete, before
    /// [`finish`](Self::finish). It finds:
    ///
    /// - a call that may throw, a return or a tail call, inside a `try` or under a cleanup;
    /// - a branch out of a statement whose `finally` is still to run, also by a [`jump`](Self::jump)
    ///   to a label that was made inside it. A block is inside if it was finished there.
    ///
    /// `cannot_throw` is asked about the callee of each such call; [`check_with`](Self::check_with)
    /// asks the module instead. Cranelift's own library calls never throw, and an indirect call
    /// always may.
    ///
    /// It also reports [`ScopeError::EnteredSideways`].
    ///
    /// The module makes this check anyway when it gets the function. Call it to have the error sooner, or to
    /// allow plain calls of functions that only you know not to throw: the module accepts what this has.
    pub fn check(&self, func: &Function, mut cannot_throw: impl FnMut(FuncRef) -> bool) -> Result {
        let mut is_harmless = |callee: FuncRef| {
            let name = func.dfg.ext_funcs.get(callee).map(|data| &data.name);
            callee == self.caught_tag
                || matches!(name, Some(ExternalName::LibCall(_)))
                || (callee != self.throw && Some(callee) != self.rethrow && cannot_throw(callee))
        };
        for inst in insts(func).filter(|&inst| self.audit.is_suspect(inst)) {
            let opcode = func.dfg.insts[inst].opcode();
            if opcode.is_return()
                || (opcode.is_call() && !direct_callee(func, inst).is_some_and(&mut is_harmless))
                || (opcode.is_branch() && self.audit.skips_finally(func, inst))
            {
                return Err(ScopeError::Bypassed(inst));
            }
        }
        match self.audit.entered_sideways(func) {
            Some(block) => Err(ScopeError::EnteredSideways(block)),
            None => {
                self.audit.vouch();
                Ok(())
            }
        }
    }

    /// [`check`](Self::check), where the functions that cannot throw are those that were given to
    /// [`assume_nothrow`](crate::SjljModule::assume_nothrow). Pass `module.compiler()`.
    ///
    /// What the module has only inferred does not count, since that changes with the callee's source
    /// and with the order of definitions.
    pub fn check_with(&self, func: &Function, compiler: &Compiler) -> Result {
        self.check(func, |callee| {
            compiler.facts.callee(func, callee) == Callee::NoThrow(Basis::Promised)
        })
    }
}
