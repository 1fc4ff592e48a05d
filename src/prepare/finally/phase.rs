//! The steps, in order.

use super::body::Body;
use super::closing::Closer;
use super::graph::{Graph, size_of};
use super::{copy, dead_params};
use crate::analysis::finally_flags::headers;
use crate::inspect::insts;
use crate::ir::{Editor, edges, remove_unreachable};
use crate::report::Report;

/// A round copies bodies that do not overlap. So of statements that are each in the `finally` of the next,
/// this many are copied. Each round doubles the innermost, and takes a pass over the function.
const ROUNDS: usize = 3;

/// What the smallest function may spend, in the units of [`size_of`]: two of the largest bodies.
const LEAST_BUDGET: usize = 2048;

/// Returns whether it has changed the function.
pub(in crate::prepare) fn copy_for_exceptions(
    editor: &mut Editor<'_>,
    report: &mut Report<'_>,
) -> bool {
    let func = &mut *editor.pos.func;
    if !editor.env.has_finally || headers(func).is_empty() {
        return false;
    }
    func.dfg.resolve_all_aliases();
    remove_unreachable(func);
    edges::make_all_private(func);
    let size: usize = insts(func).map(|inst| size_of(func, inst)).sum();
    let mut budget = LEAST_BUDGET + 2 * size;

    for _ in 0..ROUNDS {
        // 1. Choose the bodies.
        let func = &mut *editor.pos.func;
        let graph = Graph::of(func);
        let (mut bodies, has_more) = Body::choose(func, &graph);

        // 2. Make the values of each leave it only as arguments.
        let mut closer = Closer::new(func, &graph, &bodies);
        bodies.retain(|body| closer.close(func, body, &mut budget));

        // 3. Copy them, and turn the tests into jumps.
        copy::apply(editor, &bodies, report);
        remove_unreachable(editor.pos.func);
        if !has_more {
            break;
        }
    }

    // 4. Remove what only the other way needed.
    dead_params::remove(editor.pos.func);
    true
}
