//! Compiling on other threads while the module goes on.

use std::ops::Deref;
use std::sync::Arc;

use cranelift_module::{Module, ModuleRelocTarget};

use super::SjljModule;
use crate::compiled::Assumptions;
use crate::compiler::{Compiler, Identity};
use crate::cranelift::symbol_of;
use crate::error::Error;

/// A module's [`Compiler`] as it was at one moment. It borrows nothing, and threads may share it.
///
/// [`SjljModule::compiler_snapshot`] makes one.
#[derive(Clone, Debug)]
pub struct CompilerSnapshot(Arc<Compiler>);

impl Deref for CompilerSnapshot {
    type Target = Compiler;

    fn deref(&self) -> &Compiler {
        &self.0
    }
}

impl<M: Module> SjljModule<M> {
    /// The [`compiler`](Self::compiler), for threads that work while this module goes on declaring
    /// and defining. It shares the module's tables, so take one for each job, once its IR is written.
    ///
    /// [`define_compiled`](Self::define_compiled) refuses code that a later change has made wrong:
    /// the first declaration of one of the runtime's symbols that it names, a new meaning for one
    /// of its tags, or a new personality routine. Compile such a function again.
    pub fn compiler_snapshot(&self) -> CompilerSnapshot {
        CompilerSnapshot(Arc::new(self.compiler.snapshot()))
    }

    /// Refuses code that this module's compiler would now give another meaning.
    pub(super) fn check_assumptions(
        &self,
        identity: &Identity,
        assumptions: &Assumptions,
    ) -> Result<(), Error> {
        let facts = &self.compiler.facts;
        let reason = if assumptions.compiler != self.compiler.id {
            "it was compiled by another module's compiler".into()
        } else if assumptions.personality.as_ref() != facts.personalities.get(&identity.symbol) {
            "it was compiled with another personality routine than the one set".into()
        } else if let Some(name) = assumptions.premises.changed_name(facts) {
            let id = symbol_of(&ModuleRelocTarget::user(name.namespace, name.index));
            let (name, _) = self.describe_symbol(id.expect("only a declaration makes it special"));
            format!("its compiler is older than the declaration of {name}; compile it again")
        } else if let Some(tag) = assumptions.premises.changed_tag(facts) {
            format!("its compiler is older than the description of {tag}; compile it again")
        } else {
            return Ok(());
        };
        Err(Error::symbol(&identity.name, reason))
    }
}
