//! Plain calls inside a try, which are right only if their callees cannot throw.
//!
//! A callee may be defined later, and so may its own callees. So what is not settled when a function is
//! defined waits until the module links or finishes.

use cranelift_module::{FuncId, FuncOrDataId, Module, ModuleRelocTarget};

use super::SjljModule;
use crate::cranelift::symbol_of;
use crate::error::{Error, Fault};
use crate::facts::{Doubt, Symbol};

impl<M: Module> SjljModule<M> {
    /// Refuses a definition with a call that nothing can make right any more.
    pub(super) fn check_doubts(&self, function: FuncId, doubts: &[Doubt]) -> Result<(), Error> {
        let is_hopeless = |doubt: &&Doubt| {
            let is_final = |callee| match self.defined.contains(callee) {
                true => !self.undecided.contains_key(&callee),
                false => self.inner.is_supplied(callee),
            };
            !self.is_settled(doubt) && self.function_of(&doubt.callee).is_some_and(is_final)
        };
        (doubts.iter().find(is_hopeless)).map_or(Ok(()), |doubt| Err(self.refusal(function, doubt)))
    }

    /// Infers what the waiting calls need, and returns an error for each that is still in doubt.
    #[cfg(any(feature = "jit", feature = "object"))]
    pub(super) fn settle_doubts(&mut self) -> Vec<(FuncId, Error)> {
        let mut work = Vec::from_iter(self.doubts.iter().map(|(_, doubt)| &doubt.callee));
        let (mut seen, mut needed) = (cranelift_codegen::FxHashSet::default(), Vec::new());
        while let Some(symbol) = work.pop() {
            if let Some(id) = self.function_of(symbol)
                && let Some(escapes) = self.undecided.get(&id)
                && seen.insert(id)
            {
                work.extend(escapes.callees());
                needed.push((id, escapes.clone()));
            }
        }
        self.infer_among(needed);

        let mut doubts = std::mem::take(&mut self.doubts);
        doubts.retain(|(_, doubt)| !self.is_settled(doubt));
        self.doubts = doubts;
        let refuse =
            |(function, doubt): &(FuncId, Doubt)| (*function, self.refusal(*function, doubt));
        self.doubts.iter().map(refuse).collect()
    }

    fn is_settled(&self, doubt: &Doubt) -> bool {
        self.compiler.facts.nothrow.contains_key(&doubt.callee)
    }

    fn function_of(&self, symbol: &Symbol) -> Option<FuncId> {
        let id = match symbol {
            Symbol::User(name) => symbol_of(&ModuleRelocTarget::user(name.namespace, name.index)),
            Symbol::Named(name) => self.get_name(name),
        };
        match id? {
            FuncOrDataId::Func(id) => (id.as_u32()
                < self.declarations().get_functions().size_hint().0 as u32)
                .then_some(id),
            FuncOrDataId::Data(_) => None,
        }
    }

    fn refusal(&self, function: FuncId, doubt: &Doubt) -> Error {
        let name = |id| self.describe_symbol(FuncOrDataId::Func(id)).0;
        let callee = (self.function_of(&doubt.callee)).map_or_else(|| doubt.callee.text(), name);
        Fault::about(doubt.inst, Doubt::reason(&doubt.place, &callee)).in_function(&name(function))
    }
}
