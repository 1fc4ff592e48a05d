//! The direct model's runtime.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{Block, InstBuilder, Value};
use cranelift_module::Linkage;
use cranelift_sjlj_runtime::abi::{DirectContext, LLVM_LINK, message, symbol};

use super::catching::catch_into;
use super::fatal::fatal;
use super::flow::when;
use super::hooks::{self, run_hook};
use super::memory::in_memory;
use super::runtime::Runtime;
use crate::abi::layout::{EXCEPTION_FIELDS, offset};
use crate::abi::names::object::{NO_UNWINDER_MESSAGE, RAISE_SLOWLY, UNCAUGHT_MESSAGE};
use crate::abi::origin::Origin;
use crate::config::ChainLocation;
use crate::error::Error;
use crate::ir::Editor;
use crate::plan::ThreadAccess;

/// The bits of the slow path's last argument, which say what it runs before it looks for a context.
const THROW_HOOK: u32 = 1;
const FIRST_THROW_HOOK: u32 = 2;

impl Runtime {
    pub(super) fn direct_model(&mut self, own_chain: Option<ChainLocation>) -> Result<(), Error> {
        self.any_chain()?;
        self.foreign_unwind(own_chain)?;
        match own_chain {
            Some(chain) => self.own_chain(chain)?,
            None => self.constant(symbol::PROGRAMS_OWN_CHAIN, Linkage::Export, &[0]),
        }
        Ok(())
    }

    /// The entries that are given a chain.
    fn any_chain(&mut self) -> Result<(), Error> {
        let pointer = self.pointer;
        self.constant(symbol::DIRECT_MODEL, Linkage::Export, &[0]);
        self.constant(
            UNCAUGHT_MESSAGE,
            Linkage::Local,
            message::UNCAUGHT.as_bytes(),
        );
        self.constant(
            NO_UNWINDER_MESSAGE,
            Linkage::Local,
            message::NO_UNWINDER.as_bytes(),
        );

        self.function(
            RAISE_SLOWLY,
            false,
            ([I32, pointer, pointer, pointer, I32], &[]),
            |editor, [tag, first, second, chain, hooks_to_run]| {
                let address = in_memory(editor, [tag, first, second]);
                for (bit, hook) in [
                    (FIRST_THROW_HOOK, hooks::FIRST_THROW),
                    (THROW_HOOK, hooks::THROW),
                ] {
                    let is_due = editor.ins().band_imm_u(hooks_to_run, i64::from(bit));
                    when(editor, is_due, |editor| run_hook(editor, hook, &[address]));
                }
                let head = editor.load(pointer, chain, 0);
                let uncaught = editor.write_block(|editor| {
                    run_hook(editor, hooks::UNCAUGHT, &[address]);
                    fatal(editor, UNCAUGHT_MESSAGE, message::UNCAUGHT, tag);
                });
                let foreign = editor.write_block(|editor| {
                    fatal(editor, NO_UNWINDER_MESSAGE, message::NO_UNWINDER, tag)
                });
                require_direct_context(editor, head, uncaught, foreign);
                let frame = editor.load(pointer, head, offset!(DirectContext, jump.stack_pointer));
                run_hook(editor, hooks::JUMP, &[address, frame]);
                editor.land(chain, head, [tag, first, second]);
            },
        )?;
        let throws = Origin::ALL.map(|origin| (origin.entries().on_chain, Some(origin)));
        for (name, origin) in throws.into_iter().chain([(symbol::PASS_ON, None)]) {
            self.function(
                name,
                false,
                ([pointer, I32, pointer, pointer], &[]),
                |editor, [chain, exception @ ..]| raise(editor, chain, exception, origin),
            )?;
        }
        Origin::ALL
            .into_iter()
            .try_for_each(|origin| self.run_hooks(origin))
    }

    /// The entry that shows the hooks a throw that became a branch.
    fn run_hooks(&mut self, origin: Origin) -> Result<(), Error> {
        let pointer = self.pointer;
        self.function(
            origin.entries().run_hooks,
            true,
            ([pointer, pointer], &[]),
            |editor, [chain, exception]| {
                let [tag, first, second] = [0, 1, 2].map(|index| {
                    editor.load(
                        [I32, pointer, pointer][index],
                        exception,
                        EXCEPTION_FIELDS[index],
                    )
                });
                let args = [chain, tag, first, second];
                let throw = editor.import_for(origin.entries().on_chain, &args, &[]);
                let table = catch_into(
                    editor,
                    editor.pos.func.dfg.ext_funcs[throw].signature,
                    exception,
                );
                editor.ins().try_call(throw, &args, table);
            },
        )
    }

    /// The entries that exist when the runtime owns the chain.
    fn own_chain(&mut self, location: ChainLocation) -> Result<(), Error> {
        let pointer = self.pointer;
        let thread_local = location == ChainLocation::ThreadLocal;
        let chain = |editor: &mut Editor<'_>| {
            if thread_local {
                editor.thread_head(ThreadAccess::Variable)
            } else {
                editor.chain()
            }
        };
        self.zeroed(
            if thread_local {
                symbol::THREAD_HEAD
            } else {
                symbol::GLOBAL_HEAD
            },
            8,
            thread_local,
        );
        if thread_local {
            self.function(
                symbol::THREAD_CHAIN,
                false,
                ([], &[pointer]),
                |editor, []| {
                    let chain = chain(editor);
                    editor.ins().return_(&[chain]);
                },
            )?;
        }
        let pass_on = thread_local.then_some((symbol::PASS_ON_THREAD, None));
        let throws = Origin::ALL.map(|origin| (origin.entries().plain, Some(origin)));
        for (name, origin) in throws.into_iter().chain(pass_on) {
            self.function(
                name,
                false,
                ([I32, pointer, pointer], &[]),
                |editor, exception| {
                    let chain = chain(editor);
                    raise(editor, chain, exception, origin);
                },
            )?;
        }
        self.function(
            symbol::SWAP_CHAIN,
            false,
            ([pointer], &[]),
            |editor, [parked]| {
                let chain = chain(editor);
                let heads = [chain, parked].map(|address| editor.load(pointer, address, 0));
                editor.store(heads[1], chain, 0);
                editor.store(heads[0], parked, 0);
                editor.ins().return_(&[]);
            },
        )?;
        self.catching_entry(symbol::TRY, false)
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
    editor.land_or(slowly, chain, exception);
}

fn require_direct_context(
    editor: &mut Editor<'_>,
    head: Value,
    if_empty: Block,
    if_foreign: Block,
) {
    let is_empty = editor.ins().icmp_imm_u(IntCC::Equal, head, 0);
    let is_foreign = editor.ins().band_imm_u(head, LLVM_LINK as i64);
    editor.leave_if(is_empty, if_empty);
    editor.leave_if(is_foreign, if_foreign);
}
