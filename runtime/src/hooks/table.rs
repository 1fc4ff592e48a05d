//! The process-wide table, and its count of what is active.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use crate::abi::HookTable;

crate::shared::define!(pub(crate) static HOOKS: HookTable<AtomicUsize>);

/// False if a throw that finds a handler has nothing to do but jump.
#[inline(always)]
pub(crate) fn any_is_active() -> bool {
    HOOKS.active.load(Relaxed) != 0
}

/// Sends every throw the slow way, until [`deactivate`] has been called as often.
pub(crate) fn activate() {
    HOOKS.active.fetch_add(1, AcqRel);
}

pub(crate) fn deactivate() {
    HOOKS.active.fetch_sub(1, AcqRel);
}

/// Sets one of the hooks that count as active, and returns the old one.
pub(crate) fn replace(slot: &AtomicUsize, hook: usize) -> usize {
    if hook != 0 {
        activate();
    }
    let old = slot.swap(hook, AcqRel);
    if old != 0 {
        deactivate();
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
