//! Which values are the words of an exception that the function never looks at, and where those are held.

use std::collections::BTreeMap;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, ExceptionTableItem, Function, Inst, Opcode, Value, ValueDef,
};
use cranelift_codegen::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::error::Fault;
use crate::inspect::{constant, edges_of, insts, split_edges, terminators};
use crate::ir::clause_edges;
use crate::plan::Environment;
use crate::prepare::payload::{Pair, THROWN, passed, received, receivers, thrown_by};
use crate::prepare::unwinds::Unwinds;

/// How deep the handlers that hold an exception can nest. Each level costs time in all the blocks inside it.
const MOST_HELD: usize = 256;

pub(super) type Pairs = SmallVec<[Pair; 2]>;

/// An edge that can be taken.
#[derive(Clone, Copy)]
pub(super) struct Edge {
    /// Among those of its branch.
    pub(super) index: usize,
    pub(super) call: BlockCall,
    pub(super) is_exceptional: bool,
}

pub(super) fn real_edges(
    func: &Function,
    branch: Inst,
    env: Environment<'_>,
) -> impl Iterator<Item = Edge> {
    let (edges, handlers) = (edges_of(func, branch), split_edges(func, branch)[0].len());
    let taken = (clause_edges(func, branch, env).enumerate())
        .filter(|(_, (kind, _))| kind.takes_all())
        .last()
        .map_or(handlers, |(index, _)| index + 1);
    let real = (0..taken).chain(handlers..edges.len());
    real.map(move |index| Edge {
        index,
        call: edges[index],
        is_exceptional: index < handlers,
    })
}

/// What a pair in the target of an edge is before the edge.
fn before(func: &Function, edge: BlockCall, pair: Pair) -> [BlockArg; 2] {
    let pool = &func.dfg.value_lists;
    pair.map(|value| match func.dfg.value_def(value) {
        ValueDef::Param(block, index) if block == edge.block(pool) => {
            edge.args(pool).nth(index).expect("it was verified")
        }
        _ => BlockArg::Value(value),
    })
}

#[derive(Default)]
pub(super) struct Words {
    /// For each value that may be a word of a caught exception, which word.
    position: FxHashMap<Value, u32>,
    /// The values that the function uses, and the words that may be the same exception as one of those.
    kept: EntitySet<Value>,
    /// What is kept if a word is.
    links: FxHashMap<Value, SmallVec<[Value; 2]>>,
    /// What each block may go on to throw again. Of a kept exception that may be a foreign unwind, it is the
    /// second word twice: to release that ends nothing, but stops the process if it is one.
    pub(super) held: BTreeMap<Block, Pairs>,
}

impl Words {
    /// `None` if every handler uses its payload, and no unwinder lands. The function has no aliases.
    pub(super) fn of(
        func: &Function,
        env: Environment<'_>,
        unwinds: &Unwinds,
    ) -> Result<Option<Self>, Fault> {
        let mut words = Self::default();
        let throws = words.find_uses(func, env);
        let calls =
            terminators(func).filter(|&inst| func.dfg.insts[inst].exception_table().is_some());
        let landings = calls.flat_map(|call| {
            real_edges(func, call, env)
                .filter(|edge| edge.is_exceptional)
                .map(move |edge| (call, edge.call))
        });
        let landings = Vec::from_iter(landings);
        if !unwinds.can_land() && landings.iter().all(|&(_, edge)| words.is_used(func, edge)) {
            return Ok(None);
        }
        words.follow(func, env, &landings, &throws);
        words.spread(Vec::from_iter(
            words
                .position
                .keys()
                .copied()
                .filter(|&it| words.kept.contains(it)),
        ));
        words.find_held(func, env, &throws, unwinds)?;
        words.keep_the_shared(func, env);
        Ok(Some(words))
    }

