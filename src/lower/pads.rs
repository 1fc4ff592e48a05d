//! Landing pads: one for each distinct list of clauses.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::ir::{Block, ExceptionTableData, ExceptionTableItem, Function, Inst};

use crate::inspect::terminators;
use crate::ir::{Clause, Editor};
use crate::model::{Group, Protocol};
use crate::plan::Environment;

pub(super) fn group_calls(func: &Function, env: Environment<'_>) -> Vec<Group> {
    let mut groups = FxHashMap::<Vec<Clause>, (usize, Vec<Inst>)>::default();
    for call in terminators(func) {
        if let Some(table) = func.dfg.insts[call].exception_table() {
            let next = groups.len();
            groups
                .entry(Clause::list(func, table, env))
                .or_insert((next, Vec::new()))
                .1
                .push(call);
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_unstable_by_key(|(_, (position, _))| *position);
    groups
        .into_iter()
        .map(|(clauses, (_, calls))| Group { clauses, calls })
        .collect()
}

/// Writes the pads, and leaves each call with its pad as its only handler.
pub(super) fn write(
    editor: &mut Editor<'_>,
    groups: Vec<Group>,
    protocol: &mut dyn Protocol,
) -> Vec<Block> {
    let mut pads = Vec::new();
    for Group { clauses, calls } in groups {
        editor.pos.use_srcloc(calls[0]);
        let pad = editor.write_block(|editor| protocol.write_pad(editor, &clauses));
        pads.push(pad);
        for call in calls {
            editor.goto(call);
            protocol.before_call(editor, &clauses);
            let dfg = &mut editor.pos.func.dfg;
            let table = dfg.insts[call]
                .exception_table()
                .expect("it was grouped by its table");
            let to_pad = ExceptionTableItem::Default(dfg.block_call(pad, &[]));
            let old = &dfg.exception_tables[table];
            dfg.exception_tables[table] =
                ExceptionTableData::new(old.signature(), *old.normal_return(), [to_pad]);
        }
    }
    pads
}
