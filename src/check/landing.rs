//! Rule 4: follows an exception from the landing to every place where it can end up.
//!
//! The call-site number is known, so the dispatch is one path. The exception is not: a branch on its
//! key splits the range of keys, and a branch on the matcher's answer goes both ways. The pieces
//! are walked depth first, each as a *leg* that ends at the next such branch.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, BlockCall, Inst, InstructionData, Type, types};
use cranelift_sjlj_runtime::abi::symbol;

use super::clauses::{self, Marked, context_word};
use super::copies::added_return;
use super::decision::{Decision, Outcome, Progress, Subject, split};
use super::lockstep::{Goal, Lockstep};
use super::machine::{Machine, Step};
use super::meaning::Meaning;
use super::path::{Landed, Path, State};
use super::runtime::{self, Arrival};
use super::tables::Tables;
use super::term::{Node, Term, compare};
use super::throws::Throw;
use super::trace::Definition;
use crate::error::Fault;

/// A leg that is still to be walked.
#[derive(Clone, Copy)]
struct Leg {
    /// At the branch that it leaves.
    path: Path,
    edge: BlockCall,
    progress: Progress,
    /// How many blocks lie between the landing and it.
    depth: usize,
}

/// Two legs that agree on this do the same from there on.
type Likeness = (Block, Progress, State, Definition);

pub(super) struct Landings<'a> {
    tables: Option<Tables<'a>>,
    marked: Marked,
    legs: Vec<Leg>,
    /// The first node of the legs that others may join, and what they knew of the landing.
    joinable: FxHashMap<Likeness, (Node, Option<Landed>)>,
    /// The blocks from the landing to the present one, and where each last stood in that list.
    route: Vec<Block>,
    place_in_route: SecondaryMap<Block, usize>,
}

impl<'a> Landings<'a> {
    pub(super) fn new(tables: Option<Tables<'a>>, marked: Marked) -> Self {
        Self {
            tables,
            marked,
            legs: Vec::new(),
            joinable: FxHashMap::default(),
            route: Vec::new(),
            place_in_route: SecondaryMap::new(),
        }
    }

    pub(super) fn walk(&mut self, lockstep: &mut Lockstep<'a>, throw: &Throw) -> Result<(), Fault> {
        let input = lockstep.machine.input;
        let read = |table| clauses::read(input, table, self.marked);
        let clauses = throw.table.map(read).unwrap_or_default();
        let mut path = lockstep.start_path(throw.call, throw.node, throw.state);
        let (tables, machine) = (self.tables.as_ref(), &mut lockstep.machine);
        let Some(Arrival {
            landing,
            args,
            decision,
        }) = runtime::throw(tables, machine, &mut path, &clauses)?
        else {
            return Ok(());
        };

        self.route.clear();
        if !self.joinable.is_empty() {
            self.joinable = FxHashMap::default();
        }
        let mut walk = Walk {
            landings: self,
            lockstep,
            decision: &decision,
            call: throw.call,
        };
        walk.enter(&mut path, landing, &args)?;
        walk.run(path, None, decision.start)?;
        while let Some(leg) = walk.landings.legs.pop() {
            walk.leg(leg)?;
        }
        Ok(())
    }

    fn is_on_route(&self, block: Block) -> bool {
        self.route.get(self.place_in_route[block]) == Some(&block)
    }
}

/// The walk for one [`Throw`].
struct Walk<'w, 'a> {
    landings: &'w mut Landings<'a>,
    lockstep: &'w mut Lockstep<'a>,
    decision: &'w Decision,
    call: Inst,
}

impl Walk<'_, '_> {
    fn fault<T>(&self, reason: impl AsRef<str>) -> Result<T, Fault> {
        self.lockstep.machine.input.fault(self.call, reason)
    }

    /// Where the exception has to go, if the path has found out enough to tell.
    fn outcome(&mut self, progress: Progress) -> Option<Outcome> {
        match progress {
            Progress::Decided(outcome) => Some(outcome),
            Progress::Ask(_) => None,
            Progress::Among(keys) => {
                let steps = &mut self.lockstep.machine.trace.steps;
                let mut outcomes = self.decision.outcomes(keys).inspect(|_| *steps += 1);
                let first = outcomes.next()?;
                outcomes.all(|other| other == first).then_some(first)
            }
        }
    }

