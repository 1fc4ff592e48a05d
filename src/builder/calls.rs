//! Calls and throws, with the exception table that the open statements give them.

use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, ExceptionTable, ExceptionTableData, ExceptionTableItem,
    ExtFuncData, ExternalName, FuncRef, Function, InstBuilder, SigRef, Type, Value,
};
use cranelift_frontend::FunctionBuilder;

use super::blocks::{create_block_with, enter, open_block};
use super::clauses::{Clause, Handler};
use super::error::Result;
use super::landings::{Landing, count_inside};
use super::leaving::Caught;
use super::scopes::Scopes;
use crate::facts::Intrinsic;
use crate::ir::NEVER_REACHED;
use crate::tag::{FINALLY, NATIVE};

#[derive(Clone, Copy)]
enum Callee {
    Direct(FuncRef),
    Indirect(SigRef, Value),
}

impl Scopes {
    /// Calls a function that may throw, and returns its results. This is a `try_call` where some
    /// clause or cleanup applies, and a plain `call` elsewhere.
    pub fn call(
        &mut self,
        builder: &mut FunctionBuilder,
        callee: FuncRef,
        args: &[Value],
    ) -> Result<Vec<Value>> {
        open_block(builder)?;
        Ok(self.emit_call(builder, Callee::Direct(callee), args))
    }

    /// [`call`](Self::call) through a function pointer.
    pub fn call_indirect(
        &mut self,
        builder: &mut FunctionBuilder,
        signature: SigRef,
        callee: Value,
        args: &[Value],
    ) -> Result<Vec<Value>> {
        open_block(builder)?;
        Ok(self.emit_call(builder, Callee::Indirect(signature, callee), args))
    }

    /// Throws an `i32` tag and two pointer-sized words.
    pub fn throw(
        &mut self,
        builder: &mut FunctionBuilder,
        tag: Value,
        payload: [Value; 2],
    ) -> Result {
        open_block(builder)?;
        self.emit_call(
            builder,
            Callee::Direct(self.throw),
            &[tag, payload[0], payload[1]],
        );
        builder.ins().trap(NEVER_REACHED);
        Ok(())
    }

    /// Every throw of an exception that this function has received.
    pub(super) fn emit_rethrow(&mut self, builder: &mut FunctionBuilder, caught: Caught) {
        let rethrow = *self.rethrow.get_or_insert_with(|| {
            builder.import_function(ExtFuncData {
                name: ExternalName::testcase(Intrinsic::Rethrow.name()),
                ..builder.func.dfg.ext_funcs[self.throw]
            })
        });
        self.emit_call(builder, Callee::Direct(rethrow), &caught.values());
        builder.ins().trap(NEVER_REACHED);
    }

    /// A block that takes a payload.
    pub(super) fn create_handler(&self, builder: &mut FunctionBuilder) -> Block {
        let block = create_block_with(builder, &[self.word; 2]);
        builder.set_cold_block(block);
        block
    }

    /// Continues in a handler, which has all its calls.
    pub(super) fn receive(&mut self, builder: &mut FunctionBuilder, handler: Block) -> Caught {
        let payload = enter(builder, handler);
        self.read_exception(builder, &payload)
    }

    /// The start of a handler. The tag is read at once, because the next catch replaces it.
    pub(super) fn read_exception(
        &mut self,
        builder: &mut FunctionBuilder,
        payload: &[Value],
    ) -> Caught {
        let call = builder.ins().call(self.caught_tag, &[]);
        for (&word, is_reference) in payload.iter().zip(self.payload_is_reference) {
            if is_reference {
                builder.declare_value_needs_stack_map(word);
                self.references.insert(word);
            }
        }
        Caught {
            tag: builder.func.dfg.first_result(call),
            payload: [payload[0], payload[1]],
        }
    }

    /// The level of the innermost scope with cleanups, and how many clauses are active outside it. `None` if one of
    /// these clauses is a `finally` that comes before that.
    fn cleanups_among(&self, handlers: &[Handler]) -> Option<(usize, usize)> {
        let level = self.innermost().cleanups?;
        let outside = self.scope_within(level + 1)?.clauses;
        let inside = &handlers[..count_inside(handlers, outside)];
        (inside.iter().all(|it| it.clause != Clause::Finally)).then_some((level, outside))
    }

