//! Which cleanups of a scope are due at each way out of it: a forward dataflow over its blocks.
//!
//! It also follows the cleanups of outer scopes that are cancelled in this one. The ladder keeps apart the exits
//! that differ in those, and they go into the scope's [`Summary`], so each block is walked for one scope only.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;

use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Block, Function, Inst};
use cranelift_codegen::{FxHashMap, FxHashSet};

use super::budget::Budget;
use super::error::{Result, ScopeError};
use super::events::{Cleanup, Events};
use super::finally::FinallyPaths;
use super::scopes::{Kind, Scope, Scopes};
use super::states::{Combine, State, StateTable, States};
use super::summary::{Summary, Target};
use crate::inspect::real_successors;

pub(super) struct Ownership {
    /// At the start of each block that the walk reached.
    pub(super) at_start: FxHashMap<Block, States>,
    /// At the end of each block where the scope is left, unless no path leads there.
    pub(super) at_exit: FxHashMap<Block, States>,
    /// So far without the ways through those blocks.
    pub(super) summary: Summary,
}

struct Walk<'a> {
    func: &'a Function,
    scope: &'a Scope,
    events: &'a Events,
    finally_paths: &'a FinallyPaths,
    summaries: &'a FxHashMap<Block, Summary>,
    table: &'a mut StateTable,
    budget: &'a mut Budget,
    exits: FxHashSet<Block>,
    /// By the age of their terminators, which is nearly a topological order. The exits come last.
    work: BTreeSet<(usize, Block)>,
    found: Ownership,
}

impl Ownership {
    /// For the innermost scope. `end` is the open block in which it ends.
    pub(super) fn find(scopes: &mut Scopes, func: &Function, end: Option<Block>) -> Result<Self> {
        let Some(Kind::Scope(scope)) = scopes.open.last().map(|level| &level.kind) else {
            return Err(ScopeError::NoOpenScope);
        };
        let exits = scope.exits.iter().map(|&(block, _)| block);
        let landings = scope.landings.iter().map(|landing| landing.block);
        let mut walk = Walk {
            func,
            scope,
            events: &scopes.events,
            finally_paths: &scopes.finally_paths,
            summaries: &scopes.summaries,
            table: &mut scopes.states,
            budget: &mut scopes.budget,
            exits: exits.chain(landings).chain(end).collect(),
            work: BTreeSet::from([(0, scope.entry)]),
            found: Self {
                at_start: FxHashMap::from_iter([(scope.entry, States::UNTOUCHED)]),
                at_exit: FxHashMap::default(),
                summary: Summary::default(),
            },
        };
        while let Some((_, block)) = walk.work.pop_first() {
            let states = walk.at_end(block)?;
            if !walk.exits.contains(&block) {
                walk.leave(block, states)?;
            } else if let Some(number) = walk.table.last_partly_deferred(states) {
                return Err(ScopeError::NeedsScope(walk.cleanup(number)));
            } else {
                walk.found.at_exit.insert(block, states);
            }
        }
        Ok(walk.found)
    }
}

