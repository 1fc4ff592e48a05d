//! Writing DWARF's frame tables as the bytes of a section, for ELF and Mach-O alike.

use gimli::RunTimeEndian;
use gimli::write::{EhFrame, EndianVec, FrameTable, RelocateWriter, Relocation, RelocationTarget};

use crate::error::Error;

pub(super) struct Frames {
    pub(super) bytes: EndianVec<RunTimeEndian>,
    /// The offset of each address, and the number that it was given in place of a symbol.
    pub(super) fields: Vec<(usize, usize)>,
}

impl Frames {
    pub(super) fn of(table: &FrameTable, endian: RunTimeEndian) -> Result<Self, Error> {
        let mut frames = EhFrame(Self {
            bytes: EndianVec::new(endian),
            fields: Vec::new(),
        });
        table.write_eh_frame(&mut frames).map_err(failed)?;
        Ok(frames.0)
    }
}

impl RelocateWriter for Frames {
    type Writer = EndianVec<RunTimeEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.bytes
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.bytes
    }

    fn relocate(&mut self, relocation: Relocation) {
        if let RelocationTarget::Symbol(index) = relocation.target {
            self.fields.push((relocation.offset, index));
        }
    }
}

pub(super) fn failed(error: impl std::fmt::Display) -> Error {
    Error::Object(format!("its unwind tables: {error}"))
}
