//! Throwing with Cranelift's own exception tables and Wasmtime's unwinder.

use std::sync::atomic::{AtomicPtr, Ordering};

use anyhow::Result;
use cranelift_codegen::Context;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, TrapCode};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Linkage, Module};
use cranelift_sjlj::runtime::abi::symbol;
use wasmtime_unwinder::{Frame, Handler, UnwindHost};

use crate::generate::signature;

const UNWIND: &str = "unwind";

/// The module whose code is running.
static RUNNING: AtomicPtr<JITModule> = AtomicPtr::new(std::ptr::null_mut());

/// A module in which `sjlj_throw` goes to the unwinder. As in Wasmtime, a trampoline on the way
/// tells it where the generated frames start.
pub fn module(mut builder: JITBuilder) -> Result<JITModule> {
    builder.symbol(UNWIND, unwind as *const u8);
    let mut module = JITModule::new(builder);
    let convention = module.isa().default_call_conv();
    let unwind = signature(convention, &[I32, I64, I64, I64, I64], &[]);
    let unwind = module.declare_function(UNWIND, Linkage::Import, &unwind)?;

    let mut context = Context::new();
    context.func.signature = signature(convention, &[I32, I64, I64], &[]);
    let throw = module.declare_function(symbol::THROW, Linkage::Local, &context.func.signature)?;
    let mut scratch = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut context.func, &mut scratch);
    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    let mut arguments = builder.block_params(entry).to_vec();
    let own_frame = builder.ins().get_frame_pointer(I64);
    arguments.push(builder.ins().get_return_address(I64));
    arguments.push(
        builder
            .ins()
            .load(I64, MemFlagsData::trusted(), own_frame, 0),
    );
    let unwind = module.declare_func_in_func(unwind, builder.func);
    builder.ins().call(unwind, &arguments);
    builder.ins().trap(TrapCode::unwrap_user(1));
    builder.seal_all_blocks();
    builder.finalize(module.target_config());
    module.define_function(throw, &mut context)?;
    Ok(module)
}

/// Makes `module` the one whose tables the unwinder reads.
pub fn select(module: &'static JITModule) {
    RUNNING.store(std::ptr::from_ref(module).cast_mut(), Ordering::Release);
}

/// # Safety
///
/// `pc` and `fp` are those of a frame of the selected module, and only such frames, in the `tail`
/// convention, lie between it and a handler for `tag`.
unsafe extern "C" fn unwind(tag: u32, first: usize, second: usize, pc: usize, fp: usize) -> ! {
    // SAFETY: `select` stored a static reference.
    let module = unsafe { &*RUNNING.load(Ordering::Acquire) };
    let handler_in = |frame: &Frame| {
        let (start, table) = module.lookup_wasmtime_exception_data(frame.pc())?;
        let (frame_size, mut handlers) = table.lookup_pc((frame.pc() - start) as u32);
        let handler = handlers.find(|handler| handler.tag.is_none_or(|wanted| wanted == tag))?;
        Some((
            start + handler.handler_offset as usize,
            frame.fp() - frame_size? as usize,
        ))
    };
    // SAFETY: the caller's contract. The walk stops at the handler, so it needs no real bound.
    unsafe {
        let handler = Handler::find(&UnwindHost, handler_in, pc, fp, usize::MAX & !15);
        handler
            .expect("the workloads catch all that they throw")
            .resume_tailcc(first, second)
    }
}
