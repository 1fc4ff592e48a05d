//! Which handlers always throw their exception again.
//!
//! It follows each handler along its normal edges, through a graph of *states*. A state is a block, the value that is the
//! exception's second word there, and a few parameters that are known to be constants. A state forgets what is not
//! needed from its block on, so the handlers share the states of the code that they share.

use std::collections::BTreeMap;

use cranelift_codegen::entity::{EntitySet, PrimaryMap, SecondaryMap, entity_impl};
use cranelift_codegen::ir::{Block, BlockArg, BlockCall, Function, Inst, Opcode, Value};
use cranelift_codegen::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::origins::{Rethrow, Second, place_in_frame};
use super::selectors::{Known, possible_edges, still_needed};
use crate::facts::Intrinsic;
use crate::inspect::{closure, constant};
use crate::ir::{ClauseKind, clause_edges};
use crate::plan::Environment;
use crate::prepare::payload::{THROWN, is_call_of, passed, thrown_by};

/// Each can double the states of a block. The oldest are kept, as a `finally` gets its own before any of its code's.
const MOST_KNOWN: usize = 4;

/// The edge into a handler.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Start {
    pub(super) edge: BlockCall,
    /// Whether a rethrow that does not show whose words it has counts as this handler's.
    pub(super) trusts_memory: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct State {
    block: Block,
    word: Option<Value>,
    known: SmallVec<[(Value, i64); MOST_KNOWN]>,
    trusts_memory: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Node(u32);
entity_impl!(Node);

#[derive(Default)]
pub(super) struct Rethrows {
    starts: FxHashMap<Start, Node>,
    /// These three have the states from which some path leads there.
    to_rethrow: EntitySet<Node>,
    to_other_end: EntitySet<Node>,
    to_effect: EntitySet<Node>,
}

impl Rethrows {
    pub(super) fn of(
        func: &Function,
        env: Environment<'_>,
        rethrows: &BTreeMap<Inst, Rethrow>,
        starts: impl Iterator<Item = Start>,
    ) -> Self {
        let mut starts = starts.peekable();
        if rethrows.is_empty() || starts.peek().is_none() {
            return Self::default();
        }
        let mut graph = Graph::new(func, rethrows);
        let hides_words = (rethrows.values()).any(|it| !matches!(it.second, Second::Caught(_)));
        let starts = FxHashMap::from_iter(starts.map(|start| {
            let trusts_memory = start.trusts_memory && hides_words;
            (
                start,
                graph.enter(start.edge, Some(THROWN[1]), &[], trusts_memory),
            )
        }));

        let (mut rethrowing, mut trapping, mut effects) = (Vec::new(), Vec::new(), Vec::new());
        while let Some(node) = graph.work.pop() {
            let state = graph.states[node].clone();
            let body = || func.layout.block_insts(state.block);
            let throw = body().find(|&inst| thrown_by(func, inst, env).is_some());
            let mut before_throw = body().take_while(|&inst| Some(inst) != throw);
            let mut its_clauses = throw.into_iter().flat_map(|it| clause_edges(func, it, env));
            if before_throw.any(|inst| has_effect(func, inst, env))
                || its_clauses.any(|(kind, _)| kind == ClauseKind::Cleanup)
            {
                effects.push(node);
            }
            let is_own = |rethrow: &Rethrow| match rethrow.second {
                Second::Caught(word) => rethrow.is_faithful && Some(word) == state.word,
                _ => rethrow.is_faithful && state.trusts_memory,
            };
            let last = body().next_back().expect("a block has a terminator");
            if let Some(throw) = throw {
                rethrowing.extend(rethrows.get(&throw).is_some_and(is_own).then_some(node));
            } else if func.dfg.insts[last].opcode() == Opcode::Trap {
                trapping.push(node);
            } else {
                for &edge in possible_edges(func, last, &state.known) {
                    let word = state.word.map(BlockArg::Value);
                    let next = graph.enter(edge, word, &state.known, state.trusts_memory);
                    graph.sources[next].push(node);
                }
            }
        }

        // A return, another throw and an endless loop are the other ends.
        let leading_to = |nodes: Vec<Node>| closure(nodes, |it| graph.sources[it].iter().copied());
        let (to_rethrow, to_trap) = (leading_to(rethrowing), leading_to(trapping));
        let is_stuck = |&node: &Node| !to_rethrow.contains(node) && !to_trap.contains(node);
        Self {
            starts,
            to_other_end: leading_to(graph.states.keys().filter(is_stuck).collect()),
            to_effect: leading_to(effects),
            to_rethrow,
        }
    }

    /// Whether each path from there ends in a rethrow of its exception or in a trap, and some in the first.
    pub(super) fn rethrows(&self, start: Start) -> bool {
        (self.starts.get(&start))
            .is_some_and(|&it| self.to_rethrow.contains(it) && !self.to_other_end.contains(it))
    }

    /// Whether it does anything on the way that could be missed.
    pub(super) fn has_effects(&self, start: Start) -> bool {
        (self.starts.get(&start)).is_some_and(|&node| self.to_effect.contains(node))
    }
}

fn has_effect(func: &Function, inst: Inst, env: Environment<'_>) -> bool {
    match func.dfg.insts[inst].opcode() {
        call if call.is_call() => !is_call_of(func, inst, env, Intrinsic::CaughtTag),
        Opcode::Store => place_in_frame(func, inst).is_none(),
        other => other.can_store() || other.other_side_effects(),
    }
}

struct Graph<'f> {
    func: &'f Function,
    needed: FxHashSet<(Block, Value)>,
    states: PrimaryMap<Node, State>,
    nodes: FxHashMap<State, Node>,
    sources: SecondaryMap<Node, SmallVec<[Node; 2]>>,
    /// Those that have not been followed yet.
    work: Vec<Node>,
}

