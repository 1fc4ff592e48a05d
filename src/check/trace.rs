//! The trace: a graph of what can really happen, with the events that the proof needs.
//!
//! The events are stores to cells, definitions of added values, and changes of the pinned register.
//! Added code that several paths share appears once for each of them.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Inst, Value};

use super::meaning::Meaning;
use super::term::{Cell, Node, Point, Term};

pub(super) struct Edge {
    pub(super) from: Point,
    pub(super) to: Node,
    /// Whether more events of the same node may follow `from`.
    pub(super) is_midway: bool,
}

pub(super) struct Store {
    pub(super) cell: Cell,
    pub(super) at: Point,
    pub(super) term: Term,
    pub(super) inst: Inst,
}

pub(super) struct Claim {
    pub(super) term: Term,
    pub(super) meaning: Meaning,
    /// The instruction that depends on it.
    pub(super) inst: Inst,
}

/// The end of a path through the trace, so far.
#[derive(Clone, Copy)]
pub(super) struct Tip {
    pub(super) at: Point,
    /// Whether another path goes on from here too, so that the next event needs a new node.
    is_shared: bool,
}

impl Tip {
    pub(super) fn shared(self) -> Self {
        Self {
            is_shared: true,
            ..self
        }
    }
}

/// A definition's index, in the order that they were made.
pub(super) type Definition = u32;

#[derive(Clone, Copy)]
struct Defined {
    term: Term,
    /// The same value's definition before this one.
    earlier: Option<Definition>,
    /// Whether the walk that made it has given the value another term too.
    varies: bool,
}

#[derive(Default)]
pub(super) struct Trace {
    /// Node 0 comes before the function, and has no events.
    last_node: Node,
    time: u32,
    pub(super) edges: Vec<Edge>,
    pub(super) stores: Vec<Store>,
    /// Where the pinned register may change, in order of time.
    pub(super) pinned_changes: Vec<Point>,
    /// Where an exception lands, in order of time.
    pub(super) landings: Vec<Point>,
    definitions: Vec<Defined>,
    latest: SecondaryMap<Value, Option<Definition>>,
    /// The claims that depend on the path.
    pub(super) claims: Vec<Claim>,
    /// A measure of the work done so far.
    pub(super) steps: u64,
}

impl Trace {
    pub(super) const START: Tip = Tip {
        at: Point { node: 0, time: 0 },
        is_shared: true,
    };

    pub(super) fn nodes(&self) -> usize {
        self.last_node as usize + 1
    }

    pub(super) fn add_node(&mut self) -> Node {
        self.last_node += 1;
        self.last_node
    }

    /// The start of a node. Its events must all come before another node's next one.
    pub(super) fn begin(&mut self, node: Node) -> Tip {
        self.time += 1;
        Tip {
            at: Point {
                node,
                time: self.time,
            },
            is_shared: false,
        }
    }

    /// Adds an edge from the end of a node.
    pub(super) fn connect(&mut self, from: Tip, to: Node) {
        self.edges.push(Edge {
            from: from.at,
            to,
            is_midway: false,
        });
    }

    /// Adds an edge from a node that goes on.
    pub(super) fn connect_midway(&mut self, from: Tip, to: Node) {
        self.edges.push(Edge {
            from: from.at,
            to,
            is_midway: true,
        });
    }

    /// Goes on in a new node.
    pub(super) fn branch_off(&mut self, from: Tip) -> Tip {
        let node = self.add_node();
        self.connect(from, node);
        self.begin(node)
    }

    /// Moves a tip past a new event.
    fn advance(&mut self, tip: &mut Tip) -> Point {
        if tip.is_shared {
            *tip = self.branch_off(*tip);
        }
        *tip = self.begin(tip.at.node);
        tip.at
    }

    pub(super) fn store(&mut self, tip: &mut Tip, cell: Cell, term: Term, inst: Inst) {
        let is_current = |read: Point| {
            read.node == tip.at.node
                && (self.pinned_changes.last()).is_none_or(|change| change.time <= read.time)
        };
        let term = match term {
            Term::PinnedAt(read) if is_current(read) => Term::Pinned,
            other => other,
        };
        let at = self.advance(tip);
        self.stores.push(Store {
            cell,
            at,
            term,
            inst,
        });
    }

    pub(super) fn change_pinned(&mut self, tip: &mut Tip) {
        let at = self.advance(tip);
        self.pinned_changes.push(at);
    }

    /// The index that the next definition will get.
    pub(super) fn next_definition(&self) -> Definition {
        self.definitions.len() as Definition
    }

    /// Returns whether the value has had more than one term from `since` on.
    pub(super) fn define(&mut self, value: Value, term: Term, since: Definition) -> bool {
        let varies = self
            .defined_since(value, since)
            .is_some_and(|last| last.varies || last.term != term);
        let next = self.next_definition();
        let earlier = self.latest[value].replace(next);
        self.definitions.push(Defined {
            term,
            earlier,
            varies,
        });
        varies
    }

    fn defined_since(&self, value: Value, since: Definition) -> Option<&Defined> {
        let latest = self.latest[value].filter(|&latest| latest >= since)?;
        Some(&self.definitions[latest as usize])
    }

    /// The value's latest term, if it got that at `since` or later.
    pub(super) fn term_since(&self, value: Value, since: Definition) -> Option<Term> {
        Some(self.defined_since(value, since)?.term)
    }

    /// Every term that the value gets anywhere.
    pub(super) fn terms_of(&self, value: Value) -> impl Iterator<Item = Term> {
        let at = |index: Option<Definition>| index.map(|index| self.definitions[index as usize]);
        std::iter::successors(at(self.latest[value]), move |last| at(last.earlier))
            .map(|defined| defined.term)
    }
}
