//! Each call's first cleanup, and the throws at which a cleanup ends.

use std::collections::BTreeMap;

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{BlockCall, Function, Inst, Value};
use smallvec::SmallVec;

use super::rethrows::{Rethrow, Rethrows, Second, Start, accesses_slot};
use crate::analysis::callee_of;
use crate::facts::{Callee, Intrinsic};
use crate::inspect::{
    closure, constant, edges_of, insts, reached_normally, split_edges, terminators,
};
use crate::ir::{ClauseKind, clause_edges};
use crate::plan::Environment;
use crate::prepare::payload::{passed, received, thrown_by};

#[derive(Default)]
pub(in crate::prepare) struct Unwinds {
    /// The calls that have a cleanup, each with the index of that edge.
    pub(super) cleanups: BTreeMap<Inst, usize>,
    /// Whether an unwinder could land. If not, it stops at those calls, and the other fields are empty.
    is_resumable: bool,
    /// The values that may be the second word of an unwind.
    marked: EntitySet<Value>,
    /// The throws that may be given an unwind.
    pub(super) rethrows: Vec<Inst>,
    /// Whether one of those gets its second word from memory.
    loads_words: bool,
    /// Whether a handler that is entered in a cleanup can go on to the rethrow of that cleanup.
    pub(super) catches_in_cleanup: bool,
}

/// A clause of a call.
#[derive(Clone, Copy)]
struct Handler {
    call: Inst,
    index: usize,
    kind: ClauseKind,
    edge: BlockCall,
}

impl Unwinds {
    /// The function has no aliases.
    pub(in crate::prepare) fn of(func: &Function, env: Environment<'_>) -> Self {
        let mut unwinds = Self::default();
        if !env.plan.wants_unwind_info {
            return unwinds;
        }
        unwinds.is_resumable = env.plan.target.has_resumable_unwinds;
        let handlers = handlers(func, env);
        if !handlers.iter().any(|it| it.kind.takes_all()) {
            return unwinds;
        }

        // 1. Find the throws of what a handler has received.
        let flows = Flows::of(func);
        let rethrows = find_rethrows(func, env, &flows, &handlers);
        let block_of = |inst| func.layout.inst_block(inst).expect("it is in the layout");
        let target = |it: &Handler| it.edge.block(&func.dfg.value_lists);
        let landed = closure(handlers.iter().map(target), |it| func.block_successors(it));
        let is_nested = |it: &Handler| landed.contains(block_of(it.call));

        // 2. Find the handlers that always end in one. Inside another handler, words from memory may be that one's.
        let start = |it: &Handler| Start {
            edge: it.edge,
            trusts_memory: it.kind == ClauseKind::Cleanup || !is_nested(it),
        };
        let asked = (handlers.iter()).filter(|it| it.kind == ClauseKind::Default || is_nested(it));
        let always = Rethrows::of(func, env, &rethrows, asked.map(start));

        // 3. Choose the cleanups.
        let is_cleanup = |it: &&Handler| match it.kind {
            ClauseKind::Default => always.rethrows(start(it)) && always.has_effects(start(it)),
            kind => kind == ClauseKind::Cleanup,
        };
        let calls = handlers.chunk_by(|one, other| one.call == other.call);
        let cleanups = Vec::from_iter(calls.filter_map(|call| call.iter().find(is_cleanup)));
        unwinds.cleanups = cleanups.iter().map(|it| (it.call, it.index)).collect();
        if !unwinds.can_land() {
            return unwinds;
        }

        // 4. Follow an unwind from those to the rethrows.
        unwinds.marked = flows.word(func, cleanups, 1);
        for (&throw, &rethrow) in &rethrows {
            if !matches!(rethrow.second, Second::Caught(word) if !unwinds.marked.contains(word)) {
                unwinds.rethrows.push(throw);
                unwinds.loads_words |= rethrow.second == Second::FromMemory;
            }
        }
        let catches = (handlers.iter()).filter(|it| is_nested(it) && !always.rethrows(start(it)));
        let after_catch = reached_normally(func, catches.map(target));
        unwinds.catches_in_cleanup =
            (unwinds.rethrows.iter()).any(|&throw| after_catch.contains(block_of(throw)));
        unwinds
    }

