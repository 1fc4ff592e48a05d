//! The compiler's side of the ABI: the names and offsets by which generated code reaches the runtime.
//! The runtime crate's `abi` defines the layouts.

pub(crate) mod layout;
pub(crate) mod names;
pub(crate) mod origin;
pub(crate) mod thread_local;
