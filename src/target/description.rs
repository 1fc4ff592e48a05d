//! What the ABI of a triple says.

use cranelift_codegen::ir::{AbiParam, ArgumentExtension, Signature, Type, types};
use cranelift_codegen::isa::CallConv;
use target_lexicon::{Architecture, BinaryFormat, Environment, OperatingSystem, Triple};

use super::arch::Arch;

#[derive(Debug)]
pub(crate) struct Target {
    /// `None` where nothing can jump.
    pub(crate) arch: Option<Arch>,
    pub(crate) pointer: Type,
    /// Whether libraries can share a thread-local, and reach it for less than a call.
    pub(crate) has_cheap_tls: bool,
    /// Whether the loader knows TLS descriptors, which Cranelift does not emit there.
    pub(crate) has_tls_descriptors: bool,
    /// Whether an object reaches a thread-local through the function in its descriptor, as on macOS.
    pub(crate) has_macho_tls: bool,
    /// Whether each executable and DLL has a block of thread-locals, which only its own code reaches.
    pub(crate) has_thread_blocks: bool,
    /// Whether stack walks know an epilogue only by its instructions, as on Windows.
    pub(crate) has_fixed_epilogues: bool,
    /// Whether the runtime crate can read the system's unwind tables, and so walk through the host's frames.
    pub(crate) can_be_walked: bool,
    /// Whether the system's unwinder can land for a cleanup, and then go on.
    pub(crate) has_resumable_unwinds: bool,
    /// The C library's name for `write`.
    #[cfg_attr(
        not(feature = "object"),
        expect(dead_code, reason = "the runtime object calls it")
    )]
    pub(crate) write: &'static str,
    c_convention: CallConv,
    /// How C widens a 32-bit argument to a whole register.
    i32_extension: ArgumentExtension,
}

impl Target {
    pub(crate) fn of(triple: &Triple) -> Self {
        let is_android = matches!(
            triple.environment,
            Environment::Android | Environment::Androideabi
        );
        let is_linux = triple.operating_system == OperatingSystem::Linux && !is_android;
        Self {
            arch: Arch::of(triple),
            pointer: Type::triple_pointer_type(triple),
            // Android has ELF's thread-locals only from version 10, so Rust does not use them there.
            has_cheap_tls: is_linux,
            has_tls_descriptors: triple.architecture == Architecture::X86_64
                && triple.operating_system == OperatingSystem::Linux
                && matches!(triple.environment, Environment::Gnu | Environment::Musl),
            has_macho_tls: triple.binary_format == BinaryFormat::Macho,
            has_thread_blocks: triple.architecture == Architecture::X86_64
                && triple.operating_system == OperatingSystem::Windows,
            has_fixed_epilogues: triple.binary_format == BinaryFormat::Coff,
            can_be_walked: is_linux
                || triple.binary_format == BinaryFormat::Macho
                || triple.operating_system == OperatingSystem::Windows,
            has_resumable_unwinds: triple.operating_system != OperatingSystem::Windows,
            write: match triple.operating_system {
                OperatingSystem::Windows => "_write",
                _ => "write",
            },
            c_convention: CallConv::triple_default(triple),
            i32_extension: match triple.architecture {
                Architecture::Riscv64(_) => ArgumentExtension::Sext,
                Architecture::S390x => ArgumentExtension::Uext,
                _ => ArgumentExtension::None,
            },
        }
    }

    /// The architecture, for code that only the jumping models run.
    pub(crate) fn jumping_arch(&self) -> Arch {
        self.arch.expect("the model was checked against the target")
    }

    /// The signature of a C function.
    pub(crate) fn c_signature(&self, params: &[Type], returns: &[Type]) -> Signature {
        let param = |&ty: &Type| match ty {
            types::I32 => AbiParam {
                extension: self.i32_extension,
                ..AbiParam::new(ty)
            },
            _ => AbiParam::new(ty),
        };
        Signature {
            params: params.iter().map(param).collect(),
            returns: returns.iter().map(param).collect(),
            call_conv: self.c_convention,
        }
    }

    pub(crate) fn throw_signature(&self) -> Signature {
        self.c_signature(&[types::I32, self.pointer, self.pointer], &[])
    }
}

/// The `tls_model` and `is_pic` flags of an object that links anywhere. The tool uses them too.
#[doc(hidden)]
pub fn object_flags(triple: &Triple) -> [(&'static str, &'static str); 2] {
    let (tls_model, is_pic) = match triple.binary_format {
        BinaryFormat::Coff => ("coff", "false"),
        BinaryFormat::Macho => ("macho", "true"),
        _ => ("elf_gd", "true"),
    };
    [("tls_model", tls_model), ("is_pic", is_pic)]
}
