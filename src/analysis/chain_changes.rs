//! Whether a function can be seen to read or change its chain. Linear in the function.
//!
//! It can if it names one of the runtime's symbols that lead to the chain, sets a pinned register
//! that the chain is behind, or accesses the head at a constant offset from the `vmctx` or the pinned
//! register. Reading counts, since a head that is saved must not be the function's own context.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::ir::{
    ArgumentPurpose, Function, GlobalValueData, InstructionData, Opcode, Value,
};
use smallvec::SmallVec;

use crate::inspect::{self, edges_of, insts};
use crate::plan::{Chain, Environment};

/// A pointer that a loop advances has no end of offsets. Only its first few are followed: this
/// bounds the work, and tunes nothing.
const MOST_OFFSETS: usize = 8;

pub(crate) fn changes_chain(func: &Function, env: Environment<'_>) -> bool {
    let is_chain = |name| env.facts.is_chain_symbol(func, name);
    let names_chain = |inst| match func.dfg.insts[inst] {
        InstructionData::Call { func_ref, .. }
        | InstructionData::TryCall { func_ref, .. }
        | InstructionData::FuncAddr { func_ref, .. } => {
            is_chain(&func.dfg.ext_funcs[func_ref].name)
        }
        InstructionData::UnaryGlobalValue { global_value, .. } => {
            matches!(&func.global_values[global_value], GlobalValueData::Symbol { name, .. } if is_chain(name))
        }
        _ => false,
    };
    let sets_pinned = |inst| func.dfg.insts[inst].opcode() == Opcode::SetPinnedReg;
    match env.plan.chain {
        Chain::Unused => false,
        Chain::Thread(_) | Chain::Global => insts(func).any(names_chain),
        Chain::VmContext { offset } => accesses_head(func, offset.into()),
        Chain::PinnedRegister { offset } => {
            insts(func).any(sets_pinned) || accesses_head(func, offset.into())
        }
    }
}

fn accesses_head(func: &Function, head: i64) -> bool {
    let dfg = &func.dfg;
    let offsets = offsets_from_base(func);
    insts(func).any(|inst| {
        let (address, displacement) = match dfg.insts[inst] {
            InstructionData::Load { arg, offset, .. }
            | InstructionData::Store {
                args: [_, arg],
                offset,
                ..
            } => (arg, offset.into()),
            InstructionData::LoadNoOffset { arg, opcode, .. } if opcode.can_load() => (arg, 0),
            InstructionData::StoreNoOffset { args: [_, arg], .. }
            | InstructionData::AtomicRmw { args: [arg, _], .. }
            | InstructionData::AtomicCas {
                args: [arg, _, _], ..
            } => (arg, 0),
            _ => return false,
        };
        let covers_head = |offset: &i64| {
            let before = head.wrapping_sub(*offset).wrapping_sub(displacement);
            (0..=i64::from(dfg.ctrl_typevar(inst).bytes()) - 8).contains(&before)
        };
        (offsets.get(&dfg.resolve_aliases(address))).is_some_and(|all| all.iter().any(covers_head))
    })
}

/// For each value that can be the `vmctx` or the pinned register plus a constant, those constants.
/// Both are followed, because a front end that has both often keeps one pointer in them.
fn offsets_from_base(func: &Function) -> FxHashMap<Value, SmallVec<[i64; 2]>> {
    let dfg = &func.dfg;
    let constant = |value| inspect::constant(func, value);
    let vmctx = func.special_param(ArgumentPurpose::VMContext);
    let mut work = Vec::from_iter(vmctx.map(|base| (base, 0)));
    // Each value's successors, with what is added on the way.
    let mut steps = FxHashMap::<Value, SmallVec<[(Value, i64); 1]>>::default();
    let mut step = |from, to, added: Option<i64>| {
        if let Some(added) = added {
            steps
                .entry(dfg.resolve_aliases(from))
                .or_default()
                .push((to, added));
        }
    };
    for inst in insts(func) {
        let data = &dfg.insts[inst];
        match (data.opcode(), dfg.inst_args(inst), dfg.inst_results(inst)) {
            (Opcode::GetPinnedReg, _, &[base]) => work.push((base, 0)),
            (Opcode::Iadd, &[a, b], &[sum]) => {
                step(a, sum, constant(b));
                step(b, sum, constant(a));
            }
            (Opcode::Isub, &[a, b], &[rest]) => step(a, rest, constant(b).map(i64::wrapping_neg)),
            (Opcode::Select | Opcode::SelectSpectreGuard, &[_, a, b], &[either]) => {
                step(a, either, Some(0));
                step(b, either, Some(0));
            }
            _ => {}
        }
        for edge in edges_of(func, inst) {
            let params = dfg.block_params(edge.block(&dfg.value_lists));
            for (arg, &param) in edge.args(&dfg.value_lists).zip(params) {
                arg.as_value().inspect(|&arg| step(arg, param, Some(0)));
            }
        }
    }

    let mut offsets = FxHashMap::<Value, SmallVec<[i64; 2]>>::default();
    while let Some((value, offset)) = work.pop() {
        let known = offsets.entry(value).or_default();
        if known.len() < MOST_OFFSETS && !known.contains(&offset) {
            known.push(offset);
            let next = steps.get(&value).into_iter().flatten();
            work.extend(next.map(|&(to, added)| (to, offset.wrapping_add(added))));
        }
    }
    offsets
}