    /// Gives a landing of a scope that has ended to the next scope with cleanups, or removes it.
    pub(super) fn move_outwards(&mut self, func: &mut Function, landing: Landing) {
        let Some((level, outside)) = self.cleanups_among(&landing.handlers) else {
            return landing.remove(func);
        };
        landing.move_to(func, outside);
        self.scope_at(level).landings.push(landing);
    }

    fn emit_call(
        &mut self,
        builder: &mut FunctionBuilder,
        callee: Callee,
        args: &[Value],
    ) -> Vec<Value> {
        let handlers = self.clauses.list();
        let mut clauses = Vec::from_iter(handlers.iter().map(|it| (it.clause, it.block)));
        let landing = self.cleanups_among(&handlers).map(|(level, outside)| {
            let block = self.create_handler(builder);
            clauses.insert(count_inside(&handlers, outside), (Clause::Finally, block));
            (level, block)
        });
        if clauses.is_empty() {
            let call = match callee {
                Callee::Direct(function) => builder.ins().call(function, args),
                Callee::Indirect(sig, address) => builder.ins().call_indirect(sig, address, args),
            };
            self.audit.approve(call);
            return builder.inst_results(call).to_vec();
        }

        if clauses.iter().any(|it| it.0 == Clause::Finally) {
            (self.finally_mark).get_or_insert_with(|| FINALLY.mark(builder.func));
        }
        if clauses.iter().any(|it| it.0 == Clause::CatchNative) {
            (self.native_mark).get_or_insert_with(|| NATIVE.mark(builder.func));
        }
        let signature = match callee {
            Callee::Direct(function) => builder.func.dfg.ext_funcs[function].signature,
            Callee::Indirect(signature, _) => signature,
        };
        let (table, returned) = exception_table(builder, self.word, signature, &clauses);
        let call = match callee {
            Callee::Direct(function) => builder.ins().try_call(function, args, table),
            Callee::Indirect(_, address) => builder.ins().try_call_indirect(address, args, table),
        };
        self.audit.approve(call);
        if let Some((level, block)) = landing {
            self.scope_at(level).landings.push(Landing {
                call,
                block,
                handlers,
                followers: Vec::new(),
            });
        }
        enter(builder, returned)
    }
}

/// A table for one call, and the new block that takes the call's results.
fn exception_table(
    builder: &mut FunctionBuilder,
    word: Type,
    signature: SigRef,
    clauses: &[(Clause, Block)],
) -> (ExceptionTable, Block) {
    let mut items = Vec::new();
    let mut context = None;
    for &(clause, block) in clauses {
        let (tag, wanted) = match clause {
            Clause::Catch(tag) => (Some(tag), None),
            Clause::CatchWithContext(tag, wanted) => (Some(tag), Some(wanted)),
            // No matcher is asked, so any context will do.
            Clause::CatchAll => (None, context),
            Clause::CatchNative => (Some(NATIVE.tag()), context),
            Clause::Finally => (Some(FINALLY.tag()), context),
        };
        if wanted != context {
            // A context lasts until the next one, so a clause that has none resets it.
            context = wanted;
            let value = context.unwrap_or_else(|| builder.ins().iconst(word, 0));
            items.push(ExceptionTableItem::Context(value));
        }
        let payload = [0, 1].map(BlockArg::TryCallExn);
        let edge = BlockCall::new(block, payload, &mut builder.func.dfg.value_lists);
        items.push(match tag {
            Some(tag) => ExceptionTableItem::Tag(tag, edge),
            None => ExceptionTableItem::Default(edge),
        });
    }

    // Cranelift's inliner appends the caller's clauses, which must not inherit this context.
    if context.is_some()
        && clauses
            .last()
            .is_some_and(|last| last.0 != Clause::CatchAll)
    {
        items.push(ExceptionTableItem::Context(builder.ins().iconst(word, 0)));
    }

    let returns = &builder.func.dfg.signatures[signature].returns;
    let types: Vec<_> = returns.iter().map(|result| result.value_type).collect();
    let returned = create_block_with(builder, &types);
    let results = (0..).take(types.len()).map(BlockArg::TryCallRet);
    let dfg = &mut builder.func.dfg;
    let edge = BlockCall::new(returned, results, &mut dfg.value_lists);
    let table = ExceptionTableData::new(signature, edge, items);
    (dfg.exception_tables.push(table), returned)
}
