//! Giving Cranelift a way to the dispatch block, which no instruction on the normal path has to pay for.
//!
//! ```text
//! anchor     an edge that is never taken, so that Cranelift keeps what follows
//! saving     try_call of a `tail` callee, if the function resumes: the prologue then saves every register
//! entrance   exn0, exn1 = call %sjlj_landing();  jump dispatch(exn0, exn1)
//! ```
//!
//! Neither call ever runs. The function's landing goes to the return address of the second, with the payload in the
//! registers of its results. That is sound because no value is live there.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{
    Block, BlockArg, ExceptionTableItem, ExceptionTag, Function, Inst, InstBuilder,
    InstructionData, SourceLoc,
};
use cranelift_codegen::isa::CallConv;
use cranelift_codegen::loop_analysis::LoopAnalysis;

use crate::abi::names::local;
use crate::analysis::Flow;
use crate::inspect::call_signature;
use crate::ir::{Editor, make_try_call};
use crate::target::clobbering_signature;

/// Returns the first block of the way, and the call whose return address the landing goes to.
pub(crate) fn write_entrance(
    editor: &mut Editor<'_>,
    dispatch: Block,
    resumes: bool,
) -> (Block, Inst) {
    editor.pos.set_srcloc(SourceLoc::default());
    let mut marker = None;
    let entrance = editor.write_cold_block(|editor| {
        let (plan, word) = (editor.plan, editor.pointer);
        // A module drops the relocation. Anybody else has to find the symbol, whose name says what else to do.
        let callee = editor.import(local::LANDING, plan.has_module, || {
            plan.target.c_signature(&[], &[word; 2])
        });
        let call = *marker.insert(editor.ins().call(callee, &[]));
        let payload = editor.pos.func.dfg.inst_results(call).iter();
        let payload = Vec::from_iter(payload.copied().map(BlockArg::Value));
        editor.ins().jump(dispatch, &payload);
    });
    let first = match resumes {
        true => editor.write_never_run_call(clobbering_signature(), entrance),
        false => entrance,
    };
    (first, marker.expect("the block is written"))
}

/// Where the edge that is never taken starts.
#[derive(Clone, Copy)]
pub(crate) enum Anchor {
    /// At this call, as a `try_call`, which takes no instruction.
    Call(Inst),
    /// At the top of this block, as a test of the frame pointer.
    Test(Block),
}

impl Anchor {
    /// Ask while the protected calls are still terminators.
    pub(crate) fn choose(func: &Function, flow: &Flow<'_>, loops: &LoopAnalysis) -> Self {
        let normal = || flow.blocks().filter(|&block| !flow.is_handler_only(block));
        let is_protected = |block| flow.cfg.succ_iter(block).any(|next| flow.is_pad(next));
        let calls = normal().filter(|&block| is_protected(block));
        let mut calls = calls.filter_map(|block| func.layout.last_inst(block));
        if let Some(call) = calls.find(|&call| is_free_under_a_try(func, call)) {
            return Self::Call(call);
        }
        let cost = |&block: &Block| {
            let is_hot = !func.layout.is_cold(block);
            let depth = loops.loop_level(block).level();
            (is_hot, depth, !is_protected(block))
        };
        Self::Test(normal().min_by_key(cost).unwrap_or(flow.entry))
    }

    /// Comes after the proof, which therefore sees a plain call. The structural check sees the edge.
    pub(crate) fn attach(self, editor: &mut Editor<'_>, target: Block) {
        match self {
            Self::Call(call) => put_under_a_try(editor.pos.func, call, target),
            Self::Test(block) => {
                editor.goto_top(block);
                let first = editor.pos.current_inst().expect("the cursor is at it");
                let (onward, pointer) = (editor.split_before(first), editor.pointer);
                let nonzero = editor.ins().get_frame_pointer(pointer);
                editor.ins().brif(nonzero, onward, &[], target, &[]);
            }
        }
    }
}

/// Under a `try_call`, Cranelift refuses some conventions and has others clobber every register. It also drops
/// the call's stack map and debug tags.
fn is_free_under_a_try(func: &Function, call: Inst) -> bool {
    let convention = call_signature(func, call).map(|callee| func.dfg.signatures[callee].call_conv);
    matches!(convention, Some(CallConv::SystemV | CallConv::AppleAarch64))
        && func.dfg.user_stack_map_entries(call).is_none()
        && !func.debug_tags.has(call)
}

/// Undoes `drop_handlers`, with `target` for the handler. Its tag tells this call from the one that never runs.
fn put_under_a_try(func: &mut Function, call: Inst, target: Block) {
    let jump = func.layout.next_inst(call).expect("a jump follows it");
    let dfg = &mut func.stencil.dfg;
    let InstructionData::Jump { destination, .. } = dfg.insts[jump] else {
        unreachable!("nothing is put between a protected call and its jump")
    };
    let results = dfg.inst_results(call);
    let args = Vec::from_iter(destination.args(&dfg.value_lists).map(|arg| {
        let result = results.iter().position(|&result| arg == result.into());
        result.map_or(arg, |index| BlockArg::TryCallRet(index as u32))
    }));
    let normal = dfg.block_call(destination.block(&dfg.value_lists), &args);
    let handler = ExceptionTableItem::Tag(ExceptionTag::from_u32(0), dfg.block_call(target, &[]));
    make_try_call(dfg, call, normal, handler);
    func.layout.remove_inst(jump);
}
