//! Where this process has the runtime's functions and variables.

use crate::abi::{message, symbol};
use crate::exception::Exception;
use crate::hooks::notify::{self, Origin};

/// What some code was compiled for, as far as the runtime can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    /// A model that jumps, on any chain but the global one.
    Jumping,
    /// The direct model, on the global chain.
    JumpingOnGlobalChain,
    /// The abort model.
    Aborting,
}

impl Code {
    /// The address of one of the runtime's symbols, for this code.
    pub fn symbol(self, name: &str) -> Option<*const u8> {
        let name = symbol::linked_name(name);
        let address = match (self, name) {
            (Self::Aborting, symbol::THROW) => Some(throw_in_abort_model as _),
            (Self::Aborting, symbol::RETHROW) => Some(rethrow_in_abort_model as _),
            // Only whether it resolves matters.
            (Self::Aborting, symbol::ABORT_MODEL) => Some(message::ABORT_MODEL.as_ptr()),
            #[cfg(can_jump)]
            (Self::Jumping | Self::Aborting, symbol::SWAP_CHAIN) => Some(crate::swap_chain as _),
            _ => None,
        };
        #[cfg(can_jump)]
        let address = address
            .or_else(|| crate::throw::symbol(name, self == Self::JumpingOnGlobalChain))
            .or_else(|| crate::foreign_unwind::symbol(name))
            .or_else(|| crate::host::release::symbol(name))
            .or_else(|| crate::limit::symbol(name));
        #[cfg(all(can_jump, feature = "std"))]
        let address = address.or_else(|| crate::personality::symbol(name));
        #[cfg(can_walk)]
        let address = address.or_else(|| crate::throw::walked::symbol(name));
        #[cfg(feature = "std")]
        let address = address.or_else(|| crate::backtrace::symbol(name));
        address
    }
}

extern "C" fn throw_in_abort_model(tag: u32, first: usize, second: usize) {
    abort_with(Exception::new(tag, [first, second]), Origin::Thrown);
}

extern "C" fn rethrow_in_abort_model(tag: u32, first: usize, second: usize) {
    abort_with(Exception::new(tag, [first, second]), Origin::Rethrown);
}

fn abort_with(exception: Exception, origin: Origin) {
    notify::on_throw(&exception, origin);
    notify::abort_in_abort_model(&exception)
}

/// On Windows, where the block with this runtime's thread-locals is in every thread's array.
pub fn tls_index() -> Option<u32> {
    cfg_select! {
        all(can_jump, windows, target_arch = "x86_64") => { Some(crate::tls::windows::index()) }
        _ => { None }
    }
}

/// How far every thread's chain is from its thread pointer, or on Windows from the start of the block.
/// In a library that was opened at run time that may not be a constant.
pub fn thread_head_offset() -> Option<isize> {
    cfg_select! {
        can_jump => { crate::chain::thread::fixed_offset() }
        _ => { None }
    }
}

/// The same for every thread's poll word.
pub fn thread_poll_word_offset() -> Option<isize> {
    cfg_select! {
        can_jump => { crate::limit::word::fixed_offset() }
        _ => { None }
    }
}
