//! Proves the claims that depend on the path, backwards through the finished trace.
//!
//! An added value has a meaning if all its definitions do. A load has it if the last store to its
//! cell does, on every path. A claim that comes round to itself in a loop holds, by induction on
//! the length of the run.
//!
//! Nothing here asks whether an original value was defined again since it was stored. If that could
//! happen before a load, the path through its first definition would reach the same load with no
//! such store behind it, and the claim fails on that path. The pinned register and the payload have
//! many definitions, so for them the walk does ask.
//!
//! # Cost
//!
//! A store that dominates a load, and dominates no other store to the cell, is the last on every
//! path. That settles a slot with one store by a binary search, however long its value lives. Only
//! a cell that is written again needs a walk. The walks for one cell cover separate parts of the
//! trace, so the context's fields cost one pass each, and a shared spill slot costs the live ranges
//! that the lowering had to walk in order to share it.

use std::collections::VecDeque;
use std::ops::Range;

use cranelift_codegen::FxHashMap;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Inst, StackSlot, Value};

use super::input::Input;
use super::meaning::Meaning;
use super::term::{Cell, Point, Term};
use super::trace::{Claim, Store, Trace};
use crate::error::Fault;
use crate::inspect::dominators::{Dominators, Lists};

/// Returns the number of steps that it took.
pub(super) fn prove(input: &Input<'_>, mut trace: Trace) -> Result<u64, Fault> {
    let mut claims = std::mem::take(&mut trace.claims);
    claims.sort_unstable_by_key(|claim| claim.meaning);
    trace.stores.sort_by_key(|store| store.cell);
    let mut prover = Prover::new(input, &trace);
    for same_meaning in claims.chunk_by(|a, b| a.meaning == b.meaning) {
        prover.prove(same_meaning)?;
    }
    Ok(prover.steps)
}

/// A store, by its place in the dominator tree's order, its time, and its index.
type Writer = (u32, u32, u32);

struct Prover<'a> {
    input: &'a Input<'a>,
    /// Its stores are sorted by cell.
    trace: &'a Trace,
    predecessors: Lists<Point>,
    dominators: Dominators,
    /// The size of the largest store to each slot.
    widest: SecondaryMap<StackSlot, u32>,
    /// For each cell that has been asked about, its part of `writers`, and its latest search.
    cells: FxHashMap<Cell, (Range<usize>, Search)>,
    /// The stores that overlap a cell, sorted.
    writers: Vec<Writer>,
    /// The meaning at hand, and its number. Marks with a lower number are void.
    meaning: Meaning,
    round: u32,
    pending: VecDeque<(Term, Inst)>,
    value_marks: SecondaryMap<Value, u32>,
    store_marks: Vec<u32>,
    /// The last search that went past the start of each node.
    node_marks: Vec<Search>,
    points: Vec<Point>,
    steps: u64,
}

/// A round, and a cell by the order in which it was first asked about.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Search {
    round: u32,
    cell: u32,
}

impl<'a> Prover<'a> {
    fn new(input: &'a Input<'a>, trace: &'a Trace) -> Self {
        let (nodes, edges) = (trace.nodes(), trace.edges.iter());
        // The end of a node does not dominate what leaves it midway; to say that nothing does is safe.
        let between_nodes = edges
            .clone()
            .map(|edge| (if edge.is_midway { 0 } else { edge.from.node }, edge.to));
        let mut widest = SecondaryMap::<StackSlot, u32>::new();
        for Store { cell, .. } in &trace.stores {
            widest[cell.slot] = widest[cell.slot].max(cell.size);
        }
        Self {
            input,
            trace,
            predecessors: Lists::new(nodes, edges.map(|edge| (edge.to, edge.from))),
            dominators: Dominators::new(nodes, between_nodes),
            widest,
            cells: FxHashMap::default(),
            writers: Vec::new(),
            meaning: Meaning::Tag,
            round: 0,
            pending: VecDeque::new(),
            value_marks: SecondaryMap::new(),
            store_marks: vec![0; trace.stores.len()],
            node_marks: vec![Search::default(); nodes],
            points: Vec::new(),
            steps: trace.steps + trace.edges.len() as u64,
        }
    }

    fn prove(&mut self, claims: &[Claim]) -> Result<(), Fault> {
        self.meaning = claims[0].meaning;
        self.round += 1;
        self.pending
            .extend(claims.iter().map(|claim| (claim.term, claim.inst)));
        while let Some((term, inst)) = self.pending.pop_front() {
            self.steps += 1;
            match term {
                Term::Loaded(cell, at) => self.find_last_stores(cell, at, inst)?,
                Term::Earlier(value) if self.changes().is_none() => {
                    if std::mem::replace(&mut self.value_marks[value], self.round) != self.round {
                        let mut terms = self.trace.terms_of(value).peekable();
                        if terms.peek().is_none() {
                            return self.fail(inst, format!("no path defines {value}"));
                        }
                        self.pending.extend(terms.map(|term| (term, inst)));
                    }
                }
                _ if self.meaning.is_met_by(self.input, term) => {}
                _ => return self.fail(inst, "on some path it gets something else"),
            }
        }
        Ok(())
    }

