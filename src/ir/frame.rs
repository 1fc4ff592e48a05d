//! The function context, as a stack slot.

use cranelift_codegen::ir::{Function, StackSlot, StackSlotData, StackSlotKey, StackSlotKind};
use cranelift_sjlj_runtime::abi::BufferedContext;

use crate::abi::layout::ContextLayout;

/// Marks the slot, for the checker and so that a function is never lowered twice.
const KEY: u64 = u32::from_be_bytes(*b"sjlj") as u64;

/// The slot, and the offsets of the fields that the phases use.
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    pub(crate) slot: StackSlot,
    pub(crate) tag: i32,
    pub(crate) call_site: i32,
    jump_buffer: Option<i32>,
}

impl Frame {
    pub(crate) fn create(func: &mut Function, layout: ContextLayout) -> Self {
        let key = StackSlotKey::new(KEY);
        let data = StackSlotData::new_with_key(StackSlotKind::ExplicitSlot, layout.size, 3, key);
        Self {
            slot: func.create_sized_stack_slot(data),
            tag: layout.tag,
            call_site: layout.call_site,
            jump_buffer: layout.jump_buffer,
        }
    }

    /// The context slot of a function that has been lowered.
    pub(crate) fn find(func: &Function) -> Option<StackSlot> {
        let is_ours = |data: &StackSlotData| data.key.is_some_and(|key| key.bits() == KEY);
        func.sized_stack_slots
            .iter()
            .find_map(|(slot, data)| is_ours(data).then_some(slot))
    }

    pub(crate) fn jump_buffer(self) -> i32 {
        self.jump_buffer.expect("only the models that link ask")
    }

    /// Gives up the room of a direct context's jump buffer, unless words were added after it.
    pub(crate) fn drop_jump_buffer(self, func: &mut Function) {
        let size = &mut func.sized_stack_slots[self.slot].size;
        if *size as usize == size_of::<BufferedContext>() {
            *size = self.jump_buffer() as u32;
        }
    }

    /// Adds words that are private to this function, and returns the offset of the first.
    pub(crate) fn reserve(self, func: &mut Function, words: usize) -> i32 {
        let size = &mut func.sized_stack_slots[self.slot].size;
        let offset = *size;
        *size += 8 * words as u32;
        offset as i32
    }
}
