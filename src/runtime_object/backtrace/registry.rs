//! The list of sources: adding a table to it, removing one, and asking each. [`Registry`] has the protocol.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{AtomicRmwOp, InstBuilder, Type, Value};
use cranelift_sjlj_runtime::abi::backtrace::{Registry, Source, Table};
use cranelift_sjlj_runtime::abi::symbol;
use target_lexicon::{BinaryFormat, Triple};

use super::table::{self, half_word};
use crate::abi::layout::offset;
use crate::error::Error;
use crate::ir::Editor;
use crate::runtime_object::flow::{for_each_in_list, repeat, return_if, when};
use crate::runtime_object::memory::{address_of, atomic_get, field, get, set, update, update_with};
use crate::runtime_object::runtime::Runtime;

/// As a source's `find`, for all sources.
pub(super) const FIND: &str = "sjlj_own.find";
const FIND_IN_TABLE: &str = "sjlj_own.find_in_table";
const RESOLVE_IN_TABLE: &str = "sjlj_own.resolve_in_table";
const IN_FORKED_CHILD: &str = "sjlj_own.in_forked_child";
const WATCHES_FORKS: &str = "sjlj_own.watches_forks";

const IS_LOCKED: i32 = offset!(Registry, is_locked);
const NEWEST: i32 = offset!(Registry, newest);
const SIDE: i32 = offset!(Registry, side);
const READERS: [i32; 2] = [offset!(Registry, readers), offset!(Registry, readers) + 8];
const OLDER: i32 = offset!(Source, older);

impl Runtime {
    pub(super) fn registry(&mut self, triple: &Triple) -> Result<(), Error> {
        self.zeroed(symbol::CALL_TABLES, size_of::<Registry>(), false);
        self.function(FIND_IN_TABLE, [I64; 2], &[I64], table::find)?;
        self.function(RESOLVE_IN_TABLE, [I64; 3], &[I32], table::resolve)?;
        let can_fork = triple.binary_format != BinaryFormat::Coff;
        if can_fork {
            self.zeroed(WATCHES_FORKS, 8, false);
            self.function(IN_FORKED_CHILD, [], &[], forget_other_threads)?;
        }
        self.function(symbol::REGISTER_CALLS, [I64], &[], |editor, [table]| {
            if can_fork {
                watch_forks(editor);
            }
            register(editor, table);
        })?;
        self.function(symbol::UNREGISTER_CALLS, [I64], &[], unregister)?;
        self.function(symbol::RESOLVE_FRAME, [I64; 2], &[I32], |editor, args| {
            ask_sources(editor, offset!(Source, resolve), &args, I32);
        })?;
        self.function(FIND, [I64], &[I64], |editor, args| {
            ask_sources(editor, offset!(Source, find), &args, I64);
        })
    }
}

fn watch_forks(editor: &mut Editor<'_>) {
    let flag = editor.data_address(WATCHES_FORKS);
    let was_set = update(editor, AtomicRmwOp::Xchg, (flag, 0), 1);
    let is_first = editor.ins().icmp_imm_u(IntCC::Equal, was_set, 0);
    when(editor, is_first, |editor| {
        let handler = address_of(editor, IN_FORKED_CHILD, &[], &[]);
        editor.call_nothrow("pthread_atfork", &[was_set, was_set, handler], &[I32]);
    });
}

fn forget_other_threads(editor: &mut Editor<'_>, []: [Value; 0]) {
    let registry = editor.data_address(symbol::CALL_TABLES);
    for word in [IS_LOCKED, READERS[0], READERS[1]] {
        set(editor, (registry, word), 0);
    }
    editor.ins().return_(&[]);
}

fn spin_while(editor: &mut Editor<'_>, condition: impl FnOnce(&mut Editor<'_>) -> Value) {
    repeat(editor, [], |editor, []| condition(editor), |_, []| []);
}

