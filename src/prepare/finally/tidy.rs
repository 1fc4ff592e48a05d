//! Removing the values and jumps that copying has left without a purpose.
//!
//! Cranelift keeps a block parameter that nothing reads. A variable that is only used after the
//! statement would be saved for the cleanup, and would give calls pads of their own.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, ExceptionTableItem, Function, Inst, Opcode, Value, ValueDef};
use smallvec::SmallVec;

use super::graph::Graph;
use crate::inspect::{edges_of, insts, terminators};
use crate::ir::{remove_params, replace_jump};

/// The values that each block parameter can be given.
type Sources = SecondaryMap<Value, SmallVec<[Value; 2]>>;

pub(super) fn remove_needless_values(func: &mut Function, graph: &Graph) {
    let mut sources = Sources::new();
    let mut edges_into = SecondaryMap::<Block, u32>::new();
    for edge in terminators(func).flat_map(|branch| edges_of(func, branch)) {
        let (pool, block) = (&func.dfg.value_lists, edge.block(&func.dfg.value_lists));
        edges_into[block] += 1;
        for (&param, arg) in func.dfg.block_params(block).iter().zip(edge.args(pool)) {
            sources[param].extend(arg.as_value());
        }
    }

    let mut kept = used_values(func, &sources);
    for inst in Vec::from_iter(insts(func)) {
        let results = func.dfg.inst_results(inst);
        if !has_effect(func, inst) && !results.iter().any(|&result| kept.contains(result)) {
            func.layout.remove_inst(inst);
        }
    }

    // A parameter with one edge becomes its argument, so the next round sees which tests read it.
    let mut aliases = Vec::new();
    let blocks: Vec<Block> = graph.domtree.cfg_rpo().skip(1).copied().collect();
    for &block in blocks.iter().filter(|&&block| edges_into[block] == 1) {
        for &param in func.dfg.block_params(block) {
            if let [source] = sources[param][..]
                && kept.remove(param)
            {
                aliases.push((param, source));
            }
        }
    }
    let params = blocks
        .iter()
        .flat_map(|&block| func.dfg.block_params(block));
    let mut needless = EntitySet::new();
    needless.extend(params.copied().filter(|&param| !kept.contains(param)));
    remove_params(func, &needless);
    for (param, source) in aliases {
        func.dfg.change_to_alias(param, source);
    }
    func.dfg.resolve_all_aliases();
}

/// Joins each block that only one jump leads to onto that jump's, as it would have been written.
pub(super) fn join_blocks(func: &mut Function, graph: &Graph) {
    for &block in graph.domtree.cfg_rpo() {
        let mut predecessors = graph.cfg.pred_iter(block);
        let (Some(from), None) = (predecessors.next(), predecessors.next()) else {
            continue;
        };
        let layout = &mut func.stencil.layout;
        let dfg = &func.stencil.dfg;
        // The jump may have moved already.
        if let Some(before) = layout.inst_block(from.inst)
            && dfg.insts[from.inst].opcode() == Opcode::Jump
            && dfg.num_block_params(block) == 0
        {
            if layout.is_cold(block) && layout.entry_block() != Some(before) {
                layout.set_cold(before);
            }
            replace_jump(func, from.inst, block);
            func.layout.remove_block(block);
        }
    }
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
