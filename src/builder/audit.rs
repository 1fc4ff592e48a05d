//! A record of what went through `Scopes`, by which it finds what did not, and
//! [marks](crate::facts::Suspicion) that for the compiler.
//!
//! Instructions are numbered as they are made, so a stretch of the source is a range of numbers.

use std::ops::Range;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_codegen::ir::{
    Block, FuncRef, Function, Inst, InstBuilder, StackSlot, Type, Value, types,
};
use cranelift_codegen::{FxHashMap, FxHashSet};
use cranelift_frontend::FunctionBuilder;

use crate::facts::{Serial, Suspicion};
use crate::inspect::{closure, constant, direct_callee, real_successors};
use crate::ir::NEVER_REACHED;

/// What an instruction that does not go through `Scopes` would skip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Protection {
    None,
    /// Nothing, though it is in a `catch` or a `finally`.
    Statement,
    /// A call would skip a `catch`.
    Handlers,
    /// A return too would skip a cleanup or a `finally`.
    Cleanups,
}

#[derive(Debug)]
pub(super) struct Audit {
    /// The type of a mark.
    word: Type,
    /// The numbers at which the protection changes.
    boundaries: Vec<(usize, Protection)>,
    /// The calls and returns that went through `Scopes`, and its jumps to the code of a `finally`.
    own: EntitySet<Inst>,
    /// Ways out of a scope that cannot be reached from its beginning.
    dead: Vec<Block>,
    regions: Vec<Region>,
    /// The numbers at which another region becomes the innermost, each with its index.
    innermost: Vec<(usize, Option<usize>)>,
    /// From each block that only jumps to a label, to the label's block.
    forwarded: FxHashMap<Block, Block>,
    /// The slot of the marks, once there is one.
    slot: Option<(StackSlot, Serial)>,
    /// The instructions below this number have been given their marks.
    marked_until: usize,
    /// One call of each is enough. `None` stands for the indirect ones.
    marked_callees: FxHashSet<Option<FuncRef>>,
}

/// The parts of a statement that come before its `finally`. Every way out must lead to that.
#[derive(Debug)]
struct Region {
    /// The block that the statement begins in.
    entry: Block,
    insts: Range<usize>,
    outer: Option<usize>,
}

impl Audit {
    pub(super) fn new(word: Type) -> Self {
        Self {
            word,
            boundaries: Vec::new(),
            own: EntitySet::new(),
            dead: Vec::new(),
            regions: Vec::new(),
            innermost: Vec::new(),
            forwarded: FxHashMap::default(),
            slot: None,
            marked_until: 0,
            marked_callees: FxHashSet::default(),
        }
    }

    /// Notes what applies to the instructions that follow. Where nothing does, all that came before is
    /// complete, and gets its marks. `harmless` is a callee that needs none.
    pub(super) fn set_protection(
        &mut self,
        func: &mut Function,
        protection: Protection,
        harmless: FuncRef,
    ) {
        let end = func.dfg.num_insts();
        if protection == self.protection_at(end) {
            return;
        }
        self.boundaries.push((end, protection));
        if protection != Protection::None {
            return;
        }
        // What `check` has vouched for does not cover these.
        if self
            .slot
            .take_if(|(_, serial)| serial.is_vouched_for())
            .is_some()
        {
            self.marked_callees.clear();
        }
        for inst in (self.marked_until..end).map(Inst::new) {
            let callee = direct_callee(func, inst);
            match self.suspicion(func, inst) {
                Some(Suspicion::Call)
                    if callee == Some(harmless) || !self.marked_callees.insert(callee) => {}
                Some(suspicion) => _ = self.mark(func, inst, suspicion),
                None => {}
            }
        }
        self.marked_until = end;
    }

    fn suspicion(&self, func: &Function, inst: Inst) -> Option<Suspicion> {
        let opcode = func.dfg.insts[inst].opcode();
        let is_control = opcode.is_call() || opcode.is_terminator();
        if !is_control || self.own.contains(inst) || func.layout.inst_block(inst).is_none() {
            return None;
        }
        match self.protection_at(inst.index()) {
            Protection::None | Protection::Statement => None,
            Protection::Cleanups if opcode.is_return() || self.skips_finally(func, inst) => {
                Some(Suspicion::Exit)
            }
            _ => opcode.is_call().then_some(Suspicion::Call),
        }
    }

