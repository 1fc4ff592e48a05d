//! The plan that the lowering carries out.

use cranelift_codegen::ir::{Block, Inst, Type, Value};

/// When a value is stored.
#[derive(Clone, Copy)]
pub(crate) enum StorePoint {
    AtDefinition,
    /// Before the terminator of this block, which dominates the calls that need the value.
    EndOf(Block),
}

/// Where a value comes from after a landing.
#[derive(Clone, Copy)]
pub(crate) enum Home {
    /// A copy of this instruction, which has no operands.
    Rebuilt(Inst),
    Slot {
        offset: u32,
        store: StorePoint,
    },
}

pub(crate) struct Spill {
    pub(crate) value: Value,
    pub(crate) defined_in: Block,
    pub(crate) home: Home,
    /// One of the pads that need it, unless the search for one ran out of budget.
    pub(crate) needed_by: Option<Block>,
    /// Blocks whose uses each fetch it from its home.
    pub(crate) fetching_uses: Vec<Block>,
    /// Blocks whose uses expect it in a register, so that pads which lead to them must reload it.
    pub(crate) register_uses: Vec<Block>,
    /// The index of its place among the common ones, if it is one.
    pub(crate) common: Option<usize>,
    /// How many pads may have to reload it.
    pub(super) reloads: usize,
}

pub(crate) struct Spills {
    pub(crate) values: Vec<Spill>,
    /// The size of the slot that they share.
    pub(crate) bytes: u32,
    /// The offset of each common place, and the type that is loaded from it.
    pub(crate) common: Vec<(u32, Type)>,
}
