//! The hooks: setting them and calling them.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I8;
use cranelift_codegen::ir::{AtomicRmwOp, InstBuilder, MemFlagsData, Value};
use cranelift_sjlj_runtime::abi::{HookWords, MoreHookWords, symbol};

use super::flow::when;
use super::memory::{atomic_get, field};
use super::runtime::Runtime;
use crate::abi::layout::offset;
use crate::abi::names::object::STAND_IN_HOOK;
use crate::error::Error;
use crate::ir::Editor;

/// A field of one of the two variables that hold the hooks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Field(&'static str, i32);

pub(super) const THROW: Field = Field(symbol::HOOKS, offset!(HookWords, throw));
pub(super) const JUMP: Field = Field(symbol::HOOKS, offset!(HookWords, jump));
pub(super) const UNCAUGHT: Field = Field(symbol::HOOKS, offset!(HookWords, uncaught));
pub(super) const FIRST_THROW: Field =
    Field(symbol::MORE_HOOKS, offset!(MoreHookWords, first_throw));
const SCOPES: Field = Field(symbol::MORE_HOOKS, offset!(MoreHookWords, scopes));
const STAND_IN: Field = Field(symbol::MORE_HOOKS, offset!(MoreHookWords, stand_in));
const LOCK: Field = Field(symbol::MORE_HOOKS, offset!(MoreHookWords, lock));

impl Field {
    fn place(self, editor: &mut Editor<'_>) -> (Value, i32) {
        (editor.data_address(self.0), self.1)
    }

    fn load(self, editor: &mut Editor<'_>) -> Value {
        let place = self.place(editor);
        atomic_get(editor, place)
    }

    fn swap(self, editor: &mut Editor<'_>, new: Value) -> Value {
        let (ty, place) = (editor.pos.func.dfg.value_type(new), self.place(editor));
        let address = field(editor, place);
        (editor.ins()).atomic_rmw(ty, MemFlagsData::trusted(), AtomicRmwOp::Xchg, address, new)
    }
}

impl Runtime {
    pub(super) fn hooks(&mut self) -> Result<(), Error> {
        let pointer = self.pointer;
        self.zeroed(symbol::HOOKS, size_of::<HookWords>(), false);
        self.zeroed(symbol::MORE_HOOKS, size_of::<MoreHookWords>(), false);
        self.function(STAND_IN_HOOK, false, ([pointer], &[]), |editor, _| {
            editor.ins().return_(&[]);
        })?;
        let mut setter = |name, replace: fn(&mut Editor<'_>, Value) -> Value| {
            self.function(name, false, ([pointer], &[pointer]), |editor, [hook]| {
                let old = replace(editor, hook);
                editor.ins().return_(&[old]);
            })
        };
        setter(symbol::SET_JUMP_HOOK, |editor, hook| {
            JUMP.swap(editor, hook)
        })?;
        setter(symbol::SET_UNCAUGHT_HOOK, |editor, hook| {
            UNCAUGHT.swap(editor, hook)
        })?;
        setter(symbol::SET_THROW_HOOK, |editor, hook| {
            let old = lock_throw_hook(editor);
            publish_and_unlock(editor, hook);
            old
        })?;
        setter(symbol::SET_FIRST_THROW_HOOK, |editor, hook| {
            let throw_hook = lock_throw_hook(editor);
            let old = FIRST_THROW.swap(editor, hook);
            publish_and_unlock(editor, throw_hook);
            old
        })
    }
}

/// Takes the lock, and returns the program's throw hook, which the stand-in is not.
fn lock_throw_hook(editor: &mut Editor<'_>) -> Value {
    let (attempt, locked) = (editor.new_block(), editor.new_block());
    editor.ins().jump(attempt, &[]);
    editor.pos.goto_bottom(attempt);
    let held = editor.constant(I8, 1);
    let was_held = LOCK.swap(editor, held);
    editor.ins().brif(was_held, attempt, &[], locked, &[]);
    editor.pos.goto_bottom(locked);
    programs_throw_hook(editor)
}

/// The stand-in may be in a library that has been unloaded, so a throw does not call it.
fn programs_throw_hook(editor: &mut Editor<'_>) -> Value {
    let [word, stand_in] = [THROW, STAND_IN].map(|field| field.load(editor));
    let is_stand_in = editor.ins().icmp(IntCC::Equal, word, stand_in);
    let none = editor.constant(editor.pointer, 0);
    editor.ins().select(is_stand_in, none, word)
}

/// Fills the throw hook's word by the rule of [`MoreHookWords`].
fn publish_and_unlock(editor: &mut Editor<'_>, programs_hook: Value) {
    let pointer = editor.pointer;
    let stand_in = editor.import_for(STAND_IN_HOOK, &[programs_hook], &[]);
    let stand_in = editor.ins().func_addr(pointer, stand_in);
    STAND_IN.swap(editor, stand_in);
    let [first_throw, scopes] = [FIRST_THROW, SCOPES].map(|field| field.load(editor));
    let is_needed = editor.ins().bor(first_throw, scopes);
    let none = editor.constant(pointer, 0);
    let otherwise = editor.ins().select(is_needed, stand_in, none);
    let word = editor.ins().select(programs_hook, programs_hook, otherwise);
    THROW.swap(editor, word);
    let free = editor.constant(I8, 0);
    LOCK.swap(editor, free);
}

pub(super) fn run_hook(editor: &mut Editor<'_>, field: Field, args: &[Value]) {
    let pointer = editor.pointer;
    let hook = match field {
        THROW => programs_throw_hook(editor),
        _ => field.load(editor),
    };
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
