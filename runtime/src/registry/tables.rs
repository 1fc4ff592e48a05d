//! The tables of one JIT.

use core::mem::ManuallyDrop;
use std::boxed::Box;
use std::vec::Vec;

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

/// How to unwind one function. A table in another system's form is ignored.
#[derive(Debug)]
pub enum UnwindTable {
    /// For every system but Windows.
    Dwarf {
        /// The function's address.
        start: usize,
        /// A CIE and then an FDE, as in `.eh_frame`, with absolute addresses.
        entries: Vec<u8>,
        /// Memory that they point to.
        guard: Option<Box<[u32]>>,
    },
    /// For Windows on x86-64.
    Windows {
        /// The function's address.
        start: usize,
        /// `RUNTIME_FUNCTION`s in order, with offsets from there.
        pieces: Box<[[u32; 3]]>,
    },
}

/// Tables that the unwinder knows. If this is dropped they stay, because the code can still run.
#[derive(Debug, Default)]
pub struct UnwindTables(ManuallyDrop<Registered>);

impl UnwindTables {
    /// Registers more. Other threads may be unwinding.
    ///
    /// # Safety
    ///
    /// Each is right for code that stays in place until [`remove`](Self::remove).
    pub unsafe fn add(&mut self, tables: Vec<UnwindTable>) {
        // SAFETY: the caller's contract.
        unsafe { self.0.add(tables) }
    }

    /// Makes the unwinder forget them all. Call it when none of the code can run any more.
    pub fn remove(self) {
        ManuallyDrop::into_inner(self.0).remove();
    }
}
