//! The tables of one JIT.

use core::mem::ManuallyDrop;
use core::ops::Range;
use std::vec::Vec;

use super::table::UnwindTable;
use crate::fork::postpone;
use crate::signals;
use crate::walk::jit_code;

cfg_select! {
    unix => { use super::dwarf::Registered; }
    all(windows, target_arch = "x86_64") => { use super::windows::Registered; }
    _ => {
        /// No unwinder is known here.
        #[derive(Debug, Default)]
        struct Registered;

        impl Registered {
            unsafe fn add(&mut self, _: Vec<UnwindTable>) {}
            fn remove(self) {}
        }
    }
}

/// Tables that the unwinder knows. If this is dropped they stay, because the code can still run.
#[derive(Debug, Default)]
pub struct UnwindTables {
    registered: ManuallyDrop<Registered>,
    functions: Vec<Range<usize>>,
}

impl UnwindTables {
    /// Registers more. Other threads may be unwinding.
    ///
    /// # Safety
    ///
    /// Each is right for code that stays in place until [`remove`](Self::remove).
    pub unsafe fn add(&mut self, tables: Vec<UnwindTable>) {
        // The unwinder has a lock.
        let _forks = postpone();
        let known = self.functions.len();
        self.functions
            .extend(tables.iter().filter_map(UnwindTable::code));
        signals::postponed(|| {
            // SAFETY: the caller's contract.
            unsafe { self.registered.add(tables) };
            jit_code::add(&self.functions[known..]);
        });
    }

    /// Makes the unwinder forget them all. Call it when none of the code can run any more.
    pub fn remove(self) {
        let _forks = postpone();
        signals::postponed(|| {
            jit_code::remove(self.functions);
            ManuallyDrop::into_inner(self.registered).remove();
        });
    }
}
