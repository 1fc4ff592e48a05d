//! The structural check, which always runs and sees only the lowered function. Its rules:
//!
//! 1. The only `try_call` left is the one that never runs: it has one handler, which is a landing
//!    and is passed nothing but the payload. Its callee is `tail`, which makes the prologue save the
//!    callee-saved registers, unless every path from the landing throws before it could return.
//! 2. A call of the setjmp stub is followed only by a load from the context and a branch on it.
//!    The else edge leads to a landing and passes nothing.
//! 3. No value is live into a landing. It would be in a register or spill slot that has since been
//!    reused.
//! 4. At each point the context is either always on the chain or never. It is on at each setjmp,
//!    off at each exit, and never linked or unlinked twice.
//!
//! In the walk model the landing is the block that starts with a call of `sjlj_landing`, and there is no rule 4.
//! Rule 1 then also allows a `try_call` that does run, if its one handler is the landing or the other's block.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{
    Block, Function, Inst, InstructionData, Opcode, StackSlot, Value, ValueDef,
};
use cranelift_codegen::isa::CallConv;
use cranelift_sjlj_runtime::abi::{LLVM_LINK, symbol};

use crate::abi::names::local;
use crate::error::Fault;
use crate::inspect::{
    always_throws, call_signature, callee_name, constant, definition, insts, terminators,
};
use crate::ir::Frame;
use crate::target::Stub;

pub(crate) fn structure(func: &Function) -> Result<(), Fault> {
    let checker = Checker {
        func,
        context: Frame::find(func),
    };
    let mut landings = SecondaryMap::<Block, bool>::new();
    let is_entrance = |inst| callee_name(func, inst) == Some(local::LANDING);
    if let Some(entrance) =
        (func.layout.blocks()).find(|&block| func.layout.first_inst(block).is_some_and(is_entrance))
    {
        landings[entrance] = true;
        checker.only_leads_to(entrance)?;
        return checker.nothing_is_live_into(&landings);
    }
    for inst in insts(func) {
        if let Some(landing) = checker.landing_of(inst)? {
            landings[landing] = true;
        }
    }
    checker.nothing_is_live_into(&landings)?;
    checker.links_are_balanced(&landings)
}

struct Checker<'a> {
    func: &'a Function,
    context: Option<StackSlot>,
}

