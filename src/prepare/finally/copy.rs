//! Copying bodies that have been closed.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::ir::{Block, Function, Inst, Value, ValueLabelAssignments};

use super::selectors::Split;
use crate::ir::{Editor, copy_inst, edges};
use crate::report::Report;

/// What stands for the original in one copy.
#[derive(Default)]
struct Replica {
    blocks: FxHashMap<Block, Block>,
    insts: FxHashMap<Inst, Inst>,
    values: FxHashMap<Value, Value>,
}

pub(super) fn apply(editor: &mut Editor<'_>, splits: &[Split], report: &mut Report<'_>) {
    // A branch into one body may be in another. Its copies must find it pointing the right way, so
    // every branch is redirected before any is copied.
    let mut copies = Vec::new();
    for split in splits {
        for way in &split.copied {
            let copy = Replica::with_blocks(editor, &split.body);
            for &branch in &way.branches {
                edges::update(editor.pos.func, branch, |edge, pool| {
                    edge.set_block(copy.blocks[&split.header], pool);
                });
            }
            report.note("prepare", || {
                let user = if way.is_cold {
                    "an exception"
                } else {
                    "an exit"
                };
                format!("{user} has its own copy of the finally at {}", split.header)
            });
            copies.push((split, way.constant, copy));
        }
    }
    for (split, constant, mut copy) in copies {
        copy.fill(editor, &split.body);
        for test in &split.tests {
            test.decide(editor.pos.func, copy.insts[&test.branch], constant);
        }
    }
    for split in splits {
        for test in &split.tests {
            test.decide(editor.pos.func, test.branch, split.kept.constant);
        }
    }
}

impl Replica {
    fn with_blocks(editor: &mut Editor<'_>, body: &[Block]) -> Self {
        let mut copy = Self::default();
        for &block in body {
            let new = editor.new_block();
            let func = &mut *editor.pos.func;
            if func.layout.is_cold(block) {
                func.layout.set_cold(new);
            }
            for param in func.dfg.block_params(block).to_vec() {
                let ty = func.dfg.value_type(param);
                copy.values
                    .insert(param, func.dfg.append_block_param(new, ty));
            }
            copy.blocks.insert(block, new);
        }
        copy
    }

    /// The body's order puts each definition before its uses.
    fn fill(&mut self, editor: &mut Editor<'_>, body: &[Block]) {
        for &block in body {
            for inst in Vec::from_iter(editor.pos.func.layout.block_insts(block)) {
                let new = self.copy_inst(editor.pos.func, inst);
                editor.pos.func.layout.append_inst(new, self.blocks[&block]);
                editor.copy_safepoint(inst, new);
            }
        }
        self.copy_value_labels(editor.pos.func);
    }

    fn copy_inst(&mut self, func: &mut Function, inst: Inst) -> Inst {
        let new = copy_inst(func, inst, &mut self.values);
        edges::update(func, new, |edge, pool| {
            if let Some(&block) = self.blocks.get(&edge.block(pool)) {
                edge.set_block(block, pool);
            }
        });
        self.insts.insert(inst, new);
        new
    }

    fn copy_value_labels(&self, func: &mut Function) {
        let Some(labels) = &mut func.dfg.values_labels else {
            return;
        };
        for (old, &new) in &self.values {
            if let Some(mut label) = labels.get(old).cloned() {
                if let ValueLabelAssignments::Alias { value, .. } = &mut label {
                    *value = self.value(*value);
                }
                labels.insert(new, label);
            }
        }
    }

    fn value(&self, original: Value) -> Value {
        self.values.get(&original).copied().unwrap_or(original)
    }
}