impl Walk<'_> {
    fn at_end(&mut self, block: Block) -> Result<States> {
        let mut states = self.found.at_start[&block];
        let events = self.events.in_block(block, self.scope.first_event);
        self.budget.spend(1 + events.len())?;
        for event in events
            .iter()
            .filter(|it| !self.events.is_dormant(it.number))
        {
            if !event.is_due {
                let cancel = (self.table).set(States::UNTOUCHED, event.number, State::Cancelled);
                self.check_cancels(states, cancel)?;
                // The scopes outside see the first block for themselves.
                if block != self.scope.entry {
                    self.note_cancels(cancel);
                }
                states = self.table.combine(Combine::Then, states, cancel);
                continue;
            }
            // Only a way back from later code brings this one, or a newer one.
            let last = self.table.last_due(states);
            if let Some(left_over) = last.filter(|&last| last >= event.number) {
                return Err(ScopeError::NeedsScope(self.cleanup(left_over)));
            }
            states = self.table.set(states, event.number, State::Due);
        }
        Ok(states)
    }

    /// All that `cancels` may cancel has to be due.
    fn check_cancels(&mut self, states: States, cancels: States) -> Result {
        let twice = (self.table).combine(Combine::CancelledInBoth, states, cancels);
        if let Some(number) = self.table.last_due(twice) {
            return Err(ScopeError::CancelledTwice(self.cleanup(number)));
        }
        let early = (self.table).combine(Combine::CancelledUntouched, states, cancels);
        match self.table.last_due(early) {
            Some(own) if own >= self.scope.first_number => {
                Err(ScopeError::NeedsScope(self.cleanup(own)))
            }
            _ => Ok(()),
        }
    }

    fn note_cancels(&mut self, cancels: States) {
        let (outer, all) = (self.outer(cancels), &mut self.found.summary.cancels);
        *all = self.table.combine(Combine::Join, *all, outer);
    }

    /// Follows the edges of a block.
    fn leave(&mut self, block: Block, states: States) -> Result {
        if let Some(inner) = self.summaries.get(&block) {
            self.budget.spend(inner.ways.len())?;
            self.check_cancels(states, inner.cancels)?;
            self.note_cancels(inner.cancels);
            return (inner.ways.iter()).try_for_each(|(&(target, inside), &branch)| {
                let states = self.table.combine(Combine::Then, states, inside);
                self.follow(branch, target, states)
            });
        }
        let Some(branch) = self.terminator(block) else {
            // The builder has left the entry block empty, and gone on elsewhere.
            return match self.table.last_due(states) {
                Some(number) => Err(ScopeError::NeedsScope(self.cleanup(number))),
                None => Ok(()),
            };
        };
        if self.func.dfg.insts[branch].opcode().is_return() {
            return self.follow(branch, Target::Caller, states);
        }
        if self.call_before(branch).is_some() {
            self.follow(branch, Target::Callee, states)?;
        }
        for next in real_successors(self.func, branch) {
            self.follow(branch, Target::Block(next), states)?;
        }
        self.follow(branch, Target::Resumption(block), states)
    }

    fn follow(&mut self, branch: Inst, target: Target, mut states: States) -> Result {
        match target {
            Target::Block(next) => {
                if let Some(cancelled) = self.finally_paths.cancelled.get(&next) {
                    [states, _] = self.split(states, cancelled);
                }
                self.arrive(branch, next, states)
            }
            Target::Resumption(entrance) => match self.finally_paths.ends.get(&entrance) {
                Some(&end) => {
                    let [_, others] = self.split(states, &self.finally_paths.cancelled[&end]);
                    self.arrive(branch, end, others)
                }
                None if self.finally_paths.grouped.contains(&entrance) => {
                    let outer = self.outer(states);
                    self.escape(branch, target, outer)
                }
                None => Ok(()),
            },
            Target::Callee if branch.index() >= self.scope.first_protected => {
                let outer = self.outer(states);
                self.escape(branch, target, outer)
            }
            Target::Caller | Target::Callee => self.escape(branch, target, states),
        }
    }

    fn arrive(&mut self, branch: Inst, block: Block, states: States) -> Result {
        let age = match self.terminator(block) {
            _ if block == self.scope.entry => None,
            Some(last) => Some(last.index()).filter(|&age| age >= self.scope.first_inst),
            None => self.exits.contains(&block).then_some(usize::MAX),
        };
        let Some(age) = age else {
            return self.escape(branch, Target::Block(block), states);
        };
        match self.found.at_start.entry(block) {
            Entry::Vacant(place) => _ = place.insert(states),
            Entry::Occupied(mut known) => {
                let joined = self.table.combine(Combine::Join, *known.get(), states);
                if known.insert(joined) == joined {
                    return Ok(());
                }
            }
        }
        self.work.insert((age, block));
        Ok(())
    }

    /// Control leaves the scope by a way that runs no cleanup.
    fn escape(&mut self, branch: Inst, target: Target, states: States) -> Result {
        if self.table.last_due(states).is_some() {
            let call = (self.call_before(branch)).filter(|_| target == Target::Callee);
            return Err(ScopeError::Bypassed(call.unwrap_or(branch)));
        }
        let way = (target, self.outer(states));
        self.found.summary.ways.entry(way).or_insert(branch);
        Ok(())
    }

    fn outer(&mut self, states: States) -> States {
        self.table.truncate(states, self.scope.first_number)
    }

    fn split(&mut self, states: States, numbers: &[usize]) -> [States; 2] {
        self.table.split(states, numbers, self.events.cleanups())
    }

    fn cleanup(&self, number: usize) -> Cleanup {
        (self.events.cleanup(number)).expect("states are about open scopes")
    }

    /// The first call in the block of this terminator.
    fn call_before(&self, branch: Inst) -> Option<Inst> {
        let layout = &self.func.layout;
        (layout.block_insts(layout.inst_block(branch)?))
            .find(|&inst| self.func.dfg.insts[inst].opcode().is_call())
    }

    fn terminator(&self, block: Block) -> Option<Inst> {
        let last = self.func.layout.last_inst(block);
        last.filter(|&inst| self.func.dfg.insts[inst].opcode().is_terminator())
    }
}
