//! The direct model's runtime.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, InstBuilder, Value};
use cranelift_sjlj_runtime::abi::{
    BufferedContext, DirectContext, LLVM_LINK, LandingRecord, RESERVED_TAG, UNWIND_MARK, message,
    symbol,
};

use super::catching::catch_into;
use super::fatal::{abort_with_tag, stopping};
use super::flow::{return_if, when};
use super::hooks::{self, run_hook};
use super::limits::doubt_stack;
use super::memory::{in_memory, own_chain};
use super::neighbour::check_neighbour;
use super::runtime::Runtime;
use crate::abi::layout::{EXCEPTION_FIELDS, offset};
use crate::abi::origin::Origin;
use crate::config::ChainLocation;
use crate::error::Error;
use crate::ir::Editor;

/// `raise_slowly(tag, first, second, chain, hooks_to_run)`.
const RAISE_SLOWLY: &str = "sjlj_own.raise_slowly";

/// The bits of its last argument, which say what it runs before it looks for a context.
const THROW_HOOK: u32 = 1;
const FIRST_THROW_HOOK: u32 = 2;

impl Runtime {
    pub(super) fn direct_model(&mut self, own_chain: Option<ChainLocation>) -> Result<(), Error> {
        self.any_chain()?;
        self.foreign_unwind(own_chain)?;
        match own_chain {
            Some(chain) => self.own_chain(chain)?,
            None => self.constant(symbol::PROGRAMS_OWN_CHAIN, &[0]),
        }
        Ok(())
    }

    /// The entries that are given a chain.
    fn any_chain(&mut self) -> Result<(), Error> {
        self.constant(symbol::DIRECT_MODEL, &[0]);
        self.function(RAISE_SLOWLY, [I32, I64, I64, I64, I32], &[], raise_slowly)?;
        let throws = Origin::ALL.map(|origin| (origin.entries().on_chain, Some(origin)));
        for (name, origin) in throws.into_iter().chain([(symbol::PASS_ON, None)]) {
            self.function(name, [I64, I32, I64, I64], &[], |editor, params| {
                let [chain, exception @ ..] = params;
                raise(editor, chain, exception, origin)
            })?;
        }
        for origin in Origin::ALL {
            let body = |editor: &mut Editor<'_>, params| run_hooks(editor, params, origin);
            self.function(origin.entries().run_hooks, [I64; 2], &[], body)?;
        }
        Ok(())
    }

    /// The entries that exist when the runtime owns the chain.
    fn own_chain(&mut self, location: ChainLocation) -> Result<(), Error> {
        let is_thread_local = location == ChainLocation::ThreadLocal;
        if is_thread_local {
            self.zeroed(symbol::THREAD_HEAD, 8, true);
            self.function(symbol::THREAD_CHAIN, [], &[I64], |editor, []| {
                let chain = own_chain(editor, location);
                editor.ins().return_(&[chain]);
            })?;
        } else {
            self.zeroed(symbol::GLOBAL_HEAD, 8, false);
        }
        let pass_on = is_thread_local.then_some((symbol::PASS_ON_THREAD, None));
        let throws = Origin::ALL.map(|origin| (origin.entries().plain, Some(origin)));
        for (name, origin) in throws.into_iter().chain(pass_on) {
            self.function(name, [I32, I64, I64], &[], |editor, exception| {
                let chain = own_chain(editor, location);
                raise(editor, chain, exception, origin);
            })?;
        }
        let has_poll_word = self.has_thread_poll_word;
        self.function(symbol::SWAP_CHAIN, [I64], &[], |editor, [parked]| {
            if has_poll_word {
                doubt_stack(editor);
            }
            let chain = own_chain(editor, location);
            let heads = [chain, parked].map(|address| editor.load(I64, address, 0));
            editor.store(heads[1], chain, 0);
            editor.store(heads[0], parked, 0);
            editor.ins().return_(&[]);
        })?;
        self.try_on_own_chain()
    }
}

/// Lands in the newest context, unless there is a hook to run or no such context. An exception
/// with no origin is only being passed on.
fn raise(editor: &mut Editor<'_>, chain: Value, exception: [Value; 3], origin: Option<Origin>) {
    let hooks_to_run = match origin {
        Some(Origin::Throw) => FIRST_THROW_HOOK | THROW_HOOK,
        Some(Origin::Rethrow) => THROW_HOOK,
        None => 0,
    };
    let slowly = editor.write_block(|editor| {
        let [tag, first, second] = exception;
        let hooks_to_run = editor.constant(I32, hooks_to_run);
        editor.call_noreturn(RAISE_SLOWLY, &[tag, first, second, chain, hooks_to_run]);
    });
    let head = editor.load(I64, chain, 0);
    leave_unless_running(editor, head, slowly);
    editor.land_in_head_or(slowly, (chain, head), exception);
}

