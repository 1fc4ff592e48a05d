//! Code or data that is defined and not yet linked.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::LibCall;
use cranelift_module::{
    DataDescription, FuncOrDataId, Linkage, Module, ModuleDeclarations, ModuleReloc,
    ModuleRelocTarget, ModuleResult,
};

use super::lookup::Lookup;
use crate::cranelift::symbol_of;
use crate::cranelift::x86_64::VENEER;

/// `call` and `jmp`, with a 32-bit displacement.
const NEAR_BRANCHES: [u8; 2] = [0xe8, 0xe9];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Target {
    /// With an offset into it.
    Symbol(FuncOrDataId, u32),
    LibCall(LibCall),
}

impl Target {
    pub(super) fn of(target: &ModuleRelocTarget) -> Result<Self, String> {
        match *target {
            ModuleRelocTarget::User { .. } => (symbol_of(target).map(|id| Self::Symbol(id, 0)))
                .ok_or_else(|| format!("{target} is neither a function nor data")),
            ModuleRelocTarget::FunctionOffset(id, offset) => {
                Ok(Self::Symbol(FuncOrDataId::Func(id), offset))
            }
            ModuleRelocTarget::LibCall(call) => Ok(Self::LibCall(call)),
            ModuleRelocTarget::KnownSymbol(symbol) => {
                Err(format!("Cranelift's JIT lacks the symbol {symbol}"))
            }
        }
    }
}

pub(super) struct Reference {
    pub(super) target: Target,
    /// The offset of its veneer, if only x86-64 calls use it.
    pub(super) veneer: Option<usize>,
}

pub(super) struct Relocation {
    offset: u32,
    kind: Reloc,
    addend: i64,
    /// An index into [`Definition::references`].
    pub(super) reference: usize,
}

enum Contents {
    Code {
        alignment: u64,
        bytes: Vec<u8>,
    },
    /// Without its relocations.
    Data(DataDescription),
}

/// A copy in the JIT's memory, which the JIT's next `finalize_definitions` relocates.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    /// The JIT's own id.
    pub(super) id: FuncOrDataId,
    /// The number of the first reference's alias. The others follow.
    pub(super) first_alias: usize,
}

pub(super) struct Definition {
    contents: Contents,
    pub(super) relocations: Vec<Relocation>,
    pub(super) references: Vec<Reference>,
}

impl Definition {
    /// `jit_has_entry` says whether the JIT may be left to make the GOT entry for a target.
    pub(super) fn code(
        alignment: u64,
        bytes: &[u8],
        relocs: &[ModuleReloc],
        jit_has_entry: impl Fn(Target) -> bool,
    ) -> Result<Self, String> {
        let bytes = bytes.to_vec();
        Self::new(Contents::Code { alignment, bytes }, relocs, jit_has_entry)
    }

    pub(super) fn data(data: &DataDescription, pointer: Reloc) -> Result<Self, String> {
        let bare = DataDescription {
            init: data.init.clone(),
            align: data.align,
            ..DataDescription::new()
        };
        Self::new(
            Contents::Data(bare),
            &Vec::from_iter(data.all_relocs(pointer)),
            |_| true,
        )
    }

    fn new(
        contents: Contents,
        relocs: &[ModuleReloc],
        jit_has_entry: impl Fn(Target) -> bool,
    ) -> Result<Self, String> {
        let mut definition = Self {
            contents,
            relocations: Vec::with_capacity(relocs.len()),
            references: Vec::new(),
        };
        let size = definition.size();
        let mut known = FxHashMap::default();
        let mut entries = FxHashMap::default();
        let mut words = Vec::new();
        for reloc in relocs {
            let target = target_of(reloc, size)?;
            if reloc.kind == Reloc::X86GOTPCRel4 && !(reloc.addend == -4 && jit_has_entry(target)) {
                let entry = entries.entry(target);
                let entry = *entry.or_insert_with(|| definition.add_entry(target, &mut words));
                definition.point_at(entry, reloc)?;
                continue;
            }
            let is_branch = definition.is_near_branch(reloc);
            let reference = *known.entry((target, is_branch)).or_insert_with(|| {
                let veneer = is_branch.then(|| definition.add_veneer(target, &mut words));
                definition.references.push(Reference { target, veneer });
                definition.references.len() - 1
            });
            definition.relocations.push(Relocation {
                offset: reloc.offset,
                kind: match reloc.kind {
                    // Later JITs would set aside a veneer of their own for each call.
                    Reloc::X86CallPCRel4 | Reloc::X86CallPLTRel4 => Reloc::X86PCRel4,
                    other => other,
                },
                addend: reloc.addend,
                reference,
            });
        }
        definition.relocations.append(&mut words);
        Ok(definition)
    }

    /// The functions and data that it refers to.
    pub(super) fn symbols(&self) -> impl Iterator<Item = FuncOrDataId> {
        self.references
            .iter()
            .filter_map(|reference| match reference.target {
                Target::Symbol(id, _) => Some(id),
                Target::LibCall(_) => None,
            })
    }

    pub(super) fn size(&self) -> usize {
        match &self.contents {
            Contents::Code { bytes, .. } => bytes.len(),
            Contents::Data(data) => data.init.size(),
        }
    }

    /// A `lea` may have the same kind of relocation, and a ModRM byte where a branch has its opcode.
    fn is_near_branch(&self, reloc: &ModuleReloc) -> bool {
        let Contents::Code { bytes, .. } = &self.contents else {
            return false;
        };
        matches!(reloc.kind, Reloc::X86CallPCRel4 | Reloc::X86CallPLTRel4)
            && reloc.addend == -4
            && (bytes[..reloc.offset as usize].last())
                .is_some_and(|byte| NEAR_BRANCHES.contains(byte))
    }

