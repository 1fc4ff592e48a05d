//! All that a phase knows besides its function.

use cranelift_codegen::ir::{FuncRef, Function};

use super::decisions::Plan;
use crate::facts::{Basis, Callee, Facts, Symbol};
use crate::tag::{FINALLY, NATIVE};

#[derive(Clone, Copy)]
pub(crate) struct Environment<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) facts: &'a Facts,
    /// The function's own names, once it is found not to throw. Only its definition makes that a fact.
    pub(crate) supposed_nothrow: &'a [Symbol],
    /// Whether the builder helpers have marked the function as having a `finally`.
    pub(crate) has_finally: bool,
    /// And as having a clause for every native exception.
    pub(crate) has_native_clause: bool,
}

impl<'a> Environment<'a> {
    pub(crate) fn new(plan: &'a Plan, facts: &'a Facts) -> Self {
        Self {
            plan,
            facts,
            supposed_nothrow: &[],
            has_finally: false,
            has_native_clause: false,
        }
    }

    /// Adds what holds for this function alone.
    pub(crate) fn about(self, func: &Function) -> Self {
        Self {
            has_finally: FINALLY.is_marked(func),
            has_native_clause: NATIVE.is_marked(func),
            ..self
        }
    }

    pub(crate) fn callee(self, func: &Function, callee: FuncRef) -> Callee {
        match self.facts.callee(func, callee) {
            Callee::MayThrow(symbol) if self.supposed_nothrow.contains(&symbol) => {
                Callee::NoThrow(Basis::Inferred)
            }
            known => known,
        }
    }
}
