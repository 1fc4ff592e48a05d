//! One vocabulary for calls, tries and throws, and the IR that each way of handling errors makes of it.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, ExceptionTableData, ExceptionTableItem, ExceptionTag, FuncRef,
    InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, TrapCode, Value,
};
use cranelift_frontend::{FunctionBuilder, Variable};
use cranelift_module::{FuncId, Module};

/// The tag of every exception in the workloads.
const TAG: u32 = 1;
/// The size of glibc's `jmp_buf` on x86-64. The payload follows it.
const JMP_BUF: i32 = 200;

/// How generated code deals with failure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handling {
    /// The callees of [`Self::TryCall`], with no try anywhere.
    None,
    /// A second result, tested after each call.
    Flag,
    /// The C library's `_setjmp` and `_longjmp`.
    Setjmp,
    /// `try_call` of `tail` callees, the only ones that Wasmtime's unwinder can throw out of.
    Tables,
    /// `try_call` in the platform's convention.
    TryCall,
    /// The same, but cleanups are the `finally` of this crate's `Scopes`.
    Finally,
}

#[derive(Clone, Copy)]
pub(super) struct Imports {
    pub(super) throw: FuncId,
    pub(super) caught_tag: FuncId,
    pub(super) setjmp: FuncId,
    pub(super) longjmp: FuncId,
}

pub struct Emitter<'a> {
    pub builder: FunctionBuilder<'a>,
    pub(super) module: &'a mut dyn Module,
    pub(super) handling: Handling,
    pub(super) imports: Imports,
    /// For `setjmp`, the buffer of the nearest handler, which callers pass down.
    pub(super) jump_buffer: Option<Value>,
    pub(super) has_try: bool,
}

