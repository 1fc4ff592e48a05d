//! The ways out of a generator at its suspensions, and back in.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{ArgumentPurpose, Block, BlockArg, Inst, InstBuilder, Value};

use super::frame::{Direction, Layout};
use crate::generator_frame::GeneratorFrame;
use crate::ir::{Editor, zero};

/// The function's new entry block.
pub(super) struct Entry {
    pub(super) frame: Value,
    /// The old parameters that always mean those of the running call: the frame, and each with a special purpose.
    pub(super) current: FxHashMap<Value, Value>,
}

/// The state in which the function waits at a suspension is its position, from 1.
pub(super) fn write(
    editor: &mut Editor<'_>,
    frame_index: usize,
    suspensions: &[Inst],
    layout: &Layout,
) -> Entry {
    let start = editor.pos.func.layout.entry_block().expect("it is valid");
    let params = editor.start_function();
    let (entry, frame) = (
        editor.pos.current_block().expect("it is new"),
        params[frame_index],
    );
    editor.pos.func.layout.remove_block(entry);
    editor.pos.func.layout.insert_block(entry, start);
    let returns = Vec::from_iter(
        editor
            .pos
            .func
            .signature
            .returns
            .iter()
            .map(|it| it.value_type),
    );

    // 1. All suspensions leave through one block.
    let leave = editor.write_block(|editor| {
        let block = editor.pos.current_block().expect("the cursor is in it");
        let dfg = &mut editor.pos.func.dfg;
        let results = Vec::from_iter(returns.iter().map(|&ty| dfg.append_block_param(block, ty)));
        layout.copy_mapped_slots(editor, frame, Direction::ToFrame);
        editor.ins().return_(&results);
    });
    // Backwards, so that splitting a block moves each instruction once.
    let states = (1..=suspensions.len() as u32).rev();
    let cases = Vec::from_iter(
        states
            .zip(suspensions.iter().rev())
            .map(|(state, &call)| (state, cut(editor, call, (frame, state), leave))),
    );

    // 2. A call that finds it suspended nowhere does nothing.
    editor.pos.set_srcloc(Default::default());
    let idle = editor.write_block(|editor| {
        let zeros = Vec::from_iter(returns.iter().map(|&ty| zero(&mut editor.pos, ty)));
        editor.ins().return_(&zeros);
    });
    editor.pos.func.layout.set_cold(idle);

    // 3. Enter.
    let args = Vec::from_iter(params.iter().copied().map(BlockArg::Value));
    editor.pos.goto_bottom(entry);
    let state = editor.load(I32, frame, 0);
    let running = editor.constant(I32, GeneratorFrame::NOT_SUSPENDED);
    editor.store(running, frame, 0);
    let resume = editor.new_block();
    editor.ins().brif(state, resume, &[], start, &args);
    editor.pos.goto_bottom(resume);
    layout.copy_mapped_slots(editor, frame, Direction::ToStack);
    let mut targets = EntitySet::<Block>::new();
    targets.extend(cases.iter().map(|case| case.1));
    editor.switch_with(state, cases, idle, &|block| {
        args.iter()
            .copied()
            .filter(|_| targets.contains(block))
            .collect()
    });

    let func = &*editor.pos.func;
    let pairs = func.dfg.block_params(start).iter().copied().zip(params);
    let current = pairs
        .zip(&func.signature.params)
        .filter_map(|(pair, param)| {
            (pair.1 == frame || param.purpose != ArgumentPurpose::Normal).then_some(pair)
        });
    Entry {
        frame,
        current: current.collect(),
    }
}

/// Ends a block at a suspension, and returns the rest of it, which takes the function's parameters.
fn cut(editor: &mut Editor<'_>, call: Inst, (frame, state): (Value, u32), leave: Block) -> Block {
    let func = &mut *editor.pos.func;
    let (rest, resumed) = (func.dfg.make_block(), func.dfg.inst_results(call).to_vec());
    let block = func.layout.inst_block(call).expect("it is in the layout");
    let next = func.layout.next_inst(call).expect("it is no terminator");
    func.layout.split_block(rest, next);
    if func.layout.is_cold(block) {
        func.layout.set_cold(rest);
    }
    func.dfg.clear_results(call);
    for value in resumed {
        func.dfg.attach_block_param(rest, value);
    }
    let results = Vec::from_iter(
        func.dfg.inst_args(call)[1..]
            .iter()
            .copied()
            .map(BlockArg::Value),
    );

    editor.goto(call);
    let state = editor.constant(I32, state);
    editor.store(state, frame, 0);
    editor.ins().jump(leave, &results);
    editor.pos.func.layout.remove_inst(call);
    rest
}
