//! Cranelift IR for the peers that Cranelift compiles. All come from one description of each workload.

mod cleanup;
mod counted;
mod emitter;
mod generator;
mod offset;
pub mod owning;
mod parts;
mod program;
mod shapes;
mod target;
mod workloads;

pub use emitter::Handling;
pub use offset::{Offset, Padded};
pub use program::{Program, function_id};
pub use shapes::{JOINED_VALUES, Shape};
pub use target::{host, isa, signature};
pub use workloads::GUARDED;
