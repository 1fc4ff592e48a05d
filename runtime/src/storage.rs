//! The variables that all copies of the runtime in a process have to share.
//!
//! On Linux they are defined in assembly, because stable Rust can neither export a thread-local
//! nor make a symbol *unique*. The dynamic loader binds every reference to a unique symbol to one
//! definition, even among libraries opened with `RTLD_LOCAL`; with a chain each, a throw in one
//! would skip the other's handlers.

use crate::hook_table::{HookTable, MoreHooks};

#[cfg(feature = "std")]
type CallTables = crate::abi::backtrace::Registry<core::sync::atomic::AtomicUsize>;

cfg_select! {
    all(can_jump, target_os = "linux") => {
        macro_rules! define_unique {
            ($name:literal: $type:ty, $section:literal, $flags:literal, $kind:literal) => {
                core::arch::global_asm!(
                    concat!(".pushsection ", $section, ".", $name, ", \"", $flags, "\", %nobits"),
                    concat!(".type ", $name, ", %", $kind),
                    concat!(".type ", $name, ", %gnu_unique_object"),
                    concat!(".size ", $name, ", {size}"),
                    ".balign 8",
                    concat!($name, ": .zero {size}"),
                    ".popsection",
                    size = const size_of::<$type>(),
                );
            };
        }
        pub(crate) use define_unique;
        define_unique!("sjlj_v1_thread_head": crate::Chain, ".tbss", "awT", "tls_object");
        define_unique!("sjlj_v1_global_head": crate::Chain, ".bss", "aw", "object");
        define_unique!("sjlj_v1_hooks": HookTable, ".bss", "aw", "object");
        define_unique!("sjlj_v1_more_hooks": MoreHooks, ".bss", "aw", "object");
        #[cfg(feature = "std")]
        define_unique!("sjlj_v1_call_tables": CallTables, ".bss", "aw", "object");

        unsafe extern "C" {
            #[link_name = "sjlj_v1_global_head"]
            pub(crate) static mut GLOBAL_CHAIN: crate::Chain;
            #[link_name = "sjlj_v1_hooks"]
            pub(crate) safe static HOOKS: HookTable;
            #[link_name = "sjlj_v1_more_hooks"]
            pub(crate) safe static MORE_HOOKS: MoreHooks;
            #[cfg(feature = "std")]
            #[link_name = "sjlj_v1_call_tables"]
            pub(crate) safe static CALL_TABLES: CallTables;
        }
    }
    _ => {
        #[cfg(can_jump)]
        #[unsafe(export_name = "sjlj_v1_global_head")]
        pub(crate) static mut GLOBAL_CHAIN: crate::Chain = crate::Chain::new();

        #[unsafe(export_name = "sjlj_v1_hooks")]
        // SAFETY: atomics that are zero, for no hook.
        pub(crate) static HOOKS: HookTable = unsafe { core::mem::zeroed() };

        #[unsafe(export_name = "sjlj_v1_more_hooks")]
        // SAFETY: the same, and a lock that is free.
        pub(crate) static MORE_HOOKS: MoreHooks = unsafe { core::mem::zeroed() };

        #[cfg(feature = "std")]
        #[unsafe(export_name = "sjlj_v1_call_tables")]
        // SAFETY: atomics that are zero, for no table.
        pub(crate) static CALL_TABLES: CallTables = unsafe { core::mem::zeroed() };
    }
}

#[cfg(can_jump)]
impl crate::Chain {
    /// The chain of code compiled for a plain global.
    ///
    /// # Safety
    ///
    /// One thread at a time uses it.
    pub unsafe fn global() -> &'static Self {
        let chain = &raw const GLOBAL_CHAIN;
        // SAFETY: it is only ever shared, and the caller rules out races on its cell.
        unsafe { &*chain }
    }
}

/// Runs at start-up. It is here because a linker takes only the parts of a static library that
/// something refers to, and every throw refers to the hooks.
#[cfg(all(can_jump, feature = "std", any(target_os = "linux", windows)))]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
#[cfg_attr(not(windows), unsafe(link_section = ".init_array"))]
#[used]
static WARN_OF_SHADOW_STACK: extern "C" fn() = crate::shadow_stack::warn;
