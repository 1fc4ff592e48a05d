//! The function context, as a stack slot.

use cranelift_codegen::ir::{Function, StackSlot, StackSlotData, StackSlotKey, StackSlotKind};
use cranelift_sjlj_runtime::abi::{DirectContext, PersonalityContext};

use crate::Model;

/// `offset_of!`, as IR wants it.
macro_rules! offset {
    ($layout:ty, $($field:tt)+) => {
        std::mem::offset_of!($layout, $($field)+) as i32
    };
}
pub(crate) use offset;

/// Marks the slot, for the checker and so that a function is never lowered twice.
const KEY: u64 = u32::from_be_bytes(*b"sjlj") as u64;

/// The slot, and the offsets of the fields that both models have.
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    pub(crate) slot: StackSlot,
    pub(crate) tag: i32,
    pub(crate) call_site: i32,
    pub(crate) jump_buffer: i32,
}

impl Frame {
    pub(crate) fn create(func: &mut Function, model: Model) -> Self {
        let mut slot = |size: usize| {
            let data = StackSlotData::new_with_key(
                StackSlotKind::ExplicitSlot,
                size as u32,
                3,
                StackSlotKey::new(KEY),
            );
            func.create_sized_stack_slot(data)
        };
        match model {
            Model::Personality => Self {
                slot: slot(size_of::<PersonalityContext>()),
                tag: offset!(PersonalityContext, caught.tag),
                call_site: offset!(PersonalityContext, llvm.call_site),
                jump_buffer: offset!(PersonalityContext, llvm.jump),
            },
            Model::Direct | Model::Abort => Self {
                slot: slot(size_of::<DirectContext>()),
                tag: offset!(DirectContext, tag),
                call_site: offset!(DirectContext, call_site),
                jump_buffer: offset!(DirectContext, jump),
            },
        }
    }

    /// The context slot of a function that has been lowered.
    pub(crate) fn find(func: &Function) -> Option<StackSlot> {
        let is_ours = |data: &StackSlotData| data.key.is_some_and(|key| key.bits() == KEY);
        func.sized_stack_slots
            .iter()
            .find_map(|(slot, data)| is_ours(data).then_some(slot))
    }

    /// Adds words that are private to this function, and returns the offset of the first.
    pub(crate) fn reserve(self, func: &mut Function, words: usize) -> i32 {
        let size = &mut func.sized_stack_slots[self.slot].size;
        let offset = *size;
        *size += 8 * words as u32;
        offset as i32
    }
}
