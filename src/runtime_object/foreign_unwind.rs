//! The routine that another unwinder calls for each function with a context. The runtime crate's
//! `throw/foreign_unwind.rs` explains it.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, InstBuilder, Value};
use cranelift_sjlj_runtime::abi::{DirectContext, UnlinkInfo, message, symbol};
use target_lexicon::OperatingSystem;

use super::accessors;
use super::fatal::abort_with;
use super::flow::{repeat, when};
use super::memory::own_chain;
use super::runtime::Runtime;
use crate::abi::layout::offset;
use crate::config::ChainLocation;
use crate::error::Error;
use crate::ir::Editor;
use crate::plan::ThreadAccess;

const CLEANUP_PHASE: i64 = 2;
const FORCE_UNWIND: i64 = 8;
const CONTINUE_UNWIND: u32 = 8;

/// Windows' `ExceptionContinueSearch`, and offsets in its `DISPATCHER_CONTEXT`.
const CONTINUE_SEARCH: u32 = 1;
const CONTROL_PC: i32 = 0;
const IMAGE_BASE: i32 = 8;
const HANDLER_DATA: i32 = 56;

/// A function that is being left.
struct Leaving {
    info: Value,
    frame: Value,
    /// Of its return address, in its code.
    offset: Value,
}

impl Runtime {
    pub(super) fn foreign_unwind(&mut self, chain: Option<ChainLocation>) -> Result<(), Error> {
        let triple = self.compiler.plan.isas.plain.triple();
        if triple.operating_system == OperatingSystem::Windows {
            return self.function(
                symbol::FOREIGN_UNWIND,
                [I64; 4],
                &[I32],
                |editor, params| windows_handler(editor, params, chain),
            );
        }
        self.accessor_names();
        self.function(
            symbol::FOREIGN_UNWIND,
            [I32, I32, I64, I64, I64],
            &[I32],
            |editor, params| personality(editor, params, chain),
        )
    }
}

fn windows_handler(
    editor: &mut Editor<'_>,
    [_, frame, _, dispatcher]: [Value; 4],
    chain: Option<ChainLocation>,
) {
    let [address, image, data] =
        [CONTROL_PC, IMAGE_BASE, HANDLER_DATA].map(|field| editor.load(I64, dispatcher, field));
    let in_image = editor.ins().isub(address, image);
    let (in_image, start) = (
        editor.ins().ireduce(I32, in_image),
        editor.load(I32, data, 0),
    );
    let leaving = Leaving {
        info: editor.ins().iadd_imm_u(data, 4),
        frame,
        offset: editor.ins().isub(in_image, start),
    };
    let done = returning(editor, CONTINUE_SEARCH);
    leave(editor, leaving, chain, done);
}

fn personality(
    editor: &mut Editor<'_>,
    [_, actions, class, _, unwinder]: [Value; 5],
    chain: Option<ChainLocation>,
) {
    let done = returning(editor, CONTINUE_UNWIND);
    let phase = editor.ins().band_imm_u(actions, CLEANUP_PHASE);
    editor.leave_unless(phase, done);

    let stop = stopping(editor, message::NO_ACCESSORS);
    let forced = editor.ins().band_imm_u(actions, FORCE_UNWIND);
    // A forced unwind ends its thread, and with it every context of that thread. Any other chain
    // lives on.
    let blind = editor.write_block(|editor| {
        if chain != Some(ChainLocation::ThreadLocal) {
            editor.ins().jump(stop, &[]);
            return;
        }
        editor.leave_unless(forced, stop);
        let empty = editor.constant(I64, 0);
        let chain = editor.thread_head(ThreadAccess::Variable);
        editor.store(empty, chain, 0);
        editor.ins().jump(done, &[]);
    });
    let [register, others @ ..] = accessors::find(editor, (forced, class), blind);

    let frame_pointer = editor.plan.target.jumping_arch().dwarf_frame_pointer();
    let args = [unwinder, editor.constant(I32, frame_pointer)];
    let frame = accessors::ask(editor, register, &args);
    let [address, start, info] = others.map(|other| accessors::ask(editor, other, &[unwinder]));
    let offset = editor.ins().isub(address, start);
    let offset = editor.ins().ireduce(I32, offset);
    let leaving = Leaving {
        info,
        frame,
        offset,
    };
    leave(editor, leaving, chain, done);
}

