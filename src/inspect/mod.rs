//! Questions about IR that every part asks. Nothing here knows about exceptions' lowering.

pub(crate) mod dominators;
mod queries;

pub(crate) use queries::*;
