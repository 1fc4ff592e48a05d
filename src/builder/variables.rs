//! Variables that outlive the branch or the loop body that sets them.
//!
//! An [`Owner`] is one ordinary cleanup, so every call after it has a landing, also one that comes before a variable
//! is first seen. Its code releases each variable under a flag, which is a `Variable` too.

use std::panic::AssertUnwindSafe;
use std::rc::Rc;

use cranelift_codegen::ir::{InstBuilder, Value, types};
use cranelift_frontend::{FunctionBuilder, Variable};

use super::blocks::{enter, jump, open_block, reaches_end};
use super::error::{Result, ScopeError};
use super::events::Cleanup;
use super::scopes::{OwnedVariable, Scopes, Stored};
use crate::inspect::constant;

/// A place among the cleanups of a scope, for variables that are set further in. [`Scopes::owner`] makes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(Cleanup);

impl Scopes {
    /// Lets the innermost scope own variables that [`defer_in`](Self::defer_in) sets later, at any depth.
    /// They are released where a cleanup that was deferred here would run, in the reverse of the order in which
    /// they were first given. With none, this costs nothing.
    pub fn owner(&mut self, builder: &mut FunctionBuilder) -> Result<Owner> {
        let scope = self.innermost_scope()?.id;
        let key = (scope, self.events.cleanups());
        let cleanup = self.defer(builder, move |scopes, builder| {
            let variables = scopes.owners.get(&key).cloned().unwrap_or_default();
            // Cranelift looks each one up in every block of the scope.
            (scopes.budget).spend(variables.len() * builder.func.dfg.num_blocks() / 16)?;
            scopes.begin_scope(builder)?;
            for owned in variables {
                scopes.defer(builder, move |scopes, builder| {
                    let old = owned.set_due(builder, false);
                    scopes.release(builder, &owned, old)
                })?;
            }
            scopes.end_scope(builder)
        })?;
        self.events.set_dormant(cleanup.number, true);
        Ok(Owner(cleanup))
    }

    /// Sets `variable` to `value`, and puts off its release until control leaves the scope of `owner`. Call it in
    /// place of `def_var`.
    ///
    /// `release` is given what the variable holds on the way out, on the paths that have passed here. If the
    /// variable was owned already, as in the second round of a loop, its old value is released now. So this serves
    /// for every assignment too. A variable keeps its first owner and its first `release`, until that scope ends.
    ///
    /// [`cancel`](Self::cancel) moves the value out, until the next call of this. The rules of
    /// [`defer`](Self::defer) apply to `release`.
    pub fn defer_in(
        &mut self,
        builder: &mut FunctionBuilder,
        Owner(owner): Owner,
        variable: Variable,
        value: Value,
        release: impl Fn(&mut Scopes, &mut FunctionBuilder, Value) -> Result + 'static,
    ) -> Result<Cleanup> {
        open_block(builder)?;
        let earlier = self.variables[variable].as_ref();
        let known = earlier.filter(|it| self.events.is_open(it.owner)).cloned();
        let owner = known.as_ref().map_or(owner, |known| known.owner);
        if !self.events.is_open(owner) {
            return Err(ScopeError::CleanupOutOfScope(owner));
        }
        self.may_reach(owner.depth - 1)?;
        // In a loop, the inner scope would overwrite what the outer one owns.
        if known.is_none() && earlier.is_some_and(|earlier| owner.scope < earlier.owner.scope) {
            return Err(ScopeError::TwoOwners(variable));
        }
        let owned = match known {
            Some(known) => known,
            None if builder.use_var(variable) == builder.func.dfg.resolve_aliases(value) => {
                return Err(ScopeError::SetAlready(variable));
            }
            None => {
                let owned = OwnedVariable {
                    owner,
                    variable,
                    is_due: builder.declare_var(types::I8),
                    release: Stored(AssertUnwindSafe(Rc::new(release))),
                };
                self.events.set_dormant(owner.number, false);
                let all = self.owners.entry((owner.scope, owner.number)).or_default();
                all.push(owned.clone());
                self.variables[variable] = Some(owned.clone());
                owned
            }
        };
        // First, so that a release that throws is not repeated, and the new value has its owner.
        let old = owned.set_due(builder, true);
        builder.def_var(variable, value);
        self.release(builder, &owned, old)?;
        Ok(Cleanup {
            flag: Some(owned.is_due.as_u32()),
            ..owner
        })
    }

    fn release(
        &mut self,
        builder: &mut FunctionBuilder,
        owned: &OwnedVariable,
        [was_due, value]: [Value; 2],
    ) -> Result {
        let [due, next] = match constant(builder.func, was_due) {
            Some(0) => return Ok(()),
            _ => [(); 2].map(|()| builder.create_block()),
        };
        match constant(builder.func, was_due) {
            Some(_) => jump(builder, due, &[]),
            None => builder.ins().brif(was_due, due, &[], next, &[]),
        };
        enter(builder, due);
        self.emit_balanced(|scopes| owned.release.0(scopes, builder, value))?;
        if reaches_end(builder) {
            jump(builder, next, &[]);
        }
        enter(builder, next);
        Ok(())
    }
}

impl OwnedVariable {
    /// Returns the flag as it was, and the variable's value.
    fn set_due(&self, builder: &mut FunctionBuilder, is_due: bool) -> [Value; 2] {
        let old = [self.is_due, self.variable].map(|variable| builder.use_var(variable));
        let flag = builder.ins().iconst(types::I8, i64::from(is_due));
        builder.def_var(self.is_due, flag);
        old
    }
}
