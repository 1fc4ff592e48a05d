//! A function's [`UnlinkInfo`]: where its context is, and from which calls another unwinder may leave it.
//!
//! Only debug tags tell which machine call an instruction became. They change no code, but a front end
//! that uses them would find ours among its own. So such a function lists no calls.

use cranelift_codegen::ir::{DebugTag, Function, Inst, StackSlot};
use cranelift_codegen::{CompiledCode, MachDebugTagPos};
use cranelift_sjlj_runtime::abi::UnlinkInfo;

/// Where the head of the chain is.
#[derive(Clone, Copy)]
pub(crate) enum ChainWord {
    Thread,
    Global,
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
    At(Vec<(Inst, bool)>),
}

/// What the lowering knows of it.
pub(crate) struct Unlinking {
    pub(crate) context: StackSlot,
    pub(crate) chain: ChainWord,
    pub(crate) points: UnwindPoints,
}

/// The same, once the function is compiled.
pub(super) struct Placed {
    /// From the frame pointer.
    context: i32,
    chain: ChainWord,
    /// `None` for anywhere.
    calls: Option<Vec<u32>>,
}

impl Unlinking {
    /// The last change to `func` before it is compiled.
    pub(crate) fn tag_calls(&mut self, func: &mut Function) {
        let UnwindPoints::At(calls) = &mut self.points else {
            return;
        };
        if !func.debug_tags.is_empty() {
            calls.clear();
        }
        for &(call, is_linked) in &*calls {
            (func.debug_tags).set(call, [DebugTag::User(is_linked.into())]);
        }
    }

    pub(super) fn place(&self, compiled: &CompiledCode) -> Option<Placed> {
        let frame = compiled.buffer.frame_layout()?;
        let below = frame.frame_to_fp_offset - frame.stackslots[self.context].offset;
        Some(Placed {
            context: -(below as i32),
            chain: self.chain,
            calls: match &self.points {
                UnwindPoints::Anywhere => None,
                UnwindPoints::At(calls) if calls.is_empty() => Some(Vec::new()),
                UnwindPoints::At(_) => Some(tagged_calls(compiled)),
            },
        })
    }
}

/// A call's tag stands behind the moves of its results, and so at or after its return address.
fn tagged_calls(compiled: &CompiledCode) -> Vec<u32> {
    let returns = Vec::from_iter(compiled.buffer.call_sites().map(|site| site.ret_addr));
    let tags = compiled.buffer.debug_tags();
    tags.filter(|list| list.pos == MachDebugTagPos::Post)
        .filter_map(|list| {
            let before = returns.partition_point(|&address| address <= list.offset);
            let linked = match list.tags {
                [DebugTag::User(0)] => 0,
                _ => UnlinkInfo::LINKED,
            };
            Some(returns[..before].last()? << 1 | linked)
        })
        .collect()
}

impl Placed {
    /// For an unwinder whose idea of the frame is this far `below` the frame pointer.
    pub(super) fn words(&self, below: i32) -> Box<[u32]> {
        let (chain, field, offset) = match self.chain {
            ChainWord::Thread => (UnlinkInfo::THREAD, 0, 0),
            ChainWord::Global => (UnlinkInfo::GLOBAL, 0, 0),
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