impl<'a> Emitter<'a> {
    pub fn ins(&mut self) -> impl InstBuilder<'_> {
        self.builder.ins()
    }

    pub fn int(&mut self, value: i64) -> Value {
        self.ins().iconst(I64, value)
    }

    pub fn variable(&mut self, initial: i64) -> Variable {
        let (variable, initial) = (self.builder.declare_var(I64), self.int(initial));
        self.builder.def_var(variable, initial);
        variable
    }

    pub fn add_to(&mut self, variable: Variable, addend: Value) {
        let old = self.builder.use_var(variable);
        let new = self.ins().iadd(old, addend);
        self.builder.def_var(variable, new);
    }

    /// Runs `leave`, which must end its block, if `condition` holds.
    pub fn leave_if(&mut self, condition: Value, leave: impl FnOnce(&mut Self)) {
        let (taken, next) = (self.builder.create_block(), self.builder.create_block());
        self.ins().brif(condition, taken, &[], next, &[]);
        self.builder.switch_to_block(taken);
        leave(self);
        self.builder.switch_to_block(next);
    }

    /// Runs `body` for each index below `count`, which is at least 1.
    pub fn repeat(&mut self, count: Value, body: impl FnOnce(&mut Self, Value)) {
        let (head, exit) = (self.builder.create_block(), self.builder.create_block());
        let (index, zero) = (self.builder.append_block_param(head, I64), self.int(0));
        self.ins().jump(head, &[zero.into()]);
        self.builder.switch_to_block(head);
        body(self, index);
        let next = self.ins().iadd_imm_s(index, 1);
        let more = self.ins().icmp(IntCC::SignedLessThan, next, count);
        self.ins().brif(more, head, &[next.into()], exit, &[]);
        self.builder.switch_to_block(exit);
    }

    pub fn ret(&mut self, value: Value) {
        let mut results = vec![value];
        if self.builder.func.signature.returns.len() == 2 {
            results.push(self.ins().iconst(I32, 0));
        }
        self.ins().return_(&results);
    }

    pub fn throw(&mut self, payload: Value) {
        self.mark_cold();
        let (callee, arguments) = match (self.handling, self.jump_buffer) {
            (Handling::Flag, _) => {
                let failed = self.ins().iconst(I32, 1);
                self.ins().return_(&[payload, failed]);
                return;
            }
            (_, Some(buffer)) => {
                self.ins()
                    .store(MemFlagsData::trusted(), payload, buffer, JMP_BUF);
                (
                    self.imports.longjmp,
                    vec![buffer, self.ins().iconst(I32, 1)],
                )
            }
            (_, None) => {
                let tag = self.ins().iconst(I32, i64::from(TAG));
                (self.imports.throw, vec![tag, payload, self.int(0)])
            }
        };
        self.leave_by(callee, &arguments);
    }

    /// Calls a function that does not return.
    pub(super) fn leave_by(&mut self, callee: FuncId, arguments: &[Value]) {
        let callee = self.module.declare_func_in_func(callee, self.builder.func);
        self.ins().call(callee, arguments);
        self.ins().trap(TrapCode::unwrap_user(1));
    }

    /// A call whose failure, if it can fail, goes on to the caller.
    pub fn call(&mut self, callee: FuncId, arguments: &[Value]) -> Value {
        let (result, failed) = self.plain_call(callee, arguments, self.jump_buffer);
        if let Some(failed) = failed {
            self.leave_if(failed, |e| {
                e.mark_cold();
                e.ins().return_(&[result, failed]);
            });
        }
        result
    }

    /// Runs `body`, giving it the block to name in its calls of [`Self::try_call`]. The `handler`
    /// gets the payload. Both must end their blocks.
    pub fn try_catch(
        &mut self,
        body: impl FnOnce(&mut Self, Block),
        handler: impl FnOnce(&mut Self, Value),
    ) {
        let block = self.builder.create_block();
        let payload = self.builder.append_block_param(block, I64);
        body(self, block);
        if self.handling != Handling::None {
            self.has_try = true;
            self.builder.switch_to_block(block);
            self.mark_cold();
            handler(self, payload);
        }
    }

    pub fn try_call(&mut self, callee: FuncId, arguments: &[Value], handler: Block) -> Value {
        match self.handling {
            Handling::None | Handling::Flag => {
                let (result, failed) = self.plain_call(callee, arguments, None);
                if let Some(failed) = failed {
                    let next = self.builder.create_block();
                    self.ins()
                        .brif(failed, handler, &[result.into()], next, &[]);
                    self.builder.switch_to_block(next);
                }
                result
            }
            Handling::Setjmp => {
                let buffer = self.setjmp(handler);
                self.plain_call(callee, arguments, Some(buffer)).0
            }
            Handling::Tables | Handling::TryCall | Handling::Finally => {
                self.real_try_call(callee, arguments, Some(TAG), handler)
            }
        }
    }

    /// With no `tag` it catches anything. The handler gets as many words as it has parameters.
    pub(super) fn real_try_call(
        &mut self,
        callee: FuncId,
        arguments: &[Value],
        tag: Option<u32>,
        handler: Block,
    ) -> Value {
        let callee = self.nearby(callee);
        let next = self.builder.create_block();
        let result = self.builder.append_block_param(next, I64);
        let dfg = &mut self.builder.func.dfg;
        let normal = BlockCall::new(next, [BlockArg::TryCallRet(0)], &mut dfg.value_lists);
        let words = (0..dfg.num_block_params(handler) as u32).map(BlockArg::TryCallExn);
        let caught = BlockCall::new(handler, words, &mut dfg.value_lists);
        let item = match tag {
            Some(tag) => ExceptionTableItem::Tag(ExceptionTag::from_u32(tag), caught),
            None => ExceptionTableItem::Default(caught),
        };
        let table = ExceptionTableData::new(dfg.ext_funcs[callee].signature, normal, [item]);
        let table = dfg.exception_tables.push(table);
        self.ins().try_call(callee, arguments, table);
        self.builder.switch_to_block(next);
        result
    }

    /// Cranelift does not know that `_setjmp` returns twice. The code is right only because nothing
    /// changes between it and the one call that it protects, which the checked answers confirm.
    fn setjmp(&mut self, handler: Block) -> Value {
        let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, JMP_BUF as u32 + 8, 3);
        let slot = self.builder.create_sized_stack_slot(slot);
        let buffer = self.ins().stack_addr(I64, slot, 0);
        let setjmp = self
            .module
            .declare_func_in_func(self.imports.setjmp, self.builder.func);
        let call = self.ins().call(setjmp, &[buffer]);
        self.leave_if(self.builder.inst_results(call)[0], |e| {
            e.mark_cold();
            let payload = e.ins().stack_load(I64, I64, slot, JMP_BUF);
            e.ins().jump(handler, &[payload.into()]);
        });
        buffer
    }

    /// The result, and the error flag if the callee has one.
    fn plain_call(
        &mut self,
        callee: FuncId,
        arguments: &[Value],
        jump_buffer: Option<Value>,
    ) -> (Value, Option<Value>) {
        let callee = self.nearby(callee);
        let dfg = &self.builder.func.dfg;
        let wanted = dfg.signatures[dfg.ext_funcs[callee].signature].params.len();
        let arguments: Vec<_> = arguments
            .iter()
            .copied()
            .chain(jump_buffer)
            .take(wanted)
            .collect();
        let call = self.ins().call(callee, &arguments);
        let results = self.builder.inst_results(call);
        (results[0], results.get(1).copied())
    }

    pub(super) fn nearby(&mut self, callee: FuncId) -> FuncRef {
        let callee = self.module.declare_func_in_func(callee, self.builder.func);
        self.builder.func.dfg.ext_funcs[callee].colocated = true;
        callee
    }

    /// Marks the current block as cold, and every block that `emit` adds.
    pub(super) fn cold(&mut self, emit: impl FnOnce(&mut Self)) {
        self.mark_cold();
        let old = self.builder.func.dfg.num_blocks();
        emit(self);
        for block in old..self.builder.func.dfg.num_blocks() {
            self.builder.set_cold_block(Block::from_u32(block as u32));
        }
    }

    fn mark_cold(&mut self) {
        let block = self.builder.current_block().expect("a block is open");
        self.builder.set_cold_block(block);
    }
}