    /// Whether the exception that a `call` sends along this edge ends there, unseen.
    pub(super) fn is_dropped(
        &self,
        func: &Function,
        call: Inst,
        edge: BlockCall,
        env: Environment<'_>,
    ) -> bool {
        let is_still_seen = |pair: Pair| {
            pair.iter()
                .any(|&it| self.position.contains_key(&it) && self.kept.contains(it))
        };
        !self.is_used(func, edge)
            && !thrown_by(func, call, env).is_some_and(is_still_seen)
            && !self.carried(func, edge).any(|words| words == THROWN)
    }

    /// Whether no throw of the second word that takes this edge is ahead.
    pub(super) fn is_never_rethrown(&self, func: &Function, edge: BlockCall) -> bool {
        (self.carried(func, edge)).all(|[_, second]| second != THROWN[1])
    }

    /// What stays held across an edge.
    pub(super) fn carried(
        &self,
        func: &Function,
        edge: BlockCall,
    ) -> impl Iterator<Item = [BlockArg; 2]> {
        let held = self.held.get(&edge.block(&func.dfg.value_lists));
        held.into_iter()
            .flatten()
            .map(move |&pair| before(func, edge, pair))
    }

    fn is_used(&self, func: &Function, edge: BlockCall) -> bool {
        received(func, edge).any(|(param, _)| self.kept.contains(param))
    }

    /// Returns the throws, which do not count as uses.
    fn find_uses(&mut self, func: &Function, env: Environment<'_>) -> Vec<(Inst, Pair)> {
        let mut throws = Vec::new();
        for inst in insts(func) {
            let (args, thrown) = (func.dfg.inst_args(inst), thrown_by(func, inst, env));
            self.kept
                .extend(args[..thrown.map_or(args.len(), |_| 1)].iter().copied());
            throws.extend(thrown.map(|pair| (inst, pair)));
            if let Some(table) = func.dfg.insts[inst].exception_table() {
                self.kept
                    .extend(func.dfg.exception_tables[table].items().filter_map(
                        |item| match item {
                            ExceptionTableItem::Context(value) => Some(value),
                            _ => None,
                        },
                    ));
            }
        }
        throws
    }

    /// Finds the words and their links. Keeps those that are mixed up with anything else.
    fn follow(
        &mut self,
        func: &Function,
        env: Environment<'_>,
        landings: &[(Inst, BlockCall)],
        throws: &[(Inst, Pair)],
    ) {
        let edges = terminators(func).flat_map(|branch| real_edges(func, branch, env));
        let edges = Vec::from_iter(edges.map(|edge| edge.call));
        let receivers = receivers(func, edges.iter().copied());
        let mut work = Vec::from_iter(landings.iter().flat_map(|&(_, edge)| received(func, edge)));
        while let Some((value, word)) = work.pop() {
            match self.position.insert(value, word) {
                None => work.extend(receivers[value].iter().map(|&param| (param, word))),
                Some(other) => self.kept.extend((other != word).then_some(value)),
            }
        }

        for (arg, param) in edges.into_iter().flat_map(|edge| passed(func, edge)) {
            match arg {
                _ if !self.position.contains_key(&param) => {}
                BlockArg::Value(value) if self.position.contains_key(&value) => {
                    self.join(value, param)
                }
                BlockArg::Value(value) if constant(func, value).is_some() => {}
                BlockArg::TryCallExn(_) => {}
                _ => _ = self.kept.insert(param),
            }
        }
        for &(call, edge) in landings {
            let params = SmallVec::<[Value; 2]>::from_iter(received(func, edge).map(|it| it.0));
            params.windows(2).for_each(|two| self.join(two[0], two[1]));
            if let Some([thrown, _]) = thrown_by(func, call, env) {
                self.links.entry(thrown).or_default().extend(params);
            }
        }
        for &(_, pair) in throws {
            match pair.map(|value| self.position.get(&value)) {
                [Some(0), Some(1)] => self.join(pair[0], pair[1]),
                _ => self.kept.extend(pair),
            }
        }
    }

    fn join(&mut self, one: Value, other: Value) {
        self.links.entry(one).or_default().push(other);
        self.links.entry(other).or_default().push(one);
    }

