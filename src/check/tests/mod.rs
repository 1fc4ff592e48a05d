//! The checks must refuse wrong code without running it, and accept right code however odd.

mod growth;
mod joins;
mod lookalikes;
#[cfg(feature = "frontend")]
mod marks;
mod planted;
mod rethrows;
mod specimen;
mod structure;