fn change_list(editor: &mut Editor<'_>, registry: Value, change: impl FnOnce(&mut Editor<'_>)) {
    let lock = (registry, IS_LOCKED);
    spin_while(editor, |editor| update(editor, AtomicRmwOp::Xchg, lock, 1));
    change(editor);
    let generation = (registry, offset!(Registry, generation));
    update(editor, AtomicRmwOp::Add, generation, 1);
    update(editor, AtomicRmwOp::Xchg, lock, 0);
}

fn register(editor: &mut Editor<'_>, table: Value) {
    let registry = editor.data_address(symbol::CALL_TABLES);
    let calls = half_word(editor, table, offset!(Table, calls));
    let issued = (registry, offset!(Registry, frames_issued));
    let last_frame = update_with(editor, AtomicRmwOp::Add, issued, calls);
    let first_frame = editor.ins().iadd_imm_u(last_frame, 1);
    editor.store(first_frame, table, offset!(Table, first_frame));
    let find = address_of(editor, FIND_IN_TABLE, &[I64; 2], &[I64]);
    editor.store(find, table, offset!(Source, find));
    let resolve = address_of(editor, RESOLVE_IN_TABLE, &[I64; 3], &[I32]);
    editor.store(resolve, table, offset!(Source, resolve));
    change_list(editor, registry, |editor| {
        let older = get(editor, registry, NEWEST);
        editor.store(older, table, OLDER);
        update_with(editor, AtomicRmwOp::Xchg, (registry, NEWEST), table);
    });
    editor.ins().return_(&[]);
}

fn unregister(editor: &mut Editor<'_>, [table]: [Value; 1]) {
    let registry = editor.data_address(symbol::CALL_TABLES);
    let unlink = |editor: &mut Editor<'_>, [link]: [Value; 1]| {
        let candidate = get(editor, link, 0);
        let is_it = editor.ins().icmp(IntCC::Equal, candidate, table);
        when(editor, is_it, |editor| {
            let older = get(editor, table, OLDER);
            update_with(editor, AtomicRmwOp::Xchg, (link, 0), older);
        });
        [field(editor, (candidate, OLDER))]
    };
    change_list(editor, registry, |editor| {
        let newest = field(editor, (registry, NEWEST));
        repeat(
            editor,
            [newest],
            |editor, [link]| get(editor, link, 0),
            unlink,
        );
    });
    for (other_side, readers) in [1, 0].into_iter().zip(READERS) {
        update(editor, AtomicRmwOp::Xchg, (registry, SIDE), other_side);
        spin_while(editor, |editor| atomic_get(editor, (registry, readers)));
    }
    editor.ins().return_(&[]);
}

/// Returns the first answer other than 0 from the function at this offset in each source.
fn ask_sources(editor: &mut Editor<'_>, function: i32, args: &[Value], answer: Type) {
    let registry = editor.data_address(symbol::CALL_TABLES);
    let side = atomic_get(editor, (registry, SIDE));
    let distance = editor.ins().ishl_imm_u(side, 3);
    let readers = (editor.ins().iadd(registry, distance), READERS[0]);
    update(editor, AtomicRmwOp::Add, readers, 1);

    let params = vec![I64; 1 + args.len()];
    let signature = editor.plan.target.c_signature(&params, &[answer]);
    let signature = editor.pos.func.import_signature(signature);
    let newest = atomic_get(editor, (registry, NEWEST));
    for_each_in_list(editor, newest, OLDER, |editor, source| {
        let (callee, args) = (get(editor, source, function), [&[source], args].concat());
        let call = editor.ins().call_indirect(signature, callee, &args);
        let answer = editor.pos.func.dfg.first_result(call);
        return_if(editor, answer, |editor| {
            update(editor, AtomicRmwOp::Sub, readers, 1);
            Some(answer)
        });
    });
    update(editor, AtomicRmwOp::Sub, readers, 1);
    let none = editor.constant(answer, 0);
    editor.ins().return_(&[none]);
}
