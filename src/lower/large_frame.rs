//! Asking for room before a large frame is made.
//!
//! A poll runs in its function's frame, and the prologue has written at the bottom of that by then. The
//! headroom allows for a small frame. A larger one could step over the guard page, so its function goes
//! behind a wrapper that asks first. Only the back end knows the size, so this comes after it.

use cranelift_codegen::Context;
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{AbiParam, ArgumentPurpose, BlockArg, Function, InstBuilder};
use cranelift_codegen::isa::CallConv;
use cranelift_sjlj_runtime::abi::limit::LARGEST_UNCOUNTED_FRAME;

use crate::abi::names::local;
use crate::error::Fault;
use crate::inspect::exits;
use crate::ir::{Additions, Editor, empty_wrapper};
use crate::plan::Environment;

/// `ctx` has the compiled function.
pub(crate) fn count_frame(
    ctx: &Context,
    env: Environment<'_>,
    additions: &mut Additions,
) -> Result<(), Fault> {
    let code = &ctx
        .compiled_code()
        .expect("it has just been compiled")
        .buffer;
    let frame = code.frame_layout().map_or(0, |it| it.frame_to_fp_offset);
    if !additions.polls || frame <= LARGEST_UNCOUNTED_FRAME {
        return Ok(());
    }
    let moves_stack_maps = additions.wrapper.is_none() && !code.user_stack_maps().is_empty();
    if moves_stack_maps && !env.plan.stack_maps_use_body {
        return Err(Fault::new(format!(
            "it polls and has a frame of {frame} bytes, so it needs a wrapper, and its stack maps \
             will count from `SjljModule::body_of`; use that, and say so with \
             `Config::stack_maps_use_body`"
        )));
    }
    let wrapper = (additions.wrapper).get_or_insert_with(|| forwarding_to(&ctx.func, env));
    let old_entry = wrapper.layout.entry_block().expect("it has been written");

    let mut own = Additions::default();
    let mut editor = Editor::new(wrapper, env, &mut own);
    let params = Vec::from_iter(editor.start_function().into_iter().map(BlockArg::Value));
    let (entry, layout) = (
        editor.pos.current_block().expect("the cursor is in it"),
        &mut editor.pos.func.layout,
    );
    layout.remove_block(entry);
    layout.insert_block(entry, old_entry);
    editor.check_room(frame);
    editor.ins().jump(old_entry, &params);
    Ok(())
}

fn forwarding_to(body: &Function, env: Environment<'_>) -> Function {
    let (mut wrapper, mut own) = (empty_wrapper(body), Additions::default());
    let mut editor = Editor::new(&mut wrapper, env, &mut own);
    let args = editor.start_function();
    let callee = editor.import(local::BODY, env.plan.calls_are_near, || {
        body.signature.clone()
    });
    let is_struct = |param: &AbiParam| matches!(param.purpose, ArgumentPurpose::StructArgument(_));
    // The body's own tail calls must leave no frame behind.
    let has_tail_calls =
        (exits(body).into_iter()).any(|exit| body.dfg.insts[exit].opcode().is_call());
    if (has_tail_calls || body.signature.call_conv == CallConv::Tail)
        && !body.signature.params.iter().any(is_struct)
    {
        editor.ins().return_call(callee, &args);
    } else {
        let call = editor.ins().call(callee, &args);
        let results = editor.pos.func.dfg.inst_results(call).to_vec();
        editor.ins().return_(&results);
    }
    wrapper
}
