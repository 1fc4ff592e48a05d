//! The code of a scope's cleanups, as a *ladder* like rustc's for drops.
//!
//! A *cleanup block* runs one cleanup and jumps to the next that is due. Exits share a block if they
//! go to the same place with the same cleanups ahead, so as a rule none needs a [selector](super::shared):
//!
//! ```text
//!   the end        returns             exceptions (cold)
//!   release c      release c <- exit   release c <- landing
//!   release b      release b           release b <- landing
//!   release a      release a <- exit   release a <- landing
//!   go on          return              rethrow
//! ```
//!
//! A cleanup that is due on only some paths into its block gets a [drop flag](super::flags). No other has one.

use std::collections::hash_map::Entry;
use std::mem::take;

use cranelift_codegen::ir::{Block, InstBuilder, Value, types};
use cranelift_codegen::{FxHashMap, FxHashSet};
use cranelift_frontend::FunctionBuilder;
use smallvec::{SmallVec, smallvec};

use super::blocks::{FEW_EXITS, branch, enter, jump, open_block, reaches_end};
use super::budget::MOST_NESTED;
use super::error::{Result, ScopeError};
use super::finally::Mark;
use super::flags::Flags;
use super::landings::{Landing, count_inside};
use super::leaving::{Caught, Exit, Leaving};
use super::ownership::Ownership;
use super::params::{ArgKinds, kinds_of};
use super::pending::Waiting;
use super::scopes::{Action, Scopes};
use super::shared::SharedExits;
use super::states::{Combine, State, States};
use super::summary::Target;
use crate::inspect::real_successors;
use crate::ir::make_cold_since;
use crate::tag::FINALLY;

/// The most blocks that one cleanup has for one destination. Further exits share the last, and flags
/// tell what is due. Any small number keeps the code linear when each exit has cancelled something
/// else; `tests/language/growth.rs` measures that.
const MOST_COPIES: usize = 4;

/// In the code of this many nested cleanups, a cleanup has one copy. Each level before it multiplies the code.
const LEVELS_WITH_COPIES: usize = 2;

/// Whose copies of the cleanups these are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Route {
    Own(Exit),
    Shared,
}

const UNWINDING: Route = Route::Own(Exit::UNWINDING);

struct CleanupBlock {
    /// It takes the route's values.
    block: Block,
    route: Route,
    states: States,
}

/// All that begins with one cleanup.
#[derive(Default)]
struct Step {
    /// The landings that are in use, each for all the calls with those states.
    landings: Vec<(Block, States)>,
    blocks: Vec<CleanupBlock>,
}

struct Ladder<'a, 'f> {
    scopes: &'a mut Scopes,
    builder: &'a mut FunctionBuilder<'f>,
    ownership: Ownership,
    /// The index of the scope.
    level: usize,
    /// The number of its first cleanup.
    first_own: usize,
    /// How many clauses are active outside it.
    clauses: usize,
    /// The first is for what has no cleanup left. Then there is one for each cleanup.
    steps: Vec<Step>,
    /// Indices among the blocks of a step.
    copies: FxHashMap<(usize, Route, ArgKinds), SmallVec<[usize; MOST_COPIES]>>,
    /// How many blocks of each route are still to be given their cleanup.
    unfilled: FxHashMap<Route, usize>,
    landing_for: FxHashMap<States, Block>,
    /// Landings at which no cleanup is due.
    needless: Vec<Landing>,
    shared: SharedExits,
    flags: Flags,
    /// The block that follows the cleanups, once control gets there.
    end: Option<Block>,
}

