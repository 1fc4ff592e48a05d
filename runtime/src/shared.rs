//! Defining the variables that all copies of the runtime in a process have to share.
//!
//! On Linux they are defined in assembly, because stable Rust can neither export a thread-local
//! nor make a symbol *unique*. The dynamic loader binds every reference to a unique symbol to one
//! definition, even among libraries opened with `RTLD_LOCAL`; with a chain each, a throw in one
//! would skip the other's handlers.
//!
//! A Rust `dylib` exports no symbol that assembly defines. So nothing that another crate can inline or instantiate may
//! name one, and the small functions in between are `#[inline(never)]`.
//!
//! `define!(pub(crate) static HOOKS: Type)` defines the symbol that `abi::symbol` calls `HOOKS`. It starts as
//! zero bytes, which must be a valid value of its type.

cfg_select! {
    all(can_jump, target_os = "linux") => {
        macro_rules! define_unique {
            ($name:ident: $type:ty, $section:literal, $flags:literal, $kind:literal) => {
                core::arch::global_asm!(
                    concat!(".pushsection ", $section, ".", $crate::abi::symbol::name!($name), ", \"", $flags, "\", %nobits"),
                    concat!(".type ", $crate::abi::symbol::name!($name), ", %", $kind),
                    concat!(".type ", $crate::abi::symbol::name!($name), ", %gnu_unique_object"),
                    concat!(".size ", $crate::abi::symbol::name!($name), ", {size}"),
                    ".balign 8",
                    concat!($crate::abi::symbol::name!($name), ": .zero {size}"),
                    ".popsection",
                    size = const size_of::<$type>(),
                );
            };
        }
        pub(crate) use define_unique;

        macro_rules! define {
            ($visibility:vis static $name:ident: $type:ty) => {
                $crate::shared::define_unique!($name: $type, ".bss", "aw", "object");
                unsafe extern "C" {
                    #[link_name = $crate::abi::symbol::name!($name)]
                    $visibility safe static $name: $type;
                }
            };
        }
    }
    _ => {
        macro_rules! define {
            ($visibility:vis static $name:ident: $type:ty) => {
                #[unsafe(export_name = $crate::abi::symbol::name!($name))]
                // SAFETY: the module's contract.
                $visibility static $name: $type = unsafe { core::mem::zeroed() };
            };
        }
    }
}
pub(crate) use define;

/// A global that is not `Sync`, which is reached only through a raw pointer.
#[cfg(can_jump)]
#[repr(transparent)]
pub(crate) struct Unsynchronised<T>(T);

// SAFETY: a shared reference gives only an address.
#[cfg(can_jump)]
unsafe impl<T> Sync for Unsynchronised<T> {}

#[cfg(can_jump)]
impl<T> Unsynchronised<T> {
    pub(crate) fn as_ptr(&self) -> *const T {
        &self.0
    }
}
