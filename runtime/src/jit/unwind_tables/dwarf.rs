//! Registering with libgcc, or with LLVM's libunwind as on macOS.
//!
//! `__register_frame` takes one FDE in LLVM's, and in libgcc a series of entries that ends in a zero.
//! An FDE with a zero behind it is both, and serves where nothing faster is known.

use core::ops::Range;
use std::boxed::Box;
use std::vec::Vec;

use super::libunwind;
use super::table::UnwindTable;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
use super::{new_libgcc::UpperParts, old_libgcc};

unsafe extern "C" {
    fn __register_frame(fde: *const u8);
    fn __deregister_frame(fde: *const u8);
}

/// A copy in aligned memory, with a zero behind it.
fn aligned(mut bytes: Vec<u8>) -> Box<[u64]> {
    bytes.resize((bytes.len() + 4).next_multiple_of(8), 0);
    let words = bytes.as_chunks().0.iter();
    words.map(|&word| u64::from_ne_bytes(word)).collect()
}

#[derive(Debug)]
struct Entries {
    /// The CIE, the FDE and the zero.
    words: Box<[u64]>,
    /// Where the FDE is among them, in bytes.
    offset: usize,
    _lsda: Option<Box<[u32]>>,
}

impl Entries {
    fn new(bytes: Vec<u8>, lsda: Option<Box<[u32]>>) -> Option<Self> {
        Some(Self {
            offset: 4 + u32::from_ne_bytes(*bytes.first_chunk()?) as usize,
            words: aligned(bytes),
            _lsda: lsda,
        })
    }

    fn fde(&self) -> *const u8 {
        self.words.as_ptr().cast::<u8>().wrapping_add(self.offset)
    }
}

#[derive(Debug)]
struct Definition {
    #[cfg_attr(
        not(all(target_os = "linux", target_env = "gnu")),
        expect(dead_code, reason = "only libgcc's tables go by it")
    )]
    addresses: Range<usize>,
    /// Data has none.
    entries: Option<Entries>,
}

impl Definition {
    fn new(table: UnwindTable) -> Option<Self> {
        let (addresses, entries) = match table {
            UnwindTable::Dwarf {
                code,
                entries,
                lsda,
            } => (code, Some(Entries::new(entries, lsda)?)),
            UnwindTable::Data(addresses) => (addresses, None),
            UnwindTable::Windows { .. } => return None,
        };
        Some(Self { addresses, entries })
    }

    fn fde(&self) -> Option<*const u8> {
        self.entries.as_ref().map(Entries::fde)
    }

    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    fn span(&self) -> old_libgcc::Span {
        old_libgcc::Span {
            start: self.addresses.start,
            end: self.addresses.end,
            fde: self.fde().map(<*const u8>::expose_provenance),
        }
    }
}

/// The entries of many functions, for LLVM's libunwind.
#[derive(Debug)]
struct Section {
    words: Box<[u64]>,
    _lsdas: Vec<Box<[u32]>>,
}

impl Section {
    fn new(tables: Vec<UnwindTable>) -> Option<Self> {
        let (mut bytes, mut lsdas) = (Vec::new(), Vec::new());
        for table in tables {
            if let UnwindTable::Dwarf { entries, lsda, .. } = table {
                bytes.extend(entries);
                lsdas.extend(lsda);
            }
        }
        (!bytes.is_empty()).then(|| {
            bytes.extend(
                libunwind::END_OF_SECTION
                    .into_iter()
                    .flat_map(u32::to_ne_bytes),
            );
            Self {
                words: aligned(bytes),
                _lsdas: lsdas,
            }
        })
    }
}

#[derive(Debug, Default)]
pub(super) struct Registered {
    definitions: Vec<Definition>,
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    upper_parts: UpperParts,
    sections: Vec<Section>,
}

impl Registered {
    /// # Safety
    ///
    /// As for `UnwindTables::add`.
    pub(super) unsafe fn add(&mut self, tables: Vec<UnwindTable>) {
        if let Some(sections) = libunwind::beside(__register_frame as _) {
            if let Some(section) = Section::new(tables) {
                // SAFETY: the caller's contract, and the section stays until it is removed.
                unsafe { (sections.add)(section.words.as_ptr().cast()) };
                self.sections.push(section);
            }
            return;
        }
        let known = self.definitions.len();
        (self.definitions).extend(tables.into_iter().filter_map(Definition::new));
        let new = &self.definitions[known..];
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        if !new.is_empty() && old_libgcc::is_linked(__register_frame as _) {
            // SAFETY: the caller's contract, and the entries stay until they are removed.
            return unsafe { old_libgcc::add(new.iter().map(Definition::span)) };
        }
        for definition in new {
            let Some(entries) = &definition.entries else {
                continue;
            };
            // SAFETY: likewise.
            unsafe {
                __register_frame(entries.fde());
                #[cfg(all(target_os = "linux", target_env = "gnu"))]
                (self.upper_parts).add(
                    &entries.words,
                    entries.offset,
                    definition.addresses.clone(),
                    __register_frame,
                );
            }
        }
    }

    pub(super) fn remove(self) {
        if let Some(sections) = libunwind::beside(__register_frame as _) {
            for section in self.sections {
                // SAFETY: `add` registered it.
                unsafe { (sections.remove)(section.words.as_ptr().cast()) }
            }
        }
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        if !self.definitions.is_empty() && old_libgcc::is_linked(__register_frame as _) {
            return old_libgcc::remove(self.definitions.iter().map(Definition::span));
        }
        for fde in self.definitions.iter().rev().filter_map(Definition::fde) {
            // SAFETY: `add` registered it.
            unsafe { __deregister_frame(fde) }
        }
        // SAFETY: the functions' own entries have just gone.
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        unsafe {
            self.upper_parts.remove(__deregister_frame)
        }
    }
}
