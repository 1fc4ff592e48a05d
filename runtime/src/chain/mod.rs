//! The chain of contexts: where its head is, linking a host's context, and landing in one.

mod catching;
mod head;
mod landing;
pub(crate) mod thread;

pub(crate) use catching::catch_exceptions;
pub use head::Chain;
pub(crate) use head::{GLOBAL_HEAD, global_chain, global_head};
pub(crate) use landing::{check_other_chains, is_running, jump_to_direct, land};
pub(crate) use thread::{thread_chain, thread_chain_address};
