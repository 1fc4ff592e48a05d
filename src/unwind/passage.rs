//! A function's [`UnwindData`]: where its context is, from which calls another unwinder may leave it, and at which of
//! those it has to land for a cleanup.

use cranelift_codegen::ir::{Inst, StackSlot};
use cranelift_codegen::{CompiledCode, FxHashMap};
use cranelift_sjlj_runtime::abi::UnwindData;

use crate::cranelift::{Returns, lowest_slot, slot_depth};

/// What kind of context it is, and where the head of its chain is.
#[derive(Clone, Copy)]
pub(crate) enum ContextKind {
    Thread,
    Global,
    /// At `offset` from the address that the context has in its `field`, while it is linked.
    Behind {
        field: i32,
        offset: i32,
    },
    Personality,
    Walked,
}

/// Where another unwinder may leave a function.
pub(crate) enum UnwindPoints {
    Anywhere,
    /// At these calls, each with the `state` of its `UnwindCall`.
    At(FxHashMap<Inst, u32>),
}

/// Where a landing goes on in the function's own code.
#[derive(Clone, Copy)]
pub(crate) enum Entrance {
    /// At the handler of the call that never runs.
    Handler,
    /// At the return address of a call of the setjmp stub, whose result has this offset in the context.
    Stub(Inst, i32),
    /// At that of the walk model's call that never runs.
    Marker(Inst),
}

impl Entrance {
    pub(crate) fn call(self) -> Option<Inst> {
        match self {
            Self::Handler => None,
            Self::Stub(call, _) | Self::Marker(call) => Some(call),
        }
    }
}

/// What the lowering knows of it.
pub(crate) struct Passage {
    pub(crate) context: StackSlot,
    pub(crate) kind: ContextKind,
    pub(crate) points: UnwindPoints,
    /// Absent if no unwinder lands.
    pub(crate) entrance: Option<Entrance>,
}

/// The same, once the function is compiled. The context's offset is from the frame pointer.
pub(crate) struct Placed {
    data: UnwindData,
    calls: Vec<[u32; 2]>,
}

impl Passage {
    /// Those whose return addresses it needs.
    pub(crate) fn calls(&self) -> impl Iterator<Item = Inst> {
        let calls = match &self.points {
            UnwindPoints::Anywhere => None,
            UnwindPoints::At(calls) => Some(calls),
        };
        (calls.into_iter().flat_map(|calls| calls.keys().copied()))
            .chain(self.entrance.and_then(Entrance::call))
    }

    /// `entry` is the offset of the code that leads to the entrance.
    pub(crate) fn place(
        &self,
        compiled: &CompiledCode,
        returns: &Returns,
        entry: Option<u32>,
    ) -> Option<Placed> {
        let frame = compiled.buffer.frame_layout()?;
        let (count, calls) = match &self.points {
            UnwindPoints::Anywhere => (UnwindData::ANYWHERE, Vec::new()),
            UnwindPoints::At(states) => {
                let row = |(offset, call): &(u32, Inst)| Some([*offset, *states.get(call)?]);
                let calls = Vec::from_iter(returns.0.iter().filter_map(row));
                (calls.len() as u32, calls)
            }
        };
        let (kind, field, offset) = match self.kind {
            ContextKind::Thread => (UnwindData::THREAD, 0, 0),
            ContextKind::Global => (UnwindData::GLOBAL, 0, 0),
            ContextKind::Behind { field, offset } => (UnwindData::BEHIND_FIELD, field, offset),
            ContextKind::Personality => (UnwindData::PERSONALITY, 0, 0),
            ContextKind::Walked => (UnwindData::WALKED, 0, 0),
        };
        let data = UnwindData {
            kind,
            context: -(slot_depth(frame, self.context) as i32),
            field,
            offset,
            entry: entry.unwrap_or(0),
            // A tail call may have put a frame among the stack arguments below that slot.
            depth: slot_depth(frame, lowest_slot()),
            stub_result: match self.entrance {
                Some(Entrance::Stub(_, offset)) => offset as u32,
                _ => 0,
            },
            calls: count,
        };
        Some(Placed { data, calls })
    }
}

impl Placed {
    pub(super) fn lands(&self) -> bool {
        self.data.entry != 0
    }

    /// For an unwinder whose idea of the frame is this far `below` the frame pointer.
    pub(super) fn words(&self, below: i32) -> Box<[u32]> {
        let data = UnwindData {
            context: self.data.context + below,
            ..self.data
        };
        [&data.words(), self.calls.as_flattened()].concat().into()
    }
}
