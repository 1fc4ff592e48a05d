//! Putting the context on the chain and taking it off.
//!
//! The chain's address is found afresh each time, never kept: a fiber may have changed threads
//! during a call. None of this code uses a value of the function but the `vmctx`, and that only
//! where no landing can have come before; so it can be added once the spills are done.

use cranelift_codegen::ir::{InstBuilder, Value, types};
use cranelift_sjlj_runtime::abi::{DirectContext, LLVM_LINK, PersonalityContext, symbol};

use crate::ir::{Editor, local, offset};
use crate::machine::Arch;
use crate::{ChainLocation, Model};

const PREVIOUS: i32 = offset!(DirectContext, previous);

pub(super) struct Linker<'a> {
    two_phase: bool,
    /// Whether the personality model calls the unwinder to link and unlink. An x86-64 JIT knows
    /// the unwinder and where its chain is, and far calls would cost as much as the rest of a try.
    calls_unwinder: bool,
    own_personality: Option<&'a str>,
    /// Where the context keeps the chain's address, when that comes from the `vmctx`.
    chain_field: Option<i32>,
    /// Where it keeps the pinned register, which a thrower in Rust or C may have overwritten.
    pinned_field: Option<i32>,
}

impl<'a> Linker<'a> {
    pub(super) fn new(editor: &mut Editor<'_>, own_personality: Option<&'a str>) -> Self {
        let compiler = editor.compiler;
        let two_phase = compiler.config.model == Model::Personality;
        let knows_head = compiler.config.chain == ChainLocation::ThreadLocal
            && compiler.target.arch == Some(Arch::X86_64)
            && compiler.target.thread_head_offset.is_some();
        Self {
            two_phase,
            calls_unwinder: two_phase && !knows_head,
            own_personality,
            chain_field: matches!(compiler.config.chain, ChainLocation::VmContext { .. })
                .then(|| editor.reserve(1)),
            pinned_field: compiler
                .target
                .isa
                .flags()
                .enable_pinned_reg()
                .then(|| editor.reserve(1)),
        }
    }

    pub(super) fn has_own_personality(&self) -> bool {
        self.own_personality.is_some()
    }

    /// The chain's address, anywhere after the first link.
    pub(super) fn chain(&self, editor: &mut Editor<'_>) -> Value {
        match self.chain_field {
            Some(field) => editor.load_frame(editor.pointer, field),
            None if editor.compiler.target.inline_tls => editor.thread_head(),
            None if self.two_phase && !self.calls_unwinder => editor.thread_head(),
            None => editor.chain(),
        }
    }

    /// A function that changes its chain links after landings too, where it has no `vmctx`.
    pub(super) fn keep_chain(&self, editor: &mut Editor<'_>) {
        if let (Some(field), true) = (self.chain_field, editor.additions.changes_chain) {
            editor.goto_entry();
            let chain = editor.chain();
            editor.store_frame(chain, field);
        }
    }

    pub(super) fn link(&self, editor: &mut Editor<'_>) {
        if self.two_phase {
            self.describe_function(editor);
        }
        if self.calls_unwinder {
            let context = editor.frame_address(0);
            editor.call_nothrow(symbol::REGISTER, &[context], &[]);
            return;
        }
        // A call without handlers can land too, and finds the chain through this register.
        if matches!(
            editor.compiler.config.chain,
            ChainLocation::PinnedRegister { .. }
        ) {
            self.save_pinned_register(editor);
        }
        let chain = match self.chain_field {
            Some(field) if !editor.additions.changes_chain => {
                let chain = editor.chain();
                editor.store_frame(chain, field);
                chain
            }
            _ => self.chain(editor),
        };
        let previous = editor.load(editor.pointer, chain, 0);
        editor.store_frame(previous, PREVIOUS);
        let link = editor.frame_address(if self.two_phase { LLVM_LINK as i32 } else { 0 });
        editor.store(link, chain, 0);
    }

    /// Only in the direct model, where a throw unlinks the context that it lands in.
    pub(super) fn relink(&self, editor: &mut Editor<'_>) {
        let chain = self.chain(editor);
        let context = editor.frame_address(0);
        editor.store(context, chain, 0);
    }

    pub(super) fn unlink(&self, editor: &mut Editor<'_>) {
        if self.calls_unwinder {
            let context = editor.frame_address(0);
            editor.call_nothrow(symbol::UNREGISTER, &[context], &[]);
        } else {
            let chain = self.chain(editor);
            let previous = editor.load_frame(editor.pointer, PREVIOUS);
            editor.store(previous, chain, 0);
        }
    }

    /// Fills in the fields that only the personality model has.
    fn describe_function(&self, editor: &mut Editor<'_>) {
        let (compiler, pointer) = (editor.compiler, editor.pointer);
        let mut store_address = |name: &str, signature, field| {
            let function = editor.import(name, false, || signature);
            let address = editor.ins().func_addr(pointer, function);
            editor.store_frame(address, field);
        };
        let routine = self.own_personality.unwrap_or(symbol::PERSONALITY);
        store_address(
            routine,
            compiler.target.personality_signature(),
            offset!(PersonalityContext, llvm.personality),
        );
        if let Some(matcher) = &compiler.config.matcher {
            let signature = compiler.target.c_signature(
                &[pointer, types::I32, types::I32, pointer, pointer],
                &[types::I8],
            );
            store_address(matcher, signature, offset!(PersonalityContext, matcher));
        }
        let tables = editor.data_address(local::TABLES);
        editor.store_frame(tables, offset!(PersonalityContext, llvm.lsda));
    }

    pub(super) fn save_pinned_register(&self, editor: &mut Editor<'_>) {
        if let Some(field) = self.pinned_field {
            let pointer = editor.pointer;
            let value = editor.ins().get_pinned_reg(pointer);
            editor.store_frame(value, field);
        }
    }

    pub(super) fn restore_pinned_register(&self, editor: &mut Editor<'_>) {
        if let Some(field) = self.pinned_field {
            let value = editor.load_frame(editor.pointer, field);
            editor.ins().set_pinned_reg(value);
        }
    }
}
