//! The process-wide table, and its count of what is active.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use crate::abi::HookTable;

crate::shared::define!(pub(crate) static HOOKS: HookTable<AtomicUsize>);

/// False if a throw that finds a handler has nothing to do but jump.
#[cfg(can_jump)]
#[inline(always)]
pub(crate) fn any_is_active() -> bool {
    HOOKS.active.load(Relaxed) != 0
}

/// False if no hook is to run, and a throw has nothing to do while it leaves only walk-model frames.
#[inline(always)]
pub(crate) fn concerns_every_throw() -> bool {
    !HOOKS
        .active
        .load(Relaxed)
        .is_multiple_of(HookTable::HIGH_UNIT)
}

/// Whether any walk-model code can run.
#[cfg(any(can_jump, feature = "std"))]
#[inline(always)]
pub(crate) fn has_walkers() -> bool {
    HOOKS.walkers.load(core::sync::atomic::Ordering::Acquire) != 0
}

/// Which throws have to take the slow way. It is the half of the count that something is in.
#[derive(Clone, Copy)]
pub(crate) enum Concern {
    EveryThrow,
    /// Those that leave a host's frame, or go by the chain.
    #[cfg(feature = "std")]
    FarThrows,
}

impl Concern {
    fn unit(self) -> usize {
        match self {
            Self::EveryThrow => 1,
            #[cfg(feature = "std")]
            Self::FarThrows => HookTable::HIGH_UNIT,
        }
    }
}

/// Sends throws the slow way, until [`deactivate`] has been called as often.
#[inline(never)]
pub(crate) fn activate(concern: Concern) {
    HOOKS.active.fetch_add(concern.unit(), AcqRel);
}

#[inline(never)]
pub(crate) fn deactivate(concern: Concern) {
    HOOKS.active.fetch_sub(concern.unit(), AcqRel);
}

/// Sets one of the hooks that count as active, and returns the old one.
pub(crate) fn replace(slot: &AtomicUsize, hook: usize, concern: Concern) -> usize {
    if hook != 0 {
        activate(concern);
    }
    let old = slot.swap(hook, AcqRel);
    if old != 0 {
        deactivate(concern);
    }
    old
}

/// Runs at start-up. It is here because a linker takes only the parts of a static library that
/// something refers to, and every throw refers to the hooks.
#[cfg(all(can_jump, feature = "std", any(target_os = "linux", windows)))]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
#[cfg_attr(not(windows), unsafe(link_section = ".init_array"))]
#[used]
static WARN_OF_SHADOW_STACK: extern "C" fn() = crate::arch::shadow_stack::warn;