/// As `is_running` in the runtime crate, for a direct context. An empty chain leaves too.
fn leave_unless_running(editor: &mut Editor<'_>, head: Value, exit: Block) {
    let here = editor.ins().get_stack_pointer(I64);
    let is_dead = editor.ins().icmp(IntCC::UnsignedGreaterThan, here, head);
    editor.leave_if(is_dead, exit);
    let record = record_of(editor, head);
    let past_lowest = editor
        .ins()
        .iadd_imm_s(record, -(LandingRecord::LOWEST as i64));
    let excess = editor
        .ins()
        .ushr_imm_u(past_lowest, i64::from(LandingRecord::ADDRESS_BITS));
    editor.leave_if(excess, exit);
}

fn record_of(editor: &mut Editor<'_>, context: Value) -> Value {
    let word = editor.load(I64, context, offset!(DirectContext, landing));
    editor.ins().ineg(word)
}

/// The stack pointer of a context's frame. Where it has no jump buffer, the word that is read in vain is its
/// function's or its caller's.
fn frame_of(editor: &mut Editor<'_>, context: Value) -> Value {
    let record = record_of(editor, context);
    let depth = editor.load(I32, record, offset!(LandingRecord, depth));
    let is_buffered =
        editor
            .ins()
            .icmp_imm_u(IntCC::Equal, depth, i64::from(LandingRecord::IN_BUFFER));
    let buffered = editor.load(I64, context, offset!(BufferedContext, jump.stack_pointer));
    let depth = editor.ins().uextend(I64, depth);
    let computed = editor.ins().isub(context, depth);
    editor.ins().select(is_buffered, buffered, computed)
}

fn raise_slowly(editor: &mut Editor<'_>, [tag, first, second, chain, hooks_to_run]: [Value; 5]) {
    let address = in_memory(editor, [tag, first, second]);
    for (bit, hook) in [
        (FIRST_THROW_HOOK, hooks::FIRST_THROW),
        (THROW_HOOK, hooks::THROW),
    ] {
        let is_due = editor.ins().band_imm_u(hooks_to_run, i64::from(bit));
        when(editor, is_due, |editor| run_hook(editor, hook, &[address]));
    }
    hooks::abort_if_jumps_are_banned(editor, tag);
    run_hook(editor, hooks::WALK, &[address, chain]);

    let uncaught = editor.write_block(|editor| {
        run_hook(editor, hooks::UNCAUGHT, &[address]);
        abort_with_tag(editor, message::UNCAUGHT, tag);
    });
    let no_unwinder =
        editor.write_block(|editor| abort_with_tag(editor, message::NO_UNWINDER, tag));
    let head = editor.load(I64, chain, 0);
    editor.leave_unless(head, uncaught);
    let needs_unwinder = editor.ins().band_imm_u(head, LLVM_LINK as i64);
    editor.leave_if(needs_unwinder, no_unwinder);
    let dead = stopping(editor, message::DEAD_CONTEXT);
    leave_unless_running(editor, head, dead);

    let frame = frame_of(editor, head);
    check_neighbour(editor, frame);
    run_hook(editor, hooks::JUMP, &[address, frame]);
    editor.land(chain, head, [tag, first, second]);
}

/// Shows the hooks a throw that became a branch, by throwing and catching it. A foreign unwind is no throw.
fn run_hooks(editor: &mut Editor<'_>, [chain, exception]: [Value; 2], origin: Origin) {
    let load =
        |index: usize| editor.load([I32, I64, I64][index], exception, EXCEPTION_FIELDS[index]);
    let [tag, first, second] = [0, 1, 2].map(load);
    let is_reserved = (editor.ins()).icmp_imm_u(IntCC::Equal, tag, i64::from(RESERVED_TAG));
    let is_marked = (editor.ins()).icmp_imm_u(IntCC::Equal, second, UNWIND_MARK.cast_signed());
    let is_unwind = editor.ins().band(is_reserved, is_marked);
    return_if(editor, is_unwind, |_| None);
    let args = [chain, tag, first, second];
    let throw = editor.import_for(origin.entries().on_chain, &args, &[]);
    let signature = editor.pos.func.dfg.ext_funcs[throw].signature;
    let table = catch_into(editor, signature, exception);
    editor.ins().try_call(throw, &args, table);
}
