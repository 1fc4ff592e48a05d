//! Where the context is on the chain. Linear in the size of the graph.
//!
//! To *link* is to fill the context in and put it on the chain, and to *unlink* is to take it off. A
//! throw that lands in a direct-model context takes it off too, and to *relink* is only to put it
//! back. The *region* is the blocks that end with the context linked. An *entry* is one of them with
//! a predecessor outside. One that has no other kind *links late*: just before its terminator.
//!
//! The region is the blocks that lie on a path from a protected call to a protected call, the calls'
//! own blocks included:
//!
//! ```text
//!          entry block ---------------> return       an early exit, which never links
//!               |  link
//!      +--------v---------------------+
//!      |  .-> call f - - - - - - - - - -> pad -.
//!      |  |     |                     |        |  relink
//!      |  '-- call g <-------------------------'
//!      +--------|---------------------+
//!               v  unlink
//!            return
//! ```
//!
//! A cycle is wholly inside it or wholly outside, reducible or not, so no loop links or unlinks on its
//! normal path, and no path links twice. A block that returns reaches no call, so every exit is outside.
//!
//! A function that changes its chain has the smallest region instead: each protected call alone.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function};

use super::flow::Flow;
use crate::inspect::closure;

/// With more ways into the region than this, it starts at their common dominator instead. A switch with a
/// try in each of 48 arms then takes 1.5 kB, and 5.1 kB with a link in each.
const MOST_ENTRIES: usize = 4;

/// What has to happen along an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Transition {
    /// Fill the context in and put it on the chain.
    Link,
    /// Put it back, after the throw that landed took it off.
    Relink,
    Unlink,
}

/// The default is empty, for a context that is never linked.
#[derive(Default)]
pub(crate) struct Region {
    /// Blocks that end with the context on the chain.
    linked: EntitySet<Block>,
    /// Those among them that start without it, and link just before their terminator.
    links_late: EntitySet<Block>,
    /// Whether pads run with the context on the chain.
    pub(crate) pads_are_linked: bool,
    /// Whether the function can return, by a path that is not cold, without ever linking.
    pub(crate) has_early_exit: bool,
}

impl Region {
    /// `pass_on` is the block that lets an unmatched exception go, and so must be unlinked.
    pub(crate) fn find(
        func: &Function,
        flow: &Flow<'_>,
        lands_linked: bool,
        changes_chain: bool,
        pass_on: Option<Block>,
    ) -> Self {
        let calls = || flow.pads.iter().flat_map(|&pad| flow.predecessors(pad));
        let reaches_call = closure(calls(), |block| flow.predecessors(block));
        let onward = |block| {
            flow.cfg
                .succ_iter(block)
                .filter(|&next| !changes_chain && reaches_call.contains(next))
        };

        let mut inside = closure(calls(), onward);
        let is_entry = |&block: &Block| {
            inside.contains(block) && flow.predecessors(block).any(|from| !inside.contains(from))
        };
        let entries: Vec<Block> = flow.blocks().filter(is_entry).collect();
        if entries.len() > MOST_ENTRIES && !changes_chain {
            inside = closure(
                entries
                    .into_iter()
                    .reduce(|a, b| flow.common_dominator(a, b)),
                onward,
            );
        }

        // Where most pads lead back to a call, one relink before the dispatch serves them all. One in
        // each would make the suite's functions with many handlers 31 to 60% larger.
        let returning = flow
            .pads
            .iter()
            .filter(|&&pad| inside.contains(pad))
            .count();
        let pads_are_linked = lands_linked || (returning > 1 && 2 * returning > flow.pads.len());

        let (mut linked, mut links_late) = (EntitySet::new(), EntitySet::new());
        for block in flow.blocks() {
            if flow.is_matching(block) {
                if pads_are_linked && Some(block) != pass_on {
                    linked.insert(block);
                }
            } else if inside.contains(block) {
                linked.insert(block);
                if changes_chain || flow.predecessors(block).all(|from| !inside.contains(from)) {
                    links_late.insert(block);
                }
            }
        }

        let is_free = |block: &Block| !inside.contains(*block) && !func.layout.is_cold(*block);
        let never_linked = closure([flow.entry].into_iter().filter(is_free), |block| {
            flow.cfg.succ_iter(block).filter(is_free)
        });
        let returns = |block| {
            func.layout
                .last_inst(block)
                .is_some_and(|inst| func.dfg.insts[inst].opcode().is_return())
        };
        let has_early_exit = never_linked.iter().any(returns);
        Self {
            linked,
            links_late,
            pads_are_linked,
            has_early_exit,
        }
    }

    pub(crate) fn is_linked_at_end(&self, block: Block) -> bool {
        self.linked.contains(block)
    }

    pub(crate) fn is_linked_at_start(&self, block: Block) -> bool {
        self.linked.contains(block) && !self.links_late.contains(block)
    }

    pub(crate) fn links_late(&self, block: Block) -> bool {
        self.links_late.contains(block)
    }

    /// What an edge needs. The edge from a call to its pad needs nothing, for it is not taken.
    pub(crate) fn transition(&self, flow: &Flow<'_>, from: Block, to: Block) -> Option<Transition> {
        match (self.is_linked_at_end(from), self.is_linked_at_start(to)) {
            _ if flow.is_pad(to) => None,
            (true, false) => Some(Transition::Unlink),
            (false, true) if flow.is_matching(from) => Some(Transition::Relink),
            (false, true) => Some(Transition::Link),
            _ => None,
        }
    }
}
