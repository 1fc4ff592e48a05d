//! A function's [`UnlinkInfo`]: where its context is, and from which calls another unwinder may leave it.

use cranelift_codegen::ir::{Inst, StackSlot};
use cranelift_codegen::{CompiledCode, FxHashMap};
use cranelift_sjlj_runtime::abi::UnlinkInfo;

use crate::cranelift::Returns;

/// Where the head of the chain is.
#[derive(Clone, Copy)]
pub(crate) enum ChainWord {
    Thread,
    Global,
    /// The context is in the walk model, and on no chain.
    Walked,
    /// At `offset` from the address that the context has in its `field`, while it is linked.
    Behind {
        field: i32,
        offset: i32,
    },
}

/// Where another unwinder may leave a function.
pub(crate) enum UnwindPoints {
    Anywhere,
    /// At these calls, each with whether the context is linked during it.
    At(FxHashMap<Inst, bool>),
}

/// What the lowering knows of it.
pub(crate) struct Unlinking {
    pub(crate) context: StackSlot,
    pub(crate) chain: ChainWord,
    pub(crate) points: UnwindPoints,
}

/// The same, once the function is compiled.
pub(crate) struct Placed {
    /// From the frame pointer.
    context: i32,
    chain: ChainWord,
    /// `None` for anywhere.
    calls: Option<Vec<u32>>,
}

impl Unlinking {
    pub(crate) fn calls(&self) -> impl Iterator<Item = Inst> {
        let calls = match &self.points {
            UnwindPoints::Anywhere => None,
            UnwindPoints::At(calls) => Some(calls),
        };
        calls.into_iter().flat_map(|calls| calls.keys().copied())
    }

    pub(crate) fn place(&self, compiled: &CompiledCode, returns: &Returns) -> Option<Placed> {
        let frame = compiled.buffer.frame_layout()?;
        let below = frame.frame_to_fp_offset - frame.stackslots[self.context].offset;
        let calls = match &self.points {
            UnwindPoints::Anywhere => None,
            UnwindPoints::At(is_linked) => {
                let word = |(offset, call): &(u32, Inst)| {
                    let flag = if *is_linked.get(call)? {
                        UnlinkInfo::LINKED
                    } else {
                        0
                    };
                    Some(offset << 1 | flag)
                };
                Some(returns.0.iter().filter_map(word).collect())
            }
        };
        Some(Placed {
            context: -(below as i32),
            chain: self.chain,
            calls,
        })
    }
}

impl Placed {
    /// For an unwinder whose idea of the frame is this far `below` the frame pointer.
    pub(super) fn words(&self, below: i32) -> Box<[u32]> {
        let (chain, field, offset) = match self.chain {
            ChainWord::Thread => (UnlinkInfo::THREAD, 0, 0),
            ChainWord::Global => (UnlinkInfo::GLOBAL, 0, 0),
            ChainWord::Walked => (UnlinkInfo::WALKED, 0, 0),
            ChainWord::Behind { field, offset } => (UnlinkInfo::BEHIND_FIELD, field, offset),
        };
        let info = UnlinkInfo {
            context: self.context + below,
            chain,
            field,
            offset,
            calls: (self.calls.as_ref()).map_or(UnlinkInfo::ANYWHERE, |calls| calls.len() as u32),
        };
        let calls = self.calls.iter().flatten().copied();
        info.words().into_iter().chain(calls).collect()
    }
}
