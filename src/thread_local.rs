//! The runtime's thread-local variables that generated code reaches by itself.

use cranelift_sjlj_runtime::abi::symbol;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ThreadLocal {
    /// The head of the thread's chain.
    Head,
}

impl ThreadLocal {
    pub(crate) const ALL: [Self; 1] = [Self::Head];

    pub(crate) fn named(name: &[u8]) -> Option<Self> {
        (Self::ALL.into_iter()).find(|variable| variable.symbol().as_bytes() == name)
    }

    pub(crate) fn symbol(self) -> &'static str {
        match self {
            Self::Head => symbol::THREAD_HEAD,
        }
    }

    /// The function that returns its address.
    pub(crate) fn getter(self) -> &'static str {
        match self {
            Self::Head => symbol::THREAD_CHAIN,
        }
    }

    /// Its distance from this process's thread pointer, given that of the head.
    pub(crate) fn offset(self, head_offset: i32) -> i32 {
        match self {
            Self::Head => head_offset,
        }
    }
}
