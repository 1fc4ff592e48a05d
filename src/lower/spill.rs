//! Carrying out the spills: stores, reloads, and block parameters where a reloaded value meets
//! the original. All edits are collected first and made in one pass, so an instruction with
//! thousands of operands is rewritten once.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, BlockArg, Inst, StackSlot, Type, Value, ValueDef};
use smallvec::SmallVec;

use crate::analysis::{Flow, Home, Spill, Spills, StorePoint};
use crate::error::Fault;
use crate::ir::{Arguments, Editor, edges};
use crate::report::Report;

/// Cranelift numbers a block's parameters in 16 bits.
const MOST_BLOCK_PARAMS: usize = u16::MAX as usize;

/// What a use of a spilled value becomes in some block.
#[derive(Clone, Copy)]
enum Replacement {
    Value(Value),
    Fetch(Home),
}

/// The reloads that the dispatch makes on behalf of the pads, which get them as parameters.
pub(super) struct CommonReloads {
    slot: Option<StackSlot>,
    places: Vec<(u32, Type)>,
    /// For each parameter of each pad, the index of its place.
    params: SecondaryMap<Block, SmallVec<[u8; 8]>>,
}

impl CommonReloads {
    pub(super) fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// Loads the places at the cursor. The result gives the arguments for a pad.
    pub(super) fn load(&self, editor: &mut Editor<'_>) -> impl Fn(Block) -> Arguments + use<'_> {
        let load = |&(offset, ty): &(u32, Type)| {
            let slot = self.slot.expect("it has a place");
            BlockArg::Value(editor.load_slot(ty, slot, offset as i32))
        };
        let loaded: Vec<BlockArg> = self.places.iter().map(load).collect();
        move |pad| {
            (self.params[pad]
                .iter()
                .map(|&place| loaded[usize::from(place)]))
            .collect()
        }
    }
}

/// A list for each block, all in one vector.
struct PerBlock<T> {
    /// Each with the index of the same block's item before it.
    items: Vec<(T, Option<u32>)>,
    latest: SecondaryMap<Block, Option<u32>>,
}

impl<T: Copy> PerBlock<T> {
    fn new(blocks: usize) -> Self {
        Self {
            items: Vec::new(),
            latest: SecondaryMap::with_capacity(blocks),
        }
    }

    fn push(&mut self, block: Block, item: T) {
        let earlier = self.latest[block].replace(self.items.len() as u32);
        self.items.push((item, earlier));
    }

