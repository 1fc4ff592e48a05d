//! The cases that the tables have as columns.

use crate::workload::{ALWAYS, Case, MOST_FINALLYS, Workload};

/// A heading, and its case.
pub type Column = (&'static str, Case);

pub const ENTER: Column = ("enter", Case::new(Workload::Enter));
pub const EARLY_EXIT: Column = ("early exit", Case::new(Workload::EarlyExit));
pub const LOOP: Column = ("loop", Case::new(Workload::Loop));
pub const THROW_1: Column = ("throw-1", Case::new(Workload::Descend).failing(ALWAYS));
pub const THROW_10: Column = ("throw-10", THROW_1.1.depth(10));
pub const THROW_100: Column = ("throw-100", THROW_1.1.depth(100));
pub const RETURN_10: Column = ("return-10", Case::new(Workload::Cleanup).depth(10));
pub const CLEANUP_10: Column = ("cleanup-10", RETURN_10.1.failing(ALWAYS));
pub const FINALLY_RETURN: Column = (
    "finally-10, returning",
    Case::new(Workload::Finally).depth(MOST_FINALLYS),
);
pub const FINALLY_THROW: Column = ("finally-10, throwing", FINALLY_RETURN.1.failing(ALWAYS));
pub const BOXED_FIB: Column = ("boxed fib", Case::new(Workload::BoxedFib));
pub const TREES: Column = ("trees", Case::new(Workload::Trees));
