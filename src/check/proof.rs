//! The order of the proof's parts.

use cranelift_codegen::ir::StackSlot;
use cranelift_codegen::packed_option::ReservedValue;

use super::claims;
use super::clauses::Marked;
use super::frame::Frame;
use super::input::Input;
use super::landing::Landings;
use super::lockstep::Lockstep;
use super::machine::Machine;
use super::tables::{Mismatch, Tables};
use super::trace::Trace;
use crate::error::Fault;

/// Proves that the lowered function does what the original does, provided that it also passes the
/// structural check and the verifier. Returns the number of steps that it took.
pub(crate) fn prove(input: &Input<'_>) -> Result<u64, Fault> {
    let context = crate::ir::Frame::find(input.lowered);
    let frame = Frame {
        slot: context.unwrap_or(StackSlot::reserved_value()),
        model: input.config.model,
    };
    if context.is_some_and(|slot| input.lowered.sized_stack_slots[slot].size < frame.least_size()) {
        return Err(Fault::new("the context is too small"));
    }
    let tables = Tables::parse(input).map_err(|Mismatch(reason)| Fault::new(reason))?;
    let marked = Marked::of(input.original);

    let mut landings = Landings::new(tables, marked);
    let mut lockstep = Lockstep::new(Machine {
        input,
        frame,
        trace: Trace::default(),
    })?;
    lockstep.walk_blocks()?;
    while let Some(throw) = lockstep.throws.pending.pop() {
        landings.walk(&mut lockstep, &throw)?;
        lockstep.walk_blocks()?;
    }
    claims::prove(input, lockstep.machine.trace)
}
