//! The code of a scope's cleanups, as a *ladder* like rustc's for drops.
//!
//! A *cleanup block* runs one cleanup and jumps to the next that is due. Exits share a block if they
//! go to the same place with the same cleanups ahead, so none needs a selector:
//!
//! ```text
//!   the end        returns             exceptions (cold)
//!   release c      release c <- exit   release c <- landing
//!   release b      release b           release b <- landing
//!   release a      release a <- exit   release a <- landing
//!   go on          return              rethrow
//! ```
//!
//! A cleanup that is due on only some paths into its block gets a *drop flag*: a byte on the stack,
//! which is set where it is deferred and cleared where it is cancelled. No other cleanup has one.

use std::mem::take;

use cranelift_codegen::FxHashMap;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::I8;
use cranelift_codegen::ir::{
    Block, InstBuilder, MemFlagsData, StackSlot, StackSlotData, StackSlotKind, Type, Value,
};
use cranelift_frontend::FunctionBuilder;
use smallvec::SmallVec;

use super::blocks::{enter, jump, open_block, reaches_end};
use super::error::Result;
use super::landings::Landing;
use super::leaving::{Caught, Exit, Leaving};
use super::ownership::Ownership;
use super::scopes::{Action, Scopes};
use super::states::{State, States};
use crate::ir::make_cold_since;

/// The most blocks that one cleanup has for one destination. Further exits share the last, and flags
/// tell what is due. Any small number keeps the code linear when each exit has cancelled something
/// else; `tests/language/growth.rs` measures that.
const MOST_COPIES: usize = 4;

struct CleanupBlock {
    /// It takes the exit's values.
    block: Block,
    exit: Exit,
    states: States,
}

/// The type of each value of an exit, and whether it is a reference.
type ArgKinds = SmallVec<[(Type, bool); 3]>;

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
    /// The index of the scope.
    level: usize,
    first_own: usize,
    /// The first is for what has no cleanup left. Then there is one for each cleanup.
    steps: Vec<Step>,
    /// Indices among the blocks of a step.
    copies: FxHashMap<(usize, Exit, ArgKinds), SmallVec<[usize; MOST_COPIES]>>,
    /// How many blocks of each exit are still to be given their cleanup.
    unfilled: FxHashMap<Exit, usize>,
    landing_for: FxHashMap<States, Block>,
    /// Landings at which no cleanup is due.
    needless: Vec<Landing>,
    flags: FxHashMap<usize, StackSlot>,
}

/// Emits the cleanups of the innermost scope, and pops it. Returns whether control runs off its end.
pub(super) fn emit(
    scopes: &mut Scopes,
    builder: &mut FunctionBuilder,
    ownership: &Ownership,
) -> Result<bool> {
    let level = scopes.open.len() - 1;
    let scope = scopes.scope_at(level);
    scope.is_ending = true;
    let (exits, landings) = (take(&mut scope.exits), take(&mut scope.landings));
    let steps = (0..=scope.cleanups.len()).map(|_| Step::default());
    let mut ladder = Ladder {
        steps: steps.collect(),
        scopes,
        builder,
        level,
        first_own: ownership.first_own,
        copies: FxHashMap::default(),
        unfilled: FxHashMap::default(),
        landing_for: FxHashMap::default(),
        needless: Vec::new(),
        flags: FxHashMap::default(),
    };

    // 1. Run off the end, which shares nothing.
    let end = ladder.run_off_the_end(ownership)?;

    // 2. Lead each other way out to its first cleanup block.
    for (block, exit) in exits {
        let args = enter(ladder.builder, block);
        match ownership.at_exit.get(&block) {
            Some(states) => ladder.descend(exit, &args, states),
            None => ladder.scopes.audit.end_dead_block(ladder.builder, block),
        }
    }
    for landing in landings {
        if let Some(states) = ownership.at_exit.get(&landing.block) {
            ladder.land(landing, states);
        } else {
            enter(ladder.builder, landing.block);
            ladder
                .scopes
                .audit
                .end_dead_block(ladder.builder, landing.block);
        }
    }

    // 3. Fill the blocks from the top, since each leads only to lower ones.
    for step in (1..ladder.steps.len()).rev() {
        ladder.fill(step)?;
    }

    // 4. Go on outside the scope.
    ladder.write_flags();
    ladder.leave_scope();
    if let Some(end) = end {
        enter(builder, end);
    }
    Ok(end.is_some())
}

