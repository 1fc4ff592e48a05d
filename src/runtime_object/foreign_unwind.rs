//! The routines that another unwinder calls for each function with a context. The runtime crate's
//! `foreign_unwind/` explains them.

use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_sjlj_runtime::abi::itanium::{
    CLEANUP_PHASE, CONTINUE_UNWIND, FORCE_UNWIND, INSTALL_CONTEXT,
};
use cranelift_sjlj_runtime::abi::{
    RESERVED_TAG, UNWIND_MARK, UnwindCall, UnwindData, message, symbol,
};

use super::accessors::{self, Accessors, ask};
use super::fatal::stopping;
use super::hooks::{self, run_hook};
use super::memory::{get, in_memory, number, set};
use super::runtime::Runtime;
use super::unwound_frame::Frame;
use crate::abi::layout::offset;
use crate::config::ChainLocation;
use crate::error::Error;
use crate::ir::Editor;
use crate::plan::ThreadAccess;

/// `pass(accessors..., header, unwinder)` is what both personality routines do once they have the accessors.
const PASS: &str = "sjlj_own.pass";

/// Windows' `ExceptionContinueSearch`, and offsets in its `DISPATCHER_CONTEXT`.
const CONTINUE_SEARCH: i32 = 1;
const CONTROL_PC: i32 = 0;
const IMAGE_BASE: i32 = 8;
const HANDLER_DATA: i32 = 56;

impl Runtime {
    pub(super) fn foreign_unwind(&mut self, chain: Option<ChainLocation>) -> Result<(), Error> {
        if !self.compiler.plan.target.has_resumable_unwinds {
            return self.function(
                symbol::FOREIGN_UNWIND,
                [I64; 4],
                &[I32],
                |editor, params| windows_handler(editor, params, chain),
            );
        }
        self.accessor_names();
        self.function(PASS, [I64; 9], &[I32], |editor, params| {
            let [accessors @ .., header, unwinder] = params;
            pass(editor, accessors, [header, unwinder], chain)
        })?;
        // A forced unwind ends its thread, and with it every context of that thread. Any other chain lives on.
        let may_empty = chain == Some(ChainLocation::ThreadLocal);
        for (name, may_empty) in [
            (symbol::FOREIGN_UNWIND, may_empty),
            (symbol::FOREIGN_CLEANUP, false),
        ] {
            let params = [I32, I32, I64, I64, I64];
            self.function(name, params, &[I32], |editor, params| {
                personality(editor, params, may_empty)
            })?;
        }
        self.function(symbol::RESUME_UNWIND, [I64], &[], |editor, [header]| {
            let variable = editor.data_address(hooks::RESUME);
            let resume = get(editor, variable, 0);
            ask(editor, resume, &[header]);
            editor.never_reached();
        })
    }
}

fn windows_handler(
    editor: &mut Editor<'_>,
    [_, establisher, _, dispatcher]: [Value; 4],
    chain: Option<ChainLocation>,
) {
    let [address, image, data] =
        [CONTROL_PC, IMAGE_BASE, HANDLER_DATA].map(|field| editor.load(I64, dispatcher, field));
    let in_image = editor.ins().isub(address, image);
    let (in_image, start) = (
        editor.ins().ireduce(I32, in_image),
        editor.load(I32, data, 0),
    );
    let offset = editor.ins().isub(in_image, start);
    let data = editor.ins().iadd_imm_u(data, 4);
    let frame = Frame::at(editor, data, establisher, offset);
    let (cleans_up, stop) = (
        frame.has(editor, UnwindCall::CLEANS_UP),
        stopping(editor, message::SKIPS_CLEANUP),
    );
    editor.leave_if(cleans_up, stop);
    frame.unlink(editor, chain);
    finish(editor, CONTINUE_SEARCH);
}

/// `may_empty` says whether, with nobody to ask, a forced unwind can go on once the thread's chain is emptied.
fn personality(
    editor: &mut Editor<'_>,
    [_, actions, class, header, unwinder]: [Value; 5],
    may_empty: bool,
) {
    let done = editor.write_block(|editor| finish(editor, CONTINUE_UNWIND));
    let phase = editor.ins().band_imm_u(actions, i64::from(CLEANUP_PHASE));
    editor.leave_unless(phase, done);

    let mut blind = stopping(editor, message::NO_ACCESSORS);
    let forced = editor.ins().band_imm_u(actions, i64::from(FORCE_UNWIND));
    if may_empty {
        blind = editor.write_block(|editor| {
            editor.leave_unless(forced, blind);
            let chain = editor.thread_head(ThreadAccess::Variable);
            set(editor, (chain, 0), 0);
            editor.ins().jump(done, &[]);
        });
    }
    let accessors = accessors::find(editor, (forced, class), blind);
    let reason = editor.ask(PASS, &[&accessors[..], &[header, unwinder]].concat(), I32);
    editor.ins().return_(&[reason]);
}

fn pass(
    editor: &mut Editor<'_>,
    [
        get_register,
        getters @ ..,
        set_register,
        set_address,
        resume,
    ]: Accessors,
    [header, unwinder]: [Value; 2],
    chain: Option<ChainLocation>,
) {
    let registers = editor.plan.target.jumping_arch().dwarf_registers();
    let args = [
        unwinder,
        editor.constant(I32, registers.frame_pointer.0.into()),
    ];
    let base = ask(editor, get_register, &args);
    let [address, start, data] = getters.map(|getter| ask(editor, getter, &[unwinder]));
    let offset = editor.ins().isub(address, start);
    let offset = editor.ins().ireduce(I32, offset);
    let frame = Frame::at(editor, data, base, offset);
    let passing = editor.write_block(|editor| {
        frame.unlink(editor, chain);
        finish(editor, CONTINUE_UNWIND);
    });
    let cleans_up = frame.has(editor, UnwindCall::CLEANS_UP);
    editor.leave_unless(cleans_up, passing);

    // This runtime has no personality model. Without tables of its own it could not resume the unwind.
    let stop = stopping(editor, message::SKIPS_CLEANUP);
    let cannot_land = match editor.plan.wants_unwind_info {
        true => frame.is(editor, UnwindData::PERSONALITY),
        false => cleans_up,
    };
    editor.leave_if(cannot_land, stop);
    let variable = editor.data_address(hooks::RESUME);
    editor.store(resume, variable, 0);

    let tag = editor.constant(I32, RESERVED_TAG);
    let payload = [header, number(editor, UNWIND_MARK.cast_signed())];
    let (exception, depth) = (
        in_memory(editor, [tag, payload[0], payload[1]]),
        frame.field(editor, offset!(UnwindData, depth)),
    );
    let lowest = editor.ins().isub(base, depth);
    run_hook(editor, hooks::JUMP, &[exception, lowest]);
    frame.land(editor, chain, tag, payload);
    for (register, word) in (registers.payload.0..).zip(payload) {
        let register = editor.constant(I32, register.into());
        ask(editor, set_register, &[unwinder, register, word]);
    }
    let entry = frame.displaced(editor, start, offset!(UnwindData, entry));
    ask(editor, set_address, &[unwinder, entry]);
    finish(editor, INSTALL_CONTEXT);
}

fn finish(editor: &mut Editor<'_>, result: i32) {
    let result = editor.constant(I32, result.cast_unsigned());
    editor.ins().return_(&[result]);
}
