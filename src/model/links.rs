//! Putting a context on the chain and taking it off, for the models that do so inline.
//!
//! The chain's address is found afresh each time, never kept: a fiber may have changed threads
//! during a call. None of this code uses a value of the function but the `vmctx`, and that only
//! where no landing can have come before; so it can be added once the spills are done.

use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_sjlj_runtime::abi::DirectContext;

use crate::abi::layout::offset;
use crate::ir::Editor;
use crate::plan::{Chain, Plan};
use crate::unwind::ContextKind;

/// Every kind of context starts with it.
const PREVIOUS: i32 = offset!(DirectContext, previous);

pub(crate) struct Links {
    /// Where the context keeps the chain's address, when that comes from the `vmctx`.
    chain_field: Option<i32>,
    /// Where it keeps the pinned register, which a thrower in Rust or C may have overwritten.
    pinned_field: Option<i32>,
}

impl Links {
    pub(super) fn new(editor: &mut Editor<'_>) -> Self {
        Self {
            chain_field: editor.plan.chain.is_in_vmctx().then(|| editor.reserve(1)),
            pinned_field: editor.plan.has_pinned_register.then(|| editor.reserve(1)),
        }
    }

    /// The chain's address, anywhere after the first link.
    pub(super) fn chain(&self, editor: &mut Editor<'_>) -> Value {
        match self.chain_field {
            Some(field) => editor.load_frame(editor.pointer, field),
            None => editor.chain_after_optimiser(),
        }
    }

    /// How someone outside the function finds the chain while the context is linked.
    pub(crate) fn context_kind(&self, plan: &Plan) -> ContextKind {
        match (plan.chain, self.chain_field, self.pinned_field) {
            _ if plan.walks() => ContextKind::Walked,
            _ if plan.has_unwinder() => ContextKind::Personality,
            (_, Some(field), _) => ContextKind::Behind { field, offset: 0 },
            (Chain::PinnedRegister { offset }, _, Some(field)) => {
                ContextKind::Behind { field, offset }
            }
            (Chain::Global, ..) => ContextKind::Global,
            _ => ContextKind::Thread,
        }
    }

    /// A function that changes its chain links after landings too, where it has no `vmctx`. One in the walk model
    /// never links.
    pub(crate) fn keep_chain(&self, editor: &mut Editor<'_>) {
        if let Some(field) = self.chain_field
            && (editor.additions.changes_chain || editor.plan.walks())
        {
            editor.goto_entry();
            let chain = editor.chain();
            editor.store_frame(chain, field);
        }
    }

    /// Links, with `kind` added to the context's address.
    pub(super) fn push(&self, editor: &mut Editor<'_>, kind: u64) {
        // A call without handlers can land too, and finds the chain through this register.
        if editor.plan.chain.is_behind_pinned_register() {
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
        let link = editor.frame_address(kind as i32);
        editor.store(link, chain, 0);
    }

    pub(super) fn pop(&self, editor: &mut Editor<'_>) {
        let chain = self.chain(editor);
        let previous = editor.load_frame(editor.pointer, PREVIOUS);
        editor.store(previous, chain, 0);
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
