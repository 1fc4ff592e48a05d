//! What a generator keeps in its frame.
//!
//! | Kept | How |
//! |---|---|
//! | a value whose definition no longer dominates a use | stored where it is defined, and loaded for that use |
//! | a stack slot | moved there, so that its address stays the same |
//! | a *mapped* slot, which some stack map names | copied out and in, since a collector looks for it on the stack |

use std::collections::BTreeMap;

use cranelift_codegen::FxHashMap;
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{
    ArgumentPurpose, Function, Inst, InstBuilder, InstructionData, MemFlagsData, Opcode, StackSlot,
    Type, Value, ValueDef,
};

use crate::error::Fault;
use crate::inspect::{edges_of, insts};
use crate::ir::Editor;

/// Vectors get no more alignment than a word.
const WORD: u32 = 8;
const UNALIGNED: MemFlagsData = MemFlagsData::new().with_notrap();

#[derive(Clone, Copy)]
pub(super) enum Direction {
    ToFrame,
    ToStack,
}

pub(super) struct Layout {
    pub(super) size: u32,
    pub(super) alignment: u32,
    moved: FxHashMap<StackSlot, i32>,
    mapped: BTreeMap<StackSlot, i32>,
}

impl Layout {
    /// With the state, and the first `count` stack slots.
    pub(super) fn of_slots(func: &Function, count: usize) -> Result<Self, Fault> {
        let mut layout = Self {
            size: size_of::<u32>() as u32,
            alignment: WORD,
            moved: FxHashMap::default(),
            mapped: BTreeMap::new(),
        };
        let entries = insts(func).filter_map(|inst| func.dfg.user_stack_map_entries(inst));
        let mut mapped = EntitySet::<StackSlot>::new();
        mapped.extend(entries.flatten().map(|entry| entry.slot));
        for (slot, data) in func.sized_stack_slots.iter().take(count) {
            if data.size > 0 {
                // Cranelift gives every slot a word's alignment, and front ends count on that.
                let offset = layout.reserve(data.size, WORD.max(1 << data.align_shift.min(30)))?;
                match mapped.contains(slot) {
                    true => layout.mapped.insert(slot, offset),
                    false => layout.moved.insert(slot, offset),
                };
            }
        }
        Ok(layout)
    }

    fn reserve(&mut self, size: u32, alignment: u32) -> Result<i32, Fault> {
        let offset = self.size.next_multiple_of(alignment);
        let end = offset
            .checked_add(size)
            .filter(|&end| i32::try_from(end).is_ok());
        self.size = end.ok_or_else(|| Fault::new("its frame would take over 2 GiB"))?;
        self.alignment = self.alignment.max(alignment);
        Ok(offset.cast_signed())
    }

    pub(super) fn references_at(&self, func: &Function, suspension: Inst) -> Vec<u32> {
        let entries = func
            .dfg
            .user_stack_map_entries(suspension)
            .into_iter()
            .flatten();
        let offsets =
            entries.filter_map(|it| Some(self.mapped.get(&it.slot)?.cast_unsigned() + it.offset));
        offsets.collect()
    }

    pub(super) fn copy_mapped_slots(&self, editor: &mut Editor<'_>, frame: Value, to: Direction) {
        for (&slot, &offset) in &self.mapped {
            let (size, mut done) = (editor.pos.func.sized_stack_slots[slot].size as i32, 0);
            while done < size {
                let bytes = 1 << (size - done).min(WORD as i32).ilog2();
                let ty = Type::int_with_byte_size(bytes).expect("it is a word or less");
                let (stack, frame) = ((editor.slot_address(slot, done), 0), (frame, offset + done));
                let (from, to) = match to {
                    Direction::ToFrame => (stack, frame),
                    Direction::ToStack => (frame, stack),
                };
                let piece = editor.load(ty, from.0, from.1);
                editor.store(piece, to.0, to.1);
                done += i32::from(bytes);
            }
        }
    }

