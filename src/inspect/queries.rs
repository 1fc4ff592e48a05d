//! Small questions about IR that every part asks.

use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_codegen::ir::{
    Block, BlockCall, ExceptionTableItem, ExternalName, FuncRef, Function, Inst, InstructionData,
    SigRef, Value,
};
use cranelift_sjlj_runtime::abi::symbol;

use crate::tag::FINALLY;

/// Every instruction, in the order of the layout.
pub(crate) fn insts(func: &Function) -> impl Iterator<Item = Inst> {
    let layout = &func.layout;
    layout.blocks().flat_map(|block| layout.block_insts(block))
}

/// The last instruction of each block, in the order of the layout.
pub(crate) fn terminators(func: &Function) -> impl Iterator<Item = Inst> {
    let layout = &func.layout;
    layout.blocks().filter_map(|block| layout.last_inst(block))
}

/// The returns and tail calls.
pub(crate) fn exits(func: &Function) -> Vec<Inst> {
    terminators(func)
        .filter(|&inst| func.dfg.insts[inst].opcode().is_return())
        .collect()
}

/// The edges of any kind of branch.
pub(crate) fn edges_of(func: &Function, branch: Inst) -> &[BlockCall] {
    let dfg = &func.dfg;
    dfg.insts[branch].branch_destination(&dfg.jump_tables, &dfg.exception_tables)
}

/// Those that an exception takes, and the others.
pub(crate) fn split_edges(func: &Function, branch: Inst) -> [&[BlockCall]; 2] {
    let (edges, table) = (
        edges_of(func, branch),
        func.dfg.insts[branch].exception_table(),
    );
    // A table's normal edge is its last.
    edges.split_at(table.map_or(0, |_| edges.len() - 1)).into()
}

/// The roots, and all that `next` leads to from them.
pub(crate) fn closure<Node: EntityRef, Next: Iterator<Item = Node>>(
    roots: impl IntoIterator<Item = Node>,
    mut next: impl FnMut(Node) -> Next,
) -> EntitySet<Node> {
    let mut seen = EntitySet::new();
    let mut work: Vec<Node> = roots
        .into_iter()
        .filter(|&root| seen.insert(root))
        .collect();
    while let Some(node) = work.pop() {
        work.extend(next(node).filter(|&found| seen.insert(found)));
    }
    seen
}

/// The blocks that can run before anything has been caught, while exceptional edges are still real.
pub(crate) fn reached_without_a_catch(func: &Function) -> EntitySet<Block> {
    reached_normally(func, func.layout.entry_block())
}

/// The roots, and the blocks that they lead to without an exception.
pub(crate) fn reached_normally(
    func: &Function,
    roots: impl IntoIterator<Item = Block>,
) -> EntitySet<Block> {
    closure(roots, |block| {
        let edges = (func.layout.last_inst(block)).map(|branch| split_edges(func, branch)[1]);
        (edges.into_iter().flatten()).map(|edge| edge.block(&func.dfg.value_lists))
    })
}

/// The function that an instruction calls by name.
pub(crate) fn direct_callee(func: &Function, inst: Inst) -> Option<FuncRef> {
    match func.dfg.insts[inst] {
        InstructionData::Call { func_ref, .. } | InstructionData::TryCall { func_ref, .. } => {
            Some(func_ref)
        }
        _ => None,
    }
}

/// The text of a `%name`, which is how this crate names whatever it adds.
pub(crate) fn text_of(name: &ExternalName) -> Option<&str> {
    match name {
        ExternalName::TestCase(name) => str::from_utf8(name.raw()).ok(),
        _ => None,
    }
}

/// The `%name` that an instruction calls.
pub(crate) fn callee_name(func: &Function, inst: Inst) -> Option<&str> {
    text_of(&func.dfg.ext_funcs[direct_callee(func, inst)?].name)
}

/// Whether an instruction calls a function of the runtime that can only end in a jump.
pub(crate) fn always_throws(func: &Function, inst: Inst) -> bool {
    const THROWING: [&str; 12] = [
        symbol::THROW,
        symbol::THROW_ON,
        symbol::THROW_FROM,
        symbol::WALK_THROW,
        symbol::RETHROW,
        symbol::RETHROW_ON,
        symbol::RETHROW_FROM,
        symbol::WALK_RETHROW,
        symbol::PASS_ON,
        symbol::PASS_ON_THREAD,
        symbol::WALK_PASS_ON,
        symbol::RESUME_UNWIND,
    ];
    callee_name(func, inst).is_some_and(|name| THROWING.contains(&name))
}

/// As `DataFlowGraph::call_signature`, but safe on IR that has not been verified.
pub(crate) fn call_signature(func: &Function, inst: Inst) -> Option<SigRef> {
    let signature = match func.dfg.insts[inst] {
        InstructionData::Call { func_ref, .. } => func.dfg.ext_funcs.get(func_ref)?.signature,
        InstructionData::CallIndirect { sig_ref, .. } => sig_ref,
        data => func
            .dfg
            .exception_tables
            .get(data.exception_table()?)?
            .signature(),
    };
    func.dfg.signatures.is_valid(signature).then_some(signature)
}

/// The instruction that a value is a result of.
pub(crate) fn definition(func: &Function, value: Value) -> Option<InstructionData> {
    Some(func.dfg.insts[func.dfg.value_def(value).inst()?])
}

/// The bits of a value that an `iconst` defines.
pub(crate) fn constant(func: &Function, value: Value) -> Option<i64> {
    match definition(func, value)? {
        InstructionData::UnaryImm { imm, .. } => Some(imm.bits()),
        _ => None,
    }
}

/// The blocks that a terminator of the builder helpers can give control to. The clauses after a
/// cleanup get none.
pub(crate) fn real_successors(func: &Function, branch: Inst) -> impl Iterator<Item = Block> {
    let edges = edges_of(func, branch);
    let cleanup = func.dfg.insts[branch].exception_table().and_then(|table| {
        let mut clauses =
            (func.dfg.exception_tables[table].items()).filter(|item| edge_of(item).is_some());
        clauses.position(|it| matches!(it, ExceptionTableItem::Tag(tag, _) if tag == FINALLY.tag()))
    });
    // A table's normal edge is its last.
    let (first, normal) = match cleanup {
        Some(index) => (&edges[..=index], edges.last()),
        None => (edges, None),
    };
    (first.iter().chain(normal)).map(|edge| edge.block(&func.dfg.value_lists))
}

pub(crate) fn edge_of(item: &ExceptionTableItem) -> Option<BlockCall> {
    match *item {
        ExceptionTableItem::Tag(_, edge) | ExceptionTableItem::Default(edge) => Some(edge),
        ExceptionTableItem::Context(_) => None,
    }
}
