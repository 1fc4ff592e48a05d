//! Which cleanups of a scope are due at each way out of it: a forward dataflow over its blocks.
//!
//! It also follows the cleanups of outer scopes that are cancelled in this one, so that the ladder
//! can keep apart the exits that differ in those. They take the lowest numbers.
//!
//! A pass costs the scope's blocks times its cleanups over 64, so a block is walked once for each
//! scope with cleanups around it.

use std::collections::BTreeSet;

use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Block, Function, Inst};
use cranelift_codegen::{FxHashMap, FxHashSet};

use super::cleanups::{Cleanup, Event, Scope};
use super::dues::{Dues, State};
use super::landings::successors;
use super::{Result, ScopeError};

/// The paths through each `finally`. All its exits share its blocks, but each comes out with the
/// cleanups that it went in with, except for those that the `finally` cancels.
#[derive(Debug, Default)]
pub(super) struct Tunnels {
    /// From the entrance of an exit to the block where it resumes.
    ends: FxHashMap<Block, Block>,
    /// For each such block, what may be cancelled on the way.
    cancelled: FxHashMap<Block, Vec<Cleanup>>,
}

impl Tunnels {
    pub(super) fn add(&mut self, entrance: Block, end: Block, cancelled: Vec<Cleanup>) {
        self.ends.insert(entrance, end);
        self.cancelled.insert(end, cancelled);
    }
}

pub(super) struct Ownership {
    /// The number of the scope's own first cleanup.
    pub(super) first_own: usize,
    /// At the end of each block where the scope is left, unless no path leads there.
    pub(super) at_exit: FxHashMap<Block, Dues>,
}

struct Walk<'a> {
    func: &'a Function,
    scope: &'a Scope,
    tunnels: &'a Tunnels,
    /// In the order of their numbers.
    cleanups: Vec<Cleanup>,
    numbers: FxHashMap<Cleanup, usize>,
    first_own: usize,
    events: FxHashMap<Block, Vec<&'a Event>>,
    exits: FxHashSet<Block>,
    at_start: FxHashMap<Block, Dues>,
    /// By the age of their terminators, which is nearly a topological order. The exits come last.
    work: BTreeSet<(usize, Block)>,
}

impl Ownership {
    /// `end` is the open block in which the scope ends.
    pub(super) fn find(
        func: &Function,
        scope: &Scope,
        events: &[Event],
        tunnels: &Tunnels,
        end: Option<Block>,
    ) -> Result<Self> {
        let mut walk = Walk::new(func, scope, events, tunnels, end);
        let mut at_exit = FxHashMap::default();
        while let Some((_, block)) = walk.work.pop_first() {
            let dues = walk.at_end(block)?;
            if !walk.exits.contains(&block) {
                walk.leave(block, &dues)?;
            } else if let Some(number) = dues.last_partly_deferred() {
                return Err(ScopeError::NeedsScope(walk.cleanups[number]));
            } else {
                at_exit.insert(block, dues.simplified());
            }
        }
        Ok(Self {
            first_own: walk.first_own,
            at_exit,
        })
    }
}

impl<'a> Walk<'a> {
    fn new(
        func: &'a Function,
        scope: &'a Scope,
        events: &'a [Event],
        tunnels: &'a Tunnels,
        end: Option<Block>,
    ) -> Self {
        let (mut cleanups, mut numbers) = (Vec::new(), FxHashMap::default());
        let is_outer = |event: &&Event| event.cleanup.scope != scope.id;
        let own = events.iter().filter(|event| event.is_due);
        for &Event { cleanup, .. } in events.iter().filter(is_outer).chain(own) {
            numbers.entry(cleanup).or_insert_with(|| {
                cleanups.push(cleanup);
                cleanups.len() - 1
            });
        }
        let first_own = cleanups.len() - scope.cleanups.len();
        let at_entry = Dues::at_entry(cleanups.len(), first_own);

        let mut by_block = FxHashMap::<Block, Vec<&Event>>::default();
        for event in events {
            by_block.entry(event.block).or_default().push(event);
        }
        let departures = scope.departures.iter().map(|&(block, _)| block);
        let landings = scope.landings.iter().map(|landing| landing.block);
        Self {
            func,
            scope,
            tunnels,
            cleanups,
            numbers,
            first_own,
            events: by_block,
            exits: departures.chain(landings).chain(end).collect(),
            at_start: FxHashMap::from_iter([(scope.entry, at_entry)]),
            work: BTreeSet::from([(0, scope.entry)]),
        }
    }