/// Emits the cleanups of the innermost scope, and pops it. Returns whether control runs off its end.
pub(super) fn emit(scopes: &mut Scopes, builder: &mut FunctionBuilder) -> Result<bool> {
    let nested = scopes.innermost().nested_cleanups;
    match nested {
        0 => scopes.budget.skip_values(builder.func),
        MOST_NESTED.. => return Err(ScopeError::NestedTooDeep(MOST_NESTED)),
        _ => {}
    }
    let last_block = open_block(builder).ok();
    let ownership = Ownership::find(scopes, builder.func, last_block)?;
    let level = scopes.open.len() - 1;
    let scope = scopes.scope_at(level);
    scope.is_ending = true;
    let (exits, landings) = (take(&mut scope.exits), take(&mut scope.landings));
    let steps = (0..=scope.cleanups.len()).map(|_| Step::default());
    let mut ladder = Ladder {
        steps: steps.collect(),
        first_own: scope.first_number,
        clauses: scope.clauses,
        scopes,
        builder,
        ownership,
        level,
        copies: FxHashMap::default(),
        unfilled: FxHashMap::default(),
        landing_for: FxHashMap::default(),
        needless: Vec::new(),
        shared: SharedExits::default(),
        flags: Flags::default(),
        end: None,
    };
    let is_nested = nested >= LEVELS_WITH_COPIES;
    ladder.choose_shared(&exits, is_nested);

    // 1. Lead each way out to its first cleanup block.
    if let Some(states) = last_block.and_then(|block| ladder.states_at(block)) {
        ladder.run_off_the_end(states, is_nested)?;
    }
    for &(block, exit) in &exits {
        let args = enter(ladder.builder, block);
        if let Some(states) = ladder.states_at(block) {
            ladder.begin(Some(exit), &args, states);
        }
        ladder.scopes.budget.spend_on_copy(ladder.builder.func)?;
    }
    ladder.land_all(landings);

    // 2. Fill the blocks from the top, since each leads only to lower ones.
    for step in (1..ladder.steps.len()).rev() {
        ladder.fill(step)?;
    }

    // 3. Go on outside the scope.
    let starts = exits.iter().map(|&(block, _)| block).chain(last_block);
    let end = ladder.leave_scope(starts);
    Ok(end.map(|end| enter(builder, end)).is_some())
}

impl Ladder<'_, '_> {
    fn choose_shared(&mut self, exits: &[(Block, Exit)], is_nested: bool) {
        if is_nested {
            let ([first, second], word) = (self.scopes.payload_is_reference, self.scopes.word);
            let thrown = smallvec![(types::I32, false), (word, first), (word, second)];
            let slot =
                (self.scopes.finally_mark).get_or_insert_with(|| FINALLY.mark(self.builder.func));
            self.shared.mark = Some(Mark(word, *slot));
            self.shared.add(None, ArgKinds::new());
            self.shared.add(Some(Exit::UNWINDING), thrown);
        } else if self.steps.len() - 1 <= FEW_EXITS {
            return;
        }
        let mut with_copies = FxHashSet::default();
        for &(block, exit) in exits {
            if !is_nested && (with_copies.len() < FEW_EXITS || exit == Exit::UNWINDING) {
                with_copies.insert(exit);
            } else if !with_copies.contains(&exit) {
                let kinds = self.kinds_of(self.builder.block_params(block));
                self.shared.add(Some(exit), kinds);
            }
        }
    }

    fn kinds_of(&self, args: &[Value]) -> ArgKinds {
        kinds_of(self.builder.func, &self.scopes.references, args)
    }

    /// At the end of the current block, a way out. If no path leads there, the block is ended.
    fn states_at(&mut self, block: Block) -> Option<States> {
        let states = self.ownership.at_exit.get(&block).copied();
        if states.is_none() {
            self.scopes.audit.end_dead_block(self.builder, block);
        }
        states.map(|states| self.trimmed(states))
    }

    /// Forgets why the newest cleanups are not due, so that points with the same work ahead are equal.
    fn trimmed(&mut self, states: States) -> States {
        let len = self.first_own + self.step_of(states);
        self.scopes.states.truncate(states, len)
    }

    fn step_of(&self, states: States) -> usize {
        (self.scopes.states.last_due(states)).map_or(0, |last| last + 1 - self.first_own)
    }

    fn run_off_the_end(&mut self, mut states: States, is_shared: bool) -> Result {
        while reaches_end(self.builder) {
            if is_shared || self.step_of(states) == 0 {
                self.begin(None, &[], states);
                break;
            }
            states = self.run_next(states, &Waiting::default())?;
        }
        Ok(())
    }

