//! The direct model's runtime.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{Block, InstBuilder, Value};
use cranelift_module::Linkage;
use cranelift_sjlj_runtime::abi::{DirectContext, HookWords, LLVM_LINK, message, symbol};

use super::catching::catch_into;
use super::fatal::fatal;
use super::hooks::{in_memory, run_hook, when};
use super::runtime::Runtime;
use crate::config::ChainLocation;
use crate::error::Error;
use crate::ir::Editor;
use crate::layout::{EXCEPTION_FIELDS, offset};
use crate::names::object::{NO_UNWINDER_MESSAGE, RAISE_SLOWLY, UNCAUGHT_MESSAGE};
use crate::plan::ThreadAccess;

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
            |editor, [tag, first, second, chain, is_new]| {
                let address = in_memory(editor, [tag, first, second]);
                when(editor, is_new, |editor| {
                    run_hook(editor, offset!(HookWords, throw), &[address])
                });
                let head = editor.load(pointer, chain, 0);
                let uncaught = editor.write_block(|editor| {
                    run_hook(editor, offset!(HookWords, uncaught), &[address]);
                    fatal(editor, UNCAUGHT_MESSAGE, message::UNCAUGHT, tag);
                });
                let foreign = editor.write_block(|editor| {
                    fatal(editor, NO_UNWINDER_MESSAGE, message::NO_UNWINDER, tag)
                });
                require_direct_context(editor, head, uncaught, foreign);
                let frame = editor.load(pointer, head, offset!(DirectContext, jump.stack_pointer));
                run_hook(editor, offset!(HookWords, jump), &[address, frame]);
                editor.land(chain, head, [tag, first, second]);
            },
        )?;
        for (name, is_new) in [(symbol::THROW_ON, true), (symbol::PASS_ON, false)] {
            self.function(
                name,
                false,
                ([pointer, I32, pointer, pointer], &[]),
                |editor, [chain, exception @ ..]| raise(editor, chain, exception, is_new),
            )?;
        }
        self.function(
            symbol::RUN_HOOKS,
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
                let throw = editor.import_for(symbol::THROW_ON, &args, &[]);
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
        let pass_on = thread_local.then_some((symbol::PASS_ON_THREAD, false));
        for (name, is_new) in [(symbol::THROW, true)].into_iter().chain(pass_on) {
            self.function(
                name,
                false,
                ([I32, pointer, pointer], &[]),
                |editor, exception| {
                    let chain = chain(editor);
                    raise(editor, chain, exception, is_new);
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

/// Lands in the newest context, unless there is a hook to run or no such context.
fn raise(editor: &mut Editor<'_>, chain: Value, exception: [Value; 3], is_new: bool) {
    let slowly = editor.write_block(|editor| {
        let [tag, first, second] = exception;
        let is_new = editor.constant(I32, is_new.into());
        editor.call_noreturn(RAISE_SLOWLY, &[tag, first, second, chain, is_new]);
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