/// Unlinks the function's context if it is the head, and goes to `done`.
fn leave(editor: &mut Editor<'_>, leaving: Leaving, chain: Option<ChainLocation>, done: Block) {
    let (info, may_be_linked) = (leaving.info, editor.new_block());
    let calls = editor.load(I32, info, offset!(UnlinkInfo, calls));
    let anywhere = editor.constant(I32, UnlinkInfo::ANYWHERE);
    let is_anywhere = editor.ins().icmp(IntCC::Equal, calls, anywhere);
    editor.leave_if(is_anywhere, may_be_linked);
    let is_linked = find_call(editor, &leaving, calls);
    editor.ins().brif(is_linked, may_be_linked, &[], done, &[]);

    editor.pos.goto_bottom(may_be_linked);
    let context = displaced(editor, leaving.frame, info, offset!(UnlinkInfo, context));
    let unlink = |editor: &mut Editor<'_>, chain| {
        let head = editor.load(I64, chain, 0);
        let is_head = editor.ins().icmp(IntCC::Equal, head, context);
        when(editor, is_head, |editor| {
            let previous = editor.load(I64, context, offset!(DirectContext, previous));
            editor.store(previous, chain, 0);
        });
    };
    let behind_field = editor.write_block(|editor| {
        let field = displaced(editor, context, info, offset!(UnlinkInfo, field));
        let address = editor.load(I64, field, 0);
        let chain = displaced(editor, address, info, offset!(UnlinkInfo, offset));
        unlink(editor, chain);
        editor.ins().jump(done, &[]);
    });
    let kind = editor.load(I32, info, offset!(UnlinkInfo, chain));
    let is_behind =
        (editor.ins()).icmp_imm_u(IntCC::Equal, kind, i64::from(UnlinkInfo::BEHIND_FIELD));
    editor.leave_if(is_behind, behind_field);
    // An object with the thread's or the global chain links only with a runtime for the same.
    if let Some(location) = chain {
        let chain = own_chain(editor, location);
        unlink(editor, chain);
    }
    editor.ins().jump(done, &[]);
}

/// Nonzero if the context is linked during the running call. It stops if the info lacks that call.
fn find_call(editor: &mut Editor<'_>, leaving: &Leaving, calls: Value) -> Value {
    let unlisted = stopping(editor, message::CANNOT_PASS);
    let first = (editor.ins()).iadd_imm_u(leaving.info, size_of::<UnlinkInfo>() as i64);
    let is_another = |editor: &mut Editor<'_>, [entry, left]: [Value; 2]| {
        editor.leave_unless(left, unlisted);
        let call = editor.load(I32, entry, 0);
        let offset = editor.ins().ushr_imm_u(call, 1);
        editor.ins().icmp(IntCC::NotEqual, offset, leaving.offset)
    };
    let [entry, _] = repeat(
        editor,
        [first, calls],
        is_another,
        |editor, [entry, left]| {
            [
                editor.ins().iadd_imm_u(entry, 4),
                editor.ins().iadd_imm_s(left, -1),
            ]
        },
    );
    let call = editor.load(I32, entry, 0);
    editor.ins().band_imm_u(call, i64::from(UnlinkInfo::LINKED))
}

/// `base`, plus a field of the info.
fn displaced(editor: &mut Editor<'_>, base: Value, info: Value, field: i32) -> Value {
    let distance = editor.load(I32, info, field);
    let distance = editor.ins().sextend(I64, distance);
    editor.ins().iadd(base, distance)
}

fn returning(editor: &mut Editor<'_>, result: u32) -> Block {
    editor.write_block(|editor| {
        let result = editor.constant(I32, result);
        editor.ins().return_(&[result]);
    })
}

fn stopping(editor: &mut Editor<'_>, message: &str) -> Block {
    editor.write_block(|editor| abort_with(editor, message))
}