    /// Ends the current block by taking a way out. Running off the end is shared, or has no cleanup left.
    fn begin(&mut self, exit: Option<Exit>, args: &[Value], states: States) {
        if self.step_of(states) > 0 {
            let (way, references) = ((exit, self.kinds_of(args)), &mut self.scopes.references);
            if let Some(shared) = self.shared.enter(self.builder, references, &way, args) {
                return self.descend(Route::Shared, &shared, states);
            }
        }
        match exit {
            Some(exit) => self.descend(Route::Own(exit), args, states),
            None => self.jump_to_end(),
        }
    }

    fn jump_to_end(&mut self) {
        let end = *self.end.insert(self.builder.create_block());
        jump(self.builder, end, &[]);
    }

    /// Ends the current block with a jump to the cleanup block for these states.
    fn descend(&mut self, route: Route, args: &[Value], states: States) {
        let step = self.step_of(states);
        let key = (step, route, self.kinds_of(args));
        let (copies, blocks) = (
            self.copies.entry(key).or_default(),
            &mut self.steps[step].blocks,
        );
        let equal = copies.iter().find(|&&index| blocks[index].states == states);
        let last = copies.get(match route {
            Route::Own(_) => MOST_COPIES - 1,
            Route::Shared => 0,
        });
        let block = if let Some(&index) = equal.or(last) {
            let known = &mut blocks[index];
            known.states = (self.scopes.states).combine(Combine::Join, known.states, states);
            known.block
        } else {
            let block = (self.scopes).block_for(self.builder, route == UNWINDING, args);
            *self.unfilled.entry(route).or_default() += usize::from(step > 0);
            copies.push(blocks.len());
            blocks.push(CleanupBlock {
                block,
                route,
                states,
            });
            block
        };
        jump(self.builder, block, args);
    }

    /// Those of the scope's own calls.
    fn land_all(&mut self, landings: Vec<Landing>) {
        let mut leaders = FxHashMap::<_, usize>::default();
        for landing in landings {
            let block = landing.block;
            let Some(&states) = self.ownership.at_exit.get(&block) else {
                landing.settle(self.builder, self.clauses, block);
                enter(self.builder, block);
                self.scopes.audit.end_dead_block(self.builder, block);
                continue;
            };
            let states = self.trimmed(states);
            if self.step_of(states) > 0 {
                self.land(landing, states);
                continue;
            }
            let outer = &landing.handlers[count_inside(&landing.handlers, self.clauses)..];
            match leaders.entry((states, outer.to_vec())) {
                Entry::Occupied(leader) => self.needless[*leader.get()].lead(landing),
                Entry::Vacant(place) => {
                    place.insert(self.needless.len());
                    self.needless.push(landing);
                }
            }
        }
    }

    /// Calls with equal states get one landing, and so one call-site number.
    fn land(&mut self, landing: Landing, states: States) {
        let step = self.step_of(states);
        if step == 0 {
            return self.needless.push(landing);
        }
        let block = *self.landing_for.entry(states).or_insert_with(|| {
            self.steps[step].landings.push((landing.block, states));
            landing.block
        });
        landing.settle(self.builder, self.clauses, block);
    }

    fn fill(&mut self, step: usize) -> Result {
        for (block, states) in take(&mut self.steps[step].landings) {
            let caught = self.scopes.receive(self.builder, block);
            self.begin(Some(Exit::UNWINDING), &caught.values(), states);
        }
        for CleanupBlock {
            block,
            route,
            mut states,
        } in take(&mut self.steps[step].blocks)
        {
            let args = enter(self.builder, block);
            let unfilled = self.unfilled.entry(route).or_default();
            *unfilled -= 1;
            // With nothing left to join it, the rest of its way needs no more blocks.
            let is_alone = *unfilled == 0 && ![UNWINDING, Route::Shared].contains(&route);
            let (waiting, first_new) = (
                self.waiting(route, &args)?,
                self.builder.func.dfg.num_blocks(),
            );
            states = self.run_next(states, &waiting)?;
            while is_alone && self.step_of(states) > 0 && reaches_end(self.builder) {
                states = self.run_next(states, &waiting)?;
            }
            if route == UNWINDING {
                make_cold_since(self.builder.func, first_new);
            }
            if reaches_end(self.builder) {
                self.descend(route, &args, states);
            }
        }
        Ok(())
    }

