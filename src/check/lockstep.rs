//! Rule 1: walks each original block that can run, and the lowered code beside it.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, BlockArg, BlockCall, Inst, InstructionData, Opcode, Value};

use super::copies::{added_return, find_copy, needs_counterpart, same_operation};
use super::machine::{Machine, Step};
use super::meaning::Meaning;
use super::path::{Path, State};
use super::term::{Node, Term};
use super::throws::Throws;
use super::trace::{Tip, Trace};
use crate::error::Fault;

/// An edge of the original, which the path has to follow.
#[derive(Clone, Copy)]
pub(super) struct Goal {
    pub(super) edge: BlockCall,
    /// The branch or call that it leaves.
    pub(super) from: Inst,
}

pub(super) struct Lockstep<'a> {
    pub(super) machine: Machine<'a>,
    /// The node that each original block starts, and what the first path to it knew.
    heads: SecondaryMap<Block, Option<(Node, State)>>,
    /// The last node that got an edge to each original block.
    last_source: SecondaryMap<Block, Option<Node>>,
    /// Reached, and not yet walked.
    blocks: Vec<(Block, Node, State)>,
    pub(super) throws: Throws,
    /// Within a copy of a block, what its parameters stand for.
    copied_params: FxHashMap<Value, Meaning>,
}

impl<'a> Lockstep<'a> {
    pub(super) fn new(machine: Machine<'a>) -> Result<Self, Fault> {
        let input = machine.input;
        let mut lockstep = Self {
            machine,
            heads: SecondaryMap::new(),
            last_source: SecondaryMap::new(),
            blocks: Vec::new(),
            throws: Throws::default(),
            copied_params: FxHashMap::default(),
        };
        match input.original.layout.entry_block() {
            Some(entry) if input.lowered.layout.entry_block() == Some(entry) => {
                lockstep.reach(entry, Trace::START, State::default())?
            }
            _ => return Err(Fault::new("the function starts in another block")),
        }
        Ok(lockstep)
    }

    /// Walks the blocks that have been reached, and those that they lead to without a throw.
    pub(super) fn walk_blocks(&mut self) -> Result<(), Fault> {
        while let Some((block, node, state)) = self.blocks.pop() {
            let path = self.start_path(self.machine.first_inst(block)?, node, state);
            self.walk_block(block, path)?;
        }
        Ok(())
    }

    pub(super) fn start_path(&mut self, next: Inst, node: Node, state: State) -> Path {
        let trace = &mut self.machine.trace;
        Path {
            next,
            tip: trace.begin(node),
            state,
            landed: None,
            since: trace.next_definition(),
            lineage: 0,
        }
    }

