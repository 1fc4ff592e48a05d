//! Walking a value's live range, to find its pads, its store and the kind of each use.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Opcode, Value, ValueDef};
use cranelift_codegen::loop_analysis::LoopAnalysis;

use super::homes::{Home, Spill, StorePoint};
use crate::analysis::flow::{Flow, Predecessors};

/// A value stays in a register if that takes no more pad reloads than this, or than it has uses. With 0,
/// the suite's function with 2,000 catches is 49% larger. With no limit, its joins take 23% longer to compile.
const FEW_RELOADS: usize = 4;
/// Reloading more values than a machine has registers would only move them to other slots. The suite does
/// not reach this; it keeps a join's parameters within Cranelift's limit.
const MOST_PRESSURE: u8 = 32;
/// Edges to walk to the first pad, and again after it: this many, and [`BUDGET_PER_USE`] for each use. With none, the suite's
/// functions with many catches are 61 to 78% larger. With no limit, the walks are quadratic, and 2,000 values
/// that are live into many handlers take 47% more code.
const BUDGET: usize = 1024;
const BUDGET_PER_USE: usize = 32;
/// All values together get no more [`BUDGET`] than this. Without it, the walks are 40% of the time to compile
/// a function that owns 10,000 values.
const TOTAL_BUDGET: usize = 512 * BUDGET;

pub(super) fn defining_block(func: &Function, value: Value) -> Option<Block> {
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
pub(super) fn uses_in(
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

pub(super) struct Planner<'a> {
    func: &'a Function,
    flow: &'a Flow<'a>,
    loops: &'a LoopAnalysis,
    /// Each value's, before its uses are counted.
    budget: usize,
    /// The last value found live into each block.
    visited: SecondaryMap<Block, Option<Value>>,
    /// For each pad, how many of its values are kept in registers: integers, and others.
    pressure: SecondaryMap<Block, [u8; 2]>,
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

impl<'a> Planner<'a> {
    /// `candidates` is how many values are used after a landing.
    pub(super) fn new(
        func: &'a Function,
        flow: &'a Flow<'a>,
        loops: &'a LoopAnalysis,
        preserved_registers: [u8; 2],
        candidates: usize,
    ) -> Self {
        let normal_uses = if candidates > usize::from(preserved_registers[0]) {
            uses_in(func, flow, |block| !flow.is_after_landing(block))
        } else {
            Vec::new()
        };
        Self {
            func,
            flow,
            loops,
            budget: BUDGET.min(TOTAL_BUDGET / candidates.max(1)),
            visited: SecondaryMap::new(),
            pressure: SecondaryMap::new(),
            normal_uses,
            crossing: SecondaryMap::new(),
            preserved_registers,
            path: Vec::new(),
            postponed: Vec::new(),
        }
    }

    /// The spill of `value`, if it needs one, and the last position where its slot is in use.
    pub(super) fn plan(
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
            self.budget + BUDGET_PER_USE * uses.len()
        };
        let Range { pads, mut last } =
            self.walk(value, defined_in, uses.clone(), Vec::new(), budget);
        let needed_by = pads.first().copied();
        if needed_by.is_none() && last.is_some() {
            return None;
        }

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
        if rebuilt.is_none() && register_uses.is_empty() {
            let stored_in = match store {
                StorePoint::EndOf(block) => block,
                StorePoint::AtDefinition => defined_in,
            };
            let without_register =
                self.uses_without_register(value, stored_in, &pads, last.is_none());
            last = last.and_then(|last| {
                let uses = without_register.iter().copied();
                Some(last.max(self.walk(value, defined_in, uses, pads, budget).last?))
            });
            fetching_uses.extend(without_register);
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
        let pressure = pads.iter().map(|&pad| self.pressure[pad][class]).max()?;

        // With no register left to cross the call in, it would be stored a second time: 3 to 7% of
        // the instructions in the suite's loop.
        let has_no_register = pressure >= self.preserved_registers[class];
        let call_level = self.loops.loop_level(flow.dominator(pads[0]));
        let (fetching, mut in_register): (Vec<_>, Vec<_>) = uses.partition(|&block| {
            let is_cheap = has_no_register && self.loops.loop_level(block) <= call_level;
            (is_cheap || flow.is_handler_only(block))
                && block != stored_in
                && flow.domtree.block_dominates(stored_in, block)
        });
        if !in_register.is_empty() {
            if pads.len() > most_reloads || pressure == MOST_PRESSURE {
                return None;
            }
            pads.iter().for_each(|&pad| self.pressure[pad][class] += 1);
        }
        // The store is a use too, and an irreducible loop can put it after a landing.
        if stored_in != defined_in && flow.is_after_landing(stored_in) {
            in_register.push(stored_in);
        }
        Some((StorePoint::EndOf(stored_in), fetching, in_register))
    }

    /// The uses of an integer that no landing reaches, and that follow a call for which it gets no
    /// register. If they did not fetch it, the suite's function with many locals would be 22% larger, and
    /// the register allocator would be quadratic in one with a branch after each.
    fn uses_without_register(
        &mut self,
        value: Value,
        stored_in: Block,
        pads: &[Block],
        is_over_budget: bool,
    ) -> Vec<Block> {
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
            self.crossing[pad] + self.pressure[pad][0] >= self.preserved_registers[0]
        };
        let full = crossed.clone().find(is_full).map(call_of);
        let Some(call) = full.or(is_over_budget.then_some(stored_in)) else {
            crossed.for_each(|pad| self.crossing[pad] += 1);
            return Vec::new();
        };
        let follows_call = |&block: &Block| {
            flow.order[block] > flow.order[call]
                && self.loops.loop_level(block) <= self.loops.loop_level(call)
                && block != stored_in
                && flow.domtree.block_dominates(stored_in, block)
        };
        uses.filter(follows_call).collect()
    }

    /// Walks backwards from the uses to the definition. It goes depth first, one edge at a time, so
    /// that a join of many handlers leads to a pad at once. `pads` are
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
        let mut search = self.budget + BUDGET_PER_USE * uses.clone().count();
        let mut roots = uses;
        self.path.clear();
        self.postponed.clear();
        loop {
            let block = if let Some(edges) = self.path.last_mut() {
                let Some(from) = edges.next() else {
                    self.path.pop();
                    continue;
                };
                let left = if pads.is_empty() {
                    &mut search
                } else {
                    &mut budget
                };
                let Some(rest) = left.checked_sub(1) else {
                    return Range { pads, last: None };
                };
                *left = rest;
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
