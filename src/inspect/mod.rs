//! Questions about IR that every part asks. Nothing here knows about exceptions' lowering.

mod queries;

pub(crate) use queries::*;
