//! Which calls need their call-site number stored first. A forward dataflow over a lattice of
//! height three, so linear.
//!
//! Storing it before every call makes the suite's finally-10 13% slower, and its functions with many
//! cleanups 15 to 26% larger.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst};

use super::flow::Flow;
use super::region::{Region, Transition};

/// Where an exception out of a call goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Site {
    Pad(u32),
    /// On to the caller.
    NoAction,
}

/// What the context's call-site field holds at some point.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stored {
    #[default]
    NotReached,
    Exactly(Site),
    Unknown,
}

impl Stored {
    fn meet(self, other: Self) -> Self {
        match (self, other) {
            (Self::NotReached, other) | (other, Self::NotReached) => other,
            _ if self == other => self,
            _ => Self::Unknown,
        }
    }
}

#[derive(Default)]
pub(crate) struct CallSites {
    /// Stores to make just before a call.
    pub(crate) stores: Vec<(Inst, Site)>,
    /// For a block that a link leads into or lies in, the number to store with the link. That takes
    /// the store out of a loop with one call.
    pub(crate) initial: FxHashMap<Block, Site>,
    pub(crate) has_no_action: bool,
}

impl CallSites {
    /// `unwinder_reads` says that the number is needed even with nothing to tell apart, and is
    /// overwritten by a landing.
    pub(crate) fn find(
        func: &Function,
        flow: &Flow<'_>,
        region: &Region,
        unwinder_reads: bool,
        may_throw: impl Fn(Inst) -> bool,
    ) -> Self {
        let mut calls = Vec::new();
        let mut spans = SecondaryMap::<Block, (usize, usize)>::new();
        for block in flow
            .blocks()
            .filter(|&block| region.is_linked_at_end(block))
        {
            let start = calls.len();
            if region.is_linked_at_start(block) {
                let plain = func.layout.block_insts(block).filter(|&inst| {
                    let opcode = func.dfg.insts[inst].opcode();
                    opcode.is_call() && !opcode.is_terminator() && may_throw(inst)
                });
                calls.extend(plain.map(|inst| (inst, Site::NoAction)));
            }
            let pad = flow.pad_after(block);
            calls.extend(func.layout.last_inst(block).zip(pad.map(Site::Pad)));
            spans[block] = (start, calls.len());
        }
        let calls_in = |block: Block| &calls[spans[block].0..spans[block].1];

        let has_no_action = calls.iter().any(|&(_, site)| site == Site::NoAction);
        let mut sites = Self {
            has_no_action,
            ..Self::default()
        };
        if flow.pads.len() == 1 && !has_no_action && !unwinder_reads {
            return sites;
        }

        let mut at_start = SecondaryMap::<Block, Stored>::new();
        let mut work = Vec::new();
        for block in flow.blocks() {
            let mut edges = flow
                .predecessors(block)
                .map(|from| region.transition(flow, from, block));
            if let Some(number) = flow.pad_number(block) {
                at_start[block] = if unwinder_reads {
                    Stored::Unknown
                } else {
                    Stored::Exactly(Site::Pad(number))
                };
            } else if region.links_late(block) || edges.any(|edge| edge == Some(Transition::Link)) {
                let first = calls_in(block).first().map(|&(_, site)| site);
                sites.initial.extend(first.map(|site| (block, site)));
                at_start[block] = first.map_or(Stored::Unknown, Stored::Exactly);
            } else {
                continue;
            }
            work.push(block);
        }
        while let Some(block) = work.pop() {
            let at_end = calls_in(block)
                .last()
                .map_or(at_start[block], |&(_, site)| Stored::Exactly(site));
            let keeps_number = |&next: &Block| !flow.is_pad(next) && !region.links_late(next);
            for next in flow.cfg.succ_iter(block).filter(keeps_number) {
                let merged = at_start[next].meet(at_end);
                if merged != at_start[next] {
                    at_start[next] = merged;
                    work.push(next);
                }
            }
        }

        for block in flow.blocks() {
            let mut stored = at_start[block];
            for &(call, site) in calls_in(block) {
                if std::mem::replace(&mut stored, Stored::Exactly(site)) != Stored::Exactly(site) {
                    sites.stores.push((call, site));
                }
            }
        }
        sites
    }
}
