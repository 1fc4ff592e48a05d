//! Crossing the host's frames, in each kind of system's way.
//!
//! `cross(walk, record)` starts at the frame that `record` returns to, which is the host's. It gives
//! each frame to `follow` until one is generated, and returns what that did, or 0 at the stack's end.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value};
use cranelift_sjlj_runtime::abi::backtrace::windows::{self, Context, RuntimeFunction};
use target_lexicon::{BinaryFormat, Triple};

use super::walk::{CALLERS_FRAME, CROSS, FOLLOW, RECORD_SIZE, RETURN_ADDRESS, Walk, caller};
use crate::abi::layout::offset;
use crate::error::Error;
use crate::ir::Editor;
use crate::runtime_object::flow::{repeat, return_if};
use crate::runtime_object::memory::{address_of, get, number};
use crate::runtime_object::runtime::Runtime;

/// The callback of `_Unwind_Backtrace`.
const VISIT: &str = "sjlj_own.visit";

/// `_URC_NO_REASON` and `_URC_NORMAL_STOP`.
const GO_ON: u32 = 0;
const STOP: u32 = 4;

impl Runtime {
    pub(super) fn cross_hosts(&mut self, triple: &Triple) -> Result<(), Error> {
        let cross = match triple.binary_format {
            BinaryFormat::Macho => by_records,
            BinaryFormat::Coff => by_virtual_unwinding,
            _ => {
                self.function(VISIT, [I64; 2], &[I32], visit)?;
                by_unwinder
            }
        };
        self.function(CROSS, [I64; 2], &[I64], cross)
    }
}

fn return_if_generated(editor: &mut Editor<'_>, walk: Value, [address, frame_pointer]: [Value; 2]) {
    let outermost = editor.ask(FOLLOW, &[walk, address, frame_pointer], I64);
    return_if(editor, outermost, |_| Some(outermost));
}

/// Apple's ABI gives every frame a record.
fn by_records(editor: &mut Editor<'_>, [walk, record]: [Value; 2]) {
    let outwards = |editor: &mut Editor<'_>, [record]: [Value; 1]| {
        let frame @ [_, next] = caller(editor, record);
        return_if_generated(editor, walk, frame);
        [next]
    };
    let [none] = repeat(editor, [record], |_, [record]| record, outwards);
    editor.ins().return_(&[none]);
}

/// `_Unwind_Backtrace` can only start here. But it finds our caller's frame by the frame pointer that
/// we saved, so with `record` in place of that, its next step is from there.
fn by_unwinder(editor: &mut Editor<'_>, [walk, record]: [Value; 2]) {
    let own = editor.ins().get_frame_pointer(I64);
    let [unsigned, _] = caller(editor, record);
    let changes = [
        (own, CALLERS_FRAME, record),
        (record, RETURN_ADDRESS, unsigned),
    ];
    let originals = changes.map(|(base, field, value)| {
        let original = get(editor, base, field);
        editor.store(value, base, field);
        (base, field, original)
    });
    let none = number(editor, 0);
    editor.store(none, walk, offset!(Walk, record));
    let visit = address_of(editor, VISIT, &[I64; 2], &[I32]);
    editor.call_nothrow("_Unwind_Backtrace", &[visit, walk], &[I32]);
    for (base, field, original) in originals {
        editor.store(original, base, field);
    }
    let outermost = get(editor, walk, offset!(Walk, record));
    editor.ins().return_(&[outermost]);
}

fn visit(editor: &mut Editor<'_>, [context, walk]: [Value; 2]) {
    let slot = editor.new_slot(4, 2);
    let flag = editor.slot_address(slot, 0);
    let address = editor.ask("_Unwind_GetIPInfo", &[context, flag], I64);
    // As in the runtime crate, a backtrace ends at a signal or a switch of stacks.
    let was_interrupted = editor.load(I32, flag, 0);
    let [go_on, stop] = [GO_ON, STOP].map(|code| editor.constant(I32, code));
    return_if(editor, was_interrupted, |_| Some(stop));

    let registers = editor.plan.target.jumping_arch().dwarf_registers();
    let register = editor.constant(I32, registers.frame_pointer.0.into());
    let frame_pointer = editor.ask("_Unwind_GetGR", &[context, register], I64);
    let outermost = editor.ask(FOLLOW, &[walk, address, frame_pointer], I64);
    editor.store(outermost, walk, offset!(Walk, record));
    let code = editor.ins().select(outermost, stop, go_on);
    editor.ins().return_(&[code]);
}

/// Windows takes a step from any frame that is based on one of the two registers that we know.
fn by_virtual_unwinding(editor: &mut Editor<'_>, [walk, record]: [Value; 2]) {
    let [context, image, unused] = [size_of::<Context>() as u32, 8, 16].map(|size| {
        let slot = editor.new_slot(size, 4);
        editor.slot_address(slot, 0)
    });
    let [rip, rbp] = [offset!(Context, rip), offset!(Context, rbp)];
    let [address, frame_pointer] = caller(editor, record);
    let stack_pointer = editor.ins().iadd_imm_u(record, RECORD_SIZE);
    editor.store(stack_pointer, context, offset!(Context, rsp));
    editor.store(frame_pointer, context, rbp);
    editor.store(address, context, rip);

    let none = number(editor, 0);
    let outwards = |editor: &mut Editor<'_>, [address]: [Value; 1]| {
        let function = editor.ask("RtlLookupFunctionEntry", &[address, image, none], I64);
        let is_unknown = editor.ins().icmp_imm_u(IntCC::Equal, function, 0);
        return_if(editor, is_unknown, |_| Some(none));
        let base = get(editor, image, 0);
        let has_another_base = has_another_base(editor, base, function);
        return_if(editor, has_another_base, |_| Some(none));

        let (no_handler, also_unused) =
            (editor.constant(I32, 0), editor.ins().iadd_imm_u(unused, 8));
        let args = [
            no_handler,
            base,
            address,
            function,
            context,
            unused,
            also_unused,
            none,
        ];
        editor.call_nothrow("RtlVirtualUnwind", &args, &[I64]);
        let frame @ [address, _] = [rip, rbp].map(|field| get(editor, context, field));
        return_if_generated(editor, walk, frame);
        [address]
    };
    repeat(editor, [address], |_, [address]| address, outwards);
    editor.ins().return_(&[none]);
}

fn has_another_base(editor: &mut Editor<'_>, image: Value, function: Value) -> Value {
    let field = offset!(RuntimeFunction, unwind_info);
    let distance = editor
        .ins()
        .uload32(MemFlagsData::trusted(), function, field);
    let info = editor.ins().iadd(image, distance);
    let byte = editor.load(I8, info, windows::FRAME_REGISTER_BYTE as i32);
    let register = (editor.ins()).band_imm_u(byte, i64::from(windows::FRAME_REGISTER_MASK));
    let [has_one, is_not_rbp] = [0, windows::RBP].map(|known| {
        editor
            .ins()
            .icmp_imm_u(IntCC::NotEqual, register, i64::from(known))
    });
    editor.ins().band(has_one, is_not_rbp)
}
