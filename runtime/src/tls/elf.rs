//! Thread-locals on Linux.
//!
//! The initial-exec model would put all the thread-locals of a library in the little room that the
//! loader keeps, and `dlopen` would refuse most plug-ins. A *descriptor* works in any library, and the
//! linker of an executable turns it into a constant. It is a pair of words: a function, which returns
//! the variable's distance from the thread pointer and changes no other register, and its argument.
//!
//! None of this assembly is `pure`, so an address is never kept past a switch of threads.

macro_rules! define {
    ($name:ident: $type:ty) => {
        $crate::shared::define_unique!($name: $type, ".tbss", "awT", "tls_object");

        #[inline(always)]
        fn address() -> *const $type {
            $crate::tls::elf::place_of!($crate::abi::symbol::name!($name)).address.cast()
        }

        pub(crate) fn fixed_offset() -> Option<isize> {
            $crate::tls::elf::place_of!($crate::abi::symbol::name!($name)).fixed_offset()
        }
    };
}

/// Where the running thread has a variable.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) address: *const u8,
    /// Its distance from the thread pointer, and the descriptor unless the linker has removed that.
    found_by: Option<(isize, Option<*const [isize; 2]>)>,
}

impl Place {
    /// Its distance from the thread pointer, if that is the same on every thread.
    pub(crate) fn fixed_offset(self) -> Option<isize> {
        let (offset, descriptor) = self.found_by?;
        // SAFETY: a descriptor lives as long as the code that uses it.
        let argument = descriptor.map(|descriptor| unsafe { (*descriptor)[1] });
        // Then the loader's function merely returns its argument, which is otherwise a pointer.
        argument.is_none_or(|it| it == offset).then_some(offset)
    }

    #[cfg(not(target_arch = "riscv64"))]
    #[inline(always)]
    pub(crate) fn new(thread_pointer: *const u8, offset: isize, descriptor: Option<isize>) -> Self {
        Self {
            address: thread_pointer.wrapping_offset(offset),
            found_by: Some((offset, descriptor.map(|address| address as *const _))),
        }
    }

    #[cfg(target_arch = "riscv64")]
    pub(crate) fn at(address: *const u8) -> Self {
        let found_by = None;
        Self { address, found_by }
    }
}

/// The [`Place`] of the thread-local with this name.
#[cfg(target_arch = "x86_64")]
macro_rules! place_of {
    ($name:expr) => {{
        let (descriptor, offset, thread_pointer): (isize, isize, *const u8);
        // SAFETY: the sequence and its clobbers are those of the ELF TLS ABI, which also keeps the thread
        // pointer at `fs:0`. Before glibc 2.40 the loader's function could change the vector registers.
        unsafe {
            core::arch::asm!(
                concat!("lea rax, [rip + ", $name, "@TLSDESC]"),
                "mov r12, rax",
                concat!("call [rax + ", $name, "@TLSCALL]"),
                "mov {thread_pointer}, fs:[0]",
                thread_pointer = out(reg) thread_pointer,
                out("rax") offset,
                // A saved register, or else LLVM may put off the prologue that aligns the stack.
                out("r12") descriptor,
                out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _,
                out("xmm4") _, out("xmm5") _, out("xmm6") _, out("xmm7") _,
                out("xmm8") _, out("xmm9") _, out("xmm10") _, out("xmm11") _,
                out("xmm12") _, out("xmm13") _, out("xmm14") _, out("xmm15") _,
                out("zmm16") _, out("zmm17") _, out("zmm18") _, out("zmm19") _,
                out("zmm20") _, out("zmm21") _, out("zmm22") _, out("zmm23") _,
                out("zmm24") _, out("zmm25") _, out("zmm26") _, out("zmm27") _,
                out("zmm28") _, out("zmm29") _, out("zmm30") _, out("zmm31") _,
                out("k1") _, out("k2") _, out("k3") _, out("k4") _,
                out("k5") _, out("k6") _, out("k7") _,
            );
        }
        // Where the linker has put the distance in place of the descriptor, that is negative.
        $crate::tls::elf::Place::new(thread_pointer, offset, (descriptor > 0).then_some(descriptor))
    }};
}

/// The [`Place`] of the thread-local with this name.
#[cfg(target_arch = "aarch64")]
macro_rules! place_of {
    ($name:expr) => {{
        let (function, descriptor, offset, thread_pointer): (isize, isize, isize, *const u8);
        // SAFETY: the sequence and its clobbers are those of the ELF TLS ABI.
        unsafe {
            core::arch::asm!(
                concat!("adrp x0, :tlsdesc:", $name),
                concat!("ldr x1, [x0, :tlsdesc_lo12:", $name, "]"),
                concat!("add x0, x0, :tlsdesc_lo12:", $name),
                "mov {descriptor}, x0",
                concat!(".tlsdesccall ", $name),
                "blr x1",
                "mrs {thread_pointer}, tpidr_el0",
                descriptor = out(reg) descriptor,
                thread_pointer = out(reg) thread_pointer,
                out("x0") offset,
                inout("x1") 0isize => function,
                out("x30") _,
            );
        }
        // Where the linker has removed the descriptor, nothing loads its function.
        $crate::tls::elf::Place::new(thread_pointer, offset, (function != 0).then_some(descriptor))
    }};
}

/// The [`Place`] of the thread-local with this name. Few RISC-V linkers know descriptors.
#[cfg(target_arch = "riscv64")]
macro_rules! place_of {
    ($name:expr) => {{
        let address;
        // SAFETY: the general-dynamic sequence of the ELF TLS ABI, which is a C call.
        unsafe {
            core::arch::asm!(
                concat!("la.tls.gd a0, ", $name),
                "call __tls_get_addr",
                out("a0") address,
                clobber_abi("C"),
            );
        }
        $crate::tls::elf::Place::at(address)
    }};
}

pub(crate) use {define, place_of};
