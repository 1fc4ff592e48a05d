//! The check of joined blocks, which come after the proof.
//!
//! 1. Each instruction is followed by the one that followed it before, or else by the first of the
//!    block that its jump led to.
//! 2. That block's parameters have become aliases of the jump's arguments.
//!
//! Cranelift's verifier then shows that no other edge led to a block that has gone.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Value};
use cranelift_codegen::packed_option::PackedOption;
use smallvec::SmallVec;

use crate::error::Fault;

/// The order of a function's instructions, before any block is joined.
pub(crate) struct Order {
    next: SecondaryMap<Inst, PackedOption<Inst>>,
    first: SecondaryMap<Block, PackedOption<Inst>>,
    params: SecondaryMap<Block, SmallVec<[Value; 4]>>,
}

impl Order {
    pub(crate) fn of(func: &Function) -> Self {
        let (mut next, mut first, mut params) = (
            SecondaryMap::new(),
            SecondaryMap::new(),
            SecondaryMap::new(),
        );
        for block in func.layout.blocks() {
            first[block] = func.layout.first_inst(block).into();
            params[block] = func.dfg.block_params(block).into();
            for inst in func.layout.block_insts(block) {
                next[inst] = func.layout.next_inst(inst).into();
            }
        }
        Self {
            next,
            first,
            params,
        }
    }

    /// Before the aliases of `joined` are resolved.
    pub(crate) fn is_kept_in(&self, joined: &Function) -> Result<(), Fault> {
        for block in joined.layout.blocks() {
            let mut due = self.first[block].expand();
            for inst in joined.layout.block_insts(block) {
                if self.past_removed_jumps(joined, due)? != Some(inst) {
                    return Err(Fault::at(joined, inst, "joining blocks has moved it"));
                }
                due = self.next[inst].expand();
            }
            if let Some(lost) = due {
                return Err(Fault::at(joined, lost, "joining blocks has lost it"));
            }
        }
        Ok(())
    }

    fn past_removed_jumps(
        &self,
        joined: &Function,
        mut due: Option<Inst>,
    ) -> Result<Option<Inst>, Fault> {
        let (dfg, layout) = (&joined.dfg, &joined.layout);
        let resolve = |value| dfg.resolve_aliases(value);
        for _ in 0..dfg.num_blocks() {
            let Some(jump) = due.filter(|&inst| layout.inst_block(inst).is_none()) else {
                break;
            };
            let InstructionData::Jump { destination, .. } = dfg.insts[jump] else {
                break;
            };
            let block = destination.block(&dfg.value_lists);
            let params = self.params[block].iter().copied().map(resolve);
            if layout.is_block_inserted(block) || !params.eq(dfg.inst_values(jump).map(resolve)) {
                let reason = format!("{block} was joined to it with other arguments");
                return Err(Fault::at(joined, jump, reason));
            }
            due = self.first[block].expand();
        }
        Ok(due)
    }
}