    fn code_mut(&mut self) -> &mut Vec<u8> {
        let Contents::Code { bytes, .. } = &mut self.contents else {
            unreachable!("only code has veneers and GOT entries")
        };
        bytes
    }

    fn add_veneer(&mut self, target: Target, words: &mut Vec<Relocation>) -> usize {
        self.code_mut().extend(VENEER);
        self.add_word(target, words) - VENEER.len()
    }

    fn add_entry(&mut self, target: Target, words: &mut Vec<Relocation>) -> usize {
        let bytes = self.code_mut();
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        self.add_word(target, words)
    }

    /// Fills in a displacement to a place in the same code, which no copy changes.
    fn point_at(&mut self, place: usize, reloc: &ModuleReloc) -> Result<(), String> {
        let distance = place as i128 + i128::from(reloc.addend) - i128::from(reloc.offset);
        let distance = i32::try_from(distance)
            .map_err(|_| format!("its relocation at {} is out of range", reloc.offset))?;
        self.code_mut()[reloc.offset as usize..][..4].copy_from_slice(&distance.to_le_bytes());
        Ok(())
    }

    /// Appends the target's address to the code, and returns its offset.
    fn add_word(&mut self, target: Target, words: &mut Vec<Relocation>) -> usize {
        let bytes = self.code_mut();
        let start = bytes.len();
        bytes.extend([0; 8]);
        words.push(Relocation {
            offset: start as u32,
            kind: Reloc::Abs8,
            addend: 0,
            reference: self.references.len(),
        });
        self.references.push(Reference {
            target,
            veneer: None,
        });
        start
    }

    /// Copies it into the JIT's memory. `id` is its own among `declarations`.
    pub(super) fn place(
        &self,
        id: FuncOrDataId,
        declarations: &ModuleDeclarations,
        jit: &mut impl Module,
        lookup: &Lookup,
    ) -> ModuleResult<Placement> {
        let (first_alias, aliases) = lookup.declare_aliases(jit, self.references.len())?;
        let relocs = self.relocations.iter().map(|reloc| ModuleReloc {
            offset: reloc.offset,
            kind: reloc.kind,
            name: aliases[reloc.reference].into(),
            addend: reloc.addend,
        });
        let id = match (&self.contents, id) {
            (Contents::Code { alignment, bytes }, FuncOrDataId::Func(id)) => {
                // The JIT tells `perf` the name.
                let name = declarations.get_function_decl(id).name.as_deref();
                let signature = jit.make_signature();
                let id = match name.filter(|name| Lookup::is_free(jit, name)) {
                    Some(name) => jit.declare_function(name, Linkage::Local, &signature)?,
                    None => jit.declare_anonymous_function(&signature)?,
                };
                jit.define_function_bytes(id, *alignment, bytes, &Vec::from_iter(relocs))?;
                FuncOrDataId::Func(id)
            }
            (Contents::Data(bare), FuncOrDataId::Data(id)) => {
                let mut data = bare.clone();
                for reloc in relocs {
                    let alias = data.import_global_value(reloc.name);
                    data.write_data_addr(reloc.offset, alias, reloc.addend);
                }
                let id =
                    jit.declare_anonymous_data(declarations.get_data_decl(id).writable, false)?;
                jit.define_data(id, &data)?;
                FuncOrDataId::Data(id)
            }
            _ => unreachable!("functions are code, and data is data"),
        };
        Ok(Placement { id, first_alias })
    }
}

impl Relocation {
    /// Whether the JIT can fill it in, in a copy at `start`.
    pub(super) fn reaches(&self, start: usize, target: usize) -> bool {
        let (at, to) = (
            start as i128 + i128::from(self.offset),
            target as i128 + i128::from(self.addend),
        );
        match self.kind {
            Reloc::Abs4 => u32::try_from(to).is_ok(),
            // The JIT has veneers of its own for aarch64's calls, and GOT entries.
            Reloc::Abs8 | Reloc::X86GOTPCRel4 | Reloc::Arm64Call | Reloc::Aarch64AddAbsLo12Nc => {
                true
            }
            // Less a page, since some forms round.
            _ => (to - at).abs() < (1 << 31) - 4096,
        }
    }
}

/// Refuses what would make the JIT panic, or write outside the definition.
fn target_of(reloc: &ModuleReloc, size: usize) -> Result<Target, String> {
    let width = match reloc.kind {
        Reloc::Abs8 | Reloc::RiscvCallPlt => 8,
        Reloc::Abs4
        | Reloc::X86PCRel4
        | Reloc::X86CallPCRel4
        | Reloc::X86CallPLTRel4
        | Reloc::X86GOTPCRel4
        | Reloc::Arm64Call
        | Reloc::Aarch64AdrPrelPgHi21
        | Reloc::Aarch64AddAbsLo12Nc
        | Reloc::RiscvPCRelHi20
        | Reloc::RiscvPCRelLo12I
        | Reloc::S390xPCRel32Dbl
        | Reloc::S390xPLTRel32Dbl
        | Reloc::PulleyPcRel => 4,
        other => return Err(format!("Cranelift's JIT lacks the relocation {other}")),
    };
    if reloc.offset as usize + width > size {
        return Err(format!(
            "its relocation at {} is past its end",
            reloc.offset
        ));
    }
    Target::of(&reloc.name)
}
