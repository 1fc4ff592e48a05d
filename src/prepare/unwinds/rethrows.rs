//! Which handlers always throw their exception again.
//!
//! It follows each handler along its normal edges, through a graph of *states*. A state is a block, the value that is the
//! exception's second word there, and the truth of one flag, as a hand-written `finally` has. A state forgets what
//! does not dominate its block, so the handlers share the states of the code that they share.

use std::collections::BTreeMap;

use cranelift_codegen::FxHashMap;
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::{EntitySet, PrimaryMap, SecondaryMap, entity_impl};
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, Function, Inst, InstructionData, Opcode, Value, ValueDef,
};
use smallvec::SmallVec;

use crate::analysis::callee_of;
use crate::facts::{Callee, Intrinsic};
use crate::inspect::{closure, constant, definition, split_edges, terminators};
use crate::plan::Environment;
use crate::prepare::payload::{THROWN, passed, thrown_by};

/// A throw that has something of a caught exception.
#[derive(Clone, Copy)]
pub(super) struct Rethrow {
    /// If not, it makes another exception of the one that it has.
    pub(super) keeps_first: bool,
    pub(super) second: Second,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Second {
    Caught(Value),
    Constant,
    /// Anything else.
    FromMemory,
}

/// The edge into a handler.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Start {
    pub(super) edge: BlockCall,
    /// Whether a rethrow that does not show whose words it has counts as this handler's.
    pub(super) trusts_memory: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct State {
    block: Block,
    word: Option<Value>,
    flag: Option<(Value, bool)>,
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
        let mut graph = Graph::new(func);
        let starts = FxHashMap::from_iter(starts.map(|start| {
            let before = (Some(THROWN[1]), None, start.trusts_memory);
            (start, graph.enter(start.edge, before))
        }));

        let (mut rethrowing, mut trapping, mut effects) = (Vec::new(), Vec::new(), Vec::new());
        while let Some(node) = graph.work.pop() {
            let state = graph.states[node];
            let body = || func.layout.block_insts(state.block);
            let throw = body().find(|&inst| thrown_by(func, inst, env).is_some());
            let mut before_throw = body().take_while(|&inst| Some(inst) != throw);
            effects.extend(
                before_throw
                    .any(|it| has_effect(func, it, env))
                    .then_some(node),
            );
            let last = body().next_back().expect("a block has a terminator");
            let is_own = |rethrow: &Rethrow| match rethrow.second {
                Second::Caught(word) => rethrow.keeps_first && Some(word) == state.word,
                _ => rethrow.keeps_first && state.trusts_memory,
            };
            match throw {
                Some(throw) => {
                    rethrowing.extend(rethrows.get(&throw).is_some_and(is_own).then_some(node))
                }
                None if func.dfg.insts[last].opcode() == Opcode::Trap => trapping.push(node),
                None => graph.follow(node, last),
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
    let opcode = func.dfg.insts[inst].opcode();
    if opcode.is_call() {
        return callee_of(func, inst, env) != Some(Callee::Intrinsic(Intrinsic::CaughtTag));
    }
    (opcode.can_store() && !accesses_slot(func, inst)) || opcode.other_side_effects()
}

/// Whether it is a load or a store such as `FunctionBuilder` adds, for a value that needs a stack map.
pub(super) fn accesses_slot(func: &Function, inst: Inst) -> bool {
    let address = func.dfg.inst_args(inst).last();
    matches!(func.dfg.insts[inst].opcode(), Opcode::Load | Opcode::Store)
        && (address.and_then(|&it| definition(func, it)))
            .is_some_and(|it| it.opcode() == Opcode::StackAddr)
}

struct Graph<'f> {
    func: &'f Function,
    dominators: DominatorTree,
    /// The values that a `brif` tests.
    conditions: EntitySet<Value>,
    states: PrimaryMap<Node, State>,
    nodes: FxHashMap<State, Node>,
    sources: SecondaryMap<Node, SmallVec<[Node; 2]>>,
    /// Those that have not been followed yet.
    work: Vec<Node>,
}

/// The word, the flag and the trust of a state, before an edge.
type Before = (Option<BlockArg>, Option<(Value, bool)>, bool);

impl<'f> Graph<'f> {
    fn new(func: &'f Function) -> Self {
        let mut conditions = EntitySet::new();
        conditions.extend(terminators(func).filter_map(|branch| condition(func, branch)));
        Self {
            func,
            dominators: DominatorTree::with_function(func, &ControlFlowGraph::with_function(func)),
            conditions,
            states: PrimaryMap::new(),
            nodes: FxHashMap::default(),
            sources: SecondaryMap::new(),
            work: Vec::new(),
        }
    }

    fn follow(&mut self, node: Node, branch: Inst) {
        let state = self.states[node];
        let (edges, flag) = match (split_edges(self.func, branch)[1], state.flag) {
            (edges, Some((value, truth))) if condition(self.func, branch) == Some(value) => {
                (&edges[usize::from(!truth)..][..1], None)
            }
            unchanged => unchanged,
        };
        for &edge in edges {
            let next = self.enter(
                edge,
                (state.word.map(Into::into), flag, state.trusts_memory),
            );
            self.sources[next].push(node);
        }
    }

    fn enter(&mut self, edge: BlockCall, (word, flag, trusts_memory): Before) -> Node {
        let (func, block) = (self.func, edge.block(&self.func.dfg.value_lists));
        let lasts = |&value: &Value| {
            let home = match func.dfg.value_def(value) {
                ValueDef::Param(home, _) => home,
                _ => unreachable!("only parameters are followed"),
            };
            home != block && self.dominators.block_dominates(home, block)
        };
        let truth_of = |(arg, param): (BlockArg, Value)| {
            let arg = arg.as_value()?;
            match (flag, constant(func, arg)) {
                (Some((value, truth)), _) if value == arg => Some((param, truth)),
                (_, Some(bits)) if self.conditions.contains(param) => Some((param, bits != 0)),
                _ => None,
            }
        };
        let state = State {
            block,
            word: (passed(func, edge)
                .find_map(|(arg, param)| (Some(arg) == word).then_some(param)))
            .or(word.and_then(|word| word.as_value()).filter(lasts)),
            flag: (passed(func, edge).find_map(truth_of)).or(flag.filter(|it| lasts(&it.0))),
            trusts_memory,
        };
        *self.nodes.entry(state).or_insert_with(|| {
            self.work.push(self.states.next_key());
            self.states.push(state)
        })
    }
}

fn condition(func: &Function, branch: Inst) -> Option<Value> {
    match func.dfg.insts[branch] {
        InstructionData::Brif { arg, .. } => Some(arg),
        _ => None,
    }
}
