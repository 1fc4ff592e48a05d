//! Bugs planted in real lowered code. Only the proof may notice them: the structural check and
//! Cranelift's verifier must pass, and nothing runs.

mod clauses;
mod context;
mod fixtures;
mod tables;
mod values;
mod walk;