    fn spread(&mut self, mut work: Vec<Value>) {
        while let Some(value) = work.pop() {
            self.kept.insert(value);
            work.extend(self.links.remove(&value).into_iter().flatten());
        }
    }

    /// Walks back from each throw to where its words were caught.
    fn find_held(
        &mut self,
        func: &Function,
        env: Environment<'_>,
        throws: &[(Inst, Pair)],
        unwinds: &Unwinds,
    ) -> Result<(), Fault> {
        let block_of = |inst| func.layout.inst_block(inst).expect("it is in the layout");
        let rethrows = throws.iter().filter_map(|&(inst, pair @ [first, second])| {
            match self.kept.contains(first) {
                false => Some((block_of(inst), pair)),
                true => (unwinds.may_be_marked(second)).then(|| (block_of(inst), [second; 2])),
            }
        });
        // The innermost are taken first, as they reach the limit soonest.
        let mut work = Vec::from_iter(rethrows.rev());
        if work.is_empty() {
            return Ok(());
        }
        let (cfg, mut seen) = (ControlFlowGraph::with_function(func), FxHashSet::default());
        while let Some((block, pair)) = work.pop() {
            if !seen.insert((block, pair)) {
                continue;
            }
            let held = self.held.entry(block).or_default();
            held.push(pair);
            if held.len() > MOST_HELD {
                let reason = format!(
                    "over {MOST_HELD} caught exceptions wait here to be thrown again; move the inner \
                     handlers to another function"
                );
                let inst = func.layout.last_inst(block).expect("it has a terminator");
                return Err(Fault::at(func, inst, reason));
            }
            for from in cfg.pred_iter(block) {
                for edge in real_edges(func, from.inst, env) {
                    if edge.call.block(&func.dfg.value_lists) == block
                        && let [BlockArg::Value(first), BlockArg::Value(second)] =
                            before(func, edge.call, pair)
                        && [first, second]
                            .iter()
                            .all(|word| self.position.contains_key(word))
                    {
                        work.push((from.block, [first, second]));
                    }
                }
            }
        }

        // Let a throw displace the outer exceptions, rather than the branch to it abandon them. All the
        // throws of nested `finally` blocks then share that code.
        for &(throw, _) in throws {
            let block = block_of(throw);
            let is_call = |&inst: &Inst| func.dfg.insts[inst].opcode().is_call();
            let mut sources = cfg.pred_iter(block);
            if let (Some(from), None) = (sources.next(), sources.next())
                && func.dfg.insts[from.inst].opcode() == Opcode::Brif
                && func.dfg.num_block_params(block) == 0
                && func.layout.block_insts(block).find(is_call) == Some(throw)
                && let Some(outer) = self.held.get(&from.block)
            {
                self.held.insert(block, outer.clone());
            }
        }
        Ok(())
    }

    /// An exception that is held twice at once is kept, or the first to let go would release it under the
    /// other. That includes one which is thrown to a handler of this function, and then thrown again.
    fn keep_the_shared(&mut self, func: &Function, env: Environment<'_>) {
        let mut shared = Vec::new();
        for branch in terminators(func) {
            for edge in real_edges(func, branch, env) {
                let thrown = thrown_by(func, branch, env).filter(|_| edge.is_exceptional);
                let mut seen = FxHashSet::from_iter(thrown.map(|pair| pair.map(BlockArg::Value)));
                for words in self
                    .carried(func, edge.call)
                    .filter(|&words| !seen.insert(words))
                {
                    match words[0] {
                        BlockArg::Value(word) => shared.push(word),
                        _ => shared.extend(received(func, edge.call).map(|it| it.0)),
                    }
                }
            }
        }
        shared.retain(|word| self.position.contains_key(word));
        self.spread(shared);
        self.held.retain(|_, pairs| {
            pairs.retain(|&mut [first, second]| first == second || !self.kept.contains(first));
            pairs.sort_unstable();
            !pairs.is_empty()
        });
    }
}