    fn walk_block(&mut self, block: Block, mut path: Path) -> Result<(), Fault> {
        let input = self.machine.input;
        let (before, after) = (&input.original.dfg, &input.lowered.dfg);
        for inst in input.original.layout.block_insts(block) {
            if needs_counterpart(input.original, inst) {
                self.run_to(&mut path, inst)?;
                self.run_original(&mut path, inst)?;
            }
            let goal = |edge| Goal { edge, from: inst };
            match before.insts[inst] {
                InstructionData::Jump { destination, .. } => {
                    self.follow(path, None, goal(destination))?
                }
                InstructionData::TryCall { exception, .. }
                | InstructionData::TryCallIndirect { exception, .. } => {
                    let normal = *before.exception_tables[exception].normal_return();
                    self.follow(path, None, goal(normal))?
                }
                InstructionData::Brif { .. } | InstructionData::BranchTable { .. } => {
                    let [edges, lowered_edges] = [before, after].map(|dfg| {
                        dfg.insts[inst].branch_destination(&dfg.jump_tables, &dfg.exception_tables)
                    });
                    if edges.len() != lowered_edges.len() {
                        return input.fault(inst, "it has another number of targets");
                    }
                    path.tip = path.tip.shared();
                    for (&edge, &lowered) in edges.iter().zip(lowered_edges) {
                        // What one edge defines must not show on the next.
                        path.since = self.machine.trace.next_definition();
                        self.follow(path, Some(lowered), goal(edge))?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Runs added code until the path is at `target`.
    fn run_to(&mut self, path: &mut Path, target: Inst) -> Result<(), Fault> {
        let input = self.machine.input;
        let mut blocks = 0;
        while path.next != target {
            if let Some(edge) = self.step(path)? {
                let block = edge.block(&input.lowered.dfg.value_lists);
                if !input.is_added_block(block) {
                    let missed = input.original.dfg.display_inst(target);
                    return input.fault(path.next, format!("it comes before `{missed}`"));
                }
                self.enter(path, edge, &mut blocks)?;
            }
        }
        Ok(())
    }

    /// Runs one added instruction, which may not depend on an exception.
    fn step(&mut self, path: &mut Path) -> Result<Option<BlockCall>, Fault> {
        match self.machine.step(path)? {
            Step::Done => Ok(None),
            Step::Takes(edge) => Ok(Some(edge)),
            Step::Branches(_) | Step::Calls(_) => {
                (self.machine.input).fault(path.next, "the original does not do this here")
            }
        }
    }

    /// Takes an edge to an added block. `blocks` counts them, to end a walk that never would.
    fn enter(&mut self, path: &mut Path, edge: BlockCall, blocks: &mut usize) -> Result<(), Fault> {
        let (input, dfg) = (self.machine.input, &self.machine.input.lowered.dfg);
        *blocks += 1;
        if *blocks > dfg.num_blocks() {
            return input.fault(path.next, "added code loops");
        }
        let args = self.machine.arguments(path, edge);
        self.machine
            .enter(path, edge.block(&dfg.value_lists), &args)
    }

    fn meaning(&self, value: Value) -> Meaning {
        match Meaning::of(self.machine.input, value) {
            Meaning::Value(value) if let Some(&argument) = self.copied_params.get(&value) => {
                argument
            }
            meaning => meaning,
        }
    }

    /// Checks that the path is at a counterpart of `original`, and moves past that.
    fn run_original(&mut self, path: &mut Path, original: Inst) -> Result<(), Fault> {
        let (input, inst) = (self.machine.input, path.next);
        let (before, after) = (&input.original.dfg, &input.lowered.dfg);
        let (results, lowered_results) = (before.inst_results(original), after.inst_results(inst));
        let keeps_results = inst != original || results.is_empty() || results == lowered_results;
        if !keeps_results || !same_operation(input, original, inst) {
            let text = before.display_inst(original);
            return input.fault(inst, format!("the original has `{text}`"));
        }
        for (&wanted, &operand) in before.inst_args(original).iter().zip(after.inst_args(inst)) {
            (self.machine).claim_value(path, operand, self.meaning(wanted))?;
        }
        if inst != original {
            for (&result, &copy) in results.iter().zip(lowered_results) {
                self.machine.define(path, copy, Term::Original(result));
            }
        }

        let opcode = after.insts[inst].opcode();
        if opcode.is_return() && path.state.is_linked {
            return input.fault(inst, "the function exits with its context on the chain");
        }
        if opcode.is_call() {
            self.throws.note_call(&mut self.machine, path, original)?;
        }
        if (opcode.is_call() || opcode == Opcode::SetPinnedReg)
            && input.isa.flags().enable_pinned_reg()
        {
            self.machine.trace.change_pinned(&mut path.tip);
        }
        if opcode.is_terminator() {
            Ok(())
        } else {
            self.machine.pass(path)
        }
    }

    /// Runs added code, starting with the edge `taken` if there is one, until it meets the goal.
    fn follow(
        &mut self,
        mut path: Path,
        mut taken: Option<BlockCall>,
        goal: Goal,
    ) -> Result<(), Fault> {
        let input = self.machine.input;
        let mut blocks = 0;
        loop {
            if let Some(edge) = taken.take() {
                if !input.is_added_block(edge.block(&input.lowered.dfg.value_lists)) {
                    return self.arrive(path, edge, goal);
                }
                self.enter(&mut path, edge, &mut blocks)?;
            }
            if added_return(input, path.next).is_some() {
                return self.run_copy(path, goal, |_, _| Ok(()));
            }
            while taken.is_none() {
                taken = self.step(&mut path)?;
            }
        }
    }

    /// What an argument of an original edge has to be.
    fn argument(&self, goal: Goal, arg: BlockArg) -> Meaning {
        let input = self.machine.input;
        match arg {
            BlockArg::Value(value) => Meaning::of(input, value),
            BlockArg::TryCallExn(word) => Meaning::Payload(word),
            BlockArg::TryCallRet(index) => {
                Meaning::Value(input.lowered.dfg.inst_results(goal.from)[index as usize])
            }
        }
    }

    /// Takes an edge of the lowered function to an original block, which must be the goal's.
    pub(super) fn arrive(
        &mut self,
        mut path: Path,
        edge: BlockCall,
        goal: Goal,
    ) -> Result<(), Fault> {
        let input = self.machine.input;
        let (before, after) = (&input.original.dfg, &input.lowered.dfg);
        let (block, wanted) = (
            edge.block(&after.value_lists),
            goal.edge.block(&before.value_lists),
        );
        if block != wanted {
            return input.fault(goal.from, format!("it leads to {block}, not to {wanted}"));
        }
        let (params, args) = (
            after.block_params(block),
            self.machine.arguments(&path, edge),
        );
        let added = params.strip_prefix(before.block_params(block));
        let Some(added) = added.filter(|_| params.len() == args.len()) else {
            return input.fault(path.next, format!("{block} has other parameters"));
        };
        let (own_args, added_args) = args.split_at(params.len() - added.len());
        for (&term, wanted) in own_args.iter().zip(goal.edge.args(&before.value_lists)) {
            (self.machine).claim(goal.from, term, self.argument(goal, wanted))?;
        }
        for (&param, &term) in added.iter().zip(added_args) {
            self.machine.define(&mut path, param, term);
        }
        self.reach(block, path.tip, path.state)
    }

    fn reach(&mut self, block: Block, from: Tip, state: State) -> Result<(), Fault> {
        let trace = &mut self.machine.trace;
        let (node, first) = *self.heads[block].get_or_insert_with(|| {
            let node = trace.add_node();
            self.blocks.push((block, node, state));
            (node, state)
        });
        if first.is_linked != state.is_linked {
            let reason = format!("{block} is entered both linked and unlinked");
            return Err(Fault::new(reason));
        }
        trace.steps += 1;
        if self.last_source[block].replace(from.at.node) != Some(from.at.node) {
            trace.connect(from, node);
        }
        Ok(())
    }

    /// Runs the rest of a block that ends in an added return, which must be a copy of the goal's.
    /// `at_start` gets the path where the copy begins.
    pub(super) fn run_copy(
        &mut self,
        mut path: Path,
        goal: Goal,
        at_start: impl FnOnce(&mut Machine<'a>, &Path) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let (input, dfg) = (self.machine.input, &self.machine.input.original.dfg);
        let target = goal.edge.block(&dfg.value_lists);
        let Some(pairs) = find_copy(input, path.next, target) else {
            let reason = format!("it leads to a return that is no copy of {target}");
            return input.fault(goal.from, reason);
        };
        let args = goal.edge.args(&dfg.value_lists);
        for (&param, arg) in dfg.block_params(target).iter().zip(args) {
            self.copied_params.insert(param, self.argument(goal, arg));
        }
        self.run_to(&mut path, pairs[0].1)?;
        at_start(&mut self.machine, &path)?;
        path.landed = None;
        for (original, copy) in pairs {
            self.run_to(&mut path, copy)?;
            self.run_original(&mut path, original)?;
        }
        self.copied_params = FxHashMap::default();
        Ok(())
    }
}
