//! Shows that an inlined rethrow does what the call that follows it would have done.
//!
//! The proof has seen that call. Here each jump must be the end of exactly this, where nothing else
//! has an effect and nothing else leads into the second and third blocks:
//!
//! ```text
//! first:   head = load chain;  brif head == 0, slowly, second
//! second:  brif hooks.active | head & 1, slowly, third
//! third:   store head.previous, chain;  enter(tag, payload, head, 4 - head.landing)
//! slowly:  call throw([chain,] tag, payload)
//! ```

use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{
    Block, Function, GlobalValueData, Inst, InstructionData, Opcode, Value, types,
};
use cranelift_sjlj_runtime::abi::{DirectContext, HookTable, LLVM_LINK, LandingRecord, symbol};

use crate::abi::layout::offset;
use crate::abi::names::local;
use crate::error::Fault;
use crate::inspect::{callee_name, constant, definition, insts, text_of};

/// `thread_head_offset` is where a JIT has the thread's head.
pub(crate) fn rethrows(func: &Function, thread_head_offset: Option<i32>) -> Result<(), Fault> {
    let reader = Reader {
        func,
        cfg: ControlFlowGraph::with_function(func),
        thread_head_offset,
    };
    let mut jumps = insts(func).filter(|&inst| callee_name(func, inst) == Some(local::ENTER));
    match jumps.find(|&jump| reader.rethrow(jump).is_none()) {
        Some(jump) => Err(Fault::at(func, jump, "it does not do what a throw does")),
        None => Ok(()),
    }
}

/// Each method gives `None` for code of another shape.
struct Reader<'a> {
    func: &'a Function,
    cfg: ControlFlowGraph,
    thread_head_offset: Option<i32>,
}

