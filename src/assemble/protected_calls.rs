//! What the table of calls says of a function in the walk model.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::ir::{Inst, SourceLoc};
use cranelift_sjlj_runtime::abi::backtrace::WalkedCall;

use crate::cranelift::Returns;
use crate::error::Fault;

/// The calls of a lowered function that have handlers.
#[derive(Clone)]
pub(crate) struct ProtectedCalls {
    /// The number of each one's pad.
    pub(crate) pads: FxHashMap<Inst, u32>,
    /// The call that never runs, to whose return address the landing goes.
    pub(crate) entrance: Inst,
}

impl ProtectedCalls {
    pub(crate) fn new(pads: Vec<(Inst, u32)>, entrance: Inst) -> Result<Self, Fault> {
        if pads
            .iter()
            .any(|&(_, pad)| pad as usize >= WalkedCall::MOST_PADS)
        {
            let most = WalkedCall::MOST_PADS;
            return Err(Fault::new(format!(
                "it has more than {most} different lists of handlers"
            )));
        }
        let pads = pads.into_iter().collect();
        Ok(Self { pads, entrance })
    }

    pub(crate) fn calls(&self) -> impl Iterator<Item = Inst> {
        self.pads.keys().copied().chain([self.entrance])
    }

    /// The offset that the landing goes to. Each of the other calls must have one too, or its handlers would be lost.
    pub(super) fn handler(&self, returns: &Returns) -> Result<u32, Fault> {
        let offsets = FxHashMap::from_iter(returns.0.iter().map(|&(offset, call)| (call, offset)));
        match self.calls().find(|call| !offsets.contains_key(call)) {
            Some(call) => Err(Fault::new(format!(
                "its code does not show where {call} returns to"
            ))
            .internal()),
            None => Ok(offsets[&self.entrance]),
        }
    }

    /// Gives the `rows` of these calls, one for each of the `sites`, the way to the landing at the offset `entry`.
    pub(super) fn fill_in(
        &self,
        rows: &mut [WalkedCall],
        sites: &[(u32, SourceLoc)],
        returns: &Returns,
        entry: u32,
    ) {
        for (offset, call) in &returns.0 {
            if let Some(&pad) = self.pads.get(call) {
                rows[sites.partition_point(|(site, _)| site < offset)] =
                    WalkedCall::new(entry - offset, pad);
            }
        }
    }
}
