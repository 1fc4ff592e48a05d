//! The runtime's thread-local variables that generated code reaches by itself.

use cranelift_sjlj_runtime::abi::symbol;
use cranelift_sjlj_runtime::jit::thread_poll_word_offset;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ThreadLocal {
    /// The head of the thread's chain.
    Head,
    /// What its polls compare the stack pointer with.
    PollWord,
}

impl ThreadLocal {
    pub(crate) const ALL: [Self; 2] = [Self::Head, Self::PollWord];

    pub(crate) fn named(name: &[u8]) -> Option<Self> {
        (Self::ALL.into_iter()).find(|variable| variable.symbol().as_bytes() == name)
    }

    pub(crate) fn symbol(self) -> &'static str {
        match self {
            Self::Head => symbol::THREAD_HEAD,
            Self::PollWord => symbol::THREAD_POLL_WORD,
        }
    }

    /// The function that returns its address.
    pub(crate) fn getter(self) -> &'static str {
        match self {
            Self::Head => symbol::THREAD_CHAIN,
            Self::PollWord => symbol::THREAD_POLL_WORD_ADDRESS,
        }
    }

    /// Its distance from this process's thread pointer, given that of the head.
    pub(crate) fn offset(self, head_offset: i32) -> i32 {
        match self {
            Self::Head => head_offset,
            Self::PollWord => (thread_poll_word_offset().and_then(|offset| offset.try_into().ok()))
                .expect("the plan has found it to be fixed"),
        }
    }
}
