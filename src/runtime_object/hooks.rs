//! The hooks: setting them and calling them.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{AtomicRmwOp, InstBuilder, MemFlagsData, Value};
use cranelift_sjlj_runtime::abi::{ExceptionWords, HookWords, symbol};

use super::catching::store_exception;
use super::runtime::Runtime;
use crate::error::Error;
use crate::ir::Editor;
use crate::layout::offset;

impl Runtime {
    pub(super) fn hooks(&mut self) -> Result<(), Error> {
        let pointer = self.pointer;
        self.zeroed(symbol::HOOKS, size_of::<HookWords>(), false);
        for (name, field) in [
            (symbol::SET_THROW_HOOK, offset!(HookWords, throw)),
            (symbol::SET_JUMP_HOOK, offset!(HookWords, jump)),
            (symbol::SET_UNCAUGHT_HOOK, offset!(HookWords, uncaught)),
        ] {
            self.function(name, false, ([pointer], &[pointer]), |editor, [hook]| {
                let slot = hook_address(editor, field);
                let old = editor.ins().atomic_rmw(
                    pointer,
                    MemFlagsData::trusted(),
                    AtomicRmwOp::Xchg,
                    slot,
                    hook,
                );
                editor.ins().return_(&[old]);
            })?;
        }
        Ok(())
    }
}

pub(super) fn run_hook(editor: &mut Editor<'_>, field: i32, args: &[Value]) {
    let (pointer, slot) = (editor.pointer, hook_address(editor, field));
    let hook = editor
        .ins()
        .atomic_load(pointer, MemFlagsData::trusted(), slot);
    when(editor, hook, |editor| {
        let signature = editor.pos.func.import_signature(
            editor
                .plan
                .target
                .c_signature(&vec![pointer; args.len()], &[]),
        );
        editor.ins().call_indirect(signature, hook, args);
    });
}

pub(super) fn in_memory(editor: &mut Editor<'_>, exception: [Value; 3]) -> Value {
    let slot = editor.new_slot(size_of::<ExceptionWords>() as u32, 3);
    let address = editor.slot_address(slot, 0);
    store_exception(editor, exception, address);
    address
}

pub(super) fn when(editor: &mut Editor<'_>, condition: Value, body: impl FnOnce(&mut Editor<'_>)) {
    let after = editor.new_block();
    let taken = editor.write_block(|editor| {
        body(editor);
        editor.ins().jump(after, &[]);
    });
    editor.ins().brif(condition, taken, &[], after, &[]);
    editor.pos.goto_bottom(after);
}

fn hook_address(editor: &mut Editor<'_>, field: i32) -> Value {
    let hooks = editor.data_address(symbol::HOOKS);
    editor.ins().iadd_imm_u(hooks, i64::from(field))
}