    /// The blocks that have items, each with its own from the latest back.
    fn iter(&self) -> impl Iterator<Item = (Block, impl Iterator<Item = T>)> {
        let at = |index: u32| self.items[index as usize];
        self.latest.iter().filter_map(move |(block, &latest)| {
            let items = std::iter::successors(Some(at(latest?)), move |last| last.1.map(at));
            Some((block, items.map(|(item, _)| item)))
        })
    }
}

struct Rewriter<'a, 'e> {
    editor: &'a mut Editor<'e>,
    flow: &'a Flow<'a>,
    slot: Option<StackSlot>,
    replacements: PerBlock<(Value, Replacement)>,
    /// The arguments to add to a block's edges, each with the edges' target.
    new_args: PerBlock<(Block, Value)>,
    /// For the last value found live into a block, what stands for it there once that is known.
    live_in: SecondaryMap<Block, Option<(Value, Option<Value>)>>,
    pad_params: SecondaryMap<Block, SmallVec<[u8; 8]>>,
}

pub(super) fn apply(
    editor: &mut Editor<'_>,
    flow: &Flow<'_>,
    spills: &Spills,
    report: &mut Report<'_>,
) -> Result<CommonReloads, Fault> {
    let slot = (spills.bytes > 0).then(|| editor.new_slot(spills.bytes, 4));
    for (offset, _) in &spills.common {
        report.note("spill", || {
            format!("the dispatch reloads offset {offset} of the spill slot for all pads")
        });
    }
    let blocks = editor.pos.func.dfg.num_blocks();
    let mut rewriter = Rewriter {
        editor,
        flow,
        slot,
        replacements: PerBlock::new(blocks),
        new_args: PerBlock::new(blocks),
        live_in: SecondaryMap::with_capacity(blocks),
        pad_params: SecondaryMap::new(),
    };
    for spill in &spills.values {
        let Spill {
            value, needed_by, ..
        } = *spill;
        if let Home::Slot { offset, store } = spill.home {
            let block = rewriter.store(spill, offset, store);
            report.stats.values_spilled += 1;
            report.note("spill", || {
                let Some(caller) = needed_by.and_then(|pad| flow.predecessors(pad).next()) else {
                    return format!("{value} is spilled in {block}: it lives too long to follow");
                };
                format!(
                    "{value} is spilled in {block}: a handler of the call that ends {caller} leads to a use of it"
                )
            });
        } else {
            report.note("spill", || {
                format!("{value} is a constant, rebuilt after a landing")
            });
        }
        for &block in &spill.fetching_uses {
            (rewriter.replacements).push(block, (value, Replacement::Fetch(spill.home)));
        }
        rewriter.reload_in_pads(spill)?;
    }
    rewriter.replace_uses();
    rewriter.add_arguments();
    Ok(CommonReloads {
        slot,
        places: spills.common.clone(),
        params: rewriter.pad_params,
    })
}

impl Rewriter<'_, '_> {
    fn store(&mut self, spill: &Spill, offset: u32, point: StorePoint) -> Block {
        let editor = &mut *self.editor;
        match (point, editor.pos.func.dfg.value_def(spill.value)) {
            (StorePoint::EndOf(block), _) => editor.goto(editor.terminator(block)),
            (StorePoint::AtDefinition, ValueDef::Result(inst, _)) => {
                editor.pos.use_srcloc(inst);
                editor.pos.goto_after_inst(inst);
            }
            (StorePoint::AtDefinition, _) => editor.goto_top(spill.defined_in),
        }
        editor.store_slot(
            spill.value,
            self.slot.expect("it has an offset"),
            offset as i32,
        );
        editor
            .pos
            .current_block()
            .expect("the cursor is in a block")
    }

    /// Gets the value back, at the cursor.
    fn fetch(&mut self, value: Value, home: Home) -> Value {
        let editor = &mut *self.editor;
        match home {
            Home::Slot { offset, .. } => editor.load_slot(
                editor.pos.func.dfg.value_type(value),
                self.slot.expect("it has an offset"),
                offset as i32,
            ),
            Home::Rebuilt(original) => {
                let copy = editor.pos.func.dfg.clone_inst(original);
                editor.pos.insert_inst(copy);
                editor.pos.func.dfg.first_result(copy)
            }
        }
    }

    /// The blocks after a landing that the value is live into for its register uses, in reverse
    /// postorder. Pads define it anew, so the walk stops there.
    fn live_blocks(&mut self, spill: &Spill) -> Vec<Block> {
        let flow = self.flow;
        let mut blocks = Vec::new();
        let mut work = spill.register_uses.clone();
        while let Some(block) = work.pop() {
            if self.live_in[block].is_some_and(|(value, _)| value == spill.value) {
                continue;
            }
            self.live_in[block] = Some((spill.value, None));
            blocks.push(block);
            if !flow.is_pad(block) {
                work.extend(
                    flow.predecessors(block)
                        .filter(|&from| from != spill.defined_in && flow.is_after_landing(from)),
                );
            }
        }
        blocks.sort_unstable_by_key(|&block| flow.order[block]);
        blocks
    }

    /// What stands for the value at the end of a block; `None` if that is not known yet.
    fn live_out(&self, block: Block, original: Value) -> Option<Value> {
        match self.live_in[block] {
            Some((value, current)) if value == original => current,
            _ => Some(original),
        }
    }

