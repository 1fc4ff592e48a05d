//! What the lowering needs to know about the target, and the ISAs that it compiles with.

use cranelift_codegen::ir::{AbiParam, Signature, Type, types};
use cranelift_codegen::isa::{self, CallConv, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use target_lexicon::{Architecture, BinaryFormat, OperatingSystem, PointerWidth};

use crate::machine::Arch;
use crate::{ChainLocation, Config, Error, Model};

pub(crate) struct Target {
    /// `None` where only the abort model works.
    pub(crate) arch: Option<Arch>,
    /// The user's ISA, for functions that have nothing to do with exceptions.
    pub(crate) isa: OwnedTargetIsa,
    /// The same, for code that we have verified already and that may reach for the chain.
    pub(crate) optimising_isa: OwnedTargetIsa,
    /// For lowered code, which the optimiser would break.
    pub(crate) back_end_isa: OwnedTargetIsa,
    /// Whether generated code addresses the runtime's thread-local variable itself.
    pub(crate) inline_tls: bool,
    /// In a JIT, how far that variable is from the thread pointer. There is no linker to fill it in.
    pub(crate) thread_head_offset: Option<i32>,
    pub(crate) is_jit: bool,
}

impl Target {
    pub(crate) fn new(isa: &dyn TargetIsa, config: &Config) -> Result<Self, Error> {
        let triple = isa.triple();
        let arch = match (triple.architecture, triple.binary_format) {
            _ if triple.pointer_width() != Ok(PointerWidth::U64) => None,
            (Architecture::X86_64, _) => Some(Arch::X86_64),
            (Architecture::Aarch64(_), BinaryFormat::Elf | BinaryFormat::Macho) => {
                Some(Arch::Aarch64)
            }
            (Architecture::Riscv64(_), BinaryFormat::Elf) => Some(Arch::Riscv64),
            _ => None,
        };
        let missing = match (config.model, arch) {
            (Model::Direct, None) => Some(
                "the direct model runs on x86-64, and on aarch64 and riscv64 except under \
                 Windows; the abort model runs anywhere",
            ),
            (Model::Personality, None | Some(Arch::Riscv64)) => {
                Some("the personality model runs on x86-64, and on aarch64 except under Windows")
            }
            _ => None,
        };
        if let Some(reason) = missing {
            return Err(Error::UnsupportedTarget {
                triple: triple.to_string(),
                reason: reason.into(),
            });
        }
        if config.model == Model::Personality && !config.chain.is_thread_local() {
            return Err(Error::Config(
                "the personality model needs a thread-local chain".into(),
            ));
        }
        if matches!(config.chain, ChainLocation::PinnedRegister { .. })
            && !isa.flags().enable_pinned_reg()
        {
            return Err(Error::Config(
                "a chain behind the pinned register needs the `enable_pinned_reg` flag".into(),
            ));
        }

        // Elsewhere a thread-local costs a call anyway, or cannot be shared between libraries.
        let inline_tls = config.model == Model::Direct
            && config.chain == ChainLocation::ThreadLocal
            && triple.operating_system == OperatingSystem::Linux;
        // Cranelift always keeps frame pointers on x86-64, yet a tail call asks for the flag.
        let mut changes = Vec::new();
        if triple.architecture == Architecture::X86_64 {
            changes.push(("preserve_frame_pointers", "true"));
        }
        let plain_isa = with_flags(isa, &changes)?;
        changes.push(("enable_verifier", "false"));
        if inline_tls {
            changes.push(("tls_model", "elf_gd"));
        }
        let optimising_isa = with_flags(isa, &changes)?;
        changes.extend([
            ("opt_level", "none"),
            // The optimising pass has done this.
            ("enable_nan_canonicalization", "false"),
            ("preserve_frame_pointers", "true"),
        ]);
        Ok(Self {
            arch,
            isa: plain_isa,
            optimising_isa,
            back_end_isa: with_flags(isa, &changes)?,
            inline_tls,
            thread_head_offset: None,
            is_jit: false,
        })
    }

    /// Whether a near call reaches a function's other parts. The JIT has no veneers on riscv64.
    pub(crate) fn parts_are_near(&self) -> bool {
        !(self.is_jit && self.arch == Some(Arch::Riscv64))
    }

    pub(crate) fn pointer(&self) -> Type {
        self.isa.pointer_type()
    }

    /// The size of a value in memory.
    pub(crate) fn bytes(&self, ty: Type) -> u32 {
        if ty.is_dynamic_vector() {
            self.isa.dynamic_vector_bytes(ty)
        } else {
            ty.bytes()
        }
    }

    /// How many integer and how many float registers a call in the platform's convention leaves
    /// alone, as the register allocator sees it.
    pub(crate) fn preserved_registers(&self) -> [u8; 2] {
        let [integers, floats] = match self.arch {
            Some(Arch::X86_64) if self.isa.default_call_conv() == CallConv::WindowsFastcall => {
                [7, 10]
            }
            Some(Arch::X86_64) => [5, 0],
            // Only the low halves of v8 to v15 survive, so Cranelift counts them as clobbered.
            Some(Arch::Aarch64) => [10, 0],
            Some(Arch::Riscv64) | None => [11, 11],
        };
        [
            integers - u8::from(self.isa.flags().enable_pinned_reg()),
            floats,
        ]
    }

    /// The signature of a C function.
    pub(crate) fn c_signature(&self, params: &[Type], returns: &[Type]) -> Signature {
        let param = |&ty: &Type| match self.isa.triple().architecture {
            // These ABIs widen a 32-bit value to a whole register.
            Architecture::Riscv64(_) if ty == types::I32 => AbiParam::new(ty).sext(),
            Architecture::S390x if ty == types::I32 => AbiParam::new(ty).uext(),
            _ => AbiParam::new(ty),
        };
        Signature {
            params: params.iter().map(param).collect(),
            returns: returns.iter().map(param).collect(),
            call_conv: CallConv::triple_default(self.isa.triple()),
        }
    }

    pub(crate) fn throw_signature(&self) -> Signature {
        self.c_signature(&[types::I32, self.pointer(), self.pointer()], &[])
    }

    pub(crate) fn personality_signature(&self) -> Signature {
        let pointer = self.pointer();
        self.c_signature(
            &[types::I32, types::I32, types::I64, pointer, pointer],
            &[types::I32],
        )
    }
}

/// A copy of `isa` with some shared flags changed.
pub(crate) fn with_flags(
    isa: &dyn TargetIsa,
    changes: &[(&str, &str)],
) -> Result<OwnedTargetIsa, Error> {
    let mut flags = settings::builder();
    let copied = isa
        .flags()
        .iter()
        .try_for_each(|flag| flags.set(flag.name, &flag.value_string()));
    copied
        .and_then(|()| {
            changes
                .iter()
                .try_for_each(|(name, value)| flags.set(name, value))
        })
        .map_err(|error| Error::Config(error.to_string()))?;
    isa::Builder::from_target_isa(isa)
        .finish(settings::Flags::new(flags))
        .map_err(|error| Error::Config(error.to_string()))
}
