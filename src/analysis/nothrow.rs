//! Which functions cannot throw. Linear in the size of the call graph.

use cranelift_codegen::FxHashMap;

use crate::facts::{Escapes, Symbol};

/// For each function, whether no exception can leave it. `index_of` finds a callee among
/// `functions`; any other callee may throw.
///
/// Every function starts out innocent, and throwing spreads from callee to caller, so a cycle of
/// functions that only call each other stays innocent.
pub(crate) fn find_nothrow(
    functions: &[Escapes],
    index_of: impl Fn(&Symbol) -> Option<usize>,
) -> Vec<bool> {
    let mut callers = FxHashMap::<usize, Vec<usize>>::default();
    let mut throwers = Vec::new();
    for (caller, escapes) in functions.iter().enumerate() {
        let mut throws = escapes.always;
        for callee in &escapes.through {
            match index_of(callee) {
                Some(callee) => callers.entry(callee).or_default().push(caller),
                None => throws = true,
            }
        }
        throwers.extend(throws.then_some(caller));
    }
    let mut nothrow = vec![true; functions.len()];
    while let Some(thrower) = throwers.pop() {
        nothrow[thrower] = false;
        throwers.extend(callers.remove(&thrower).into_iter().flatten());
    }
    nothrow
}
