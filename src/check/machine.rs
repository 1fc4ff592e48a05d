//! Rule 2: runs added instructions on terms, and writes what they do into the trace.

use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, Inst, InstructionData, MemFlags, Opcode, StackSlot, Type, Value,
    ValueDef, types,
};
use cranelift_sjlj_runtime::abi::{RUNTIME_MARK, symbol};

use super::frame::Frame;
use super::input::Input;
use super::meaning::{Meaning, chain_offset, symbol_of};
use super::path::Path;
use super::term::{Cell, Setjmp, Term, Terms, compare, is_constant, number_of};
use super::trace::{Claim, Trace};
use crate::abi::names::local;
use crate::error::Fault;
use crate::target::{Stub, save_area};

/// What the machine leaves to its caller.
#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    /// Nothing: the path is at the next instruction.
    Done,
    Takes(BlockCall),
    /// The path is at a branch on this, which is not a number.
    Branches(Term),
    /// The path is at a call of this function, which the machine does not know.
    Calls(&'a str),
}

pub(super) struct Machine<'a> {
    pub(super) input: &'a Input<'a>,
    pub(super) frame: Frame,
    pub(super) trace: Trace,
}

impl<'a> Machine<'a> {
    pub(super) fn first_inst(&self, block: Block) -> Result<Inst, Fault> {
        let first = self.input.lowered.layout.first_inst(block);
        first.ok_or_else(|| Fault::new(format!("{block} is missing")))
    }

    pub(super) fn pass(&mut self, path: &mut Path) -> Result<(), Fault> {
        self.trace.steps += 1;
        match self.input.lowered.layout.next_inst(path.next) {
            Some(next) => path.next = next,
            None => return self.input.fault(path.next, "its block does not go on"),
        }
        Ok(())
    }

    pub(super) fn term(&self, path: &Path, value: Value) -> Term {
        let (input, dfg) = (self.input, &self.input.lowered.dfg);
        let value = dfg.resolve_aliases(value);
        let is_original = match dfg.value_def(value) {
            ValueDef::Result(inst, _) if is_constant(dfg.insts[inst].opcode()) => {
                return number_of(input.lowered, inst).map_or(Term::Made(inst), Term::Number);
            }
            // A `try_call` has no results until it becomes a `call`.
            ValueDef::Result(inst, _) => !input.is_added_inst(inst),
            _ => value.index() < input.original.dfg.num_values(),
        };
        if is_original {
            return Term::Original(value);
        }
        (self.trace.term_since(value, path.since)).unwrap_or(Term::Earlier(value))
    }

    pub(super) fn arguments(&mut self, path: &Path, edge: BlockCall) -> Terms {
        let term = |arg: BlockArg| arg.as_value().map_or(Term::Unknown, |v| self.term(path, v));
        let terms: Terms = (edge.args(&self.input.lowered.dfg.value_lists).map(term)).collect();
        self.trace.steps += terms.len() as u64;
        terms
    }

    pub(super) fn define(&mut self, path: &mut Path, value: Value, term: Term) {
        if self.trace.define(value, term, path.since) {
            path.lineage = self.trace.next_definition();
        }
    }

    /// Defines the result of the instruction that the path is at.
    pub(super) fn give(&mut self, path: &mut Path, term: Term) {
        if let [result] = *self.input.lowered.dfg.inst_results(path.next) {
            self.define(path, result, term);
        }
    }

    /// Moves the path to the top of an added block.
    pub(super) fn enter(
        &mut self,
        path: &mut Path,
        block: Block,
        args: &[Term],
    ) -> Result<(), Fault> {
        for (&param, &term) in self.input.lowered.dfg.block_params(block).iter().zip(args) {
            self.define(path, param, term);
        }
        path.next = self.first_inst(block)?;
        Ok(())
    }

    /// Claims that `term` has this meaning, on behalf of `inst`.
    pub(super) fn claim(&mut self, inst: Inst, term: Term, meaning: Meaning) -> Result<(), Fault> {
        self.trace.steps += 1;
        match term {
            Term::Loaded(..) | Term::Earlier(_) => self.trace.claims.push(Claim {
                term,
                meaning,
                inst,
            }),
            _ if meaning.is_met_by(self.input, term) => {}
            _ => {
                let reason = format!("needs {meaning}, but gets something else");
                return self.input.fault(inst, reason);
            }
        }
        Ok(())
    }

    pub(super) fn claim_value(
        &mut self,
        path: &Path,
        value: Value,
        meaning: Meaning,
    ) -> Result<(), Fault> {
        self.claim(path.next, self.term(path, value), meaning)
    }

    /// Claims what a cell holds where the path is.
    pub(super) fn claim_cell(&mut self, path: &Path, cell: Cell, meaning: Meaning) {
        self.trace.claims.push(Claim {
            term: Term::Loaded(cell, path.tip.at),
            meaning,
            inst: path.landed.map_or(path.next, |landed| landed.call),
        });
    }