impl Checker<'_> {
    fn fault<T>(&self, inst: Inst, reason: impl AsRef<str>) -> Result<T, Fault> {
        Err(Fault::at(self.func, inst, reason))
    }

    /// Whether an instruction calls `name` with a pointer into the context. A front end may call the
    /// same functions, but has no such pointer.
    fn calls(&self, inst: Inst, name: &str) -> bool {
        callee_name(self.func, inst) == Some(name)
            && matches!(self.func.dfg.inst_args(inst), [first, ..] if self.context_offset(*first).is_some())
    }

    /// How far into the context `value` points.
    fn context_offset(&self, value: Value) -> Option<i32> {
        match definition(self.func, value)? {
            InstructionData::StackAddr {
                stack_slot, offset, ..
            } if Some(stack_slot) == self.context => Some(offset.into()),
            _ => None,
        }
    }

    fn is_context_address(&self, value: Value) -> bool {
        self.context_offset(value) == Some(0)
    }

    /// The offset in the context that `value` was loaded from.
    fn context_field(&self, value: Value) -> Option<i32> {
        match definition(self.func, value)? {
            InstructionData::Load { arg, offset, .. } if self.is_context_address(arg) => {
                Some(offset.into())
            }
            _ => None,
        }
    }

    /// Rules 1 and 2.
    fn landing_of(&self, inst: Inst) -> Result<Option<Block>, Fault> {
        let (dfg, layout) = (&self.func.dfg, &self.func.layout);
        let edge = if let Some(table) = dfg.insts[inst].exception_table() {
            let table = &dfg.exception_tables[table];
            match table.all_branches() {
                [handler, _] if dfg.signatures[table.signature()].call_conv == CallConv::Tail => {
                    *handler
                }
                [handler, _] if self.calls_null(inst) => {
                    self.never_returns(handler.block(&dfg.value_lists))?;
                    *handler
                }
                _ => return self.fault(inst, "a try_call was not lowered"),
            }
        } else if [Stub::Setjmp, Stub::SetjmpFastcall]
            .iter()
            .any(|stub| self.calls(inst, stub.name()))
        {
            let rest: Vec<Inst> =
                std::iter::successors(layout.next_inst(inst), |&inst| layout.next_inst(inst))
                    .collect();
            match rest.iter().map(|&inst| dfg.insts[inst]).collect::<Vec<_>>()[..] {
                [
                    InstructionData::StackAddr { .. },
                    InstructionData::Load { arg: address, .. },
                    InstructionData::Brif {
                        arg,
                        blocks: [_, landing],
                        ..
                    },
                ] if address == dfg.first_result(rest[0])
                    && arg == dfg.first_result(rest[1])
                    && self.context_field(arg).is_some() =>
                {
                    landing
                }
                _ => return self.fault(inst, "other code would run again when this returns twice"),
            }
        } else {
            return Ok(None);
        };
        match edge.args(&dfg.value_lists).find_map(|arg| arg.as_value()) {
            Some(value) => self.fault(inst, format!("{value} is passed to a landing")),
            None => Ok(Some(edge.block(&dfg.value_lists))),
        }
    }

    /// Rule 1, in the walk model.
    fn only_leads_to(&self, entrance: Block) -> Result<(), Fault> {
        let (dfg, layout) = (&self.func.dfg, &self.func.layout);
        let handler_of = |inst| {
            let table = &dfg.exception_tables[dfg.insts[inst].exception_table()?];
            Some(match table.all_branches() {
                [handler, _] if handler.len(&dfg.value_lists) == 0 => {
                    Some(handler.block(&dfg.value_lists))
                }
                _ => None,
            })
        };
        let saving = terminators(self.func).find(|&inst| {
            self.calls_null(inst)
                && call_signature(self.func, inst)
                    .is_some_and(|callee| dfg.signatures[callee].call_conv == CallConv::Tail)
                && handler_of(inst) == Some(Some(entrance))
        });
        let first = saving
            .and_then(|inst| layout.inst_block(inst))
            .unwrap_or(entrance);
        let mut others = terminators(self.func).filter(|&inst| Some(inst) != saving);
        if let Some(inst) =
            others.find(|&inst| handler_of(inst).is_some_and(|handler| handler != Some(first)))
        {
            return self.fault(inst, "a try_call was not lowered");
        }
        saving.map_or_else(|| self.never_returns(entrance), |_| Ok(()))
    }

    fn calls_null(&self, inst: Inst) -> bool {
        let dfg = &self.func.dfg;
        dfg.insts[inst].opcode() == Opcode::TryCallIndirect
            && matches!(*dfg.inst_args(inst), [callee] if constant(self.func, callee) == Some(0))
    }

    /// The end of rule 1.
    fn never_returns(&self, landing: Block) -> Result<(), Fault> {
        let (mut seen, mut work) = (EntitySet::new(), vec![landing]);
        while let Some(block) = work.pop() {
            let body = || self.func.layout.block_insts(block);
            if !seen.insert(block) || body().any(|inst| always_throws(self.func, inst)) {
                continue;
            }
            if let Some(exit) = body().find(|&inst| self.func.dfg.insts[inst].opcode().is_return())
            {
                return self.fault(
                    exit,
                    "it returns after a landing, with registers that nothing saved",
                );
            }
            work.extend(self.func.block_successors(block));
        }
        Ok(())
    }

    /// Rule 3: walks backwards from each use that a landing can reach, as far as the definition.
    fn nothing_is_live_into(&self, landings: &SecondaryMap<Block, bool>) -> Result<(), Fault> {
        let (dfg, layout) = (&self.func.dfg, &self.func.layout);
        let home = |value| match dfg.value_def(value) {
            ValueDef::Param(block, _) => Some(block),
            definition => definition.inst().and_then(|inst| layout.inst_block(inst)),
        };

        let mut work: Vec<Block> = layout.blocks().filter(|&block| landings[block]).collect();
        let mut reached = landings.clone();
        let mut edges = Vec::new();
        let mut uses = Vec::new();
        while let Some(block) = work.pop() {
            for inst in layout.block_insts(block) {
                dfg.inst_values(inst)
                    .filter(|&value| home(value) != Some(block))
                    .for_each(|value| uses.push((value, block, inst)));
            }
            for next in self.func.block_successors(block) {
                edges.push((next, block));
                if !std::mem::replace(&mut reached[next], true) {
                    work.push(next);
                }
            }
        }
        edges.sort_unstable();
        uses.sort_unstable();
        let mut first_edge = SecondaryMap::<Block, usize>::with_default(edges.len());
        edges
            .iter()
            .enumerate()
            .rev()
            .for_each(|(index, &(to, _))| first_edge[to] = index);

        let mut live = SecondaryMap::<Block, Option<Value>>::new();
        for (value, block, inst) in uses {
            work.push(block);
            while let Some(block) = work.pop() {
                if Some(block) == home(value) || live[block].replace(value) == Some(value) {
                    continue;
                }
                if landings[block] {
                    return self.fault(inst, format!("{value} is live into the landing {block}"));
                }
                work.extend(
                    edges[first_edge[block]..]
                        .iter()
                        .take_while(|&&(to, _)| to == block)
                        .map(|&(_, from)| from),
                );
            }
        }
        Ok(())
    }

    /// Whether an instruction links the context as the personality model does.
    fn registers(&self, inst: Inst) -> bool {
        match self.func.dfg.insts[inst] {
            InstructionData::Store {
                args: [value, _], ..
            } => self.context_offset(value) == Some(LLVM_LINK as i32),
            _ => self.calls(inst, symbol::REGISTER),
        }
    }

    /// Whether an instruction puts the context on the chain, or takes it off.
    fn changes_link(&self, inst: Inst) -> Option<bool> {
        match self.func.dfg.insts[inst] {
            // The chain's head is not there.
            InstructionData::Store {
                args: [_, address], ..
            } if self.is_context_address(address) => None,
            InstructionData::Store {
                args: [value, _], ..
            } if self.is_context_address(value) => Some(true),
            InstructionData::Store {
                args: [value, _], ..
            } if self.context_field(value) == Some(0) => Some(false),
            _ if self.registers(inst) => Some(true),
            _ if self.calls(inst, symbol::UNREGISTER) => Some(false),
            _ => None,
        }
    }

    /// Rule 4. A direct throw unlinks the context that it lands in; the unwinder does not.
    fn links_are_balanced(&self, landings: &SecondaryMap<Block, bool>) -> Result<(), Fault> {
        let (dfg, layout) = (&self.func.dfg, &self.func.layout);
        let mut lands_linked = false;
        let mut at_start = SecondaryMap::<Block, Option<bool>>::new();
        let mut work: Vec<(Block, bool)> = layout
            .entry_block()
            .map(|entry| (entry, false))
            .into_iter()
            .collect();
        while let Some((block, mut linked)) = work.pop() {
            for inst in layout.block_insts(block) {
                match self.changes_link(inst) {
                    Some(now) if now == linked => {
                        return self.fault(inst, "the context is linked or unlinked twice");
                    }
                    Some(now) => {
                        linked = now;
                        lands_linked |= self.registers(inst);
                    }
                    None if linked && dfg.insts[inst].opcode().is_return() => {
                        return self
                            .fault(inst, "the function exits with its context on the chain");
                    }
                    None => {}
                }
            }
            let Some(branch) = layout.last_inst(block) else {
                continue;
            };
            for next in self.func.block_successors(block) {
                if landings[next] && !linked {
                    return self.fault(branch, "a setjmp comes before the context is linked");
                }
                let state = if landings[next] { lands_linked } else { linked };
                match at_start[next].replace(state) {
                    None => work.push((next, state)),
                    Some(other) if other != state => {
                        return self.fault(
                            branch,
                            format!("{next} is entered both linked and unlinked"),
                        );
                    }
                    Some(_) => {}
                }
            }
        }
        Ok(())
    }
}
