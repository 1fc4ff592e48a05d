//! Reading an exception's tag at the end of a ladder of cleanups, and not at each way in.
//!
//! The builder helpers read it at once and pass it down as each block's first parameter, because a
//! cleanup may catch something, if only after inlining. Where no protected call follows a landing,
//! the context keeps the tag. Then those parameters go, and a call can land on its cleanup directly.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{
    Block, BlockArg, Function, Inst, InstructionData, Opcode, Value, ValueDef, types,
};

use crate::inspect::{closure, edges_of, insts, reached_without_a_catch, split_edges, terminators};
use crate::ir::edges;
use crate::report::Report;

/// `readers` are the calls of `sjlj_caught_tag`, before and after.
pub(in crate::prepare) fn read_tags_late(
    func: &mut Function,
    readers: &mut Vec<Inst>,
    report: &mut Report<'_>,
) {
    let is_plain = |&reader: &Inst| func.dfg.insts[reader].opcode() == Opcode::Call;
    if readers.len() < 2 || !readers.iter().all(is_plain) {
        return;
    }
    let carriers = carriers(func, readers);
    if carriers.is_empty() {
        return;
    }

    report.note("prepare", || {
        "the tag is read after the cleanups: no protected call follows a landing".into()
    });

    // 1. Pass no tag.
    let branches = Vec::from_iter(terminators(func));
    edges::make_all_private(func);
    for &branch in &branches {
        edges::update(func, branch, |edge, pool| {
            if carriers.contains(edge.block(pool)) {
                edge.remove(0, pool);
            }
        });
    }

    // 2. Read it only in the blocks whose tag something still uses.
    let mut uses = SecondaryMap::<Value, u32>::with_capacity(func.dfg.num_values());
    for value in insts(func).flat_map(|inst| func.dfg.inst_values(inst)) {
        uses[func.dfg.resolve_aliases(value)] += 1;
    }
    let (model, mut emptied) = (readers[0], Vec::new());
    readers.retain(|&reader| {
        let is_used = uses[func.dfg.first_result(reader)] > 0;
        if !is_used {
            emptied.extend(func.layout.inst_block(reader));
            func.layout.remove_inst(reader);
        }
        is_used
    });
    for block in carriers.iter() {
        let tag = func.dfg.block_params(block)[0];
        func.dfg.remove_block_param(tag);
        if uses[tag] > 0 {
            let (reader, first) = (func.dfg.clone_inst(model), func.layout.first_inst(block));
            func.layout
                .insert_inst(reader, first.expect("a block has a terminator"));
            let read = func.dfg.first_result(reader);
            func.dfg.change_to_alias(tag, read);
            readers.push(reader);
        }
    }

    // 3. Skip the handlers that now only jump to a cleanup. The optimiser removes them.
    let mut skips = SecondaryMap::<Block, Option<Block>>::new();
    for block in emptied {
        // A cleanup that only this block leads to may use its parameters by their names.
        let is_private = func.dfg.block_params(block).iter().all(|&it| uses[it] == 1);
        skips[block] = only_successor(func, block).filter(|_| is_private);
    }
    for &branch in &branches {
        edges::update(func, branch, |edge, pool| {
            if let Some(cleanup) = skips[edge.block(pool)] {
                edge.set_block(cleanup, pool);
            }
        });
    }
}

/// The blocks whose first parameter is always the tag that the context holds.
fn carriers(func: &Function, readers: &[Inst]) -> EntitySet<Block> {
    let pool = &func.dfg.value_lists;
    let is_protected = |&inst: &Inst| func.dfg.insts[inst].exception_table().is_some();
    let handlers = terminators(func)
        .flat_map(|branch| split_edges(func, branch)[0])
        .map(|edge| edge.block(pool));
    let landed = closure(handlers, |block| func.block_successors(block));
    let mut last_insts = landed
        .iter()
        .filter_map(|block| func.layout.last_inst(block));
    if last_insts.any(|inst| is_protected(&inst)) {
        return EntitySet::new();
    }

    // A read is current if a landing comes before it on every path, and so is a copy of one.
    let normal = reached_without_a_catch(func);
    let mut reads = EntitySet::<Inst>::new();
    reads.extend(readers.iter().copied());
    let may_carry = |&block: &Block| {
        let first = func.dfg.block_params(block).first();
        landed.contains(block)
            && !normal.contains(block)
            && first.is_some_and(|&it| func.dfg.value_type(it) == types::I32)
    };
    let (mut copies, mut spoilt) = (SecondaryMap::<Block, Vec<Block>>::new(), Vec::new());
    for edge in terminators(func).flat_map(|branch| edges_of(func, branch)) {
        let block = edge.block(pool);
        let first = edge.args(pool).next().and_then(|arg| arg.as_value());
        match first.map(|value| func.dfg.value_def(value)) {
            _ if !may_carry(&block) => {}
            Some(ValueDef::Param(from, 0)) if may_carry(&from) => copies[from].push(block),
            Some(ValueDef::Result(inst, _))
                if reads.contains(inst)
                    && (func.layout.inst_block(inst)).is_some_and(|it| !normal.contains(it)) => {}
            _ => spoilt.push(block),
        }
    }
    let spoilt = closure(spoilt, |block| copies[block].iter().copied());
    let mut carriers = EntitySet::new();
    carriers.extend(
        landed
            .iter()
            .filter(|it| may_carry(it) && !spoilt.contains(*it)),
    );
    carriers
}

/// Where a block goes, if all that it does is to pass its parameters on.
fn only_successor(func: &Function, block: Block) -> Option<Block> {
    let InstructionData::Jump { destination, .. } =
        func.dfg.insts[func.layout.first_inst(block)?]
    else {
        return None;
    };
    let (pool, params) = (&func.dfg.value_lists, func.dfg.block_params(block));
    let passes_on = (destination.args(pool)).eq(params.iter().copied().map(BlockArg::Value));
    passes_on.then(|| destination.block(pool))
}