    fn fail(&self, inst: Inst, reason: impl AsRef<str>) -> Result<(), Fault> {
        let reason = format!("needs {}, but {}", self.meaning, reason.as_ref());
        self.input.fault(inst, reason)
    }

    /// Where the meaning at hand changes, if it has more than one definition.
    fn changes(&self) -> Option<&'a [Point]> {
        match self.meaning {
            Meaning::Pinned => Some(&self.trace.pinned_changes),
            Meaning::Payload(_) | Meaning::Tag => Some(&self.trace.landings),
            _ => None,
        }
    }

    /// The stores that overlap a cell, as a part of `writers`, and the mark for this search.
    fn start_search(&mut self, cell: Cell) -> (Range<usize>, Search) {
        let index = self.cells.len() as u32;
        let (writers, search) = self.cells.entry(cell).or_insert_with(|| {
            let stores = &self.trace.stores;
            let from = |offset| {
                stores.partition_point(|store| {
                    (store.cell.slot, store.cell.offset) < (cell.slot, offset)
                })
            };
            let near = from(cell.offset.saturating_sub(self.widest[cell.slot]))
                ..from(cell.offset + cell.size);
            self.steps += near.len() as u64;
            let start = self.writers.len();
            for index in near.filter(|&index| stores[index].cell.overlaps(cell)) {
                let Point { node, time } = stores[index].at;
                self.writers
                    .push((self.dominators.position(node), time, index as u32));
            }
            self.writers[start..].sort_unstable();
            let search = Search {
                round: 0,
                cell: index,
            };
            (start..self.writers.len(), search)
        });
        search.round = self.round;
        (writers.clone(), *search)
    }

    /// Claims the meaning of each store that can be the last to `cell` before `start`.
    fn find_last_stores(&mut self, cell: Cell, start: Point, inst: Inst) -> Result<(), Fault> {
        let (writers, search) = self.start_search(cell);
        let place = || format!("{}+{}", cell.slot, cell.offset);
        self.points.push(start);
        while let Some(at) = self.points.pop() {
            self.steps += 1;
            let last = self.last_store(&self.writers[writers.clone()], at);
            let stored_at = last.map_or(0, |index| self.trace.stores[index].at.time);
            if self.last_change(at).is_some_and(|time| time > stored_at) {
                return self.fail(inst, format!("{} may be out of date", place()));
            }
            if let Some(index) = last {
                let store = &self.trace.stores[index];
                let is_indirect = match store.term {
                    // The same walk made the load, and no exception lands within a walk.
                    Term::Loaded(..) => self.meaning != Meaning::Pinned,
                    Term::Earlier(_) => self.changes().is_none(),
                    _ => false,
                };
                if store.cell != cell
                    || !(is_indirect || self.meaning.is_met_by(self.input, store.term))
                {
                    let reason = format!("{} may hold what {} put there", place(), store.inst);
                    return self.fail(inst, reason);
                }
                if is_indirect
                    && std::mem::replace(&mut self.store_marks[index], self.round) != self.round
                {
                    self.pending.push_back((store.term, inst));
                }
            } else if at.node == 0 {
                return self.fail(inst, format!("{} may not have been written", place()));
            } else if std::mem::replace(&mut self.node_marks[at.node as usize], search) != search {
                self.points.extend(self.predecessors.of(at.node));
            }
        }
        Ok(())
    }

    /// The one store that is the last before `at` on every path, if that shows without a walk.
    fn last_store(&self, writers: &[Writer], at: Point) -> Option<usize> {
        let here = (self.dominators.position(at.node), at.time);
        let after = writers.partition_point(|&(position, time, _)| (position, time) <= here);
        let node_of = |&(_, _, index): &Writer| self.trace.stores[index as usize].at.node;
        let before = writers[..after].last()?;
        let dominates = |node| self.dominators.dominates(node_of(before), node);
        let is_last = node_of(before) == at.node
            || (self.changes().is_none()
                && dominates(at.node)
                && !writers.get(after).map(node_of).is_some_and(dominates));
        is_last.then_some(before.2 as usize)
    }

    /// When the meaning at hand last changed before `at`, within its node.
    fn last_change(&self, at: Point) -> Option<u32> {
        let changes = self.changes()?;
        let before = &changes[..changes.partition_point(|change| change.time <= at.time)];
        let last = before.last().filter(|change| change.node == at.node)?;
        Some(last.time)
    }
}
