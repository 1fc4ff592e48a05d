//! What `helpers!` knows: which functions may throw. A compiler in the same process asks.
//!
//! Only a program with the compiler has the list, which would keep every helper in an executable, used or not.

/// One way to know a helper.
#[derive(Debug)]
pub enum Helper {
    /// By its address.
    At(*const ()),
    /// By the name that it exports.
    Named(&'static str),
    /// By its name in Rust and the text of an attribute, which may export it in a way that a macro cannot match.
    Attributed((&'static str, &'static str)),
}

// SAFETY: the address is only compared.
unsafe impl Sync for Helper {}

inventory::collect!(Helper);

impl Helper {
    /// Whether `helpers!` has made a function with this address in this program.
    pub fn exists_at(address: usize) -> bool {
        let is_it = |helper: &Self| matches!(helper, Self::At(at) if at.addr() == address);
        inventory::iter::<Self>().any(is_it)
    }

    /// The same, for an exported name.
    pub fn exists_named(name: &str) -> bool {
        inventory::iter::<Self>().any(|helper| match *helper {
            Self::At(_) => false,
            Self::Named(own) => own == name,
            Self::Attributed((own, text)) => {
                (text.contains("no_mangle") && own.trim_start_matches("r#") == name)
                    || (text.contains("export_name") && text.split('"').any(|piece| piece == name))
            }
        })
    }
}

/// Adds an entry to the list.
#[doc(hidden)]
#[macro_export]
macro_rules! __list_helper {
    // Without this, a compiler or a linker could give a helper that never fails the address of a plain function.
    (@distinguish) => {
        // SAFETY: it does nothing.
        unsafe { ::core::arch::asm!("nop", options(nomem, nostack, preserves_flags)) }
    };
    ($kind:ident($key:expr)) => {
        $crate::__inventory::submit! { $crate::jit::Helper::$kind($key) }
    };
}
