//! The cells of the context that the runtime knows, straight from the ABI's layouts.

use std::mem::offset_of;

use cranelift_codegen::ir::StackSlot;
use cranelift_sjlj_runtime::abi::{
    BufferedContext, DirectContext, JumpBuffer, LLVM_LINK, LlvmContext, PersonalityContext,
    SELECTOR, WalkContext,
};

use super::term::Cell;
use crate::config::Model;

#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub(super) slot: StackSlot,
    pub(super) model: Model,
}

impl Frame {
    pub(super) fn cell(self, offset: usize, size: usize) -> Cell {
        Cell {
            slot: self.slot,
            offset: offset as u32,
            size: size as u32,
        }
    }

    pub(super) fn word(self, offset: usize) -> Cell {
        self.cell(offset, 8)
    }

    pub(super) fn is_two_phase(self) -> bool {
        self.model == Model::Personality
    }

    /// For the models that link.
    fn by_model<T>(self, direct: T, personality: T) -> T {
        if self.is_two_phase() {
            personality
        } else {
            direct
        }
    }

    fn unless_walked<T>(self, linked: T, walked: T) -> T {
        if self.model == Model::Walk {
            walked
        } else {
            linked
        }
    }

    /// How much of the context the ABI lays out. The rest is the function's own.
    pub(super) fn size(self) -> u32 {
        self.by_model(
            size_of::<BufferedContext>(),
            size_of::<PersonalityContext>(),
        ) as u32
    }

    /// How much of that every function has. A store to the rest is checked against the slot's size.
    pub(super) fn least_size(self) -> u32 {
        let linked = self.by_model(size_of::<DirectContext>() as u32, self.size());
        self.unless_walked(linked, size_of::<WalkContext>() as u32)
    }

    /// Only in the direct model.
    pub(super) fn landing(self) -> Cell {
        self.word(offset_of!(DirectContext, landing))
    }

    /// How far into the context the chain's head points.
    pub(super) fn link_offset(self) -> i64 {
        self.by_model(0, LLVM_LINK.cast_signed())
    }

    pub(super) fn previous(self) -> Cell {
        self.word(self.by_model(
            offset_of!(DirectContext, previous),
            offset_of!(LlvmContext, previous),
        ))
    }

    /// The direct model may use only the start of it.
    pub(super) fn call_site(self) -> Cell {
        let offset = self.by_model(
            offset_of!(DirectContext, call_site),
            offset_of!(LlvmContext, call_site),
        );
        self.cell(
            self.unless_walked(offset, offset_of!(WalkContext, call_site)),
            4,
        )
    }

    /// The frame pointer, the resume address and the stack pointer.
    pub(super) fn jump_buffer(self) -> [Cell; 3] {
        let buffer = self.by_model(
            offset_of!(BufferedContext, jump),
            offset_of!(LlvmContext, jump),
        );
        [
            offset_of!(JumpBuffer, frame_pointer),
            offset_of!(JumpBuffer, resume),
            offset_of!(JumpBuffer, stack_pointer),
        ]
        .map(|field| self.word(buffer + field))
    }

    /// What a landing branches on to find the handler: the tag, or the selector.
    pub(super) fn key(self) -> Cell {
        let selector = offset_of!(LlvmContext, data) + 4 * SELECTOR;
        let linked = self.by_model(offset_of!(DirectContext, tag), selector);
        self.cell(self.unless_walked(linked, offset_of!(WalkContext, tag)), 4)
    }

    /// Where the personality model leaves the payload.
    pub(super) fn payload(self) -> [Cell; 2] {
        [0, 8].map(|word| self.word(offset_of!(PersonalityContext, caught.payload) + word))
    }

    /// Whether the cell holds something about the exception, which the original may read.
    pub(super) fn is_written_by_runtime(self, cell: Cell) -> bool {
        let between = |start, end: usize| cell.overlaps(self.cell(start, end - start));
        if !self.is_two_phase() {
            return cell.overlaps(self.key());
        }
        between(
            offset_of!(LlvmContext, data),
            offset_of!(LlvmContext, personality),
        ) || between(
            offset_of!(PersonalityContext, caught),
            offset_of!(PersonalityContext, matcher),
        )
    }
}
