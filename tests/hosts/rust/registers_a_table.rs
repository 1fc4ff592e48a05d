//! Linked without libgcc by `rustc.rs`. It has all of the runtime that a JIT's unwind tables need.

use cranelift_sjlj_runtime::jit::{UnwindTable, UnwindTables};

fn main() {
    let mut tables = UnwindTables::default();
    unsafe { tables.add(vec![UnwindTable::Data(4096..4104)]) };
    tables.remove();
}
