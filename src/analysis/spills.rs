//! Which values must survive a landing, where to store each, and which may share a slot.
//!
//! A jump restores no register, so a value that is live into a pad is *spilled*. It gets a *home*:
//! a place in the function's spill slot, where it is *stored* once, or for a constant the instruction
//! that *rebuilds* it. After a landing each use of it is one of two kinds:
//!
//! - a *fetching use* reads the home just before the instruction, and costs the normal path a load
//!   if that runs it too;
//! - a *register use* expects the value as it always was, so every pad that leads there *reloads* it.
//!   The values that one pad reloads are *competitors* for the registers that survive its call.
//!
//! ```text
//!   v1 = ...                        | saved registers |
//!   store v1 ------------------.    | the spill slot: |
//!   call f - - - -> pad:       '--> |   v1            | --.
//!     |             v2 = reload <-- |   ...           |   |
//!     |               |             | the context     |   |
//!     |             use(fetch) <--------------------------'
//!     v               |             | outgoing args   | <- stack pointer
//!   join(v1 or v2) <--'
//!   use(join)
//! ```
//!
//! 1. List the uses after a landing, by value.
//! 2. For each value, walk its live range backwards, as register allocation will, to find its pads.
//! 3. Choose the store, and the kind of each use. If no register is left to cross the calls in, the
//!    uses that no landing reaches fetch the value too, or it would be stored a second time.
//! 4. Let values whose *lives* in the slot do not overlap share a place. A block parameter takes the
//!    place of one of its arguments if it can, so that a variable keeps one.
//! 5. Choose the *common* places: those that many pads would load. The dispatch loads each once.
//!
//! Once a pad is found the walk has a budget, and a value that exceeds it, or would need more reloads
//! than it has uses, has only fetching uses. So the work that spilling adds, and its output, are
//! linear in the number of uses.

use std::cmp::Reverse;
use std::collections::binary_heap::{BinaryHeap, PeekMut};

use cranelift_codegen::FxHashMap;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{
    Block, Function, Inst, InstructionData, Opcode, Type, Value, ValueDef,
};
use cranelift_codegen::loop_analysis::LoopAnalysis;
use smallvec::SmallVec;

use super::flow::{Flow, Predecessors};
use crate::cranelift::preserved_registers;
use crate::plan::Plan;

/// A value stays in a register if that takes no more pad reloads than this, or than it has uses.
const FEW_RELOADS: usize = 4;
/// Reloading more values than a machine has registers would only move them to other slots.
const MOST_COMPETITORS: u8 = 32;
/// Edges to walk after the first pad: this many, and [`BUDGET_PER_USE`] for each use.
const BUDGET: usize = 1024;
const BUDGET_PER_USE: usize = 32;
/// How many of a parameter's arguments are asked for their place.
const MOST_KIN: usize = 4;
/// Every throw loads the common places, so there are no more than this.
const MOST_COMMON: usize = 32;
/// A common place saves more loads than this, and at least one for every so many pads.
const FEW_LOADS: usize = 4;
/// A common load ties the registers of all its handlers together, which can cost the normal path a
/// move. With a protected call in a loop, it takes more pads than this to be worth that.
const FEW_PADS_IN_A_LOOP: usize = 64;

/// When a value is stored.
#[derive(Clone, Copy)]
pub(crate) enum StorePoint {
    AtDefinition,
    /// Before the terminator of this block, which dominates the calls that need the value.
    EndOf(Block),
}

/// Where a value comes from after a landing.
#[derive(Clone, Copy)]
pub(crate) enum Home {
    /// A copy of this instruction, which has no operands.
    Rebuilt(Inst),
    Slot {
        offset: u32,
        store: StorePoint,
    },
}

pub(crate) struct Spill {
    pub(crate) value: Value,
    pub(crate) defined_in: Block,
    pub(crate) home: Home,
    /// One of the pads that need it.
    pub(crate) needed_by: Block,
    /// Blocks whose uses each fetch it from its home.
    pub(crate) fetching_uses: Vec<Block>,
    /// Blocks whose uses expect it in a register, so that pads which lead to them must reload it.
    pub(crate) register_uses: Vec<Block>,
    /// The index of its place among the common ones, if it is one.
    pub(crate) common: Option<usize>,
    /// How many pads may have to reload it.
    reloads: usize,
}