    /// Walks a leg, unless it can join one that is done. Otherwise a `default` would be walked once
    /// for each gap between tags, and the clause after a filter once for each way to pass it.
    fn leg(&mut self, leg: Leg) -> Result<(), Fault> {
        let Leg {
            mut path,
            edge,
            progress,
            depth,
        } = leg;
        let pool = &self.lockstep.machine.input.lowered.dfg.value_lists;
        let known = self.outcome(progress).map_or(progress, Progress::Decided);
        let block = edge.block(pool);
        self.landings.route.truncate(depth);
        let likeness = (edge.len(pool) == 0 && !self.landings.is_on_route(block)).then_some((
            block,
            known,
            path.state,
            path.lineage,
        ));
        let trace = &mut self.lockstep.machine.trace;
        if let Some(&(node, landed)) = likeness.and_then(|key| self.landings.joinable.get(&key))
            && landed == path.landed
        {
            trace.connect(path.tip, node);
            return Ok(());
        }
        path.tip = trace.branch_off(path.tip);
        let has_ended = self.run(path, Some(edge), progress)?;
        // A leg that went on to test the key has shown nothing about other keys.
        if let Some(key) = likeness.filter(|_| has_ended || known == progress) {
            (self.landings.joinable).insert(key, (path.tip.at.node, path.landed));
        }
        Ok(())
    }

    fn enter(&mut self, path: &mut Path, block: Block, args: &[Term]) -> Result<(), Fault> {
        if self.landings.is_on_route(block) {
            return self.fault(format!("the way to its handlers loops through {block}"));
        }
        self.landings.place_in_route[block] = self.landings.route.len();
        self.landings.route.push(block);
        self.lockstep.machine.enter(path, block, args)
    }

    /// Runs to the end of a leg. Returns whether that is the end of the path too.
    fn run(
        &mut self,
        mut path: Path,
        mut taken: Option<BlockCall>,
        progress: Progress,
    ) -> Result<bool, Fault> {
        let input = self.lockstep.machine.input;
        loop {
            if let Some(edge) = taken.take() {
                let block = edge.block(&input.lowered.dfg.value_lists);
                if !input.is_added_block(block) {
                    let goal = self.goal(progress)?;
                    start_handler(&mut self.lockstep.machine, &path)?;
                    return self.lockstep.arrive(path, edge, goal).map(|()| true);
                }
                let args = self.lockstep.machine.arguments(&path, edge);
                self.enter(&mut path, block, &args)?;
            }
            if added_return(input, path.next).is_some() {
                let goal = self.goal(progress)?;
                return (self.lockstep.run_copy(path, goal, start_handler)).map(|()| true);
            }
            while taken.is_none() {
                match self.lockstep.machine.step(&mut path)? {
                    Step::Done => {}
                    Step::Takes(edge) => taken = Some(edge),
                    Step::Branches(term) => return self.fork(path, term, progress).map(|()| false),
                    Step::Calls(name) if Some(name) == input.config.matcher.as_deref() => {
                        self.ask(&mut path, progress)?
                    }
                    Step::Calls(name) => return self.pass_on(&path, name, progress).map(|()| true),
                }
            }
        }
    }

    /// The handler that the path has to be entering.
    fn goal(&mut self, progress: Progress) -> Result<Goal, Fault> {
        match self.outcome(progress) {
            Some(Outcome::Handler(edge)) => Ok(Goal {
                edge,
                from: self.call,
            }),
            Some(Outcome::PassOn) => self.fault("a handler gets an exception that no clause takes"),
            None => self.fault("a handler is entered before the clause is known"),
        }
    }

    /// Claims the arguments of the call that the path is at: `first`, and then the exception.
    fn claim_arguments(&mut self, path: &Path, first: &[(Type, Meaning)]) -> Result<(), Fault> {
        let machine = &mut self.lockstep.machine;
        let (input, dfg) = (machine.input, &machine.input.lowered.dfg);
        let exception = [
            (types::I32, Meaning::Tag),
            (types::I64, Meaning::Payload(0)),
            (types::I64, Meaning::Payload(1)),
        ];
        let (args, wanted) = (dfg.inst_args(path.next), first.iter().chain(&exception));
        let types = args.iter().map(|&arg| dfg.value_type(arg));
        if !types.eq(wanted.clone().map(|&(ty, _)| ty)) {
            return input.fault(path.next, "the callee takes other arguments");
        }
        (args.iter().zip(wanted))
            .try_for_each(|(&arg, &(_, meaning))| machine.claim_value(path, arg, meaning))
    }

    fn ask(&mut self, path: &mut Path, progress: Progress) -> Result<(), Fault> {
        let Progress::Ask(index) = progress else {
            return self.fault("the matcher is asked a question that the table does not have");
        };
        let Subject::Matches(tag, context) = self.decision.questions[index].subject else {
            return self.fault("the matcher is asked before the exception is known to be native, with a payload that it can read");
        };
        let context = context_word(self.lockstep.machine.input, context);
        let tag = Meaning::Number(tag.as_u32().into());
        self.claim_arguments(path, &[(types::I64, context), (types::I32, tag)])?;
        self.lockstep.machine.give(path, Term::Answer(index));
        self.lockstep.machine.pass(path)
    }