impl<'f> Graph<'f> {
    fn new(func: &'f Function, rethrows: &BTreeMap<Inst, Rethrow>) -> Self {
        let thrown = rethrows.iter().filter_map(|(&throw, it)| match it.second {
            Second::Caught(word) => Some((throw, word)),
            _ => None,
        });
        Self {
            func,
            needed: still_needed(func, thrown),
            states: PrimaryMap::new(),
            nodes: FxHashMap::default(),
            sources: SecondaryMap::new(),
            work: Vec::new(),
        }
    }

    /// The state after an edge, from what holds before it.
    fn enter(
        &mut self,
        edge: BlockCall,
        word: Option<BlockArg>,
        known: &Known,
        trusts_memory: bool,
    ) -> Node {
        let (func, block) = (self.func, edge.block(&self.func.dfg.value_lists));
        let is_needed = |value| self.needed.contains(&(block, value));
        let lasts = |value| is_needed(value) && !func.dfg.block_params(block).contains(&value);
        let params = || passed(func, edge).filter(|&(_, param)| is_needed(param));

        let word = (params().find_map(|(arg, param)| (Some(arg) == word).then_some(param)))
            .or(word
                .and_then(|word| word.as_value())
                .filter(|&it| lasts(it)));
        let learnt = params().filter_map(|(arg, param)| {
            let arg = arg.as_value()?;
            let bits = constant(func, arg).or(known.iter().find(|it| it.0 == arg).map(|it| it.1));
            Some((param, bits?))
        });
        // Once no rethrow can be its own, nothing is worth telling apart.
        let room = MOST_KNOWN * usize::from(word.is_some() || trusts_memory);
        let known = known.iter().copied().filter(|it| lasts(it.0)).chain(learnt);
        let state = State {
            block,
            word,
            known: known.take(room).collect(),
            trusts_memory,
        };
        *self.nodes.entry(state).or_insert_with_key(|state| {
            self.work.push(self.states.next_key());
            self.states.push(state.clone())
        })
    }
}
