//! The steps, in order.

use cranelift_codegen::ir::Function;

use super::borders::Borders;
use super::graph::{Graph, size_of};
use super::selectors::Splits;
use super::{copy, tidy};
use crate::inspect::insts;
use crate::ir::{Editor, edges};
use crate::report::Report;

/// A round copies bodies that do not overlap. A `finally` takes one for its exception and one for
/// its other exits, so this is enough for three that are each in the code of the next.
const ROUNDS: usize = 6;

/// What the smallest function may spend, in the units of [`size_of`].
const LEAST_BUDGET: usize = 2048;

pub(in crate::prepare) fn unshare(editor: &mut Editor<'_>, report: &mut Report<'_>) {
    if !editor.given.has_finally || !Splits::may_exist(editor.pos.func) {
        return;
    }
    let func = &mut *editor.pos.func;
    func.dfg.resolve_all_aliases();
    let mut graph = Graph::of_reachable(func);
    edges::make_all_private(func);
    let mut budget = budget_of(func);

    for _ in 0..ROUNDS {
        // 1. Choose the selectors to remove.
        let func = &mut *editor.pos.func;
        let Splits {
            mut splits,
            decided,
        } = Splits::find(func, &graph);

        // 2. Make the values of each body leave it only as arguments.
        let mut borders = Borders::new(func, &graph, &splits);
        splits.retain(|split| borders.close(func, split, &mut budget));
        if splits.is_empty() && decided.is_empty() {
            break;
        }

        // 3. Copy the bodies, and turn the tests into jumps.
        for (test, constant) in decided {
            test.decide(func, test.branch, constant);
        }
        copy::apply(editor, &splits, report);

        // 4. Remove what only the other ways needed.
        let func = &mut *editor.pos.func;
        graph = Graph::of_reachable(func);
        tidy::remove_needless_values(func, &graph);
    }
    // Not before, because a round tells the entrances apart by which are cold.
    tidy::join_blocks(editor.pos.func, &graph);
}

fn budget_of(func: &Function) -> usize {
    LEAST_BUDGET + 2 * insts(func).map(|inst| size_of(func, inst)).sum::<usize>()
}
