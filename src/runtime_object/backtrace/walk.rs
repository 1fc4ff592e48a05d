//! Capturing, and following a run of generated frames.
//!
//! A *record* is what a generated frame's pointer points to: its caller's frame pointer, and then
//! its return address.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_sjlj_runtime::abi::symbol;
use target_lexicon::Triple;

use super::registry::FIND;
use super::table::HIDDEN;
use crate::abi::layout::offset;
use crate::error::Error;
use crate::ir::Editor;
use crate::runtime_object::flow::{repeat, return_if, when};
use crate::runtime_object::memory::{get, number};
use crate::runtime_object::runtime::Runtime;
use crate::target::Target;

pub(super) const FOLLOW: &str = "sjlj_own.follow";
pub(super) const CROSS: &str = "sjlj_own.cross";
const STRIP: &str = "sjlj_own.strip";

pub(super) const CALLERS_FRAME: i32 = 0;
pub(super) const RETURN_ADDRESS: i32 = 8;
pub(super) const RECORD_SIZE: i64 = 16;

/// What one capture keeps in memory.
#[repr(C)]
pub(super) struct Walk {
    /// Where the next frame goes, and where the buffer ends.
    next: u64,
    end: u64,
    /// For an unwinder's callback to leave its result in.
    pub(super) record: u64,
}

impl Runtime {
    pub(super) fn walk(&mut self, triple: &Triple) -> Result<(), Error> {
        if let Some(code) = Target::of(triple).jumping_arch().signature_stripper() {
            self.machine_code(STRIP, [I64], &[I64], code)?;
        }
        self.function(FOLLOW, [I64; 3], &[I64], follow)?;
        self.function(symbol::CAPTURE_BACKTRACE, [I64; 2], &[I64], capture)
    }
}

/// The return address in a record, without its signature, and the caller's frame pointer.
pub(super) fn caller(editor: &mut Editor<'_>, record: Value) -> [Value; 2] {
    let mut address = get(editor, record, RETURN_ADDRESS);
    let arch = editor.plan.target.jumping_arch();
    if arch.signature_stripper().is_some() {
        address = editor.ask(STRIP, &[address], I64);
    }
    [address, get(editor, record, CALLERS_FRAME)]
}

fn capture(editor: &mut Editor<'_>, [frames, capacity]: [Value; 2]) {
    let has_no_room = editor.ins().icmp_imm_u(IntCC::Equal, capacity, 0);
    return_if(editor, has_no_room, |_| Some(capacity));
    let slot = editor.new_slot(size_of::<Walk>() as u32, 3);
    let walk = editor.slot_address(slot, 0);
    let size = editor.ins().ishl_imm_u(capacity, 3);
    let end = editor.ins().iadd(frames, size);
    editor.store(frames, walk, offset!(Walk, next));
    editor.store(end, walk, offset!(Walk, end));

    let own = editor.ins().get_frame_pointer(I64);
    let [address, frame_pointer] = caller(editor, own);
    let outermost = editor.ask(FOLLOW, &[walk, address, frame_pointer], I64);
    let start = editor.ins().select(outermost, outermost, own);
    let goes_on = |editor: &mut Editor<'_>, [record]: [Value; 1]| {
        let next = get(editor, walk, offset!(Walk, next));
        let room = editor.ins().isub(end, next);
        editor.ins().select(room, record, room)
    };
    repeat(editor, [start], goes_on, |editor, [record]| {
        [editor.ask(CROSS, &[walk, record], I64)]
    });
    let next = get(editor, walk, offset!(Walk, next));
    let size = editor.ins().isub(next, frames);
    let count = editor.ins().ushr_imm_u(size, 3);
    editor.ins().return_(&[count]);
}

/// Writes the generated frames from this one outwards, until the host's or the end of the buffer,
/// which has room. Returns the last one's record, or 0 if this frame is the host's.
fn follow(editor: &mut Editor<'_>, [walk, address, frame_pointer]: [Value; 3]) {
    let [next, end] =
        [offset!(Walk, next), offset!(Walk, end)].map(|field| get(editor, walk, field));
    let frame = editor.ask(FIND, &[address], I64);

    let initial = [frame, frame_pointer, next, number(editor, 0)];
    let goes_on = |editor: &mut Editor<'_>, [frame, _, next, _]: [Value; 4]| {
        let has_room = editor.ins().icmp(IntCC::NotEqual, next, end);
        let is_generated = editor.ins().icmp_imm_u(IntCC::NotEqual, frame, 0);
        editor.ins().band(has_room, is_generated)
    };
    let [_, _, next, last] = repeat(
        editor,
        initial,
        goes_on,
        |editor, [frame, record, next, _]| {
            let is_shown = editor.ins().icmp_imm_s(IntCC::NotEqual, frame, HIDDEN);
            when(editor, is_shown, |editor| editor.store(frame, next, 0));
            let further = editor.ins().iadd_imm_u(next, 8);
            let next = editor.ins().select(is_shown, further, next);
            let [address, frame_pointer] = caller(editor, record);
            let frame = editor.ask(FIND, &[address], I64);
            [frame, frame_pointer, next, record]
        },
    );
    editor.store(next, walk, offset!(Walk, next));
    editor.ins().return_(&[last]);
}
