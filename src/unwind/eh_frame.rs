//! The one writer of `.eh_frame`, for ELF, Mach-O and the JIT.
//!
//! It writes the CIEs and FDEs, and lists the fields that take an address. Its caller fills those in, or
//! gives each a relocation.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::ir::Endianness;
use cranelift_codegen::isa::TargetIsa;
use gimli::write::{
    self, Address, CallFrameInstruction, CommonInformationEntry, EndianVec, FrameTable,
    RelocateWriter, Relocation, RelocationTarget,
};
use gimli::{
    DW_EH_PE_absptr, DW_EH_PE_indirect, DW_EH_PE_pcrel, DW_EH_PE_sdata4, DwEhPe, RunTimeEndian,
};
use target_lexicon::Architecture;

use super::dwarf::{Dwarf, ENCODING, FrameRegisters, Personality};

/// What a field refers to. `T` is however the caller names a place.
#[derive(Clone, Copy)]
pub(super) enum Referent<T> {
    /// A personality routine of the runtime's. Where addresses are relative, the field is 32 bits long
    /// and refers to a word that has the routine's address.
    Routine(&'static str),
    Place(T),
}

pub(super) struct EhFrame<T> {
    /// The CIE of the functions that have no context.
    pub(super) common: CommonInformationEntry,
    table: FrameTable,
    /// Indexed by the numbers that gimli is given for symbols.
    referents: Vec<Referent<T>>,
    routines: FxHashMap<&'static str, Address>,
    endian: RunTimeEndian,
    /// See [`Dwarf::entry`].
    address_mask: Option<u64>,
}

impl<T: Copy> EhFrame<T> {
    /// An empty table whose addresses have this `encoding`. `None` if the target has no DWARF.
    pub(super) fn new(
        isa: &dyn TargetIsa,
        encoding: DwEhPe,
        address_mask: Option<u64>,
    ) -> Option<Self> {
        let mut common = common_entry(isa)?;
        common.fde_address_encoding = encoding;
        Some(Self {
            common,
            table: FrameTable::default(),
            referents: Vec::new(),
            routines: FxHashMap::default(),
            endian: match isa.endianness() {
                Endianness::Little => RunTimeEndian::Little,
                Endianness::Big => RunTimeEndian::Big,
            },
            address_mask,
        })
    }

    /// Adds the function at `start`, which in a JIT has a `size`. If it has a context, `place` is asked
    /// where the words of its `UnwindData` are.
    pub(super) fn add<'a>(
        &mut self,
        dwarf: &'a Dwarf,
        (start, size): (T, Option<u32>),
        place: impl FnOnce(&'a [u32]) -> T,
    ) {
        let mut refer_to = |referent| {
            self.referents.push(referent);
            let symbol = self.referents.len() - 1;
            Address::Symbol { symbol, addend: 0 }
        };
        let mut entry = dwarf.entry(refer_to(Referent::Place(start)), size, self.address_mask);
        let mut common = self.common.clone();
        if let Some(Personality { routine, data }) = &dwarf.personality {
            let encoding = common.fde_address_encoding;
            let to_routine = match encoding == DW_EH_PE_absptr {
                true => encoding,
                false => DW_EH_PE_indirect | DW_EH_PE_pcrel | DW_EH_PE_sdata4,
            };
            let routine = (self.routines.entry(routine))
                .or_insert_with(|| refer_to(Referent::Routine(routine)));
            common.personality = Some((to_routine, *routine));
            common.lsda_encoding = Some(encoding);
            entry.lsda = Some(refer_to(Referent::Place(place(data))));
        }
        // Equal CIEs are written once.
        let common = self.table.add_cie(common);
        self.table.add_fde(common, entry);
    }

    pub(super) fn write(self) -> write::Result<Written<T>> {
        let mut section = write::EhFrame(Written {
            bytes: EndianVec::new(self.endian),
            fields: Vec::new(),
            referents: self.referents,
        });
        self.table.write_eh_frame(&mut section)?;
        Ok(section.0)
    }
}

pub(super) struct Written<T> {
    pub(super) bytes: EndianVec<RunTimeEndian>,
    /// The offset of each address in `bytes`, where it is zero.
    pub(super) fields: Vec<(usize, Referent<T>)>,
    referents: Vec<Referent<T>>,
}

impl<T: Copy> RelocateWriter for Written<T> {
    type Writer = EndianVec<RunTimeEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.bytes
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.bytes
    }

    fn relocate(&mut self, relocation: Relocation) {
        if let RelocationTarget::Symbol(index) = relocation.target {
            self.fields.push((relocation.offset, self.referents[index]));
        }
    }
}

/// The rules at a function's entry. Cranelift has the same, but panics for them if return addresses are
/// signed with the B key outside Apple's systems.
fn common_entry(isa: &dyn TargetIsa) -> Option<CommonInformationEntry> {
    let (frame, shortest_instruction, pushed) = match isa.triple().architecture {
        Architecture::X86_64 => (FrameRegisters::X86_64, 1, 8),
        Architecture::Aarch64(_) => (FrameRegisters::AARCH64, 4, 0),
        Architecture::Riscv64(_) => (FrameRegisters::RISCV64, 2, 0),
        _ => return isa.create_systemv_cie(),
    };
    let mut entry =
        CommonInformationEntry::new(ENCODING, shortest_instruction, -8, frame.return_address);
    entry.add_instruction(CallFrameInstruction::Cfa(frame.stack_pointer, pushed));
    if pushed > 0 {
        entry.add_instruction(CallFrameInstruction::Offset(frame.return_address, -pushed));
    }
    Some(entry)
}
