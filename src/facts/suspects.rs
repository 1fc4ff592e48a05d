//! What `Scopes` leaves in a function for the compiler to judge.
//!
//! Only the compiler knows which callees can throw, and only it sees the finished function. So `Scopes`
//! puts a *mark* before each instruction that it suspects: the address of an empty stack slot, at an offset
//! that says why. Marks survive inlining, printing and parsing.
//!
//! `Scopes::check` may vouch for the calls, but it cannot change the function. So each such slot has a
//! serial number in its key, and the process remembers the numbers that were vouched for.

use std::collections::BTreeMap;
use std::sync::Mutex;

use cranelift_codegen::ir::{Function, Inst, InstructionData, StackSlotData};
use cranelift_sjlj_runtime::jit::lock;

use super::known::Symbol;

/// Why an instruction is marked. The number is the mark's offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Suspicion {
    /// A plain call, where a handler or a cleanup applies. The address of a direct callee follows the mark,
    /// since an inliner may take the call away.
    Call,
    /// A return or a branch that skips a `finally` or a cleanup.
    Exit,
    /// The trap that ends a way out of a scope, which cannot be reached from the scope's beginning.
    DeadEnd,
    /// A call that is there only to be a safepoint. Each later `select` on the mark uses a value that is
    /// to wait for a cleanup. If that needs a stack map, `FunctionBuilder` has reloaded it in between.
    Probe,
}

impl Suspicion {
    const ALL: [Self; 4] = [Self::Call, Self::Exit, Self::DeadEnd, Self::Probe];
}

/// Whose mark the instruction is, and why, if it is one.
pub(crate) fn mark_at(func: &Function, inst: Inst) -> Option<(Serial, Suspicion)> {
    let InstructionData::StackAddr {
        stack_slot, offset, ..
    } = func.dfg.insts[inst]
    else {
        return None;
    };
    let serial = Serial::of(func.sized_stack_slots.get(stack_slot)?)?;
    Some((serial, *Suspicion::ALL.get(i32::from(offset) as usize)?))
}

/// A plain call that is right only if its callee turns out not to throw.
#[derive(Debug)]
pub(crate) struct Doubt {
    pub(crate) callee: Symbol,
    pub(crate) inst: Inst,
    /// The instruction and its source location, for a message.
    pub(crate) place: String,
}

impl Doubt {
    pub(crate) fn reason(place: &str, callee: &str) -> String {
        format!(
            "{place}: {callee} may throw, and this call skips a handler or a cleanup; emit it with \
             `Scopes`, or give the callee to `assume_nothrow`"
        )
    }
}

/// Tells the marks of one `Scopes` from every other's in the process.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Serial(u64);

const KEY_PREFIX: u64 = u64::from_be_bytes(*b"sj?\0\0\0\0\0");
const SERIAL_MASK: u64 = (1 << 40) - 1;

/// From the start of each run of numbers to its end. A front end that always checks has one run.
static VOUCHED_FOR: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());

impl Serial {
    /// The serial of a slot, if it is one for marks.
    pub(crate) fn of(slot: &StackSlotData) -> Option<Self> {
        let key = slot.key?.bits();
        (key & !SERIAL_MASK == KEY_PREFIX).then_some(Self(key & SERIAL_MASK))
    }

    pub(crate) fn is_vouched_for(self) -> bool {
        (lock(&VOUCHED_FOR).range(..=self.0).next_back()).is_some_and(|(_, &end)| self.0 < end)
    }
}

#[cfg(feature = "frontend")]
impl Serial {
    pub(crate) fn new() -> Self {
        use std::sync::atomic::{AtomicU64, Ordering};

        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed) & SERIAL_MASK)
    }

    pub(crate) fn slot(self) -> StackSlotData {
        use cranelift_codegen::ir::{StackSlotKey, StackSlotKind};

        let key = StackSlotKey::new(KEY_PREFIX | self.0);
        StackSlotData::new_with_key(StackSlotKind::ExplicitSlot, 0, 0, key)
    }

    pub(crate) fn vouch(self) {
        let mut runs = lock(&VOUCHED_FOR);
        let end = runs.remove(&(self.0 + 1)).unwrap_or(self.0 + 1);
        match runs.range_mut(..=self.0).next_back() {
            Some((_, before)) if *before >= self.0 => *before = end.max(*before),
            _ => _ = runs.insert(self.0, end),
        }
    }
}
