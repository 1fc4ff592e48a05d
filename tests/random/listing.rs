//! Lowered IR, read back from the text that `Compiler::describe` prints.

use anyhow::Result;
use cranelift_sjlj::codegen::ir::{Function, Inst, InstructionData, StackSlot, Value};
use cranelift_sjlj::codegen::settings::OptLevel;
use cranelift_sjlj::{Compiler, Listing, Model};

use crate::case::{Case, special_tags};

pub struct Lowered {
    pub original: Function,
    pub listing: Listing,
    pub function: Function,
    /// Whether it comes with a wrapper or a thunk.
    pub has_helpers: bool,
    pub context: Option<StackSlot>,
    pub spills: Option<StackSlot>,
}

/// Each of the case's functions in the direct model, optimised.
pub fn lower(case: &Case) -> Result<Vec<Lowered>> {
    let mut compiler = Compiler::new(&*case.isa(OptLevel::Speed)?, case.config(Model::Direct))?;
    special_tags().for_each(|(tag, kind)| compiler.describe_tag(tag, kind));
    let lower = |original: &Function| {
        let listing = compiler.describe(original)?;
        let mut functions = cranelift_reader::parse_functions(&listing.ir)?;
        let function = functions.remove(0);
        let added = || {
            function
                .sized_stack_slots
                .iter()
                .skip(original.sized_stack_slots.len())
        };
        Ok(Lowered {
            original: original.clone(),
            listing,
            has_helpers: !functions.is_empty(),
            context: added()
                .find(|(_, data)| data.key.is_some())
                .map(|(slot, _)| slot),
            // The slot of the funnels comes before it.
            spills: added()
                .rfind(|(_, data)| data.align_shift == 4)
                .map(|(slot, _)| slot),
            function,
        })
    };
    case.functions().map(lower).collect()
}

pub fn insts(function: &Function) -> impl Iterator<Item = Inst> {
    let layout = &function.layout;
    layout.blocks().flat_map(|block| layout.block_insts(block))
}

impl Lowered {
    pub fn definition(&self, value: Value) -> Option<Inst> {
        self.function.dfg.value_def(value).inst()
    }

    /// The offset that a load or store accesses, if that is in `slot`.
    pub fn offset_in(&self, slot: Option<StackSlot>, access: Inst) -> Option<usize> {
        let insts = &self.function.dfg.insts;
        let (InstructionData::Load {
            arg: address,
            offset,
            ..
        }
        | InstructionData::Store {
            args: [_, address],
            offset,
            ..
        }) = insts[access]
        else {
            return None;
        };
        let in_slot = matches!(
            insts[self.definition(address)?],
            InstructionData::StackAddr { stack_slot, .. } if Some(stack_slot) == slot
        );
        in_slot.then_some(i32::from(offset) as usize)
    }

    /// Each store, with the value that it stores.
    pub fn stores(&self) -> impl Iterator<Item = (Inst, Value)> {
        insts(&self.function).filter_map(|inst| match self.function.dfg.insts[inst] {
            InstructionData::Store {
                args: [value, _], ..
            } => Some((inst, value)),
            _ => None,
        })
    }
}