impl Ladder<'_, '_> {
    /// Returns the block that follows the cleanups.
    fn run_off_the_end(&mut self, ownership: &Ownership) -> Result<Option<Block>> {
        let Ok(block) = open_block(self.builder) else {
            return Ok(None);
        };
        let Some(mut states) = ownership.at_exit.get(&block).cloned() else {
            self.scopes.audit.end_dead_block(self.builder, block);
            return Ok(None);
        };
        while reaches_end(self.builder) {
            if self.step_of(&states) == 0 {
                let end = self.builder.create_block();
                jump(self.builder, end, &[]);
                return Ok(Some(end));
            }
            self.run_next(&mut states, None)?;
        }
        Ok(None)
    }

    fn step_of(&self, states: &States) -> usize {
        (states.last_due()).map_or(0, |last| (last + 1).saturating_sub(self.first_own))
    }

    /// Ends the current block with a jump to the cleanup block for these states.
    fn descend(&mut self, exit: Exit, args: &[Value], states: &States) {
        let (step, dfg) = (self.step_of(states), &self.builder.func.dfg);
        let kind = |&arg: &Value| (dfg.value_type(arg), self.scopes.references.contains(arg));
        let key = (step, exit, args.iter().map(kind).collect());
        let (copies, blocks) = (
            self.copies.entry(key).or_default(),
            &mut self.steps[step].blocks,
        );
        let equal = copies
            .iter()
            .find(|&&index| blocks[index].states == *states);
        let block = if let Some(&index) = equal.or(copies.get(MOST_COPIES - 1)) {
            blocks[index].states.join(states);
            blocks[index].block
        } else {
            let block = self.scopes.block_for(self.builder, exit, args);
            *self.unfilled.entry(exit).or_default() += usize::from(step > 0);
            copies.push(blocks.len());
            let states = states.clone();
            blocks.push(CleanupBlock {
                block,
                exit,
                states,
            });
            block
        };
        jump(self.builder, block, args);
    }

    /// Calls with equal states get one landing, and so one call-site number.
    fn land(&mut self, landing: Landing, states: &States) {
        let step = self.step_of(states);
        if step == 0 {
            self.needless.push(landing);
        } else if let Some(&shared) = self.landing_for.get(states) {
            (self.builder).change_jump_destination(landing.call, landing.block, shared);
        } else {
            self.landing_for.insert(states.clone(), landing.block);
            (self.steps[step].landings).push((landing.block, states.clone()));
        }
    }

    fn fill(&mut self, step: usize) -> Result {
        for (block, states) in take(&mut self.steps[step].landings) {
            let caught = self.scopes.receive(self.builder, block);
            self.descend(Exit::UNWINDING, &caught.values(), &states);
        }
        for CleanupBlock {
            block,
            exit,
            mut states,
        } in take(&mut self.steps[step].blocks)
        {
            let args = enter(self.builder, block);
            let unfilled = self.unfilled.entry(exit).or_default();
            *unfilled -= 1;
            // With nothing left to join it, the rest of its way needs no more blocks.
            let is_alone = *unfilled == 0 && exit != Exit::UNWINDING;
            let (leaving, first_new) = (
                Leaving::of(exit.to, &args),
                self.builder.func.dfg.num_blocks(),
            );
            self.run_next(&mut states, Some(&leaving))?;
            while is_alone && self.step_of(&states) > 0 && reaches_end(self.builder) {
                self.run_next(&mut states, Some(&leaving))?;
            }
            if exit == Exit::UNWINDING {
                make_cold_since(self.builder.func, first_new);
            }
            if reaches_end(self.builder) {
                self.descend(exit, &args, &states);
            }
        }
        Ok(())
    }

    /// Emits the last cleanup that may be due. `leaving` is absent at the end of the scope.
    fn run_next(&mut self, states: &mut States, leaving: Option<&Leaving>) -> Result {
        let index = self.step_of(states) - 1;
        let number = self.first_own + index;
        let skipped = (states.may_be(number, State::Done)).then(|| self.test_flag(index));
        states.set(number, State::Done);

        let action = self.scopes.scope_at(self.level).cleanups[index].clone();
        (self.scopes).emit_balanced(|scopes| match (action, leaving) {
            (Action::Emit(emit), _) => emit.0(scopes, self.builder),
            (Action::Displace(level), Some(by)) => scopes.displace_pending(self.builder, level, by),
            (Action::Displace(_), None) => Ok(()),
        })?;

        let landings = self.new_landings();
        let displaced = leaving.filter(|it| !landings.is_empty() && self.scopes.would_displace(it));
        if skipped.is_none() && displaced.is_none() {
            landings.into_iter().for_each(|it| self.land(it, states));
            return Ok(());
        }
        let next = skipped.unwrap_or_else(|| self.builder.create_block());
        if reaches_end(self.builder) {
            jump(self.builder, next, &[]);
        }
        match displaced {
            Some(leaving) => self.displace(leaving, &landings, states)?,
            None => landings.into_iter().for_each(|it| self.land(it, states)),
        }
        enter(self.builder, next);
        Ok(())
    }