pub(crate) struct Spills {
    pub(crate) values: Vec<Spill>,
    /// The size of the slot that they share.
    pub(crate) bytes: u32,
    /// The offset of each common place, and the type that is loaded from it.
    pub(crate) common: Vec<(u32, Type)>,
}

pub(crate) fn plan_spills(
    func: &Function,
    flow: &Flow<'_>,
    loops: &LoopAnalysis,
    plan: &Plan,
) -> Spills {
    let mut planner = Planner {
        func,
        flow,
        loops,
        visited: SecondaryMap::new(),
        competitors: SecondaryMap::new(),
        normal_uses: Vec::new(),
        crossing: SecondaryMap::new(),
        preserved_registers: preserved_registers(plan.target.jumping_arch(), &*plan.isas.plain),
        path: Vec::new(),
        postponed: Vec::new(),
    };
    let mut spills = Vec::new();
    let mut lives = Vec::new();
    let uses = uses_in(func, flow, |block| flow.is_after_landing(block));
    let mut by_value: Vec<_> = uses.chunk_by(|a, b| a.0 == b.0).collect();
    if by_value.len() > usize::from(planner.preserved_registers[0]) {
        planner.normal_uses = uses_in(func, flow, |block| !flow.is_after_landing(block));
    }
    // Values that change in a loop get registers first: a load would lengthen their chain.
    by_value.sort_by_cached_key(|uses| {
        Reverse(defining_block(func, uses[0].0).map(|block| loops.loop_level(block)))
    });
    for uses in by_value {
        let Some((spill, last)) = planner.plan(uses[0].0, uses.iter().map(|&(_, block)| block))
        else {
            continue;
        };
        if let Home::Slot { store, .. } = spill.home {
            let first = match store {
                StorePoint::AtDefinition => spill.defined_in,
                StorePoint::EndOf(block) => block,
            };
            let size = plan.isas.bytes(func.dfg.value_type(spill.value)).max(8);
            lives.push(Life {
                first: flow.order[first],
                last,
                size,
                spill: spills.len(),
                kin: arguments(func, flow, spill.value),
            });
        }
        spills.push(spill);
    }
    let bytes = assign_offsets(lives, &mut spills);
    let common = choose_common(func, flow, loops, &mut spills);
    Spills {
        values: spills,
        bytes,
        common,
    }
}

/// What the first few jumps pass for `value`, if it is a block parameter.
fn arguments(func: &Function, flow: &Flow<'_>, value: Value) -> SmallVec<[Value; MOST_KIN]> {
    let ValueDef::Param(block, index) = func.dfg.value_def(value) else {
        return SmallVec::new();
    };
    let argument = |from| match func.dfg.insts[func.layout.last_inst(from)?] {
        InstructionData::Jump { destination, .. } => {
            let mut args = destination.args(&func.dfg.value_lists);
            args.nth(index)?.as_value()
        }
        _ => None,
    };
    let edges = flow.predecessors(block).take(MOST_KIN);
    edges.filter_map(argument).collect()
}

fn defining_block(func: &Function, value: Value) -> Option<Block> {
    match func.dfg.value_def(value) {
        ValueDef::Result(inst, _) => func.layout.inst_block(inst),
        // The landing block is not in the layout yet, and its parameters need no saving.
        ValueDef::Param(block, _) => {
            Some(block).filter(|&block| func.layout.is_block_inserted(block))
        }
        ValueDef::Union(..) => None,
    }
}

/// Each value with each chosen block that uses it and does not define it, sorted.
fn uses_in(
    func: &Function,
    flow: &Flow<'_>,
    is_chosen: impl Fn(Block) -> bool,
) -> Vec<(Value, Block)> {
    let mut uses = Vec::new();
    for block in flow.blocks().filter(|&block| is_chosen(block)) {
        for inst in func.layout.block_insts(block) {
            func.dfg.inst_values(inst).for_each(|value| {
                if defining_block(func, value).is_some_and(|home| home != block) {
                    uses.push((value, block));
                }
            });
        }
    }
    uses.sort_unstable();
    uses.dedup();
    uses
}

/// What walking a live range found.
struct Range {
    pads: Vec<Block>,
    /// The last position, in reverse postorder, where the value is live; `None` if over budget.
    last: Option<u32>,
}

