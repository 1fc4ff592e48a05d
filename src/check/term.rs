//! Terms: where a value of the lowered function came from.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, StackSlot, Value};
use smallvec::SmallVec;

/// A straight piece of the trace.
pub(super) type Node = crate::inspect::dominators::Node;

/// The moment just after the event of a node that has this time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Point {
    pub(super) node: Node,
    pub(super) time: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Cell {
    pub(super) slot: StackSlot,
    pub(super) offset: u32,
    pub(super) size: u32,
}

impl Cell {
    pub(super) fn overlaps(self, other: Self) -> bool {
        self.slot == other.slot
            && self.offset < other.offset + other.size
            && other.offset < self.offset + self.size
    }
}

/// Where a linked context leads.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Setjmp {
    /// To the handler of the `try_call` that ends this block.
    Inline(Block),
    /// Through the stub, and the registers that it saved in `area`.
    Stub { landing: Block, area: Cell },
}

/// A term stands for a number, so widening with zeros does not change it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Term {
    Unknown,
    Number(u64),
    /// The result of this instruction, which has no operands.
    Made(Inst),
    /// What an original instruction or block parameter last gave this value.
    Original(Value),
    /// An added value that was defined before the present walk, perhaps in several places.
    Earlier(Value),
    Loaded(Cell, Point),
    /// The address of the chain's head.
    Chain,
    /// What the head holds while the context is not linked.
    OlderLink,
    /// The pinned register, as it was at this point.
    PinnedAt(Point),
    /// The same, in a store that it has not changed before.
    Pinned,
    /// What a setjmp writes for the resume address; the stub, for all that it writes.
    Resume(Setjmp),
    /// The word for the function's own landing, which leads to the same place.
    OwnLanding(Setjmp),
    /// The word for the landing that loads the jump buffer.
    SharedLanding,
    /// The thrown tag plus this; in the personality model, the selector plus this.
    Key(u32),
    /// Whether the key plus `plus` compares so with `bound`.
    Test {
        plus: u32,
        cond: IntCC,
        bound: u32,
    },
    /// A word of the exception's payload.
    Payload(u32),
    /// The high half of the payload's second word.
    HighHalf,
    /// Whether that half is the runtime's mark.
    HasRuntimeMark,
    /// The matcher's answer to the question with this index.
    Answer(usize),
}

pub(super) type Terms = SmallVec<[Term; 4]>;

/// Whether an instruction gives the same result wherever it stands.
pub(super) fn is_constant(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(
        opcode,
        Iconst
            | StackAddr
            | F16const
            | F32const
            | F64const
            | F128const
            | Vconst
            | FuncAddr
            | SymbolValue
    )
}

/// The number that an `iconst` gives.
pub(super) fn number_of(func: &Function, inst: Inst) -> Option<u64> {
    let InstructionData::UnaryImm { imm, .. } = func.dfg.insts[inst] else {
        return None;
    };
    let bits = func.dfg.value_type(func.dfg.first_result(inst)).bits();
    Some(imm.bits().cast_unsigned() & (u64::MAX >> (64 - bits)))
}

/// Compares two numbers of this width.
pub(super) fn compare(cond: IntCC, a: u64, b: u64, bits: u32) -> bool {
    let signed = |number: u64| (number << (64 - bits)).cast_signed();
    match cond {
        IntCC::Equal => a == b,
        IntCC::NotEqual => a != b,
        IntCC::UnsignedLessThan => a < b,
        IntCC::UnsignedLessThanOrEqual => a <= b,
        IntCC::UnsignedGreaterThan => a > b,
        IntCC::UnsignedGreaterThanOrEqual => a >= b,
        IntCC::SignedLessThan => signed(a) < signed(b),
        IntCC::SignedLessThanOrEqual => signed(a) <= signed(b),
        IntCC::SignedGreaterThan => signed(a) > signed(b),
        IntCC::SignedGreaterThanOrEqual => signed(a) >= signed(b),
    }
}
