//! Finding what a front end emitted past `Scopes`.
//!
//! Instructions are numbered as they are made, so a stretch of the source is a range of numbers.

use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_codegen::ir::{Block, ExternalName, FuncRef, Function, Inst, InstBuilder};
use cranelift_frontend::FunctionBuilder;

use super::landings::successors;
use super::{Result, ScopeError, Scopes};
use crate::inspect::{direct_callee, insts};
use crate::ir::NEVER_REACHED;

#[derive(Debug, Default)]
pub(super) struct Audit {
    /// The numbers at which a `try` or a cleanup begins to apply, and at which none does, in turn.
    borders: Vec<usize>,
    /// The calls and returns that went through `Scopes`.
    own: EntitySet<Inst>,
    /// Ways out of a scope that cannot be reached from its beginning.
    dead: Vec<Block>,
}

impl Audit {
    pub(super) fn approve(&mut self, inst: Inst) {
        self.own.insert(inst);
    }

    fn is_suspect(&self, inst: Inst) -> bool {
        let passed = (self.borders).partition_point(|&border| border <= inst.index());
        passed % 2 == 1 && !self.own.contains(inst)
    }
}

impl Scopes {
    /// Looks for a call that may throw, a return or a tail call that was emitted with
    /// `builder.ins()` inside a `try` or under a cleanup, and reports the first as
    /// [`ScopeError::Bypassed`]. Call it when `func` is complete, before [`finish`](Self::finish).
    ///
    /// `cannot_throw` is asked about the callee of each such call. Cranelift's own library calls
    /// never throw, and an indirect call always may.
    ///
    /// It also reports [`ScopeError::EnteredSideways`].
    pub fn check(&self, func: &Function, mut cannot_throw: impl FnMut(FuncRef) -> bool) -> Result {
        let mut is_harmless = |callee: FuncRef| {
            let name = func.dfg.ext_funcs.get(callee).map(|data| &data.name);
            callee == self.caught_tag
                || matches!(name, Some(ExternalName::LibCall(_)))
                || (![self.throw, self.rethrow].contains(&callee) && cannot_throw(callee))
        };
        for inst in insts(func).filter(|&inst| self.audit.is_suspect(inst)) {
            let opcode = func.dfg.insts[inst].opcode();
            if opcode.is_return()
                || (opcode.is_call() && !direct_callee(func, inst).is_some_and(&mut is_harmless))
            {
                return Err(ScopeError::Bypassed(inst));
            }
        }
        if self.audit.dead.is_empty() {
            return Ok(());
        }
        let reached = reachable(func);
        match (self.audit.dead.iter()).find(|&&block| reached.contains(block)) {
            Some(&block) => Err(ScopeError::EnteredSideways(block)),
            None => Ok(()),
        }
    }

    /// To be called when a `try` or a cleanup may have begun or ceased to apply.
    pub(super) fn note_protection(&mut self, builder: &FunctionBuilder) {
        let around = self.around();
        let applies = around.statement.or(around.cleanups).is_some();
        if applies != (self.audit.borders.len() % 2 == 1) {
            self.audit.borders.push(builder.func.dfg.num_insts());
        }
    }

    /// Ends the current block, a way out of a scope for which nobody can tell what is due.
    pub(super) fn end_dead_block(&mut self, builder: &mut FunctionBuilder, block: Block) {
        builder.ins().trap(NEVER_REACHED);
        self.audit.dead.push(block);
    }
}

fn reachable(func: &Function) -> EntitySet<Block> {
    let mut reached = EntitySet::new();
    let mut work = Vec::from_iter(func.layout.entry_block());
    while let Some(block) = work.pop() {
        if reached.insert(block)
            && let Some(last) = func.layout.last_inst(block)
        {
            work.extend(successors(func, last));
        }
    }
    reached
}
