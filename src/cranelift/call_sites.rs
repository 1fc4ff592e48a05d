//! The calls in compiled code.

use cranelift_codegen::ir::{DebugTag, Inst, SourceLoc};
use cranelift_codegen::{CompiledCode, Context};

use super::versions::code::{AFTER_CALL, absolute, default_handler};
use crate::error::Fault;

/// The offset that each call returns to, in order, and its instruction's location. No patch moves
/// a call.
pub(crate) fn call_sites(code: &CompiledCode) -> Vec<(u32, SourceLoc)> {
    let ranges = code.buffer.get_srclocs_sorted();
    let located = |offset: u32| {
        let before = &ranges[..ranges.partition_point(|range| range.start < offset)];
        let range = before.last().filter(|range| offset <= range.end);
        (
            offset,
            range.map(|range| absolute(range.loc)).unwrap_or_default(),
        )
    };
    let mut sites = Vec::from_iter(code.buffer.call_sites().map(|call| located(call.ret_addr)));
    sites.sort_unstable_by_key(|&(offset, _)| offset);
    sites
}

/// The offsets that some call instructions return to, in order. One that copies a `sarg` has two.
///
/// Only debug tags tell which machine call an instruction became. They change no code.
#[derive(Default)]
pub(crate) struct Returns(pub(crate) Vec<(u32, Inst)>);

impl Returns {
    /// Has `compile` compile the function. At most one of the `calls` is a `try_call`, whose handler has a tag.
    pub(crate) fn of(
        calls: impl Iterator<Item = Inst>,
        ctx: &mut Context,
        mut compile: impl FnMut(&mut Context) -> Result<(), Fault>,
    ) -> Result<Self, Fault> {
        let mut calls = calls.peekable();
        if calls.peek().is_none() {
            return compile(ctx).map(|()| Self::default());
        }
        // A front end that has debug tags must not find ours among them, so a copy gets those.
        let mut copy =
            (!ctx.func.debug_tags.is_empty()).then(|| Context::for_function(ctx.func.clone()));
        let tagged = copy.as_mut().unwrap_or(&mut *ctx);
        tagged.func.debug_tags.clear();
        let mut try_call = None;
        for call in calls {
            match tagged.func.dfg.insts[call].exception_table() {
                // Cranelift drops its tags.
                Some(_) => try_call = Some(call),
                None => (tagged.func.debug_tags).set(call, [DebugTag::User(call.as_u32())]),
            }
        }
        compile(tagged)?;
        let returns = Self::read(code_of(tagged), try_call);
        if let Some(copy) = copy {
            compile(ctx)?;
            if code_of(ctx).code_buffer() != code_of(&copy).code_buffer() {
                return Err(Fault::new("its debug tags change its code").internal());
            }
        }
        Ok(returns)
    }

    /// A call's tag stands behind the moves of its results, and so at or after its return address.
    fn read(code: &CompiledCode, try_call: Option<Inst>) -> Self {
        let offsets = Vec::from_iter(code.buffer.call_sites().map(|site| site.ret_addr));
        let tags = code
            .buffer
            .debug_tags()
            .filter(|list| list.pos == AFTER_CALL);
        let mut returns = Vec::from_iter(tags.filter_map(|list| {
            let &[DebugTag::User(call)] = list.tags else {
                return None;
            };
            let before = offsets.partition_point(|&offset| offset <= list.offset);
            Some((*offsets[..before].last()?, Inst::from_u32(call)))
        }));
        let with_tag = (code.buffer.call_sites()).find(|site| {
            (site.exception_handlers.first()).is_some_and(|it| default_handler(it).is_none())
        });
        returns.extend(with_tag.map(|site| site.ret_addr).zip(try_call));
        returns.sort();
        Self(returns)
    }
}

fn code_of(ctx: &Context) -> &CompiledCode {
    ctx.compiled_code().expect("it has just been compiled")
}
