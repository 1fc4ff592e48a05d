//! Gives every function of every Cranelift peer the same epilogue on x86-64.
//!
//! The crate drops `mov rsp, rbp` from some of its functions, which can be worth as much as a
//! context costs. Dropping it everywhere keeps that out of the comparisons. It is never needed:
//! Cranelift has already added the frame's size to `rsp`.

use std::io;

use anyhow::Result;
use cranelift_jit::{BranchProtection, JITMemoryKind, JITMemoryProvider, SystemMemoryProvider};
use cranelift_module::ModuleResult;
use object::{Object, ObjectSection, SectionKind};

/// `mov rsp, rbp; pop rbp; ret`. No constant in the workloads has these bytes.
const EMITTED: [u8; 5] = [0x48, 0x89, 0xec, 0x5d, 0xc3];
/// `pop rbp; ret`, and `int3`s.
const SHORTENED: [u8; 5] = [0x5d, 0xc3, 0xcc, 0xcc, 0xcc];

fn shorten(code: &mut [u8]) {
    for at in 0..code.len() {
        if code[at..].starts_with(&EMITTED) {
            code[at..][..SHORTENED.len()].copy_from_slice(&SHORTENED);
        }
    }
}

pub fn shorten_in_object(mut object: Vec<u8>) -> Result<Vec<u8>> {
    let file = object::File::parse(&*object)?;
    let code = file.sections().filter(|s| s.kind() == SectionKind::Text);
    for (start, size) in Vec::from_iter(code.filter_map(|section| section.file_range())) {
        shorten(&mut object[start as usize..][..size as usize]);
    }
    Ok(object)
}

/// A JIT's memory, which shortens the code in it just before that becomes executable.
pub struct ShorteningMemory {
    system: SystemMemoryProvider,
    /// The address and size of each function that is still writable.
    pending: Vec<(usize, usize)>,
}

impl ShorteningMemory {
    pub fn new() -> Self {
        Self {
            system: SystemMemoryProvider::new(),
            pending: Vec::new(),
        }
    }
}

impl JITMemoryProvider for ShorteningMemory {
    fn allocate(&mut self, size: usize, align: u64, kind: JITMemoryKind) -> io::Result<*mut u8> {
        let is_code = matches!(kind, JITMemoryKind::Executable);
        let start = self.system.allocate(size, align, kind)?;
        if is_code && size > 0 {
            self.pending.push((start.expose_provenance(), size));
        }
        Ok(start)
    }

    unsafe fn free_memory(&mut self) {
        self.pending.clear();
        // SAFETY: the caller's contract.
        unsafe { self.system.free_memory() }
    }

    fn finalize(&mut self, protection: BranchProtection) -> ModuleResult<()> {
        for (start, size) in self.pending.drain(..) {
            let start = std::ptr::with_exposed_provenance_mut(start);
            // SAFETY: the JIT has filled this allocation, which is writable until the call below.
            shorten(unsafe { std::slice::from_raw_parts_mut(start, size) });
        }
        self.system.finalize(protection)
    }
}