    fn mark(&mut self, func: &mut Function, inst: Inst, suspicion: Suspicion) -> Value {
        let (slot, _) = *self.slot.get_or_insert_with(|| {
            let serial = Serial::new();
            (func.create_sized_stack_slot(serial.slot()), serial)
        });
        let callee = direct_callee(func, inst).filter(|_| suspicion == Suspicion::Call);
        let mut at = FuncCursor::new(func).at_inst(inst);
        let mark = at.ins().stack_addr(self.word, slot, suspicion as i32);
        callee.map(|callee| at.ins().func_addr(self.word, callee));
        mark
    }

    /// Says that no plain call that has been marked so far can throw.
    pub(super) fn vouch(&self) {
        self.slot.inspect(|(_, serial)| serial.vouch());
    }

    /// Lets the compiler see whether any of these values needs a stack map, which `FunctionBuilder` does not
    /// tell. `safepoint` is a function with no parameters.
    pub(super) fn probe(
        &mut self,
        builder: &mut FunctionBuilder,
        safepoint: FuncRef,
        mut values: Vec<Value>,
    ) {
        values.retain(|&value| {
            matches!(builder.func.dfg.value_type(value), types::I32 | types::I64)
                && constant(builder.func, value).is_none()
        });
        if !values.is_empty() {
            let call = builder.ins().call(safepoint, &[]);
            let mark = self.mark(builder.func, call, Suspicion::Probe);
            (values.into_iter()).for_each(|value| _ = builder.ins().select(mark, value, value));
        }
    }

    /// Notes a block whose one instruction, `jump`, goes to the block of a label.
    pub(super) fn forward(&mut self, block: Block, jump: Inst, target: Block) {
        self.approve(jump);
        self.forwarded.insert(block, target);
    }

    /// Ends the current block, a way out of a scope for which nobody can tell what is due.
    pub(super) fn end_dead_block(&mut self, builder: &mut FunctionBuilder, block: Block) {
        let trap = builder.ins().trap(NEVER_REACHED);
        self.mark(builder.func, trap, Suspicion::DeadEnd);
        self.dead.push(block);
    }

    /// One of those blocks that can be reached after all.
    pub(super) fn entered_sideways(&self, func: &Function) -> Option<Block> {
        if self.dead.is_empty() {
            return None;
        }
        let reached = closure(func.layout.entry_block(), |block| {
            (func.layout.last_inst(block).into_iter()).flat_map(|last| real_successors(func, last))
        });
        (self.dead.iter().copied()).find(|&block| reached.contains(block))
    }

    pub(super) fn approve(&mut self, inst: Inst) {
        self.own.insert(inst);
    }

    /// A statement with a `finally` begins here, in `entry`.
    pub(super) fn begin_region(&mut self, func: &Function, entry: Block) {
        let first = func.dfg.num_insts();
        let outer = self.region_at(first);
        self.innermost.push((first, Some(self.regions.len())));
        self.regions.push(Region {
            entry,
            insts: first..usize::MAX,
            outer,
        });
    }

    /// The code of its `finally` begins here. The instructions from `first_join` on lead to that.
    pub(super) fn end_region(&mut self, func: &Function, first_join: usize) {
        let end = func.dfg.num_insts();
        (first_join..end).for_each(|number| self.approve(Inst::new(number)));
        let index = self.region_at(end).expect("its statement began one");
        self.regions[index].insts.end = end;
        self.innermost.push((end, self.regions[index].outer));
    }

    fn region_at(&self, number: usize) -> Option<usize> {
        let passed = (self.innermost).partition_point(|&(boundary, _)| boundary <= number);
        self.innermost[..passed].last()?.1
    }

    /// Whether it branches out of its region, or back to the beginning of that.
    pub(super) fn skips_finally(&self, func: &Function, inst: Inst) -> bool {
        let Some(index) = self.region_at(inst.index()) else {
            return false;
        };
        let Region { entry, insts, .. } = &self.regions[index];
        real_successors(func, inst).any(|block| {
            let block = self.forwarded.get(&block).copied().unwrap_or(block);
            let last = func.layout.last_inst(block);
            block == *entry || !last.is_some_and(|last| insts.contains(&last.index()))
        })
    }

    /// Whether a `try` or a cleanup applies to it, and it did not go through `Scopes`.
    pub(super) fn is_suspect(&self, inst: Inst) -> bool {
        self.protection_at(inst.index()) != Protection::None && !self.own.contains(inst)
    }

    fn protection_at(&self, number: usize) -> Protection {
        let passed = (self.boundaries).partition_point(|&(boundary, _)| boundary <= number);
        self.boundaries[..passed]
            .last()
            .map_or(Protection::None, |it| it.1)
    }
}
