//! The architectures that can jump.

use cranelift_codegen::isa::CallConv;
use target_lexicon::{Architecture, BinaryFormat, OperatingSystem, PointerWidth, Triple};

use super::stub::{Stub, save_area};
use super::{aarch64, riscv64, x86_64};
use crate::unwind::{Described, Unwinding, Windows};

/// The call, the return, and the words that only the stub has to store and its caller to test.
const STUB_OVERHEAD: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arch {
    X86_64,
    Aarch64,
    Riscv64,
}

impl Arch {
    pub(super) fn of(triple: &Triple) -> Option<Self> {
        match (triple.architecture, triple.binary_format) {
            _ if triple.pointer_width() != Ok(PointerWidth::U64) => None,
            (Architecture::X86_64, _) => Some(Self::X86_64),
            (Architecture::Aarch64(_), BinaryFormat::Elf | BinaryFormat::Macho) => {
                Some(Self::Aarch64)
            }
            (Architecture::Riscv64(_), BinaryFormat::Elf) => Some(Self::Riscv64),
            _ => None,
        }
    }

    pub(crate) fn code(self, stub: Stub) -> Vec<u8> {
        self.described(stub).bytes
    }

    pub(crate) fn described(self, stub: Stub) -> Described {
        match (self, stub) {
            (Self::X86_64, Stub::Jump) => x86_64::jump(),
            (Self::X86_64, _) => x86_64::setjmp(stub == Stub::SetjmpFastcall),
            (Self::Aarch64, Stub::Jump) => aarch64::jump(),
            (Self::Aarch64, _) => aarch64::setjmp(),
            (Self::Riscv64, Stub::Jump) => riscv64::jump(),
            (Self::Riscv64, _) => riscv64::setjmp(),
        }
    }

    /// How to unwind from a stub. Windows runs on x86-64 only.
    pub(crate) fn unwinding(self, stub: Stub, triple: &Triple) -> Unwinding {
        let described = self.described(stub);
        let length = described.bytes.len() as u32;
        match (triple.operating_system == OperatingSystem::Windows, stub) {
            (true, Stub::Jump) => {
                let mut tables = Windows::default();
                tables.add([0, length], &x86_64::jump_codes(), None);
                Unwinding::Windows(tables)
            }
            (true, _) => Unwinding::Windows(x86_64::setjmp_codes(&described)),
            (false, _) => described.in_dwarf(),
        }
    }

    /// A C function that removes the signature from a return address, where one can have any.
    #[cfg(feature = "object")]
    pub(crate) fn signature_stripper(self) -> Option<Described> {
        match self {
            Self::Aarch64 => Some(aarch64::strip_signature()),
            Self::X86_64 | Self::Riscv64 => None,
        }
    }

    #[cfg(feature = "object")]
    pub(crate) fn dwarf_registers(self) -> crate::unwind::FrameRegisters {
        use crate::unwind::FrameRegisters;
        match self {
            Self::X86_64 => FrameRegisters::X86_64,
            Self::Aarch64 => FrameRegisters::AARCH64,
            Self::Riscv64 => FrameRegisters::RISCV64,
        }
    }

    /// Whether a direct-model function with an inline setjmp gets a [landing of its own](super::append_landing). On riscv64
    /// most functions need the setjmp stub, and so a jump buffer.
    pub(crate) fn has_own_landings(self) -> bool {
        self != Self::Riscv64
    }

    /// The setjmp stub for a function of this convention.
    pub(crate) fn setjmp_stub(self, convention: CallConv) -> Stub {
        match (self, convention) {
            (Self::X86_64, CallConv::WindowsFastcall) => Stub::SetjmpFastcall,
            (Self::X86_64 | Self::Aarch64 | Self::Riscv64, _) => Stub::Setjmp,
        }
    }

    /// Roughly, in instructions: what it takes a prologue and an epilogue to save the registers that
    /// `stub` does, of which `in_use` hold the function's integers anyway; and how much longer a link
    /// takes by the stub than inline.
    pub(crate) fn cost_of_saving(self, stub: Stub, in_use: usize) -> (usize, usize) {
        let (integers, others, per_instruction) = match (self, stub) {
            (Self::X86_64, Stub::SetjmpFastcall) => (7, 10, 1),
            (Self::X86_64, _) => (5, 0, 1),
            (Self::Aarch64, _) => (10, 8, 2),
            (Self::Riscv64, _) => (11, 12, 1),
        };
        let all = integers + others;
        let by_prologue = 2 * (all - in_use.min(integers)) / per_instruction;
        (by_prologue, all / per_instruction + STUB_OVERHEAD)
    }

    /// The size in words of the save area that a setjmp stub needs.
    pub(crate) fn save_area_words(self, stub: Stub) -> usize {
        let registers = match self {
            Self::X86_64 => x86_64::saved_words(stub == Stub::SetjmpFastcall),
            Self::Aarch64 => aarch64::SAVED_WORDS,
            Self::Riscv64 => riscv64::SAVED_WORDS,
        };
        save_area::REGISTERS as usize / 8 + registers
    }

    /// Whether a function returns its `sret` pointer as it would an ordinary result. On aarch64 the
    /// pointer arrives in `x8`, and no caller may expect it back.
    pub(crate) fn returns_sret_pointer(self) -> bool {
        match self {
            Self::X86_64 | Self::Riscv64 => true,
            Self::Aarch64 => false,
        }
    }
}