    /// What could be displaced on this route.
    fn waiting(&mut self, route: Route, args: &[Value]) -> Result<Waiting> {
        let waiting = match route {
            _ if self.scopes.on_displaced.is_none() => Waiting::default(),
            Route::Own(exit) => Waiting {
                selector: None,
                ways: vec![(0, Leaving::of(exit.to, args))],
            },
            Route::Shared => Waiting {
                selector: Some(args[0]),
                ways: (self.shared.cases())
                    .filter_map(|(n, case)| Some((n, Leaving::of(case.exit?.to, &case.args(args)))))
                    .collect(),
            },
        };
        self.scopes.budget.spend(waiting.ways.len())?;
        Ok(waiting)
    }

    /// Emits the last cleanup that may be due, and returns the states after it.
    fn run_next(&mut self, states: States, waiting: &Waiting) -> Result<States> {
        let index = self.step_of(states) - 1;
        let (number, table) = (self.first_own + index, &mut self.scopes.states);
        let skipped = (table.may_be(states, number, State::Cancelled))
            .then(|| self.flags.test(self.builder, self.scopes.word, number));
        let states = table.truncate(states, number);
        let states = self.trimmed(states);

        let action = self.scopes.scope_at(self.level).cleanups[index].clone();
        (self.scopes).emit_balanced(|scopes| match action {
            Action::Emit(emit) => emit.0(scopes, self.builder),
            Action::Displace(level) => {
                scopes.for_each_way(self.builder, waiting, |scopes, b, by| {
                    scopes.displace_pending(b, level, by)
                })
            }
        })?;
        self.scopes.budget.spend_on_copy(self.builder.func)?;

        let landings = self.new_landings();
        let displaced = (!landings.is_empty()).then(|| waiting.with_values());
        let displaced = displaced.filter(|displaced| !displaced.ways.is_empty());
        if skipped.is_none() && displaced.is_none() {
            landings.into_iter().for_each(|it| self.land(it, states));
            return Ok(states);
        }
        let next = skipped.unwrap_or_else(|| self.builder.create_block());
        if reaches_end(self.builder) {
            jump(self.builder, next, &[]);
        }
        match displaced {
            Some(displaced) => self.displace(&displaced, landings, states)?,
            None => landings.into_iter().for_each(|it| self.land(it, states)),
        }
        enter(self.builder, next);
        Ok(states)
    }

    /// A cleanup has thrown from one of these calls, so the exit that it ran for is given up.
    fn displace(&mut self, waiting: &Waiting, landings: Vec<Landing>, states: States) -> Result {
        let first_new = self.builder.func.dfg.num_blocks();
        let caught = self.receive_all(landings);
        (self.scopes).for_each_way(self.builder, waiting, |scopes, builder, old| {
            scopes.displace(builder, old, &Leaving::Throw(caught))
        })?;
        let again = self.go_on_unwinding(caught, states);

        // The closure's code has thrown in turn, which displaces `caught`, and may do so each time.
        if !again.is_empty() {
            let newer = self.receive_all(again);
            let both = [caught.values(), newer.values()].concat();
            let round = self.scopes.block_for(self.builder, true, &both);
            jump(self.builder, round, &both);
            self.builder.switch_to_block(round);
            let params = self.builder.block_params(round);
            let [old, new] = [&params[..3], &params[3..]].map(Caught::of);
            (self.scopes).displace(self.builder, &Leaving::Throw(old), &Leaving::Throw(new))?;
            let again = self.go_on_unwinding(new, states);
            if !again.is_empty() {
                let newer = self.receive_all(again);
                jump(
                    self.builder,
                    round,
                    &[new.values(), newer.values()].concat(),
                );
            }
            self.builder.seal_block(round);
        }
        make_cold_since(self.builder.func, first_new);
        Ok(())
    }

    /// Continues in one handler for all these calls.
    fn receive_all(&mut self, landings: Vec<Landing>) -> Caught {
        let block = landings[0].block;
        (landings.into_iter()).for_each(|it| it.settle(self.builder, self.clauses, block));
        self.scopes.receive(self.builder, block)
    }