    /// Runs the instruction that the path is at, which has no counterpart in the original.
    pub(super) fn step(&mut self, path: &mut Path) -> Result<Step<'a>, Fault> {
        let (input, inst) = (self.input, path.next);
        let dfg = &input.lowered.dfg;
        match dfg.insts[inst] {
            data if is_constant(data.opcode()) => {}
            InstructionData::Jump { destination, .. } => return Ok(Step::Takes(destination)),
            _ if !input.is_added_inst(inst) => return input.fault(inst, "it runs out of turn"),
            InstructionData::Brif { arg, blocks, .. } => {
                return Ok(match self.term(path, arg) {
                    Term::Number(number) => Step::Takes(blocks[usize::from(number == 0)]),
                    Term::Resume(Setjmp::Inline(_)) | Term::OwnLanding(_) => Step::Takes(blocks[0]),
                    term => Step::Branches(term),
                });
            }
            InstructionData::BranchTable { arg, table, .. } => {
                let table = &dfg.jump_tables[table];
                return Ok(match self.term(path, arg) {
                    Term::Number(index) => {
                        let entry = table.as_slice().get(index as usize).copied();
                        Step::Takes(entry.unwrap_or(table.default_block()))
                    }
                    term => Step::Branches(term),
                });
            }
            InstructionData::Call {
                opcode: Opcode::Call,
                func_ref,
                ..
            } => return self.call(path, input.name_of(func_ref).unwrap_or_default()),
            InstructionData::Load {
                opcode: Opcode::Load,
                arg,
                flags,
                offset,
            } => {
                let ty = dfg.value_type(dfg.first_result(inst));
                let cell = self.cell_at(path, arg, offset.into(), ty, flags)?;
                let term = self.load(path, cell);
                self.give(path, term);
            }
            InstructionData::Store {
                opcode: Opcode::Store,
                args: [value, address],
                flags,
                offset,
            } => {
                let term = self.term(path, value);
                match self.cell_at(path, address, offset.into(), dfg.value_type(value), flags)? {
                    Some(cell) => self.store(path, cell, term)?,
                    None => self.store_head(path, term)?,
                }
            }
            InstructionData::Unary {
                opcode: Opcode::SetPinnedReg,
                arg,
            } => {
                let pinned = self.term(path, arg);
                match &mut path.landed {
                    Some(landed) => landed.pinned = pinned,
                    None => return input.fault(inst, "it changes the pinned register"),
                }
            }
            _ => {
                let term = self.compute(path)?;
                self.give(path, term);
            }
        }
        self.pass(path)?;
        Ok(Step::Done)
    }

    /// The result of an instruction that has no effect.
    fn compute(&mut self, path: &mut Path) -> Result<Term, Fault> {
        let (input, inst) = (self.input, path.next);
        let dfg = &input.lowered.dfg;
        let data = dfg.insts[inst];
        let args = dfg.inst_args(inst);
        let operand = |index| (args.get(index)).map_or(Term::Unknown, |&arg| self.term(path, arg));
        let bits = args.first().map_or(0, |&arg| dfg.value_type(arg).bits());
        Ok(match (data.opcode(), operand(0), operand(1)) {
            (Opcode::Uextend, term, _) => term,
            (Opcode::Iadd, Term::Number(a), Term::Number(b)) if bits <= 64 => {
                Term::Number(a.wrapping_add(b) & (u64::MAX >> (64 - bits)))
            }
            (Opcode::Iadd, Term::Key(plus), Term::Number(more)) if bits == 32 => {
                Term::Key(plus.wrapping_add(more as u32))
            }
            (Opcode::Iadd, base, Term::Number(offset))
                if bits == 64 && chain_offset(input).map(i64::from) == Some(offset as i64) =>
            {
                self.claim(inst, base, Meaning::ChainBase)?;
                Term::Chain
            }
            (Opcode::Ushr, word, Term::Number(32)) if bits == 64 => {
                self.claim(inst, word, Meaning::Payload(1))?;
                Term::HighHalf
            }
            (Opcode::Icmp, a, Term::Number(b)) => match (a, data.cond_code()) {
                (Term::HighHalf, Some(IntCC::Equal)) if b == RUNTIME_MARK.into() => {
                    Term::HasRuntimeMark
                }
                (Term::Number(a), Some(cond)) if bits <= 64 => {
                    Term::Number(compare(cond, a, b, bits).into())
                }
                (Term::Key(plus), Some(cond)) if bits == 32 => Term::Test {
                    plus,
                    cond,
                    bound: b as u32,
                },
                _ => Term::Unknown,
            },
            (Opcode::TlsValue, ..)
                if symbol_of(input, inst) == Some(symbol::THREAD_HEAD)
                    && input.config.chain.is_thread_local() =>
            {
                Term::Chain
            }
            (Opcode::Ineg, Term::Resume(setjmp @ Setjmp::Inline(_)), _) => Term::OwnLanding(setjmp),
            (Opcode::Ineg, Term::Made(address), _)
                if let InstructionData::FuncAddr { func_ref, .. } = dfg.insts[address]
                    && input.name_of(func_ref) == Some(local::JUMP) =>
            {
                Term::SharedLanding
            }
            (Opcode::GetPinnedReg, ..) => {
                (path.landed).map_or(Term::PinnedAt(path.tip.at), |landed| landed.pinned)
            }
            (Opcode::GetFramePointer | Opcode::GetStackPointer, ..) => Term::Made(inst),
            (Opcode::Iadd | Opcode::Icmp | Opcode::TlsValue, ..) => Term::Unknown,
            _ => match data {
                InstructionData::ExceptionHandlerAddress { block, imm, .. } if imm.bits() == 0 => {
                    Term::Resume(Setjmp::Inline(block))
                }
                _ => return input.fault(inst, "the original does not do this here"),
            },
        })
    }

    /// The slot that a term points into, and how far.
    fn slot_address(&self, term: Term) -> Option<(StackSlot, i64)> {
        let Term::Made(inst) = term else {
            return None;
        };
        match self.input.lowered.dfg.insts[inst] {
            InstructionData::StackAddr {
                stack_slot, offset, ..
            } => Some((stack_slot, offset.into())),
            _ => None,
        }
    }

    /// The cell of this size at an offset in a slot, if it lies inside a slot of the lowering's.
    fn cell_in(&self, (slot, offset): (StackSlot, i64), size: u32) -> Option<Cell> {
        let is_ours =
            slot == self.frame.slot || !self.input.original.sized_stack_slots.is_valid(slot);
        let offset = u32::try_from(offset).ok()?;
        let fits = offset.checked_add(size)? <= self.input.lowered.sized_stack_slots[slot].size;
        (is_ours && fits).then_some(Cell { slot, offset, size })
    }

    /// What a load or a store reaches: a cell, or for `None` the chain's head.
    fn cell_at(
        &mut self,
        path: &Path,
        address: Value,
        offset: i64,
        ty: Type,
        flags: MemFlags,
    ) -> Result<Option<Cell>, Fault> {
        let (input, inst) = (self.input, path.next);
        if (input.lowered.dfg.mem_flags[flags].explicit_endianness()).is_some() {
            return input.fault(inst, "it may swap bytes");
        }
        let address = self.term(path, address);
        if let Some((slot, start)) = self.slot_address(address) {
            let size = if ty.is_dynamic_vector() {
                input.isa.dynamic_vector_bytes(ty)
            } else {
                ty.bytes()
            };
            return match self.cell_in((slot, start + offset), size) {
                None => input.fault(inst, "it is outside the lowering's own slots"),
                cell => Ok(cell),
            };
        }
        let meaning = match offset {
            _ if ty != types::I64 => return input.fault(inst, "the chain's head is a word"),
            0 => Meaning::Chain,
            _ if chain_offset(input).map(i64::from) == Some(offset) => Meaning::ChainBase,
            _ => return input.fault(inst, "it misses the chain's head"),
        };
        self.claim(inst, address, meaning)?;
        Ok(None)
    }

    fn load(&mut self, path: &Path, cell: Option<Cell>) -> Term {
        let frame = self.frame;
        let Some(cell) = cell else {
            return if path.state.is_linked {
                Term::Unknown
            } else {
                Term::OlderLink
            };
        };
        if let Some(landed) = path.landed.filter(|_| cell.slot == frame.slot) {
            let payload = match path.state.setjmp {
                _ if frame.is_two_phase() => landed.is_unpacked.then(|| frame.payload()),
                Some(Setjmp::Stub { area, .. }) => {
                    let first = area.offset as usize + save_area::PAYLOAD as usize;
                    Some([frame.word(first), frame.word(first + 8)])
                }
                _ => None,
            };
            if let Some(word) = payload.iter().flatten().position(|&word| word == cell) {
                return Term::Payload(word as u32);
            } else if cell == frame.key() {
                return Term::Key(0);
            } else if let Some(number) = path.state.call_site
                && cell.offset == frame.call_site().offset
            {
                self.claim_cell(path, cell, Meaning::CallSite(number));
                return Term::Number(number);
            }
        }
        Term::Loaded(cell, path.tip.at)
    }

    pub(super) fn store(&mut self, path: &mut Path, cell: Cell, term: Term) -> Result<(), Fault> {
        if self.frame.is_written_by_runtime(cell) {
            return self.input.fault(path.next, "it overwrites the exception");
        }
        match term {
            Term::Number(number) if cell.overlaps(self.frame.call_site()) => {
                path.state.call_site = Some(number)
            }
            Term::Resume(setjmp) | Term::OwnLanding(setjmp) => path.state.setjmp = Some(setjmp),
            _ => {}
        }
        self.trace.store(&mut path.tip, cell, term, path.next);
        Ok(())
    }

    fn store_head(&mut self, path: &mut Path, term: Term) -> Result<(), Fault> {
        let links = self.slot_address(term) == Some((self.frame.slot, self.frame.link_offset()));
        if !links {
            self.claim(path.next, term, Meaning::OlderLink)?;
        }
        self.set_linked(path, links)
    }

    fn set_linked(&self, path: &mut Path, is_linked: bool) -> Result<(), Fault> {
        if self.input.walks() {
            return (self.input).fault(path.next, "it changes the chain in the walk model");
        }
        if std::mem::replace(&mut path.state.is_linked, is_linked) == is_linked {
            return (self.input).fault(path.next, "the context is linked or unlinked twice");
        }
        Ok(())
    }

    fn call(&mut self, path: &mut Path, name: &'a str) -> Result<Step<'a>, Fault> {
        let (input, frame) = (self.input, self.frame);
        let args = input.lowered.dfg.inst_args(path.next);
        let takes_context = frame.is_two_phase()
            && matches!(*args, [arg] if self.slot_address(self.term(path, arg)) == Some((frame.slot, 0)));
        match (name, &mut path.landed) {
            (local::RETURN | local::RETURN_BY_JUMP, _) => {}
            (local::LANDING, Some(_))
                if input
                    .protected_calls
                    .is_some_and(|it| it.entrance == path.next) =>
            {
                for (word, &result) in (0..).zip(input.lowered.dfg.inst_results(path.next)) {
                    self.define(path, result, Term::Payload(word));
                }
            }
            (symbol::THREAD_CHAIN, _) if input.config.chain.is_thread_local() => {
                self.give(path, Term::Chain)
            }
            (symbol::REGISTER, _) if takes_context => {
                self.store(path, frame.previous(), Term::OlderLink)?;
                self.set_linked(path, true)?;
            }
            (symbol::UNREGISTER, _) if takes_context => {
                self.claim_cell(path, frame.previous(), Meaning::OlderLink);
                self.set_linked(path, false)?;
            }
            (symbol::LAND, Some(landed)) if takes_context && !landed.is_unpacked => {
                landed.is_unpacked = true
            }
            _ => {
                let stubs = [Stub::Setjmp, Stub::SetjmpFastcall];
                return match stubs
                    .into_iter()
                    .find(|stub| stub.name() == name)
                    .zip(input.arch)
                {
                    Some((stub, arch)) => self.call_stub(path, arch.save_area_words(stub)),
                    None => Ok(Step::Calls(name)),
                };
            }
        }
        self.pass(path)?;
        Ok(Step::Done)
    }

    /// Runs a call of the setjmp stub, and the branch on which of its two returns this is.
    fn call_stub(&mut self, path: &mut Path, area_words: usize) -> Result<Step<'a>, Fault> {
        let Some((setjmp, area, onward)) = self.read_stub_call(path, area_words) else {
            return (self.input).fault(path.next, "the stub is not called as its contract says");
        };
        for cell in self.frame.jump_buffer().into_iter().chain([area]) {
            self.store(path, cell, Term::Resume(setjmp))?;
        }
        Ok(Step::Takes(onward))
    }

    /// The structural check sees to it that only a load and a branch on it follow the call.
    fn read_stub_call(&self, path: &Path, area_words: usize) -> Option<(Setjmp, Cell, BlockCall)> {
        let (dfg, layout) = (&self.input.lowered.dfg, &self.input.lowered.layout);
        let address = |value| self.slot_address(self.term(path, value));
        let [buffer, area] = *dfg.inst_args(path.next) else {
            return None;
        };
        let area = self.cell_in(address(area)?, 8 * area_words as u32)?;
        let branch = layout.last_inst(layout.inst_block(path.next)?)?;
        let InstructionData::Brif { arg, blocks, .. } = dfg.insts[branch] else {
            return None;
        };
        let InstructionData::Load { arg, offset, .. } = dfg.insts[dfg.value_def(arg).inst()?]
        else {
            return None;
        };
        let (slot, start) = address(arg)?;
        let flag = i64::from(area.offset) + i64::from(save_area::FIRST_RETURN);
        let is_right = self.cell_in(address(buffer)?, 8)? == self.frame.jump_buffer()[0]
            && area.slot == self.frame.slot
            && area.offset >= self.frame.size()
            && (slot, start + i64::from(offset)) == (area.slot, flag);
        let landing = blocks[1].block(&dfg.value_lists);
        is_right.then_some((Setjmp::Stub { landing, area }, area, blocks[0]))
    }
}