    fn pass_on(&mut self, path: &Path, callee: &str, progress: Progress) -> Result<(), Fault> {
        let input = self.lockstep.machine.input;
        let is_threads = input.config.chain.is_thread_local();
        let thrower = (types::I64, Meaning::FramePointer);
        let chain: &[_] = match callee {
            symbol::PASS_ON_THREAD if is_threads => &[],
            symbol::PASS_ON => &[(types::I64, Meaning::Chain)],
            symbol::WALK_PASS_ON if input.walks() && is_threads => {
                &[thrower, (types::I64, Meaning::Number(0))]
            }
            symbol::WALK_PASS_ON if input.walks() => &[thrower, (types::I64, Meaning::Chain)],
            _ => return input.fault(path.next, "the original does not do this here"),
        };
        if self.outcome(progress) != Some(Outcome::PassOn) {
            return self.fault("an exception that a clause takes is passed on");
        } else if path.state.is_linked {
            return self.fault("an exception is passed on while the context is linked");
        }
        self.claim_arguments(path, chain)
    }

    /// Adds a leg for each way that the branch which the path is at can go.
    fn fork(&mut self, path: Path, term: Term, progress: Progress) -> Result<(), Fault> {
        let input = self.lockstep.machine.input;
        let dfg = &input.lowered.dfg;
        let (legs, depth) = (&mut self.landings.legs, self.landings.route.len());
        let steps = &mut self.lockstep.machine.trace.steps;
        let mut add = |edge, progress| {
            *steps += 1;
            let can_land = |keys| self.decision.outcomes(keys).next().is_some();
            if !matches!(progress, Progress::Among(keys) if !can_land(keys)) {
                legs.push(Leg {
                    path,
                    edge,
                    progress,
                    depth,
                });
            }
        };
        match (dfg.insts[path.next], term, progress) {
            (InstructionData::Brif { blocks, .. }, _, Progress::Ask(asked))
                if answers(term, asked, self.decision.questions[asked].subject) =>
            {
                add(blocks[0], self.decision.questions[asked].yes);
                add(blocks[1], self.decision.questions[asked].no);
            }
            (InstructionData::Brif { blocks, .. }, Term::Key(plus), Progress::Among(keys)) => {
                split(keys, plus, add, |value| match value {
                    0 => (blocks[1], 0),
                    _ => (blocks[0], u32::MAX),
                })
            }
            (
                InstructionData::Brif { blocks, .. },
                Term::Test { plus, cond, bound },
                Progress::Among(keys),
            ) => split(keys, plus, add, |value| {
                let holds = compare(cond, value.into(), bound.into(), 32);
                // No comparison changes its answer except after one of these.
                let ends = [bound.wrapping_sub(1), bound, i32::MAX.cast_unsigned()];
                let end = ends.into_iter().filter(|&end| end >= value).min();
                (blocks[usize::from(!holds)], end.unwrap_or(u32::MAX))
            }),
            (
                InstructionData::BranchTable { table, .. },
                Term::Key(plus),
                Progress::Among(keys),
            ) => {
                let table = &dfg.jump_tables[table];
                split(keys, plus, add, |value| {
                    let entry = table.as_slice().get(value as usize);
                    entry.map_or((table.default_block(), u32::MAX), |&edge| (edge, value))
                })
            }
            _ if path.state.call_site.is_none() => {
                return self
                    .fault("it has no call-site number, and its way to the handlers is not known");
            }
            _ => return input.fault(path.next, "it branches on something that is not known"),
        }
        Ok(())
    }
}

/// Whether a term is the answer to the question that has this index and subject.
fn answers(term: Term, index: usize, subject: Subject) -> bool {
    term == match subject {
        Subject::Matches(..) => Term::Answer(index),
        Subject::HasTag(bound) => Term::Test {
            plus: 0,
            cond: IntCC::Equal,
            bound,
        },
        Subject::IsOwned => Term::HasRuntimeMark,
    }
}

/// Checks what a handler expects besides its arguments.
fn start_handler(machine: &mut Machine<'_>, path: &Path) -> Result<(), Fault> {
    let input = machine.input;
    match path.landed {
        Some(landed) if !landed.is_unpacked => {
            input.fault(landed.call, "its exception is never unpacked")
        }
        Some(landed) if input.isa.flags().enable_pinned_reg() => {
            machine.claim(landed.call, landed.pinned, Meaning::Pinned)
        }
        _ => Ok(()),
    }
}
