//! Drop flags. Each is a byte on the stack, which is set where its cleanup is deferred and cleared where that is
//! cancelled.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::I8;
use cranelift_codegen::ir::{
    Block, Function, InstBuilder, MemFlagsData, StackSlot, StackSlotData, StackSlotKind, Type,
};
use cranelift_frontend::FunctionBuilder;

use super::blocks::enter;
use super::events::Event;

/// Those of one scope, by the numbers of their cleanups.
#[derive(Default)]
pub(super) struct Flags(FxHashMap<usize, StackSlot>);

impl Flags {
    /// Continues where the flag is set, and returns the block for where it is not.
    pub(super) fn test(
        &mut self,
        builder: &mut FunctionBuilder,
        word: Type,
        number: usize,
    ) -> Block {
        let slot = *self.0.entry(number).or_insert_with(|| {
            builder.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 1, 0))
        });
        let address = builder.ins().stack_addr(word, slot, 0);
        let is_due = builder.ins().load(I8, MemFlagsData::trusted(), address, 0);
        let [due, skipped] = [(); 2].map(|()| builder.create_block());
        builder.ins().brif(is_due, due, &[], skipped, &[]);
        enter(builder, due);
        skipped
    }

    /// Writes the events of each cleanup that has a flag into the code.
    pub(super) fn write(&self, func: &mut Function, word: Type, events: Vec<(Block, Event)>) {
        // Backwards, since events with nothing between them follow the same instruction.
        for (block, event) in events.into_iter().rev() {
            let Some(&slot) = self.0.get(&event.number) else {
                continue;
            };
            // The front end may abandon a dead block that it has emitted nothing in.
            if !func.layout.is_block_inserted(block) {
                continue;
            }
            let mut at = FuncCursor::new(func);
            match event.follows {
                Some(inst) => at.goto_after_inst(inst),
                None => at.goto_first_insertion_point(block),
            }
            let flag = at.ins().iconst(I8, i64::from(event.is_due));
            let address = at.ins().stack_addr(word, slot, 0);
            at.ins().store(MemFlagsData::trusted(), flag, address, 0);
        }
    }
}