impl Reader<'_> {
    fn rethrow(&self, jump: Inst) -> Option<()> {
        let (dfg, layout) = (&self.func.dfg, &self.func.layout);
        let third = layout.inst_block(jump)?;
        let (second, obstacles, slowly) = self.guard(third)?;
        let (first, is_empty, also_slowly) = self.guard(second)?;
        let head = self.with_constant(is_empty, Opcode::Icmp, 0)?;
        let throw = layout
            .first_inst(slowly)
            .filter(|_| slowly == also_slowly)?;
        let chain = self.loaded_from(head, 0)?;
        let (given_chain, &[tag, exn0, exn1]) = dfg.inst_args(throw).split_last_chunk()?;
        match (callee_name(self.func, throw)?, given_chain) {
            (symbol::THROW_ON | symbol::RETHROW_ON, &[given]) if given == chain => {}
            (symbol::THROW | symbol::RETHROW, []) => self.is_thread_head(chain, first)?,
            _ => return None,
        }
        holds(self.effects_after(head, first)?.next().is_none())?;

        let [hooked, kind] = self.operands(obstacles, Opcode::Bor)?;
        let hooks = self.loaded_from(hooked, offset!(HookTable, active))?;
        holds(
            definition(self.func, is_empty)?.cond_code() == Some(IntCC::Equal)
                && self.with_constant(kind, Opcode::Band, LLVM_LINK as i32)? == head
                && self.symbol(hooks, Opcode::SymbolValue)? == symbol::HOOKS
                && self.effects(layout.first_inst(second)?).next().is_none(),
        )?;

        let mut effects = self.effects(layout.first_inst(third)?);
        let previous = self.stored(effects.next()?, chain, 0)?;
        let (&code, args) = dfg.inst_args(jump).split_last()?;
        let [past_record, word] = self.operands(code, Opcode::Isub)?;
        holds(
            self.loaded_from(previous, offset!(DirectContext, previous))? == head
                && self.loaded_from(word, offset!(DirectContext, landing))? == head
                && constant(self.func, past_record) == Some(LandingRecord::CODE as i64)
                && dfg.value_type(tag) == types::I32
                && effects.next()? == jump
                && args == [tag, exn0, exn1, head],
        )
    }

    /// The only way into `block`: from which block, unless what holds, and where it goes if that does.
    fn guard(&self, block: Block) -> Option<(Block, Value, Block)> {
        let [edge] = &Vec::from_iter(self.cfg.pred_iter(block))[..] else {
            return None;
        };
        let InstructionData::Brif { arg, blocks, .. } = self.func.dfg.insts[edge.inst] else {
            return None;
        };
        let [then, otherwise] = blocks.map(|edge| edge.block(&self.func.dfg.value_lists));
        let leaving = self.func.dfg.insts[self.func.layout.first_inst(then)?];
        let InstructionData::Jump { destination, .. } = leaving else {
            return None;
        };
        let exit = destination.block(&self.func.dfg.value_lists);
        (otherwise == block && exit != block).then_some((edge.block, arg, exit))
    }

    /// It must have been found since the last call, after which this may be another thread.
    fn is_thread_head(&self, chain: Value, block: Block) -> Option<()> {
        let (address, opcode, name) = match definition(self.func, chain)?.opcode() {
            Opcode::Iadd => (
                self.with_constant(chain, Opcode::Iadd, self.thread_head_offset?)?,
                Opcode::SymbolValue,
                local::THREAD_POINTER,
            ),
            _ => (chain, Opcode::TlsValue, symbol::THREAD_HEAD),
        };
        let is_fresh = self.effects_after(address, block)?.next().is_none();
        holds(is_fresh && self.symbol(address, opcode)? == name)
    }

    /// The stores and calls from `first` to the end of its block.
    fn effects(&self, first: Inst) -> impl Iterator<Item = Inst> {
        std::iter::successors(Some(first), |&inst| self.func.layout.next_inst(inst)).filter(
            |&inst| {
                let opcode = self.func.dfg.insts[inst].opcode();
                opcode.is_call() || opcode.can_store()
            },
        )
    }

    fn effects_after(&self, value: Value, block: Block) -> Option<impl Iterator<Item = Inst>> {
        let inst = self.func.dfg.value_def(value).inst()?;
        (self.func.layout.inst_block(inst) == Some(block)).then(|| self.effects(inst))
    }

    fn operands(&self, value: Value, opcode: Opcode) -> Option<[Value; 2]> {
        let data = definition(self.func, value).filter(|data| data.opcode() == opcode)?;
        data.arguments(&self.func.dfg.value_lists).try_into().ok()
    }

    /// The first operand, if the second is `number`.
    fn with_constant(&self, value: Value, opcode: Opcode, number: i32) -> Option<Value> {
        let [first, second] = self.operands(value, opcode)?;
        (constant(self.func, second) == Some(number.into())).then_some(first)
    }

    /// The address, if `value` is the word that lies `at` bytes past it.
    fn loaded_from(&self, value: Value, at: i32) -> Option<Value> {
        match definition(self.func, value)? {
            InstructionData::Load {
                opcode: Opcode::Load,
                arg,
                offset,
                ..
            } if offset == at.into() && self.func.dfg.value_type(value) == types::I64 => Some(arg),
            _ => None,
        }
    }

    /// The value, if `inst` stores it `at` bytes past `address`.
    fn stored(&self, inst: Inst, address: Value, at: i32) -> Option<Value> {
        match self.func.dfg.insts[inst] {
            InstructionData::Store {
                opcode: Opcode::Store,
                args: [value, base],
                offset,
                ..
            } if base == address && offset == at.into() => Some(value),
            _ => None,
        }
    }

    fn symbol(&self, value: Value, wanted: Opcode) -> Option<&str> {
        let InstructionData::UnaryGlobalValue {
            opcode,
            global_value,
        } = definition(self.func, value)?
        else {
            return None;
        };
        match &self.func.global_values[global_value] {
            GlobalValueData::Symbol { name, offset, .. }
                if opcode == wanted && offset.bits() == 0 =>
            {
                text_of(name)
            }
            _ => None,
        }
    }
}

fn holds(condition: bool) -> Option<()> {
    condition.then_some(())
}
