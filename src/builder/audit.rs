//! Finding what a front end emitted past `Scopes`.
//!
//! Instructions are numbered as they are made, so a stretch of the source is a range of numbers.

use std::ops::Range;

use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_codegen::ir::{Block, ExternalName, FuncRef, Function, Inst, InstBuilder};
use cranelift_frontend::FunctionBuilder;

use super::landings::successors;
use super::{Result, ScopeError, Scopes};
use crate::compiler::Compiler;
use crate::facts::{Basis, Callee};
use crate::inspect::{closure, direct_callee, insts};
use crate::ir::NEVER_REACHED;

#[derive(Debug, Default)]
pub(super) struct Audit {
    /// The numbers at which a `try` or a cleanup begins to apply, and at which none does, in turn.
    borders: Vec<usize>,
    /// The calls and returns that went through `Scopes`, and its jumps to the code of a `finally`.
    own: EntitySet<Inst>,
    /// Ways out of a scope that cannot be reached from its beginning.
    dead: Vec<Block>,
    enclosures: Vec<Enclosure>,
    /// The numbers at which another enclosure becomes the innermost, each with its index.
    innermost: Vec<(usize, Option<usize>)>,
}

/// The parts of a statement that come before its `finally`. Every way out must lead to that.
#[derive(Debug)]
struct Enclosure {
    /// The block that the statement begins in.
    entry: Block,
    insts: Range<usize>,
    outer: Option<usize>,
}

impl Audit {
    pub(super) fn approve(&mut self, inst: Inst) {
        self.own.insert(inst);
    }

    /// A statement with a `finally` begins here, in `entry`.
    pub(super) fn enclose(&mut self, func: &Function, entry: Block) {
        let first = func.dfg.num_insts();
        let outer = self.enclosure_at(first);
        self.innermost.push((first, Some(self.enclosures.len())));
        self.enclosures.push(Enclosure {
            entry,
            insts: first..usize::MAX,
            outer,
        });
    }

    /// The code of its `finally` begins here. The instructions from `first_join` on lead to that.
    pub(super) fn end_enclosure(&mut self, func: &Function, first_join: usize) {
        let end = func.dfg.num_insts();
        (first_join..end).for_each(|number| self.approve(Inst::new(number)));
        let index = self.enclosure_at(end).expect("its statement began one");
        self.enclosures[index].insts.end = end;
        self.innermost.push((end, self.enclosures[index].outer));
    }

    fn enclosure_at(&self, number: usize) -> Option<usize> {
        let passed = (self.innermost).partition_point(|&(border, _)| border <= number);
        self.innermost[..passed].last()?.1
    }

    /// Whether it branches out of its enclosure, or back to the beginning of that.
    fn skips_finally(&self, func: &Function, inst: Inst) -> bool {
        let Some(index) = self.enclosure_at(inst.index()) else {
            return false;
        };
        let Enclosure { entry, insts, .. } = &self.enclosures[index];
        successors(func, inst).any(|block| {
            let last = func.layout.last_inst(block);
            block == *entry || !last.is_some_and(|last| insts.contains(&last.index()))
        })
    }

    fn is_suspect(&self, inst: Inst) -> bool {
        let passed = (self.borders).partition_point(|&border| border <= inst.index());
        passed % 2 == 1 && !self.own.contains(inst)
    }
}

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
        if self.audit.dead.is_empty() {
            return Ok(());
        }
        let reached = reachable(func);
        match (self.audit.dead.iter()).find(|&&block| reached.contains(block)) {
            Some(&block) => Err(ScopeError::EnteredSideways(block)),
            None => Ok(()),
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
    closure(func.layout.entry_block(), |block| {
        (func.layout.last_inst(block).into_iter()).flat_map(|last| successors(func, last))
    })
}