struct Planner<'a> {
    func: &'a Function,
    flow: &'a Flow<'a>,
    loops: &'a LoopAnalysis,
    /// The last value found live into each block.
    visited: SecondaryMap<Block, Option<Value>>,
    /// For each pad, how many of its values are kept in registers: integers, and others.
    competitors: SecondaryMap<Block, [u8; 2]>,
    /// The uses that no landing reaches, unless there are registers enough for all.
    normal_uses: Vec<(Value, Block)>,
    /// For each pad, how many of its integers only such a use keeps in a register.
    crossing: SecondaryMap<Block, u8>,
    /// How many of each class survive a call.
    preserved_registers: [u8; 2],
    /// The edges still to follow from each block on the walk's path.
    path: Vec<Predecessors<'a>>,
    /// Blocks that no landing reaches, which only matter once a pad is found.
    postponed: Vec<Block>,
}

impl Planner<'_> {
    /// The spill of `value`, if it needs one, and the last position where its slot is in use.
    fn plan(
        &mut self,
        value: Value,
        uses: impl ExactSizeIterator<Item = Block> + Clone,
    ) -> Option<(Spill, u32)> {
        let func = self.func;
        let defined_in = defining_block(func, value)?;
        let definition = func.dfg.value_def(value).inst();
        let opcode = definition.map(|inst| func.dfg.insts[inst].opcode());
        // These fold into the instruction that uses them, which a block parameter would prevent.
        let folds = matches!(opcode, Some(Opcode::Iconst | Opcode::StackAddr));
        let budget = if folds {
            0
        } else {
            BUDGET + BUDGET_PER_USE * uses.len()
        };
        let Range { pads, mut last } =
            self.walk(value, defined_in, uses.clone(), Vec::new(), budget);
        let needed_by = *pads.first()?;

        let rebuilt = definition.filter(|_| folds || opcode.is_some_and(is_constant));
        let planned = last.and_then(|_| {
            self.store_late(value, defined_in, rebuilt.is_some(), &pads, uses.clone())
        });
        let (store, mut fetching_uses, register_uses) =
            planned.unwrap_or_else(|| (StorePoint::AtDefinition, uses.collect(), Vec::new()));
        let home = rebuilt.map_or(Home::Slot { offset: 0, store }, Home::Rebuilt);
        let reloads = if register_uses.is_empty() {
            0
        } else {
            pads.len()
        };
        if let (StorePoint::EndOf(stored_in), None, []) = (store, rebuilt, &register_uses[..]) {
            let crowded = self.crowded_uses(value, stored_in, &pads);
            let rest = self.walk(value, defined_in, crowded.iter().copied(), pads, budget);
            last = last.zip(rest.last).map(|(a, b)| a.max(b));
            fetching_uses.extend(crowded);
        }
        Some((
            Spill {
                value,
                defined_in,
                home,
                needed_by,
                fetching_uses,
                register_uses,
                common: None,
                reloads,
            },
            last.unwrap_or(u32::MAX),
        ))
    }

    /// The latest store, the uses that fetch the value and those that expect it in a register.
    /// `None` if the last would take too many reloads.
    fn store_late(
        &mut self,
        value: Value,
        defined_in: Block,
        is_rebuilt: bool,
        pads: &[Block],
        uses: impl ExactSizeIterator<Item = Block>,
    ) -> Option<(StorePoint, Vec<Block>, Vec<Block>)> {
        let flow = self.flow;
        let most_reloads = FEW_RELOADS.max(uses.len());
        let stored_in = if is_rebuilt {
            defined_in
        } else {
            self.latest_store(defined_in, pads)
        };
        let class = usize::from(!self.func.dfg.value_type(value).is_int());
        let competitors = pads.iter().map(|&pad| self.competitors[pad][class]).max()?;

        // With no register left to cross the call in, it would be stored a second time.
        let has_no_register = competitors >= self.preserved_registers[class];
        let call_level = self.loops.loop_level(flow.dominator(pads[0]));
        let (fetching, mut in_register): (Vec<_>, Vec<_>) = uses.partition(|&block| {
            let is_cheap = has_no_register && self.loops.loop_level(block) <= call_level;
            (is_cheap || flow.is_handler_only(block))
                && block != stored_in
                && flow.domtree.block_dominates(stored_in, block)
        });
        if !in_register.is_empty() {
            if pads.len() > most_reloads || competitors == MOST_COMPETITORS {
                return None;
            }
            pads.iter()
                .for_each(|&pad| self.competitors[pad][class] += 1);
        }
        // The store is a use too, and an irreducible loop can put it after a landing.
        if stored_in != defined_in && flow.is_after_landing(stored_in) {
            in_register.push(stored_in);
        }
        Some((StorePoint::EndOf(stored_in), fetching, in_register))
    }

    /// The uses of an integer that no landing reaches, and that follow a call for which it gets no
    /// register.
    fn crowded_uses(&mut self, value: Value, stored_in: Block, pads: &[Block]) -> Vec<Block> {
        let (flow, uses) = (self.flow, &self.normal_uses);
        let uses = uses[uses.partition_point(|it| it.0 < value)..].iter();
        let uses = uses.take_while(|it| it.0 == value).map(|it| it.1);
        let last_use = uses.clone().map(|block| flow.order[block]).max();
        if last_use.is_none() || !self.func.dfg.value_type(value).is_int() {
            return Vec::new();
        }
        let call_of = |pad: Block| flow.dominator(pad);
        let crossed =
            (pads.iter().copied()).filter(|&pad| Some(flow.order[call_of(pad)]) < last_use);
        let is_full = |&pad: &Block| {
            self.crossing[pad] + self.competitors[pad][0] >= self.preserved_registers[0]
        };
        let Some(call) = crossed.clone().find(is_full).map(call_of) else {
            crossed.for_each(|pad| self.crossing[pad] += 1);
            return Vec::new();
        };
        let is_crowded = |&block: &Block| {
            flow.order[block] > flow.order[call]
                && self.loops.loop_level(block) <= self.loops.loop_level(call)
                && block != stored_in
                && flow.domtree.block_dominates(stored_in, block)
        };
        uses.filter(is_crowded).collect()
    }

    /// Walks backwards from the uses to the definition. It goes depth first, one edge at a time, so
    /// that a join of many handlers leads to a pad, and the budget starts, at once. `pads` are
    /// those that an earlier walk found for the value.
    fn walk(
        &mut self,
        value: Value,
        defined_in: Block,
        uses: impl Iterator<Item = Block> + Clone,
        mut pads: Vec<Block>,
        mut budget: usize,
    ) -> Range {
        let flow = self.flow;
        let mut last = flow.order[defined_in];
        uses.clone()
            .for_each(|block| self.visited[block] = Some(value));
        let mut roots = uses;
        self.path.clear();
        self.postponed.clear();
        loop {
            let block = if let Some(edges) = self.path.last_mut() {
                let Some(from) = edges.next() else {
                    self.path.pop();
                    continue;
                };
                if !pads.is_empty() {
                    let Some(rest) = budget.checked_sub(1) else {
                        return Range { pads, last: None };
                    };
                    budget = rest;
                }
                if from == defined_in || self.visited[from].replace(value) == Some(value) {
                    continue;
                }
                if !flow.is_after_landing(from) {
                    self.postponed.push(from);
                    continue;
                }
                from
            } else if let Some(root) = roots.next() {
                root
            } else if let Some(block) = self.postponed.pop().filter(|_| !pads.is_empty()) {
                block
            } else {
                break;
            };
            last = last.max(flow.order[block]);
            pads.extend(flow.is_pad(block).then_some(block));
            self.path.push(flow.predecessors(block));
        }
        Range {
            pads,
            last: Some(last),
        }
    }

    /// The last block before all the calls of these pads that is in no loop without the definition.
    fn latest_store(&self, defined_in: Block, pads: &[Block]) -> Block {
        let flow = self.flow;
        let above_calls = pads.iter().map(|&pad| flow.dominator(pad));
        let mut block = above_calls
            .reduce(|a, b| flow.common_dominator(a, b))
            .unwrap_or(defined_in);
        while let Some(inner) = self
            .loops
            .innermost_loop(block)
            .filter(|&inner| !self.loops.is_in_loop(defined_in, inner))
        {
            block = flow.dominator(self.loops.loop_header(inner));
        }
        block
    }
}

