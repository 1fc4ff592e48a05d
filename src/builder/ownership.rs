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

use super::error::{Result, ScopeError};
use super::events::{Cleanup, Event};
use super::finally::FinallyPaths;
use super::scopes::Scope;
use super::states::{State, States};
use crate::inspect::real_successors;

pub(super) struct Ownership {
    /// The number of the scope's own first cleanup.
    pub(super) first_own: usize,
    /// At the end of each block where the scope is left, unless no path leads there.
    pub(super) at_exit: FxHashMap<Block, States>,
}

struct Walk<'a> {
    func: &'a Function,
    scope: &'a Scope,
    finally_paths: &'a FinallyPaths,
    /// In the order of their numbers.
    cleanups: Vec<Cleanup>,
    numbers: FxHashMap<Cleanup, usize>,
    first_own: usize,
    events: FxHashMap<Block, Vec<&'a Event>>,
    exits: FxHashSet<Block>,
    at_start: FxHashMap<Block, States>,
    /// By the age of their terminators, which is nearly a topological order. The exits come last.
    work: BTreeSet<(usize, Block)>,
}

impl Ownership {
    /// `end` is the open block in which the scope ends.
    pub(super) fn find(
        func: &Function,
        scope: &Scope,
        events: &[Event],
        finally_paths: &FinallyPaths,
        end: Option<Block>,
    ) -> Result<Self> {
        let mut walk = Walk::new(func, scope, events, finally_paths, end);
        let mut at_exit = FxHashMap::default();
        while let Some((_, block)) = walk.work.pop_first() {
            let states = walk.at_end(block)?;
            if !walk.exits.contains(&block) {
                walk.leave(block, &states)?;
            } else if let Some(number) = states.last_partly_deferred() {
                return Err(ScopeError::NeedsScope(walk.cleanups[number]));
            } else {
                at_exit.insert(block, states.simplified());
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
        finally_paths: &'a FinallyPaths,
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
        let at_entry = States::at_entry(cleanups.len(), first_own);

        let mut by_block = FxHashMap::<Block, Vec<&Event>>::default();
        for event in events {
            by_block.entry(event.block).or_default().push(event);
        }
        let exits = scope.exits.iter().map(|&(block, _)| block);
        let landings = scope.landings.iter().map(|landing| landing.block);
        Self {
            func,
            scope,
            finally_paths,
            cleanups,
            numbers,
            first_own,
            events: by_block,
            exits: exits.chain(landings).chain(end).collect(),
            at_start: FxHashMap::from_iter([(scope.entry, at_entry)]),
            work: BTreeSet::from([(0, scope.entry)]),
        }
    }

    fn at_end(&self, block: Block) -> Result<States> {
        let mut states = self.at_start[&block].clone();
        for event in self.events.get(&block).into_iter().flatten() {
            let number = self.numbers[&event.cleanup];
            if event.is_due {
                // Only a way back from later code brings this one, or a newer one.
                if let Some(left_over) = states.last_due().filter(|&last| last >= number) {
                    return Err(ScopeError::NeedsScope(self.cleanups[left_over]));
                }
                states.set(number, State::Due);
            } else if states.may_be(number, State::Done) {
                return Err(ScopeError::CancelledTwice(event.cleanup));
            } else if states.may_be(number, State::NotDeferred) {
                return Err(ScopeError::NeedsScope(event.cleanup));
            } else {
                states.set(number, State::Done);
            }
        }
        Ok(states)
    }

    /// Follows the edges of a block.
    fn leave(&mut self, block: Block, states: &States) -> Result {
        let (func, finally_paths) = (self.func, self.finally_paths);
        let Some(branch) = self.terminator(block) else {
            // The builder has left the entry block empty, and gone on elsewhere.
            return match self.last_own_due(states) {
                Some(number) => Err(ScopeError::NeedsScope(self.cleanups[number])),
                None => Ok(()),
            };
        };
        if func.dfg.insts[branch].opcode().is_return() {
            return self.escape(branch, states);
        }
        let is_call = |&inst: &Inst| func.dfg.insts[inst].opcode().is_call();
        if branch.index() < self.scope.first_protected
            && let Some(call) = func.layout.block_insts(block).find(is_call)
        {
            self.escape(call, states)?;
        }
        for next in real_successors(func, branch) {
            match finally_paths.cancelled.get(&next) {
                Some(cancelled) => self.arrive(branch, next, &self.split(states, cancelled)[0])?,
                None => self.arrive(branch, next, states)?,
            }
        }
        if let Some(end) = finally_paths.ends.get(&block) {
            self.arrive(
                branch,
                *end,
                &self.split(states, &finally_paths.cancelled[end])[1],
            )?;
        }
        Ok(())
    }

    fn arrive(&mut self, branch: Inst, block: Block, states: &States) -> Result {
        let age = match self.terminator(block) {
            _ if block == self.scope.entry => return self.escape(branch, states),
            Some(last) if last.index() >= self.scope.first_inst => last.index(),
            None if self.exits.contains(&block) => usize::MAX,
            _ => return self.escape(branch, states),
        };
        let mut has_changed = true;
        (self.at_start.entry(block))
            .and_modify(|known| has_changed = known.join(states))
            .or_insert_with(|| states.clone());
        if has_changed {
            self.work.insert((age, block));
        }
        Ok(())
    }

    /// An instruction leaves the scope by a way that runs no cleanup.
    fn escape(&self, inst: Inst, states: &States) -> Result {
        match self.last_own_due(states) {
            Some(_) => Err(ScopeError::Bypassed(inst)),
            None => Ok(()),
        }
    }

    fn last_own_due(&self, states: &States) -> Option<usize> {
        states.last_due().filter(|&number| number >= self.first_own)
    }

    fn split(&self, states: &States, cleanups: &[Cleanup]) -> [States; 2] {
        states.split((cleanups.iter()).filter_map(|cleanup| self.numbers.get(cleanup).copied()))
    }

    fn terminator(&self, block: Block) -> Option<Inst> {
        let last = self.func.layout.last_inst(block);
        last.filter(|&inst| self.func.dfg.insts[inst].opcode().is_terminator())
    }
}
