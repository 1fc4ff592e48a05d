//! Copying bodies that have been closed.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::ir::{
    Block, Function, Inst, InstructionData, Opcode, Value, ValueLabelAssignments,
};

use super::body::Body;
use crate::inspect::edges_of;
use crate::ir::{Editor, copy_inst, edges};
use crate::report::Report;

/// What stands for the original in one copy.
#[derive(Default)]
struct Replica {
    blocks: FxHashMap<Block, Block>,
    insts: FxHashMap<Inst, Inst>,
    values: FxHashMap<Value, Value>,
}

pub(super) fn apply(editor: &mut Editor<'_>, bodies: &[Body], report: &mut Report<'_>) {
    // An entrance to one body may be in another. The copy of that must find it pointing the right way, so
    // every entrance is redirected before any is copied.
    let mut copies = Vec::new();
    for body in bodies {
        let (header, copy) = (body.blocks[0], Replica::with_blocks(editor, &body.blocks));
        for &entrance in &body.entrances {
            edges::update(editor.pos.func, entrance, |edge, pool| {
                edge.set_block(copy.blocks[&header], pool);
            });
        }
        report.note("prepare", || {
            format!("an exception has its own copy of the finally at {header}")
        });
        copies.push(copy);
    }
    for (body, mut copy) in bodies.iter().zip(copies) {
        copy.fill(editor, &body.blocks);
        for test in &body.tests {
            decide(editor.pos.func, copy.insts[test], true);
            decide(editor.pos.func, *test, false);
        }
    }
}

/// Turns a `brif` into the jump that it makes for this `condition`.
fn decide(func: &mut Function, test: Inst, condition: bool) {
    func.dfg.insts[test] = InstructionData::Jump {
        opcode: Opcode::Jump,
        destination: edges_of(func, test)[usize::from(!condition)],
    };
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
