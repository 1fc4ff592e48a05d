//! Meeting the other runtime in the process, as `neighbour.rs` in the runtime crate does.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{AtomicRmwOp, InstBuilder, Value};
use cranelift_sjlj_runtime::abi::neighbour::{NOTE_NAME, Note};
use cranelift_sjlj_runtime::abi::{HookTable, message, symbol};

use super::accessors::ask;
use super::fatal::stopping;
use super::flow::{repeat, return_if, when};
use super::memory::{address_of, atomic_get, get, number, own_chain, update, update_with};
use super::runtime::Runtime;
use crate::abi::layout::offset;
use crate::config::ChainLocation;
use crate::error::Error;
use crate::ir::Editor;

/// What the runtime's note leads to.
pub(crate) const MEET: &str = "sjlj_own.meet";
const INTRODUCE: &str = "sjlj_own.introduce";
/// The names of the hooks and of the function for the thread's chain, each ending in a zero.
const NAMES: &str = "sjlj_own.neighbour_names";
const NEIGHBOURS_CHAIN: i32 = offset!(HookTable, neighbours_chain);

const AT_PHDR: i64 = 3;
const AT_PHNUM: i64 = 5;
const PT_NOTE: i64 = 4;
const PT_PHDR: i64 = 6;
// An `Elf64_Phdr`.
const P_VADDR: i32 = 16;
const P_MEMSZ: i32 = 40;
const HEADER_SIZE: i64 = 56;

impl Runtime {
    pub(super) fn neighbour(&mut self) -> Result<(), Error> {
        let names = format!("{}\0{}\0", symbol::HOOKS, symbol::THREAD_CHAIN);
        self.constant(NAMES, names.as_bytes());
        self.function(MEET, [I64], &[I64], meet)?;
        self.constructors.push(INTRODUCE);
        self.weak_imports.extend(["dlsym", "getauxval"]);
        self.function(INTRODUCE, [], &[], |editor, []| {
            for_each_note(editor, introduce_to);
            editor.ins().return_(&[]);
        })
    }
}

/// Stops the process if a jump to `frame` would pass a context of the neighbour's.
pub(super) fn check_neighbour(editor: &mut Editor<'_>, frame: Value) {
    let hooks = editor.data_address(symbol::HOOKS);
    let function = atomic_get(editor, (hooks, NEIGHBOURS_CHAIN));
    when(editor, function, |editor| {
        let stop = stopping(editor, message::TWO_RUNTIMES);
        let chain = ask(editor, function, &[]);
        let (head, here) = (get(editor, chain, 0), editor.ins().get_stack_pointer(I64));
        let [to_head, to_frame] = [head, frame].map(|it| editor.ins().isub(it, here));
        let is_skipped = (editor.ins()).icmp(IntCC::UnsignedLessThan, to_head, to_frame);
        editor.leave_if(is_skipped, stop);
    });
}

fn meet(editor: &mut Editor<'_>, [other]: [Value; 1]) {
    let theirs = ask(editor, other, &[]);
    let ours = own_chain(editor, ChainLocation::ThreadLocal);
    let is_same = editor.ins().icmp(IntCC::Equal, theirs, ours);
    return_if(editor, is_same, |editor| Some(number(editor, 0)));
    let hooks = editor.data_address(symbol::HOOKS);
    let active = (hooks, offset!(HookTable, active));
    update(
        editor,
        AtomicRmwOp::Add,
        active,
        HookTable::HIGH_UNIT as i64,
    );
    update_with(editor, AtomicRmwOp::Xchg, (hooks, NEIGHBOURS_CHAIN), other);
    let walkers = atomic_get(editor, (hooks, offset!(HookTable, walkers)));
    let refuse = stopping(editor, message::WALK_WITH_TWO_RUNTIMES);
    editor.leave_if(walkers, refuse);
    let own = address_of(editor, symbol::THREAD_CHAIN, &[], &[I64]);
    editor.ins().return_(&[own]);
}

fn return_unless(editor: &mut Editor<'_>, condition: Value) {
    let is_zero = editor.ins().icmp_imm_u(IntCC::Equal, condition, 0);
    return_if(editor, is_zero, |_| None);
}

