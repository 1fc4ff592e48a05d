//! A frame that another unwinder is leaving, as its `UnwindData` describes it.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_sjlj_runtime::abi::{
    DirectContext, StubResult, UnwindCall, UnwindData, WalkContext, message,
};

use super::fatal::stopping;
use super::flow::{repeat, when};
use super::memory::{get, own_chain, set};
use crate::abi::layout::offset;
use crate::config::ChainLocation;
use crate::ir::Editor;

#[derive(Clone, Copy)]
pub(super) struct Frame {
    data: Value,
    context: Value,
    /// That of the running call.
    state: Value,
}

impl Frame {
    /// It stops if the data lacks the call that returns to `offset`.
    pub(super) fn at(editor: &mut Editor<'_>, data: Value, base: Value, offset: Value) -> Self {
        let found = editor.new_block();
        let state = editor.pos.func.dfg.append_block_param(found, I32);
        let calls = editor.load(I32, data, offset!(UnwindData, calls));
        let anywhere = editor.write_block(|editor| {
            let linked = editor.constant(I32, UnwindCall::LINKED);
            editor.ins().jump(found, &[linked.into()]);
        });
        let is_anywhere =
            (editor.ins()).icmp_imm_u(IntCC::Equal, calls, i64::from(UnwindData::ANYWHERE));
        editor.leave_if(is_anywhere, anywhere);

        let unlisted = stopping(editor, message::CANNOT_PASS);
        let first = (editor.ins()).iadd_imm_u(data, size_of::<UnwindData>() as i64);
        let is_another = |editor: &mut Editor<'_>, [call, left]: [Value; 2]| {
            editor.leave_unless(left, unlisted);
            let its_offset = editor.load(I32, call, offset!(UnwindCall, offset));
            editor.ins().icmp(IntCC::NotEqual, its_offset, offset)
        };
        let [call, _] = repeat(
            editor,
            [first, calls],
            is_another,
            |editor, [call, left]| {
                [
                    (editor.ins()).iadd_imm_u(call, size_of::<UnwindCall>() as i64),
                    editor.ins().iadd_imm_s(left, -1),
                ]
            },
        );
        let listed = editor.load(I32, call, offset!(UnwindCall, state));
        editor.ins().jump(found, &[listed.into()]);

        editor.pos.goto_bottom(found);
        let frame = Self {
            data,
            context: base,
            state,
        };
        let context = frame.displaced(editor, base, offset!(UnwindData, context));
        Self { context, ..frame }
    }

    pub(super) fn has(self, editor: &mut Editor<'_>, flag: u32) -> Value {
        editor.ins().band_imm_u(self.state, i64::from(flag))
    }

    pub(super) fn is(self, editor: &mut Editor<'_>, kind: u32) -> Value {
        let own = editor.load(I32, self.data, offset!(UnwindData, kind));
        editor.ins().icmp_imm_u(IntCC::Equal, own, i64::from(kind))
    }

    /// A field of the data, as a word.
    pub(super) fn field(self, editor: &mut Editor<'_>, field: i32) -> Value {
        let distance = editor.load(I32, self.data, field);
        editor.ins().sextend(I64, distance)
    }

    pub(super) fn displaced(self, editor: &mut Editor<'_>, base: Value, field: i32) -> Value {
        let distance = self.field(editor, field);
        editor.ins().iadd(base, distance)
    }

    /// Runs `body` on the chain that a direct context may be on.
    fn with_chain(
        self,
        editor: &mut Editor<'_>,
        own: Option<ChainLocation>,
        body: impl Fn(&mut Editor<'_>, Value),
    ) {
        let is_linked = self.has(editor, UnwindCall::LINKED);
        when(editor, is_linked, |editor| {
            let is_behind = self.is(editor, UnwindData::BEHIND_FIELD);
            when(editor, is_behind, |editor| {
                let field = self.displaced(editor, self.context, offset!(UnwindData, field));
                let address = get(editor, field, 0);
                let chain = self.displaced(editor, address, offset!(UnwindData, offset));
                body(editor, chain);
            });
            // An object with the thread's or the global chain links only with a runtime for the same.
            if let Some(location) = own {
                let is_own = match location {
                    ChainLocation::Global => self.is(editor, UnwindData::GLOBAL),
                    _ => self.is(editor, UnwindData::THREAD),
                };
                when(editor, is_own, |editor| {
                    let chain = own_chain(editor, location);
                    body(editor, chain);
                });
            }
        });
    }

    fn pop(self, editor: &mut Editor<'_>, chain: Value) {
        let previous = get(editor, self.context, offset!(DirectContext, previous));
        editor.store(previous, chain, 0);
    }

    /// Takes the context off the chain, if it is the head.
    pub(super) fn unlink(self, editor: &mut Editor<'_>, own: Option<ChainLocation>) {
        self.with_chain(editor, own, |editor, chain| {
            let head = get(editor, chain, 0);
            let is_head = editor.ins().icmp(IntCC::Equal, head, self.context);
            when(editor, is_head, |editor| self.pop(editor, chain));
        });
    }

    /// Leaves a direct or a walk context, and the chain, as a throw and the function's landing would.
    pub(super) fn land(
        self,
        editor: &mut Editor<'_>,
        own: Option<ChainLocation>,
        tag: Value,
        payload: [Value; 2],
    ) {
        let done = editor.new_block();
        let walked = editor.write_block(|editor| {
            let pad = (editor.ins()).ushr_imm_u(self.state, i64::from(UnwindCall::PAD_SHIFT));
            editor.store(tag, self.context, offset!(WalkContext, tag));
            editor.store(pad, self.context, offset!(WalkContext, call_site));
            editor.ins().jump(done, &[]);
        });
        let is_walked = self.is(editor, UnwindData::WALKED);
        editor.leave_if(is_walked, walked);

        editor.store(tag, self.context, offset!(DirectContext, tag));
        self.with_chain(editor, own, |editor, chain| self.pop(editor, chain));
        let distance = self.field(editor, offset!(UnwindData, stub_result));
        editor.leave_unless(distance, done);
        let result = editor.ins().iadd(self.context, distance);
        set(editor, (result, offset!(StubResult, first_return)), 0);
        editor.store(payload[0], result, offset!(StubResult, payload));
        editor.store(payload[1], result, offset!(StubResult, payload) + 8);
        editor.ins().jump(done, &[]);
        editor.pos.goto_bottom(done);
    }
}
