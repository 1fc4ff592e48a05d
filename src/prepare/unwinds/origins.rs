//! Which values may be the tag or a word of a caught exception, and so which throws may be rethrows.

use std::collections::BTreeMap;

use cranelift_codegen::FxHashMap;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{BlockCall, Function, Inst, InstructionData, Opcode, StackSlot, Value};

use crate::facts::Intrinsic;
use crate::inspect::{closure, constant, definition, edges_of, insts, terminators};
use crate::plan::Environment;
use crate::prepare::payload::{Receivers, is_call_of, received, receivers, thrown_by};

/// A throw that has something of a caught exception.
#[derive(Clone, Copy)]
pub(super) struct Rethrow {
    pub(super) second: Second,
    /// Whether its tag and its first word may be those that were caught.
    pub(super) may_be_faithful: bool,
    /// Whether all that it throws shows that it is.
    pub(super) is_faithful: bool,
}

/// Its second word, which has an unwind's mark.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Second {
    /// A handler's parameter, or one that this is passed to.
    Caught(Value),
    Constant,
    /// Anything else.
    FromMemory,
}

#[derive(Default)]
pub(super) struct Origins {
    /// The parameters that each value is passed to.
    passed: Receivers,
    /// The other values that it becomes: by way of a stack slot, or with another width.
    copied: Receivers,
    tags: Vec<Value>,
    throws: Vec<Inst>,
}

impl Origins {
    pub(super) fn of(func: &Function, env: Environment<'_>) -> Self {
        let edges = terminators(func).flat_map(|branch| edges_of(func, branch));
        let mut origins = Self {
            passed: receivers(func, edges.copied()),
            ..Self::default()
        };
        // A place's first load stands for the others, which keeps this linear.
        let (mut first_loads, mut stores) = (FxHashMap::default(), Vec::new());
        for inst in insts(func) {
            let (args, results) = (func.dfg.inst_args(inst), func.dfg.inst_results(inst));
            match (func.dfg.insts[inst].opcode(), place_in_frame(func, inst)) {
                (Opcode::Store, Some(place)) => stores.push((args[0], place)),
                (Opcode::Load, Some(place)) => {
                    origins.copied[*first_loads.entry(place).or_insert(results[0])]
                        .push(results[0]);
                }
                (Opcode::Uextend | Opcode::Sextend | Opcode::Ireduce, _) => {
                    origins.copied[args[0]].push(results[0]);
                }
                (Opcode::Call, _)
                    if args.is_empty() && is_call_of(func, inst, env, Intrinsic::CaughtTag) =>
                {
                    origins.tags.push(results[0]);
                }
                _ => origins
                    .throws
                    .extend(thrown_by(func, inst, env).map(|_| inst)),
            }
        }
        for (value, place) in stores {
            origins.copied[value].extend(first_loads.get(&place).copied());
        }
        origins
    }

    /// The parameters that may be the second word of what takes these edges.
    pub(super) fn seconds(&self, func: &Function, edges: &[BlockCall]) -> EntitySet<Value> {
        closure(words(func, edges, 1), |it| self.passed[it].iter().copied())
    }

    /// `edges` are all the exceptional ones.
    pub(super) fn rethrows(
        &self,
        func: &Function,
        env: Environment<'_>,
        edges: &[BlockCall],
    ) -> BTreeMap<Inst, Rethrow> {
        let seconds = self.seconds(func, edges);
        let caught = [
            self.tags.clone(),
            words(func, edges, 0),
            words(func, edges, 1),
        ]
        .map(|roots| {
            closure(roots, |it| {
                self.passed[it].iter().chain(&self.copied[it]).copied()
            })
        });
        let rethrow = |&throw: &Inst| {
            let thrown: [Value; 3] = func.dfg.inst_args(throw).try_into().expect("validated");
            let is_caught = [0, 1, 2].map(|index| caught[index].contains(thrown[index]));
            let is_named = is_call_of(func, throw, env, Intrinsic::Rethrow);
            // It may have been kept anywhere.
            let is_fetched = thrown.map(|value| {
                definition(func, value)
                    .is_some_and(|it| it.opcode().can_load() || it.opcode().is_call())
            });
            let may_be_caught = [0, 1, 2].map(|index| is_caught[index] || is_fetched[index]);
            let second = match constant(func, thrown[2]) {
                _ if seconds.contains(thrown[2]) => Second::Caught(thrown[2]),
                Some(_) if is_caught[1] => Second::Constant,
                None if may_be_caught[2] && (is_named || is_caught.contains(&true)) => {
                    Second::FromMemory
                }
                _ => return None,
            };
            let is_restored = is_named && !is_caught[2] && may_be_caught == [true; 3];
            Some((
                throw,
                Rethrow {
                    second,
                    may_be_faithful: may_be_caught[0] && may_be_caught[1],
                    is_faithful: (is_caught[0] && is_caught[1]) || is_restored,
                },
            ))
        };
        self.throws.iter().filter_map(rethrow).collect()
    }
}

fn words(func: &Function, edges: &[BlockCall], word: u32) -> Vec<Value> {
    let params = edges.iter().flat_map(|&edge| received(func, edge));
    (params.filter_map(|(param, which)| (which == word).then_some(param))).collect()
}

/// That of a load or a store such as `FunctionBuilder` adds, for a value that needs a stack map.
pub(super) fn place_in_frame(func: &Function, inst: Inst) -> Option<(StackSlot, i64)> {
    let displacement = func.dfg.insts[inst].load_store_offset()?;
    match definition(func, *func.dfg.inst_args(inst).last()?)? {
        InstructionData::StackAddr {
            stack_slot, offset, ..
        } => Some((stack_slot, i64::from(offset) + i64::from(displacement))),
        _ => None,
    }
}
