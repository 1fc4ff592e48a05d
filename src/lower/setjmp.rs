//! Saying in the context where a throw lands, and giving Cranelift an edge to the dispatch block.
//!
//! **Inline**, the resume address is that of a handler of a `try_call` that never runs. If the
//! function resumes, that call's callee clobbers every register, so the prologue saves the
//! callee-saved ones and the jump has none to restore. If not, nothing saves them. Cranelift vouches
//! for the address only during the call; it holds afterwards because no value is live into the handler.
//! Where the function gets a [landing of its own](crate::target::append_landing), that address is all that it stores.
//!
//! **By stub**, a piece of assembly saves those registers in the context and returns a second time
//! when a jump lands. That is slower, but only the paths that link pay for it.

use cranelift_codegen::ir::{AbiParam, Block, BlockArg, Inst, InstBuilder, Signature, Value};
use cranelift_codegen::isa::CallConv;
use cranelift_sjlj_runtime::abi::{DirectContext, JumpBuffer};

use super::form::Form;
use crate::abi::layout::offset;
use crate::cranelift::lowest_slot;
use crate::ir::Editor;
use crate::target::{Stub, save_area};
use crate::unwind::Entrance;

pub(super) enum Setjmp {
    Inline {
        callee: Signature,
        /// The block with the `try_call`, once there is one.
        never_run: Option<Block>,
    },
    Stub {
        stub: Stub,
        save_area: i32,
        landing: Option<Block>,
        /// The latest call of the stub.
        call: Option<Inst>,
        raises_stack_pointer: bool,
    },
}

impl Setjmp {
    pub(super) fn new(editor: &mut Editor<'_>, form: Form) -> Self {
        let arch = editor.plan.target.jumping_arch();
        match form {
            Form::Inline { callee } => {
                if editor.plan.patches.has_own_landings {
                    editor.frame().drop_jump_buffer(editor.pos.func);
                }
                Self::Inline {
                    callee,
                    never_run: None,
                }
            }
            Form::Stub {
                stub,
                raises_stack_pointer,
            } => Self::Stub {
                stub,
                save_area: editor.reserve(arch.save_area_words(stub)),
                landing: None,
                call: None,
                raises_stack_pointer,
            },
        }
    }

    /// Ask once one is written.
    pub(super) fn entrance(&self) -> Entrance {
        match *self {
            Self::Inline { .. } => Entrance::Handler,
            Self::Stub {
                call, save_area, ..
            } => Entrance::Stub(call.expect("a context is linked somewhere"), save_area),
        }
    }

    /// Writes a setjmp at the cursor, and splits the block so that `before` follows it.
    pub(super) fn insert(&mut self, editor: &mut Editor<'_>, before: Inst, dispatch: Block) {
        let (pointer, buffer) = (editor.pointer, editor.frame().jump_buffer());
        let words = editor.pos.func.dfg.num_block_params(dispatch);
        let onward = editor.split_before(before);

        // `onward` is on the then edge, which Cranelift's walk of the graph takes first. The user's
        // blocks therefore come out in the order they would have had without any handlers.
        match self {
            Self::Inline { callee, never_run } => {
                let is_first = never_run.is_none();
                let never_run = *never_run
                    .get_or_insert_with(|| editor.write_never_run_call(callee.clone(), dispatch));
                let resume = editor
                    .ins()
                    .get_exception_handler_address(pointer, never_run, 0);
                let nonzero = if editor.plan.patches.has_own_landings {
                    store_landing(editor, resume)
                } else {
                    use_shared_landing(editor);
                    editor.store_frame(resume, buffer + offset!(JumpBuffer, resume));
                    let frame_pointer = editor.ins().get_frame_pointer(pointer);
                    editor.store_frame(frame_pointer, buffer + offset!(JumpBuffer, frame_pointer));
                    let stack_pointer = editor.ins().get_stack_pointer(pointer);
                    editor.store_frame(stack_pointer, buffer + offset!(JumpBuffer, stack_pointer));
                    resume
                };
                if is_first {
                    editor.ins().brif(nonzero, onward, &[], never_run, &[]);
                } else {
                    editor.ins().jump(onward, &[]);
                }
            }
            Self::Stub {
                stub,
                save_area,
                landing,
                call,
                raises_stack_pointer,
            } => {
                let area = *save_area;
                let landing = *landing.get_or_insert_with(|| {
                    editor.write_cold_block(|editor| {
                        let payload = (0..words as i32).map(|word| {
                            editor
                                .load_frame(pointer, area + save_area::PAYLOAD + 8 * word)
                                .into()
                        });
                        let payload: Vec<BlockArg> = payload.collect();
                        editor.ins().jump(dispatch, &payload);
                    })
                });
                use_shared_landing(editor);
                let signature = stub_signature(editor);
                let callee = editor.import(stub.name(), editor.plan.calls_are_near, || signature);
                let args = [editor.frame_address(buffer), editor.frame_address(area)];
                *call = Some(editor.ins().call(callee, &args));
                let first_return = editor.load_frame(pointer, area + save_area::FIRST_RETURN);
                editor.ins().brif(first_return, onward, &[], landing, &[]);
                if *raises_stack_pointer {
                    editor.goto(before);
                    let lowest = editor.slot_address(lowest_slot(), 0);
                    editor.store_frame(lowest, buffer + offset!(JumpBuffer, stack_pointer));
                }
            }
        }
    }
}

/// Returns the word that it has stored.
fn store_landing(editor: &mut Editor<'_>, record: Value) -> Value {
    let word = editor.ins().ineg(record);
    editor.store_frame(word, offset!(DirectContext, landing));
    word
}

/// Leads a throw to a direct context's jump buffer. An unwinder reads its own contexts' buffers itself.
fn use_shared_landing(editor: &mut Editor<'_>) {
    if !editor.plan.has_unwinder() {
        let (pointer, is_near) = (editor.pointer, editor.plan.addresses_are_near);
        let stub = editor.import(Stub::Jump.name(), is_near, || {
            Signature::new(CallConv::PreserveAll)
        });
        let record = editor.ins().func_addr(pointer, stub);
        store_landing(editor, record);
    }
}

/// The stub disturbs no register. But it restores only the platform's callee-saved ones, so a
/// function that must preserve more calls it as a C function, which makes its prologue save the rest.
fn stub_signature(editor: &Editor<'_>) -> Signature {
    let own = &editor.pos.func.signature;
    let preserves_more = own.call_conv == CallConv::PreserveAll
        || own
            .params
            .iter()
            .any(|param| param.value_type.is_dynamic_vector());
    let call_conv = if preserves_more {
        CallConv::SystemV
    } else {
        CallConv::PreserveAll
    };
    Signature {
        params: vec![AbiParam::new(editor.pointer); 2],
        returns: Vec::new(),
        call_conv,
    }
}
