//! Variables that outlive the branch or the loop body that sets them.
//!
//! An [`Owner`] is one ordinary cleanup, so every call after it has a landing, also one that comes before a variable
//! is first seen. Its code releases each variable under a flag, which is a `Variable` too.

use std::panic::AssertUnwindSafe;
use std::rc::Rc;

use cranelift_codegen::ir::{InstBuilder, Value, types};
use cranelift_frontend::{FunctionBuilder, Variable};

use super::blocks::{enter, jump, open_block, reaches_end, types_of};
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
    /// place of `def_var`, once for each variable. [`assign`](Self::assign) sets it elsewhere.
    ///
    /// `release` is given what the variable holds on the way out, on the paths that have set it. If control passes
    /// here again, as in a loop, the old value is released at once. The rules of [`defer`](Self::defer) apply.
    ///
    /// [`cancel`](Self::cancel) moves the value out, until the variable is next set.
    pub fn defer_in(
        &mut self,
        builder: &mut FunctionBuilder,
        Owner(owner): Owner,
        variable: Variable,
        value: Value,
        release: impl Fn(&mut Scopes, &mut FunctionBuilder, Value) -> Result + 'static,
    ) -> Result<Cleanup> {
        if self.variables[variable].is_some() {
            return Err(ScopeError::OwnedAlready(variable));
        } else if self.old_value(builder, owner, variable, value)?
            == builder.func.dfg.resolve_aliases(value)
        {
            return Err(ScopeError::SetAlready(variable));
        }
        let is_due = builder.declare_var(types::I8);
        let owned = OwnedVariable {
            owner,
            variable,
            is_due,
            release: Stored(AssertUnwindSafe(Rc::new(release))),
        };
        self.events.set_dormant(owner.number, false);
        let all = self.owners.entry((owner.scope, owner.number)).or_default();
        all.push(owned.clone());
        self.variables[variable] = Some(owned);
        self.assign(builder, variable, value)?;
        Ok(Cleanup {
            flag: Some(is_due.as_u32()),
            ..owner
        })
    }

    /// Gives a new value to a variable from [`defer_in`](Self::defer_in), and then releases the old one if it has
    /// one. Control need not have passed that `defer_in`.
    pub fn assign(
        &mut self,
        builder: &mut FunctionBuilder,
        variable: Variable,
        value: Value,
    ) -> Result {
        let owned = self.variables[variable].clone();
        let owned = owned.ok_or(ScopeError::NotOwned(variable))?;
        self.old_value(builder, owned.owner, variable, value)?;
        let old = owned.set_due(builder, true);
        if constant(builder.func, old[0]) == Some(0) {
            builder.def_var(variable, value);
            return Ok(());
        }
        // The closure may read the variable for its value. If it throws, the new one has its owner all the same.
        self.begin_scope(builder)?;
        self.defer(builder, move |_, builder| {
            builder.def_var(variable, value);
            Ok(())
        })?;
        self.release(builder, &owned, old)?;
        self.end_scope(builder)
    }

    /// Checks that the variable can be given `value` here.
    fn old_value(
        &mut self,
        builder: &mut FunctionBuilder,
        owner: Cleanup,
        variable: Variable,
        value: Value,
    ) -> Result<Value> {
        open_block(builder)?;
        if !self.events.is_open(owner) {
            return Err(ScopeError::CleanupOutOfScope(owner));
        }
        self.may_reach(owner.depth - 1)?;
        let old = builder.use_var(variable);
        if types_of(builder, &[old]) != types_of(builder, &[value]) {
            return Err(ScopeError::WrongTypes(
                "the value must have the variable's type",
            ));
        }
        Ok(old)
    }

    fn release(
        &mut self,
        builder: &mut FunctionBuilder,
        owned: &OwnedVariable,
        [was_due, value]: [Value; 2],
    ) -> Result {
        let known = constant(builder.func, was_due);
        if known == Some(0) {
            return Ok(());
        }
        let [due, next] = [(); 2].map(|()| builder.create_block());
        match known {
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
