//! Removing the block parameters that copying has left without a purpose.
//!
//! Cranelift keeps a block parameter that nothing reads. A variable that is only used after the
//! statement would be saved for the cleanup, and would give calls pads of their own.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{ExceptionTableItem, Function, Inst, Value, ValueDef};
use smallvec::SmallVec;

use crate::inspect::{edges_of, insts, terminators};
use crate::ir::remove_params;

/// The values that each block parameter can be given.
type Sources = SecondaryMap<Value, SmallVec<[Value; 2]>>;

pub(super) fn remove(func: &mut Function) {
    let mut sources = Sources::new();
    for edge in terminators(func).flat_map(|branch| edges_of(func, branch)) {
        let (pool, block) = (&func.dfg.value_lists, edge.block(&func.dfg.value_lists));
        for (&param, arg) in func.dfg.block_params(block).iter().zip(edge.args(pool)) {
            sources[param].extend(arg.as_value());
        }
    }

    let kept = used_values(func, &sources);
    for inst in Vec::from_iter(insts(func)) {
        let results = func.dfg.inst_results(inst);
        if !has_effect(func, inst) && !results.iter().any(|&result| kept.contains(result)) {
            func.layout.remove_inst(inst);
        }
    }

    let blocks = func.layout.blocks().skip(1);
    let params = blocks.flat_map(|block| func.dfg.block_params(block));
    let mut dead = EntitySet::new();
    dead.extend(params.copied().filter(|&param| !kept.contains(param)));
    remove_params(func, &dead);
}

/// The values that some effect depends on.
fn used_values(func: &Function, sources: &Sources) -> EntitySet<Value> {
    let dfg = &func.dfg;
    let mut work = Vec::new();
    for inst in insts(func).filter(|&inst| has_effect(func, inst)) {
        work.extend(dfg.inst_args(inst));
        if let Some(table) = dfg.insts[inst].exception_table() {
            work.extend(
                dfg.exception_tables[table]
                    .items()
                    .filter_map(|item| match item {
                        ExceptionTableItem::Context(value) => Some(value),
                        _ => None,
                    }),
            );
        }
    }
    let mut used = EntitySet::new();
    while let Some(value) = work.pop() {
        if used.insert(value) {
            match dfg.value_def(value) {
                ValueDef::Result(inst, _) if has_effect(func, inst) => {}
                ValueDef::Result(inst, _) => work.extend(dfg.inst_args(inst)),
                _ => work.extend(&sources[value]),
            }
        }
    }
    used
}

fn has_effect(func: &Function, inst: Inst) -> bool {
    let opcode = func.dfg.insts[inst].opcode();
    !func.dfg.has_results(inst)
        || opcode.is_call()
        || opcode.can_trap()
        || opcode.can_load()
        || opcode.can_store()
        || opcode.other_side_effects()
}