    /// Repairs SSA form in one pass. A block gets a parameter unless all its predecessors are known
    /// to agree; the back end removes the few that turn out to have a single value.
    fn reload_in_pads(&mut self, spill: &Spill) -> Result<(), Fault> {
        let (flow, value) = (self.flow, spill.value);
        let blocks = self.live_blocks(spill);
        if !blocks.iter().any(|&block| flow.is_pad(block)) {
            return Ok(());
        }
        let mut joins = Vec::new();
        for block in blocks {
            let incoming = flow
                .predecessors(block)
                .map(|from| self.live_out(from, value));
            let agreed = incoming
                .take_while(|_| !flow.is_pad(block))
                .reduce(|a, b| a.filter(|_| a == b))
                .flatten();
            let current = if let Some(place) = spill.common.filter(|_| flow.is_pad(block)) {
                // The back end drops the parameter. It gives the proof a name for this one value.
                self.pad_params[block].push(place as u8);
                let dfg = &mut self.editor.pos.func.dfg;
                dfg.append_block_param(block, dfg.value_type(value))
            } else if flow.is_pad(block) {
                self.editor.goto_top(block);
                self.fetch(value, spill.home)
            } else if let Some(agreed) = agreed {
                agreed
            } else {
                let dfg = &mut self.editor.pos.func.dfg;
                if dfg.num_block_params(block) >= MOST_BLOCK_PARAMS {
                    return Err(Fault::new(format!(
                        "{block} would need more than {MOST_BLOCK_PARAMS} parameters"
                    )));
                }
                joins.push(block);
                let param = dfg.append_block_param(block, dfg.value_type(value));
                // A debugger then finds the variable in its new place.
                dfg.add_value_label_alias(param, Default::default(), value);
                param
            };
            self.live_in[block] = Some((value, Some(current)));
        }
        for &block in &spill.register_uses {
            let current = self
                .live_out(block, value)
                .expect("every live block has been visited");
            (self.replacements).push(block, (value, Replacement::Value(current)));
        }
        for (from, join) in joins
            .into_iter()
            .flat_map(|join| flow.predecessors(join).map(move |from| (from, join)))
        {
            let arg = self
                .live_out(from, value)
                .expect("every live block has been visited");
            self.new_args.push(from, (join, arg));
        }
        Ok(())
    }

    fn replace_uses(&mut self) {
        let replacements = std::mem::replace(&mut self.replacements, PerBlock::new(0));
        let values = self.editor.pos.func.dfg.num_values();
        // For each value, the last block that replaces it, and its last fetch with the user of that.
        let mut current =
            SecondaryMap::<Value, Option<(Block, Replacement)>>::with_capacity(values);
        let mut fetched = SecondaryMap::<Value, Option<(Inst, Value)>>::new();
        let mut operands = Vec::new();
        for (block, replacements) in replacements.iter() {
            replacements.for_each(|(value, with)| current[value] = Some((block, with)));
            let mut next = self.editor.pos.func.layout.first_inst(block);
            while let Some(inst) = next {
                next = self.editor.pos.func.layout.next_inst(inst);
                operands.clear();
                let uses = self.editor.pos.func.dfg.inst_values(inst);
                uses.for_each(|operand| operands.push(operand));
                let mut is_changed = false;
                for operand in &mut operands {
                    let original = *operand;
                    *operand = match (current[original], fetched[original]) {
                        (Some((place, _)), _) if place != block => continue,
                        (None, _) => continue,
                        (Some((_, Replacement::Value(value))), _) => value,
                        (_, Some((user, value))) if user == inst => value,
                        (Some((_, Replacement::Fetch(home))), _) => {
                            self.editor.goto(inst);
                            let value = self.fetch(original, home);
                            fetched[original] = Some((inst, value));
                            value
                        }
                    };
                    is_changed = true;
                }
                if is_changed {
                    let dfg = &mut self.editor.pos.func.dfg;
                    dfg.overwrite_inst_values(inst, operands.iter().copied());
                }
            }
        }
    }

    fn add_arguments(&mut self) {
        let mut args = Vec::new();
        for (block, latest_first) in self.new_args.iter() {
            args.clear();
            args.extend(latest_first);
            args.reverse();
            args.sort_by_key(|&(target, _)| target);
            let branch = self.editor.terminator(block);
            edges::update(self.editor.pos.func, branch, |edge, pool| {
                let target = edge.block(pool);
                let from = args.partition_point(|&(other, _)| other < target);
                let own = &args[from..args.partition_point(|&(other, _)| other <= target)];
                if !own.is_empty() {
                    // The optimiser lets removed instructions share lists with live ones.
                    *edge = edge.deep_clone(pool);
                    edge.extend(own.iter().map(|&(_, arg)| arg), pool);
                }
            });
        }
    }
}