    /// Ends the code that was just emitted, and returns its landings.
    fn go_on_unwinding(&mut self, caught: Caught, states: States) -> Vec<Landing> {
        if reaches_end(self.builder) {
            self.begin(Some(Exit::UNWINDING), &caught.values(), states);
        }
        self.new_landings()
    }

    /// Those of the calls in the code that was just emitted.
    fn new_landings(&mut self) -> Vec<Landing> {
        take(&mut self.scopes.scope_at(self.level).landings)
    }

    /// `starts` are the blocks in which the exits waited and the scope ended. Returns the block after its end.
    fn leave_scope(mut self, starts: impl Iterator<Item = Block>) -> Option<Block> {
        let scope = self.scopes.scope_at(self.level);
        let (entry, first_event) = (scope.entry, scope.first_event);
        let events = self.scopes.events.end_scope(self.first_own, first_event);
        (self.flags).write(self.builder.func, self.scopes.word, events);
        self.scopes.open.pop();
        self.scopes.note_protection(self.builder);
        self.summarise(entry, starts);
        for CleanupBlock { block, route, .. } in take(&mut self.steps[0].blocks) {
            let args = enter(self.builder, block);
            match route {
                Route::Own(exit) => self.scopes.leave(self.builder, exit, &args),
                Route::Shared => self.separate(&args),
            }
        }
        self.end
    }

    /// Moves the needless landings outwards, which settles where control can get to from the scope's own blocks.
    fn summarise(&mut self, entry: Block, starts: impl Iterator<Item = Block>) {
        let Ownership {
            at_start, summary, ..
        } = &mut self.ownership;
        let func = &mut *self.builder.func;
        let mut ways = Vec::new();
        for block in starts.chain(self.landing_for.values().copied()) {
            let way = at_start.get(&block).zip(func.layout.last_inst(block));
            ways.extend(way.map(|(&states, branch)| (block, states, branch)));
        }
        for landing in take(&mut self.needless) {
            let (call, block) = (landing.call, landing.block);
            let outer = &landing.handlers[count_inside(&landing.handlers, self.clauses)..];
            let outer = Vec::from_iter(outer.iter().map(|handler| handler.block));
            self.scopes.move_outwards(func, landing);
            // One that the walk has not seen is in the ladder, which is no part of the summary.
            if let Some(&states) = at_start.get(&block) {
                let outside = real_successors(func, call)
                    .filter(|next| *next == block || outer.contains(next));
                ways.extend(outside.map(|next| (next, states, call)));
            }
        }
        // A scope of one block has nothing to skip.
        if at_start.len() > 1 {
            for (block, states, branch) in ways {
                let outer = self.scopes.states.truncate(states, self.first_own);
                summary.ways.insert((Target::Block(block), outer), branch);
            }
            self.scopes.summaries.insert(entry, take(summary));
        }
    }

    /// The foot of the shared ladder, from which each way goes on by itself.
    fn separate(&mut self, args: &[Value]) {
        let shared = take(&mut self.shared);
        let (mut numbers, mut cases): (Vec<_>, Vec<_>) = shared.cases().unzip();
        let throwing = (cases.iter()).position(|case| case.exit == Some(Exit::UNWINDING));
        let throwing = throwing.filter(|_| cases.len() > 1).map(|index| {
            let [throws, rest] = [(); 2].map(|()| self.builder.create_block());
            (self.builder.ins()).brif(args[args.len() - 1], throws, &[], rest, &[]);
            enter(self.builder, rest);
            numbers.remove(index);
            (throws, cases.remove(index))
        });
        let (chosen, last) = branch(self.builder, args[0], &numbers[..numbers.len() - 1]);
        for (block, case) in (chosen.into_iter().chain([last]).zip(cases)).chain(throwing) {
            for &entrance in &case.entrances {
                self.scopes.finally_paths.add(entrance, block, Vec::new());
            }
            if case.exit == Some(Exit::UNWINDING) {
                self.builder.set_cold_block(block);
            }
            enter(self.builder, block);
            match case.exit {
                Some(exit) => self.scopes.leave(self.builder, exit, &case.args(args)),
                None => self.jump_to_end(),
            }
        }
    }
}
