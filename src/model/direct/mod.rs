//! The direct model: a throw jumps to the newest context, whose own code matches the tag.

mod model;
mod own_throw;
mod protocol;
mod rethrow;

pub(super) use model::Direct;
