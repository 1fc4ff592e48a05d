//! From the landing to the pads.
//!
//! The *landing* is the code that the context names, where a throw continues. It leads to
//! the *dispatch*, which reads the *call-site number* that the running call stored and switches to
//! that call's *pad*. The pad matches the exception against the call's clauses, and enters a handler
//! or *passes it on* to the next context. A call without handlers has the number *no action*.
//!
//! ```text
//!   | older frames         |
//!   | the catcher's frame: |
//!   |   context: previous -+--> the next context on the chain
//!   |            tag      <+--- written by the landing
//!   |            call site +--> dispatch --+--> pad 0 --+--> handler
//!   |                      |       ^       +--> pad 1   '--> pass on
//!   |            landing --+--> landing    '--> no action -> pass on
//!   +----------------------+ <- the stack pointer at the landing
//!   | frames that vanish   |
//!   | the thrower          |
//! ```
//!
//! No value is live into the landing. What the dispatch and the pads need is in the context, in the
//! spill slot, or in the two registers that carry the payload.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, InstBuilder, SourceLoc};

use super::spill::CommonReloads;
use crate::ir::{Editor, make_cold_since};
use crate::model::Protocol;

/// No more pads than this share one load of a common place. The register allocator joins the load
/// with all that it flows into, in time that is quadratic in their number. With no limit, the suite's
/// function with 2,000 catches is also 40% larger.
const MOST_SHARING: usize = 128;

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
    write_switch(editor, protocol, pads, reloads, no_action);

    editor.pos.func.layout.set_cold(dispatch);
    make_cold_since(editor.pos.func, first_new_block);
}

/// Branches on the call-site number. No action, where it can land, has the highest.
fn write_switch(
    editor: &mut Editor<'_>,
    protocol: &dyn Protocol,
    pads: &[Block],
    reloads: &CommonReloads,
    no_action: Option<Block>,
) {
    let cases = Vec::from_iter((0..).zip(pads.iter().copied()));
    if let ([(_, only)], None) = (&cases[..], no_action) {
        let arguments = reloads.load(editor);
        editor.ins().jump(*only, &arguments(*only));
        return;
    }
    let number = protocol.numbering(pads.len()).load(editor);
    let start = editor
        .pos
        .current_block()
        .expect("the cursor is in a block");
    let mut work = vec![(start, &cases[..], no_action)];
    while let Some((block, cases, no_action)) = work.pop() {
        editor.pos.goto_bottom(block);
        if cases.len() > MOST_SHARING && !reloads.is_empty() {
            let (low, high) = cases.split_at(cases.len() / 2);
            let (low_block, high_block) = (editor.new_block(), editor.new_block());
            let bound = i64::from(high[0].0);
            let is_low = editor
                .ins()
                .icmp_imm_u(IntCC::UnsignedLessThan, number, bound);
            editor.ins().brif(is_low, low_block, &[], high_block, &[]);
            work.extend([(high_block, high, no_action), (low_block, low, None)]);
            continue;
        }
        // The last number that can be there needs no test.
        let mut cases = cases.to_vec();
        let default = no_action.or_else(|| cases.pop().map(|(_, pad)| pad));
        let arguments = reloads.load(editor);
        editor.switch_with(number, cases, default.expect("there is a pad"), &arguments);
    }
}