    /// Replaces the uses of `current`'s keys too. Returns how many values are in the frame.
    pub(super) fn save_values(
        &mut self,
        editor: &mut Editor<'_>,
        current: &FxHashMap<Value, Value>,
        frame: Value,
    ) -> Result<usize, Fault> {
        let func = &*editor.pos.func;
        let domtree = DominatorTree::with_function(func, &ControlFlowGraph::with_function(func));
        let (mut places, transient) = (
            BTreeMap::new(),
            self.transient_addresses(func, &domtree, current),
        );
        for &block in domtree.cfg_rpo() {
            let mut fetched = FxHashMap::default();
            for inst in Vec::from_iter(editor.pos.func.layout.block_insts(block)) {
                for value in Vec::from_iter(editor.pos.func.dfg.inst_values(inst)) {
                    let func = &*editor.pos.func;
                    let defined_in = match func.dfg.value_def(value) {
                        ValueDef::Param(block, _) => Some(block),
                        result => func.layout.inst_block(result.unwrap_inst()),
                    };
                    if !(current.contains_key(&value)
                        || fetched.contains_key(&value)
                        || defined_in.is_some_and(|it| domtree.block_dominates(it, block)))
                    {
                        editor.goto(inst);
                        fetched.insert(value, self.fetch(editor, value, frame, &mut places)?);
                    }
                }
                editor.pos.func.dfg.map_inst_values(inst, |value| {
                    *current
                        .get(&value)
                        .or(fetched.get(&value))
                        .unwrap_or(&value)
                });
            }
        }
        if let Some(value) = places.keys().find(|&&value| transient.contains(value)) {
            return Err(Fault::new(format!(
                "{value} is used after a suspension, but points into an `sret` buffer or a stack slot that is in a \
                 stack map; compute it again there"
            )));
        }
        for (&value, &offset) in &places {
            match editor.pos.func.dfg.value_def(value) {
                ValueDef::Param(block, _) => editor.goto_top(block),
                result => editor.pos.goto_after_inst(result.unwrap_inst()),
            }
            editor.ins().store(UNALIGNED, value, frame, offset);
        }
        Ok(places.len())
    }

    /// What is computed from an address that holds only for one call.
    fn transient_addresses(
        &self,
        func: &Function,
        domtree: &DominatorTree,
        current: &FxHashMap<Value, Value>,
    ) -> EntitySet<Value> {
        let (dfg, mut found) = (&func.dfg, EntitySet::new());
        let sret = func.special_param(ArgumentPurpose::StructReturn);
        found.extend(
            current
                .iter()
                .filter(|it| Some(*it.1) == sret)
                .map(|it| *it.0),
        );
        for inst in domtree
            .cfg_rpo()
            .flat_map(|&block| func.layout.block_insts(block))
        {
            let is_derived = match dfg.insts[inst] {
                InstructionData::StackAddr { stack_slot, .. } => {
                    self.mapped.contains_key(&stack_slot)
                }
                data => {
                    matches!(data.opcode(), Opcode::Iadd | Opcode::Isub | Opcode::Select)
                        && dfg.inst_args(inst).iter().any(|&arg| found.contains(arg))
                }
            };
            found.extend(
                dfg.inst_results(inst)
                    .iter()
                    .copied()
                    .filter(|_| is_derived),
            );
            for edge in edges_of(func, inst) {
                let params = dfg.block_params(edge.block(&dfg.value_lists));
                for (arg, &param) in edge.args(&dfg.value_lists).zip(params) {
                    if arg.as_value().is_some_and(|arg| found.contains(arg)) {
                        found.insert(param);
                    }
                }
            }
        }
        found
    }

    fn fetch(
        &mut self,
        editor: &mut Editor<'_>,
        value: Value,
        frame: Value,
        places: &mut BTreeMap<Value, i32>,
    ) -> Result<Value, Fault> {
        let dfg = &mut editor.pos.func.dfg;
        // A constant is made again. So is the address of a thread-local, since the next call may be on another thread.
        if let Some(inst) = dfg.value_def(value).inst()
            && let opcode = dfg.insts[inst].opcode()
            && dfg.inst_args(inst).is_empty()
            && !(opcode.is_call() || opcode.can_load() || opcode.other_side_effects())
        {
            let copy = dfg.clone_inst(inst);
            editor.pos.insert_inst(copy);
            return Ok(editor.pos.func.dfg.first_result(copy));
        }
        let ty = dfg.value_type(value);
        let offset = match places.get(&value) {
            Some(&offset) => offset,
            None => self.reserve(ty.bytes(), ty.bytes().min(WORD))?,
        };
        places.insert(value, offset);
        Ok(editor.ins().load(ty, UNALIGNED, frame, offset))
    }

    pub(super) fn move_slots(&self, editor: &mut Editor<'_>, frame: Value) {
        for inst in Vec::from_iter(insts(editor.pos.func)) {
            if let InstructionData::StackAddr {
                stack_slot, offset, ..
            } = editor.pos.func.dfg.insts[inst]
                && let Some(&start) = self.moved.get(&stack_slot)
            {
                editor.goto(inst);
                let pointer = editor.pointer;
                let distance = editor
                    .ins()
                    .iconst(pointer, i64::from(start) + i64::from(offset));
                editor.pos.func.replace(inst).iadd(frame, distance);
            }
        }
        for &slot in self.moved.keys() {
            editor.pos.func.sized_stack_slots[slot].size = 0;
        }
    }
}
