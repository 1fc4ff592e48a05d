//! Conditions, loops and early returns, for writing functions in IR.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{BlockArg, InstBuilder, Value};

use crate::ir::Editor;

/// Runs `body` if `condition` is not zero.
pub(super) fn when(editor: &mut Editor<'_>, condition: Value, body: impl FnOnce(&mut Editor<'_>)) {
    let after = editor.new_block();
    let taken = editor.write_block(|editor| {
        body(editor);
        editor.ins().jump(after, &[]);
    });
    editor.ins().brif(condition, taken, &[], after, &[]);
    editor.pos.goto_bottom(after);
}

/// Runs `body` on the variables while `condition` is not zero, and returns their last values.
pub(super) fn repeat<const N: usize>(
    editor: &mut Editor<'_>,
    initial: [Value; N],
    condition: impl FnOnce(&mut Editor<'_>, [Value; N]) -> Value,
    body: impl FnOnce(&mut Editor<'_>, [Value; N]) -> [Value; N],
) -> [Value; N] {
    let [head, inside, after] = [(); 3].map(|()| editor.new_block());
    let dfg = &mut editor.pos.func.dfg;
    let variables = initial.map(|value| dfg.append_block_param(head, dfg.value_type(value)));
    editor.ins().jump(head, &initial.map(BlockArg::Value));

    editor.pos.goto_bottom(head);
    let goes_on = condition(editor, variables);
    editor.ins().brif(goes_on, inside, &[], after, &[]);

    editor.pos.goto_bottom(inside);
    let next = body(editor, variables);
    editor.ins().jump(head, &next.map(BlockArg::Value));
    editor.pos.goto_bottom(after);
    variables
}

/// Runs `body` on each node of a linked list, whose links are at offset `next`.
pub(super) fn for_each_in_list(
    editor: &mut Editor<'_>,
    first: Value,
    next: i32,
    body: impl FnOnce(&mut Editor<'_>, Value),
) {
    let step = |editor: &mut Editor<'_>, [node]: [Value; 1]| {
        body(editor, node);
        [editor.load(editor.pointer, node, next)]
    };
    repeat(editor, [first], |_, [node]| node, step);
}

/// If `condition` is not zero, returns what `result` makes.
pub(super) fn return_if(
    editor: &mut Editor<'_>,
    condition: Value,
    result: impl FnOnce(&mut Editor<'_>) -> Option<Value>,
) {
    when(editor, condition, |editor| {
        let result = result(editor);
        editor.ins().return_(result.as_slice());
        let unreachable = editor.new_block();
        editor.pos.goto_bottom(unreachable);
    });
}