fn is_constant(opcode: Opcode) -> bool {
    use Opcode::{F16const, F32const, F64const, F128const, FuncAddr, SymbolValue, Vconst};
    matches!(
        opcode,
        F16const | F32const | F64const | F128const | Vconst | FuncAddr | SymbolValue
    )
}

/// The span of reverse postorder in which a slot holds a value. The store dominates every block
/// where it does, so none comes before `first`.
struct Life {
    first: u32,
    last: u32,
    size: u32,
    spill: usize,
    /// The values whose place it would like to take over.
    kin: SmallVec<[Value; MOST_KIN]>,
}

/// A linear scan, for each size apart; the largest go first, which aligns them all.
fn assign_offsets(mut lives: Vec<Life>, spills: &mut [Spill]) -> u32 {
    lives.sort_unstable_by_key(|life| {
        (
            Reverse(life.size),
            life.first,
            life.kin.is_empty(),
            life.spill,
        )
    });
    let mut end = 0;
    let mut places = SecondaryMap::<Value, Option<u32>>::new();
    for same_size in lives.chunk_by(|a, b| a.size == b.size) {
        // For each place, the end of its latest life. The heap has earlier ones too.
        let mut busy_until = Vec::<u32>::new();
        let mut ends = BinaryHeap::<Reverse<(u32, u32)>>::new();
        for life in same_size {
            // A parameter has the type of its arguments, so their places are of this size.
            let inherited = (life.kin.iter().filter_map(|&kin| places[kin]))
                .find(|&place| busy_until[place as usize] < life.first);
            let freed = || {
                let is_over = |end: &PeekMut<'_, Reverse<(u32, u32)>>| end.0.0 < life.first;
                std::iter::from_fn(|| ends.peek_mut().filter(is_over).map(PeekMut::pop))
                    .find(|&Reverse((last, place))| busy_until[place as usize] == last)
                    .map(|Reverse((_, place))| place)
            };
            let place = inherited.or_else(freed).unwrap_or_else(|| {
                busy_until.push(0);
                busy_until.len() as u32 - 1
            });
            busy_until[place as usize] = life.last;
            ends.push(Reverse((life.last, place)));
            let spill = &mut spills[life.spill];
            places[spill.value] = Some(place);
            if let Home::Slot { offset, .. } = &mut spill.home {
                *offset = end + place * life.size;
            }
        }
        end += busy_until.len() as u32 * same_size[0].size;
    }
    end
}