    pub(in crate::prepare) fn can_land(&self) -> bool {
        self.is_resumable && !self.cleanups.is_empty()
    }

    pub(in crate::prepare) fn may_be_marked(&self, value: Value) -> bool {
        self.marked.contains(value)
    }

    /// Whether an unwind can take this edge of a call, and is lost unless its words are passed on to a throw.
    pub(in crate::prepare) fn must_see_rethrow(&self, call: Inst, index: usize) -> bool {
        self.is_resumable && !self.loads_words && self.cleanups.get(&call) == Some(&index)
    }

    /// Notes a cleanup that the compiler has added. It is not worth stopping the process for.
    pub(in crate::prepare) fn add_last_handler(&mut self, func: &Function, call: Inst) {
        if self.is_resumable {
            (self.cleanups).insert(call, split_edges(func, call)[0].len() - 1);
        }
    }

    /// Notes the throw at which those end.
    pub(in crate::prepare) fn add_rethrow(&mut self, throw: Inst) {
        self.rethrows.extend(self.is_resumable.then_some(throw));
    }
}

/// The clauses after a cleanup get no control, and are left out.
fn handlers(func: &Function, env: Environment<'_>) -> Vec<Handler> {
    let mut handlers = Vec::new();
    for call in terminators(func) {
        for (index, (kind, edge)) in clause_edges(func, call, env).enumerate() {
            handlers.push(Handler {
                call,
                index,
                kind,
                edge,
            });
            if kind == ClauseKind::Cleanup {
                break;
            }
        }
    }
    handlers
}

/// A throw with a constant tag makes another exception, whatever its words.
fn find_rethrows(
    func: &Function,
    env: Environment<'_>,
    flows: &Flows,
    handlers: &[Handler],
) -> BTreeMap<Inst, Rethrow> {
    let caught = [0, 1].map(|word| flows.word(func, handlers, word));
    let rethrow = |throw| {
        let [first, second] = thrown_by(func, throw, env)?;
        let is_named = callee_of(func, throw, env) == Some(Callee::Intrinsic(Intrinsic::Rethrow));
        let second = match constant(func, second) {
            _ if constant(func, func.dfg.inst_args(throw)[0]).is_some() => return None,
            _ if caught[1].contains(second) => Second::Caught(second),
            _ if !is_named && !caught[0].contains(first) => return None,
            Some(_) => Second::Constant,
            None => Second::FromMemory,
        };
        let is_reloaded =
            (func.dfg.value_def(first).inst()).is_some_and(|it| accesses_slot(func, it));
        Some(Rethrow {
            keeps_first: is_reloaded || caught[0].contains(first),
            second,
        })
    };
    (insts(func).filter_map(|throw| Some((throw, rethrow(throw)?)))).collect()
}

/// The parameters that each value is passed to.
struct Flows(SecondaryMap<Value, SmallVec<[Value; 2]>>);

impl Flows {
    fn of(func: &Function) -> Self {
        let mut receivers = SecondaryMap::<Value, SmallVec<_>>::new();
        let edges = terminators(func).flat_map(|branch| edges_of(func, branch));
        for (arg, param) in edges.flat_map(|&edge| passed(func, edge)) {
            arg.as_value().inspect(|&it| receivers[it].push(param));
        }
        Self(receivers)
    }

    /// The values that may be this word of what the `handlers` get.
    fn word<'a>(
        &self,
        func: &Function,
        handlers: impl IntoIterator<Item = &'a Handler>,
        word: u32,
    ) -> EntitySet<Value> {
        let params = handlers.into_iter().flat_map(|it| received(func, it.edge));
        let roots = params.filter_map(|(param, which)| (which == word).then_some(param));
        closure(roots, |value| self.0[value].iter().copied())
    }
}