    /// A cleanup has thrown from one of these calls, so the exit that it ran for is given up.
    fn displace(&mut self, leaving: &Leaving, landings: &[Landing], states: &States) -> Result {
        let first_new = self.builder.func.dfg.num_blocks();
        let caught = self.receive_all(landings);
        (self.scopes).displace(self.builder, leaving, &Leaving::Throw(caught))?;
        let again = self.go_on_unwinding(caught, states);

        // The closure's code has thrown in turn, which displaces `caught`, and may do so each time.
        if !again.is_empty() {
            let newer = self.receive_all(&again);
            let both = [caught.values(), newer.values()].concat();
            let round = self.scopes.block_for(self.builder, Exit::UNWINDING, &both);
            jump(self.builder, round, &both);
            self.builder.switch_to_block(round);
            let params = self.builder.block_params(round);
            let [old, new] = [&params[..3], &params[3..]].map(Caught::of);
            (self.scopes).displace(self.builder, &Leaving::Throw(old), &Leaving::Throw(new))?;
            let again = self.go_on_unwinding(new, states);
            if !again.is_empty() {
                let newer = self.receive_all(&again);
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
    fn receive_all(&mut self, landings: &[Landing]) -> Caught {
        let block = landings[0].block;
        for other in &landings[1..] {
            (self.builder).change_jump_destination(other.call, other.block, block);
        }
        self.scopes.receive(self.builder, block)
    }

    /// Ends the code that was just emitted, and returns its landings.
    fn go_on_unwinding(&mut self, caught: Caught, states: &States) -> Vec<Landing> {
        if reaches_end(self.builder) {
            self.descend(Exit::UNWINDING, &caught.values(), states);
        }
        self.new_landings()
    }

    /// Those of the calls in the code that was just emitted.
    fn new_landings(&mut self) -> Vec<Landing> {
        take(&mut self.scopes.scope_at(self.level).landings)
    }

    /// Continues where the flag is set, and returns the block for where it is not.
    fn test_flag(&mut self, index: usize) -> Block {
        let builder = &mut *self.builder;
        let slot = *self.flags.entry(index).or_insert_with(|| {
            builder.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 1, 0))
        });
        let address = builder.ins().stack_addr(self.scopes.word, slot, 0);
        let is_due = builder.ins().load(I8, MemFlagsData::trusted(), address, 0);
        let [due, skipped] = [(); 2].map(|()| builder.create_block());
        builder.ins().brif(is_due, due, &[], skipped, &[]);
        enter(builder, due);
        skipped
    }

    /// Takes the scope's own events off the list, and writes those that have a flag into the code.
    fn write_flags(&mut self) {
        let scope = self.scopes.scope_at(self.level);
        let (id, first) = (scope.id, scope.first_event);
        let own = (self.scopes.events).extract_if(first.., |event| event.cleanup.scope == id);
        // Backwards, since events with nothing between them follow the same instruction.
        for event in Vec::from_iter(own).into_iter().rev() {
            let Some(&slot) = self.flags.get(&event.cleanup.index) else {
                continue;
            };
            // The front end may abandon a dead block that it has emitted nothing in.
            if !self.builder.func.layout.is_block_inserted(event.block) {
                continue;
            }
            let mut at = FuncCursor::new(self.builder.func);
            match event.follows {
                Some(inst) => at.goto_after_inst(inst),
                None => at.goto_first_insertion_point(event.block),
            }
            let flag = at.ins().iconst(I8, i64::from(event.is_due));
            let address = at.ins().stack_addr(self.scopes.word, slot, 0);
            at.ins().store(MemFlagsData::trusted(), flag, address, 0);
        }
    }

    fn leave_scope(mut self) {
        self.scopes.open.pop();
        self.scopes.note_protection(self.builder);
        for landing in self.needless {
            self.scopes.move_outwards(self.builder.func, landing);
        }
        for CleanupBlock { block, exit, .. } in take(&mut self.steps[0].blocks) {
            let args = enter(self.builder, block);
            self.scopes.leave(self.builder, exit, &args);
        }
    }
}
