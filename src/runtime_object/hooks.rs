//! The hooks: setting them and calling them.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{AtomicRmwOp, InstBuilder, Value};
use cranelift_sjlj_runtime::abi::{CXX_MARK, HookTable, UNWIND_MARK, message, symbol};

use super::fatal::{abort_with_tag, stopping};
use super::flow::when;
use super::memory::{atomic_get, get, update_with};
use super::runtime::Runtime;
use crate::abi::layout::offset;
use crate::error::Error;
use crate::ir::Editor;

pub(super) const FIRST_THROW: i32 = offset!(HookTable, first_throw);
pub(super) const THROW: i32 = offset!(HookTable, throw);
pub(super) const JUMP: i32 = offset!(HookTable, jump);
pub(super) const UNCAUGHT: i32 = offset!(HookTable, uncaught);
pub(super) const WALK: i32 = offset!(HookTable, walk);
const CXX_RELEASE: i32 = offset!(HookTable, cxx_release);

/// A variable with the address of `_Unwind_Resume`, once an unwinder has landed.
pub(super) const RESUME: &str = "sjlj_own.resume";

impl Runtime {
    pub(super) fn hooks(&mut self) -> Result<(), Error> {
        let pointer = self.pointer;
        self.zeroed(symbol::HOOKS, size_of::<HookTable>(), false);
        for (name, field) in [
            (symbol::SET_FIRST_THROW_HOOK, FIRST_THROW),
            (symbol::SET_THROW_HOOK, THROW),
            (symbol::SET_JUMP_HOOK, JUMP),
            (symbol::SET_UNCAUGHT_HOOK, UNCAUGHT),
        ] {
            self.function(name, [pointer], &[pointer], |editor, [hook]| {
                let table = editor.data_address(symbol::HOOKS);
                let count = |editor: &mut Editor<'_>, op, hook| {
                    if field != UNCAUGHT {
                        let is_set = editor.ins().icmp_imm_u(IntCC::NotEqual, hook, 0);
                        let is_set = editor.ins().uextend(pointer, is_set);
                        update_with(editor, op, (table, offset!(HookTable, active)), is_set);
                    }
                };
                count(editor, AtomicRmwOp::Add, hook);
                let old = update_with(editor, AtomicRmwOp::Xchg, (table, field), hook);
                count(editor, AtomicRmwOp::Sub, old);
                editor.ins().return_(&[old]);
            })?;
        }
        Ok(())
    }

    /// Only the runtime crate can hold a Rust value or a foreign exception, so these end only C++'s.
    pub(super) fn releases(&mut self) -> Result<(), Error> {
        let pointer = self.pointer;
        self.zeroed(RESUME, 8, false);
        let release = |editor: &mut Editor<'_>, [ticket, mark]: [Value; 2]| {
            let is_unwind =
                (editor.ins()).icmp_imm_u(IntCC::Equal, mark, UNWIND_MARK.cast_signed());
            when(editor, is_unwind, |editor| {
                let variable = editor.data_address(RESUME);
                let (has_landed, stop) = (
                    get(editor, variable, 0),
                    stopping(editor, message::ABANDONED),
                );
                editor.leave_if(has_landed, stop);
            });
            let is_cxx = editor.ins().icmp_imm_u(IntCC::Equal, mark, CXX_MARK as i64);
            when(editor, is_cxx, |editor| {
                run_hook(editor, CXX_RELEASE, &[ticket])
            });
            editor.ins().return_(&[]);
        };
        self.function(symbol::DISCARD, [pointer; 2], &[], release)?;
        self.function(
            symbol::RELEASE,
            [I32, pointer, pointer],
            &[],
            |editor, [_, words @ ..]| release(editor, words),
        )?;
        self.function(
            symbol::SET_CXX_RELEASE,
            [pointer],
            &[],
            |editor, [function]| {
                let table = editor.data_address(symbol::HOOKS);
                update_with(editor, AtomicRmwOp::Xchg, (table, CXX_RELEASE), function);
                editor.ins().return_(&[]);
            },
        )
    }
}

pub(super) fn run_hook(editor: &mut Editor<'_>, field: i32, args: &[Value]) {
    let table = editor.data_address(symbol::HOOKS);
    let hook = atomic_get(editor, (table, field));
    when(editor, hook, |editor| {
        let params = vec![editor.pointer; args.len()];
        let signature = editor.plan.target.c_signature(&params, &[]);
        let signature = editor.pos.func.import_signature(signature);
        editor.ins().call_indirect(signature, hook, args);
    });
}

/// A JIT in the same process may have loaded abort-model code.
pub(super) fn abort_if_jumps_are_banned(editor: &mut Editor<'_>, tag: Value) {
    let banned = editor.write_block(|editor| abort_with_tag(editor, message::ABORT_MODEL, tag));
    let table = editor.data_address(symbol::HOOKS);
    let bans = atomic_get(editor, (table, offset!(HookTable, jump_bans)));
    editor.leave_if(bans, banned);
}