/// Finds the common places. A handler that starts at one pad and makes no call then gets their
/// values from that pad, instead of fetching them.
fn choose_common(
    func: &Function,
    flow: &Flow<'_>,
    loops: &LoopAnalysis,
    spills: &mut [Spill],
) -> Vec<(u32, Type)> {
    let in_loop = |&pad: &Block| loops.innermost_loop(flow.dominator(pad)).is_some();
    let pads = flow.pads.len();
    if pads <= FEW_LOADS || (pads <= FEW_PADS_IN_A_LOOP && flow.pads.iter().any(in_loop)) {
        return Vec::new();
    }
    let mut follows_pad = SecondaryMap::<Block, bool>::new();
    for block in flow.blocks().filter(|&block| flow.is_handler_only(block)) {
        let mut from = flow.predecessors(block);
        let is_call = |inst| func.dfg.insts[inst].opcode().is_call();
        follows_pad[block] = flow.is_pad(block)
            || (from.next().is_some_and(|from| flow.is_matching(from))
                && from.next().is_none()
                && !func.layout.block_insts(block).any(is_call));
    }
    let place = |spill: &Spill| match spill.home {
        Home::Slot { offset, .. } => Some((offset, func.dfg.value_type(spill.value))),
        Home::Rebuilt(_) => None,
    };

    let mut loads = FxHashMap::<(u32, Type), usize>::default();
    for (spill, place) in spills
        .iter()
        .filter_map(|spill| Some((spill, place(spill)?)))
    {
        let fetches = spill
            .fetching_uses
            .iter()
            .filter(|&&block| follows_pad[block]);
        *loads.entry(place).or_default() += spill.reloads + fetches.count();
    }
    let mut loads = Vec::from_iter(loads);
    loads.retain(|&(_, count)| count > FEW_LOADS && count * FEW_LOADS >= pads);
    loads.sort_unstable_by_key(|&((offset, ty), count)| (Reverse(count), offset, ty.index()));
    let common = Vec::from_iter(loads.iter().take(MOST_COMMON).map(|&(place, _)| place));

    for spill in spills {
        spill.common = place(spill).and_then(|place| common.iter().position(|&it| it == place));
        if spill.common.is_some() {
            let direct = spill
                .fetching_uses
                .extract_if(.., |block| follows_pad[*block]);
            spill.register_uses.extend(direct);
        }
    }
    common
}
