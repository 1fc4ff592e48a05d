//! From the landing to the pads.
//!
//! The *landing* is the address in the context's jump buffer, where a throw continues. It leads to
//! the *dispatch*, which reads the *call-site number* that the running call stored and switches to
//! that call's *pad*. The pad matches the exception against the call's clauses, and enters a handler
//! or *passes it on* to the next context. A call without handlers has the number *no action*.
//!
//! ```text
//!   | older frames         |
//!   | the catcher's frame: |
//!   |   context: previous -+--> the next context on the chain
//!   |            tag      <+--- written by the throw
//!   |            call site +--> dispatch --+--> pad 0 --+--> handler
//!   |            jump      |       ^       +--> pad 1   '--> pass on
//!   |            buffer ---+--> landing    '--> no action -> pass on
//!   +----------------------+ <- the stack pointer at the landing
//!   | frames that vanish   |
//!   | the thrower          |
//! ```
//!
//! No value is live into the landing. What the dispatch and the pads need is in the context, in the
//! spill slot, or in the two registers that carry the payload.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{Block, InstBuilder, SourceLoc};

use super::spill::CommonReloads;
use crate::ir::Editor;
use crate::model::Protocol;

pub(super) fn write_dispatch(
    editor: &mut Editor<'_>,
    protocol: &mut dyn Protocol,
    pads: &[Block],
    reloads: &CommonReloads,
    pads_are_linked: bool,
    has_no_action: bool,
) {
    let (dispatch, first_new_block) = (protocol.dispatch(), editor.pos.func.dfg.num_blocks());
    editor.pos.func.layout.append_block(dispatch);
    editor.pos.goto_bottom(dispatch);
    editor.pos.set_srcloc(SourceLoc::default());
    let no_action = protocol.receive(editor, pads, pads_are_linked, has_no_action);
    let arguments = reloads.load(editor);

    // The last number that can be there needs no test.
    let mut cases: Vec<(u32, Block)> = (0..).zip(pads.iter().copied()).collect();
    let default = no_action
        .or_else(|| cases.pop().map(|(_, pad)| pad))
        .expect("there is a pad");
    if cases.is_empty() {
        editor.ins().jump(default, &arguments(default));
    } else {
        let number = protocol.numbering(pads.len()).load(editor);
        editor.switch_with(number, cases, default, &arguments);
    }

    let func = &mut editor.pos.func.stencil;
    for block in func
        .dfg
        .blocks
        .iter()
        .skip(first_new_block)
        .chain([dispatch])
    {
        func.layout.set_cold(block);
    }
}
