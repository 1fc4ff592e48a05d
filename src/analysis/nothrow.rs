//! Which functions cannot throw. Linear in the size of the call graph.

use cranelift_codegen::{FxHashMap, FxHashSet};

use crate::facts::{Escapes, Facts, Place, Symbol};

/// For each function, whether no exception can leave it. `index_of` finds a callee among
/// `functions`; any other callee may throw, unless the facts say that it cannot.
///
/// It is optimistic: no function throws until a way out of it is found. So a cycle of functions that only
/// call each other does not, and nor does one whose handlers would throw if they ran.
pub(crate) fn find_nothrow(
    functions: &[&Escapes],
    facts: &Facts,
    index_of: impl Fn(&Symbol) -> Option<usize>,
) -> Vec<bool> {
    let mut work = Vec::from_iter((0..functions.len()).map(|index| (index, Place::Body)));
    let (mut nothrow, mut reached) = (vec![true; functions.len()], FxHashSet::default());
    // For each function that is not known to throw, the places that control gets to if it does.
    let mut waiting = FxHashMap::<usize, Vec<_>>::default();
    while let Some((function, place)) = work.pop() {
        if place == Place::Outside {
            nothrow[function] = false;
            work.extend(waiting.remove(&function).into_iter().flatten());
        } else if nothrow[function] && reached.insert((function, place)) {
            for way in functions[function].ways_from(place) {
                match &way.if_throws {
                    Some(callee) if facts.nothrow.contains_key(callee) => {}
                    Some(callee)
                        if let Some(index) = index_of(callee).filter(|&it| nothrow[it]) =>
                    {
                        waiting.entry(index).or_default().push((function, way.to));
                    }
                    _ => work.push((function, way.to)),
                }
            }
        }
    }
    nothrow
}

/// The same for one function, which goes by the names `own`.
pub(crate) fn cannot_throw(escapes: &Escapes, facts: &Facts, own: &[Symbol]) -> bool {
    !escapes.is_certain() && find_nothrow(&[escapes], facts, |it| own.contains(it).then_some(0))[0]
}
