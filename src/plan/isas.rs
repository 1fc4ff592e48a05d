//! Copies of the user's ISA, with the flags that each step needs.

use cranelift_codegen::ir::{Function, Type};
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use target_lexicon::{Architecture, OperatingSystem};

use crate::cranelift::with_flags;
use crate::error::Error;
use crate::target::descriptor;

/// How our own code reaches a thread-local with a `tls_value`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tls {
    Unused,
    /// As Cranelift does in ELF.
    Elf,
    /// As it does in Mach-O. It counts that as a C call, which keeps fewer registers than dyld does.
    MachO,
    /// As it does in COFF.
    Coff,
    /// Through a [descriptor], in the functions that it suits.
    Descriptor,
}

pub(crate) struct Isas {
    /// For functions that have nothing to do with exceptions, and to read the user's flags from.
    pub(crate) plain: OwnedTargetIsa,
    /// For the functions that we write beside the user's, which may pass their frame pointers to the runtime.
    pub(crate) companions: OwnedTargetIsa,
    /// For code that we have verified already and that may reach for the chain.
    pub(crate) optimising: OwnedTargetIsa,
    /// For lowered code, which the optimiser would break.
    pub(crate) back_end: OwnedTargetIsa,
    /// Those two, for the functions that get descriptors.
    for_descriptors: Option<[OwnedTargetIsa; 2]>,
}

impl Isas {
    pub(crate) fn new(isa: &dyn TargetIsa, tls: Tls) -> Result<Self, Error> {
        let is_on = |name| {
            isa.flags()
                .iter()
                .any(|it| it.name == name && it.as_bool() == Some(true))
        };
        if is_on("separate_constant_pool") {
            let reason =
                "a function's constants must be in its code: turn `separate_constant_pool` off";
            return Err(Error::Config(reason.into()));
        }
        // Cranelift always keeps frame pointers on x86-64, yet a tail call asks for the flag.
        let mut changes = Vec::new();
        if isa.triple().architecture == Architecture::X86_64 {
            changes.push(("preserve_frame_pointers", "true"));
        }
        let plain = with_flags(isa, &changes)?;
        let companions = with_flags(isa, &[("preserve_frame_pointers", "true")])?;
        changes.push(("enable_verifier", "false"));
        match tls {
            Tls::Unused => {}
            Tls::MachO => changes.push(("tls_model", "macho")),
            Tls::Coff => changes.push(("tls_model", "coff")),
            Tls::Elf | Tls::Descriptor => changes.push(("tls_model", "elf_gd")),
        }
        let optimising = with_flags(isa, &changes)?;
        changes.extend([
            ("opt_level", "none"),
            // The optimising pass has done this.
            ("enable_nan_canonicalization", "false"),
            ("preserve_frame_pointers", "true"),
        ]);
        // A context can take a frame past the size of the one guard page by which the stack grows.
        if isa.triple().operating_system == OperatingSystem::Windows
            && !isa.flags().enable_probestack()
        {
            changes.extend([
                ("enable_probestack", "true"),
                ("probestack_strategy", "inline"),
            ]);
        }
        let back_end = with_flags(isa, &changes)?;
        let with_room = |isa: &OwnedTargetIsa| with_flags(&**isa, &[("tls_model", "coff")]);
        let for_descriptors = match tls {
            Tls::Descriptor => Some([with_room(&optimising)?, with_room(&back_end)?]),
            Tls::Unused | Tls::Elf | Tls::MachO | Tls::Coff => None,
        };
        Ok(Self {
            plain,
            companions,
            optimising,
            back_end,
            for_descriptors,
        })
    }

    /// [`optimising`](Self::optimising), to make machine code of `func` with.
    pub(crate) fn optimising_for(&self, func: &Function) -> &dyn TargetIsa {
        match &self.for_descriptors {
            Some([isa, _]) if descriptor::suits(func) => &**isa,
            _ => &*self.optimising,
        }
    }

    /// The same for [`back_end`](Self::back_end).
    pub(crate) fn back_end_for(&self, func: &Function) -> &dyn TargetIsa {
        match &self.for_descriptors {
            Some([_, isa]) if descriptor::suits(func) => &**isa,
            _ => &*self.back_end,
        }
    }

    /// The size of a value in memory.
    pub(crate) fn bytes(&self, ty: Type) -> u32 {
        if ty.is_dynamic_vector() {
            self.plain.dynamic_vector_bytes(ty)
        } else {
            ty.bytes()
        }
    }
}