    fn at_end(&self, block: Block) -> Result<Dues> {
        let mut dues = self.at_start[&block].clone();
        for event in self.events.get(&block).into_iter().flatten() {
            let number = self.numbers[&event.cleanup];
            if event.is_due {
                // Only a way back from later code brings this one, or a newer one.
                if let Some(left_over) = dues.last_due().filter(|&last| last >= number) {
                    return Err(ScopeError::NeedsScope(self.cleanups[left_over]));
                }
                dues.set(number, State::Due);
            } else if dues.may_be(number, State::Done) {
                return Err(ScopeError::CancelledTwice(event.cleanup));
            } else if dues.may_be(number, State::NotDeferred) {
                return Err(ScopeError::NeedsScope(event.cleanup));
            } else {
                dues.set(number, State::Done);
            }
        }
        Ok(dues)
    }

    /// Follows the edges of a block.
    fn leave(&mut self, block: Block, dues: &Dues) -> Result {
        let (func, tunnels) = (self.func, self.tunnels);
        let Some(branch) = self.terminator(block) else {
            // The builder has left the entry block empty, and gone on elsewhere.
            return match self.last_own_due(dues) {
                Some(number) => Err(ScopeError::NeedsScope(self.cleanups[number])),
                None => Ok(()),
            };
        };
        if func.dfg.insts[branch].opcode().is_return() {
            return self.escape(branch, dues);
        }
        let is_call = |&inst: &Inst| func.dfg.insts[inst].opcode().is_call();
        if branch.index() < self.scope.first_protected
            && let Some(call) = func.layout.block_insts(block).find(is_call)
        {
            self.escape(call, dues)?;
        }
        for next in successors(func, branch) {
            match tunnels.cancelled.get(&next) {
                Some(cancelled) => self.arrive(branch, next, &self.split(dues, cancelled)[0])?,
                None => self.arrive(branch, next, dues)?,
            }
        }
        if let Some(end) = tunnels.ends.get(&block) {
            self.arrive(branch, *end, &self.split(dues, &tunnels.cancelled[end])[1])?;
        }
        Ok(())
    }

    fn arrive(&mut self, branch: Inst, block: Block, dues: &Dues) -> Result {
        let age = match self.terminator(block) {
            _ if block == self.scope.entry => return self.escape(branch, dues),
            Some(last) if last.index() >= self.scope.first_inst => last.index(),
            None if self.exits.contains(&block) => usize::MAX,
            _ => return self.escape(branch, dues),
        };
        let mut has_changed = true;
        (self.at_start.entry(block))
            .and_modify(|known| has_changed = known.join(dues))
            .or_insert_with(|| dues.clone());
        if has_changed {
            self.work.insert((age, block));
        }
        Ok(())
    }

    /// An instruction leaves the scope by a way that runs no cleanup.
    fn escape(&self, inst: Inst, dues: &Dues) -> Result {
        match self.last_own_due(dues) {
            Some(_) => Err(ScopeError::Bypassed(inst)),
            None => Ok(()),
        }
    }

    fn last_own_due(&self, dues: &Dues) -> Option<usize> {
        dues.last_due().filter(|&number| number >= self.first_own)
    }

    fn split(&self, dues: &Dues, cleanups: &[Cleanup]) -> [Dues; 2] {
        dues.split((cleanups.iter()).filter_map(|cleanup| self.numbers.get(cleanup).copied()))
    }

    fn terminator(&self, block: Block) -> Option<Inst> {
        let last = self.func.layout.last_inst(block);
        last.filter(|&inst| self.func.dfg.insts[inst].opcode().is_terminator())
    }
}