/// `executable` is the `meet` of that.
fn introduce_to(editor: &mut Editor<'_>, executable: Value) {
    let own_meet = address_of(editor, MEET, &[I64], &[I64]);
    let is_library = editor.ins().icmp(IntCC::NotEqual, executable, own_meet);
    return_unless(editor, is_library);
    let hooks = editor.data_address(symbol::HOOKS);
    let has_met = atomic_get(editor, (hooks, NEIGHBOURS_CHAIN));
    return_if(editor, has_met, |_| None);

    // Only a runtime that its library exports stays loaded, and so is safe to call.
    let dlsym = address_of(editor, "dlsym", &[], &[]);
    return_unless(editor, dlsym);
    let (names, anywhere) = (editor.data_address(NAMES), number(editor, 0));
    let [exported, own] = [0, symbol::HOOKS.len() + 1].map(|offset| {
        let name = editor.ins().iadd_imm_u(names, offset as i64);
        ask(editor, dlsym, &[anywhere, name])
    });
    let is_exported = editor.ins().icmp(IntCC::Equal, exported, hooks);
    return_unless(editor, is_exported);
    return_unless(editor, own);
    let other = ask(editor, executable, &[own]);
    when(editor, other, |editor| _ = ask(editor, own_meet, &[other]));
}

/// Runs `body` on the function that each runtime's note in the executable leads to.
fn for_each_note(editor: &mut Editor<'_>, body: fn(&mut Editor<'_>, Value)) {
    let getauxval = address_of(editor, "getauxval", &[I64], &[I64]);
    return_unless(editor, getauxval);
    let [first, count] = [AT_PHDR, AT_PHNUM].map(|key| {
        let key = number(editor, key);
        ask(editor, getauxval, &[key])
    });
    let has = |editor: &mut Editor<'_>, base, offset, wanted| {
        let found = editor.load(I32, base, offset);
        editor.ins().icmp_imm_u(IntCC::Equal, found, wanted)
    };
    let is_dynamic = has(editor, first, 0, PT_PHDR);
    return_unless(editor, is_dynamic);
    let unmoved = get(editor, first, P_VADDR);
    let bias = editor.ins().isub(first, unmoved);

    let size = editor.ins().imul_imm_u(count, HEADER_SIZE);
    for_each_place(
        editor,
        (first, size),
        (HEADER_SIZE, HEADER_SIZE),
        |editor, header| {
            let is_note = has(editor, header, 0, PT_NOTE);
            when(editor, is_note, |editor| {
                let [start, size] = [P_VADDR, P_MEMSZ].map(|field| get(editor, header, field));
                let start = editor.ins().iadd(start, bias);
                for_each_place(
                    editor,
                    (start, size),
                    (size_of::<Note>() as i64, 4),
                    |editor, note| {
                        let (name, version) = (offset!(Note, name), symbol::VERSION.into());
                        let low = has(editor, note, name, (NOTE_NAME as u32).into());
                        let high = has(editor, note, name + 4, (NOTE_NAME >> 32) as i64);
                        let is_named = editor.ins().band(low, high);
                        let is_current = has(editor, note, offset!(Note, kind), version);
                        let is_ours = editor.ins().band(is_named, is_current);
                        when(editor, is_ours, |editor| {
                            let field = editor.displace((note, offset!(Note, distance)));
                            let distance = editor.load(I32, field, 0);
                            let distance = editor.ins().sextend(I64, distance);
                            let function = editor.ins().iadd(field, distance);
                            body(editor, function);
                        });
                    },
                );
            });
        },
    );
}

/// Runs `body` on each address, `step` apart, from which `width` bytes lie in a stretch of memory.
fn for_each_place(
    editor: &mut Editor<'_>,
    (start, size): (Value, Value),
    (width, step): (i64, i64),
    body: impl FnOnce(&mut Editor<'_>, Value),
) {
    let end = editor.ins().iadd(start, size);
    let last = editor.ins().iadd_imm_s(end, -width);
    let fits = |editor: &mut Editor<'_>, [place]: [Value; 1]| {
        (editor.ins()).icmp(IntCC::UnsignedLessThanOrEqual, place, last)
    };
    repeat(editor, [start], fits, |editor, [place]| {
        body(editor, place);
        [editor.ins().iadd_imm_u(place, step)]
    });
}
