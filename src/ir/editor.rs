//! A cursor that knows the runtime's symbols and the function's context.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{
    ArgumentPurpose, Block, ExtFuncData, ExternalName, FuncRef, Function, GlobalValue,
    GlobalValueData, InsertBuilder, Inst, InstBuilder, MemFlagsData, Signature, StackSlot,
    StackSlotData, StackSlotKind, Type, Value,
};
use cranelift_sjlj_runtime::abi::{HookWords, symbol};
use smallvec::SmallVec;

use super::{Frame, NEVER_REACHED, local, offset};
use crate::emit::Tables;
use crate::machine::Arch;
use crate::{ChainLocation, Compiler};

/// What the phases have added to a function so far, inside it and beside it.
#[derive(Default)]
pub(crate) struct Additions {
    frame: Option<Frame>,
    functions: FxHashMap<String, FuncRef>,
    globals: FxHashMap<String, GlobalValue>,
    /// Our own callees that cannot throw.
    pub(crate) nothrow: EntitySet<FuncRef>,
    /// The entry point, if the function itself had to change its signature.
    pub(crate) wrapper: Option<Function>,
    /// Stand-ins for `sjlj_throw`, where its address is taken.
    pub(crate) thunks: Vec<Function>,
    pub(crate) tables: Option<Tables>,
    /// Where throws that became branches show their exception to the hooks.
    pub(crate) hook_slot: Option<StackSlot>,
    /// Whether throws go through `sjlj_v1_rethrow`.
    pub(crate) remembers_searches: bool,
    /// Whether the context may be on the chain only during protected calls.
    pub(crate) changes_chain: bool,
}

pub(crate) struct Editor<'a> {
    pub(crate) pos: FuncCursor<'a>,
    pub(crate) compiler: &'a Compiler,
    pub(crate) additions: &'a mut Additions,
    pub(crate) pointer: Type,
}

impl<'a> Editor<'a> {
    pub(crate) fn new(
        func: &'a mut Function,
        compiler: &'a Compiler,
        additions: &'a mut Additions,
    ) -> Self {
        Self {
            pos: FuncCursor::new(func),
            compiler,
            additions,
            pointer: compiler.target.pointer(),
        }
    }

    pub(crate) fn ins(&mut self) -> InsertBuilder<'_, &mut FuncCursor<'a>> {
        self.pos.ins()
    }

    /// An empty block at the end of the function. The cursor stays where it is.
    pub(crate) fn new_block(&mut self) -> Block {
        let block = self.pos.func.dfg.make_block();
        self.pos.func.layout.append_block(block);
        block
    }

    pub(crate) fn new_slot(&mut self, size: u32, align_shift: u8) -> StackSlot {
        self.pos.func.create_sized_stack_slot(StackSlotData::new(
            StackSlotKind::ExplicitSlot,
            size,
            align_shift,
        ))
    }

    /// Starts an empty function: makes its entry block and returns the parameters.
    pub(crate) fn start_function(&mut self) -> Vec<Value> {
        let entry = self.new_block();
        self.pos.goto_bottom(entry);
        let types: Vec<Type> = self
            .pos
            .func
            .signature
            .params
            .iter()
            .map(|param| param.value_type)
            .collect();
        types
            .into_iter()
            .map(|ty| self.pos.func.dfg.append_block_param(entry, ty))
            .collect()
    }

    /// Runs `write` at the end of a new block, then returns to where the cursor was.
    pub(crate) fn write_block(&mut self, write: impl FnOnce(&mut Self)) -> Block {
        let (block, position) = (self.new_block(), self.pos.position());
        self.pos.goto_bottom(block);
        write(self);
        self.pos.set_position(position);
        block
    }

    pub(crate) fn terminator(&self, block: Block) -> Inst {
        self.pos
            .func
            .layout
            .last_inst(block)
            .expect("a verified block has a terminator")
    }

    /// Moves the cursor before `inst`, and gives new instructions its source location.
    pub(crate) fn goto(&mut self, inst: Inst) {
        self.pos.goto_inst(inst);
        self.pos.use_srcloc(inst);
    }

    pub(crate) fn goto_top(&mut self, block: Block) {
        self.goto(
            self.pos
                .func
                .layout
                .first_inst(block)
                .expect("a verified block is not empty"),
        );
    }

    pub(crate) fn goto_entry(&mut self) {
        self.goto_top(
            self.pos
                .func
                .layout
                .entry_block()
                .expect("a validated function has blocks"),
        );
    }

    pub(crate) fn constant(&mut self, ty: Type, value: u32) -> Value {
        self.ins().iconst(ty, i64::from(value))
    }

    pub(crate) fn never_reached(&mut self) {
        self.ins().trap(NEVER_REACHED);
    }

    pub(crate) fn load(&mut self, ty: Type, address: Value, offset: i32) -> Value {
        self.ins()
            .load(ty, MemFlagsData::trusted(), address, offset)
    }

    pub(crate) fn store(&mut self, value: Value, address: Value, offset: i32) {
        self.ins()
            .store(MemFlagsData::trusted(), value, address, offset);
    }

    /// A fresh address each time: it folds into the access, and is never live across a landing.
    pub(crate) fn slot_address(&mut self, slot: StackSlot, offset: i32) -> Value {
        let pointer = self.pointer;
        self.ins().stack_addr(pointer, slot, offset)
    }

    pub(crate) fn load_slot(&mut self, ty: Type, slot: StackSlot, offset: i32) -> Value {
        let address = self.slot_address(slot, 0);
        self.load(ty, address, offset)
    }

    pub(crate) fn store_slot(&mut self, value: Value, slot: StackSlot, offset: i32) {
        let address = self.slot_address(slot, 0);
        self.store(value, address, offset);
    }

    /// The function's context, made on first use.
    pub(crate) fn frame(&mut self) -> Frame {
        let model = self.compiler.config.model;
        *self
            .additions
            .frame
            .get_or_insert_with(|| Frame::create(self.pos.func, model))
    }

    pub(crate) fn reserve(&mut self, words: usize) -> i32 {
        self.frame().reserve(self.pos.func, words)
    }

    pub(crate) fn frame_address(&mut self, offset: i32) -> Value {
        let slot = self.frame().slot;
        self.slot_address(slot, offset)
    }

    pub(crate) fn load_frame(&mut self, ty: Type, offset: i32) -> Value {
        let slot = self.frame().slot;
        self.load_slot(ty, slot, offset)
    }

    pub(crate) fn store_frame(&mut self, value: Value, offset: i32) {
        let slot = self.frame().slot;
        self.store_slot(value, slot, offset);
    }

    /// A reference to a function by name. A `colocated` one is a part of this function.
    pub(crate) fn import(
        &mut self,
        name: &str,
        colocated: bool,
        signature: impl FnOnce() -> Signature,
    ) -> FuncRef {
        if let Some(&known) = self.additions.functions.get(name) {
            return known;
        }
        let signature = self.pos.func.import_signature(signature());
        let data = ExtFuncData {
            name: ExternalName::testcase(name),
            signature,
            colocated,
            patchable: false,
        };
        let callee = self.pos.func.import_function(data);
        self.additions.functions.insert(name.to_owned(), callee);
        callee
    }

    /// A reference to a C function that takes `args`.
    pub(crate) fn import_for(&mut self, name: &str, args: &[Value], returns: &[Type]) -> FuncRef {
        let params: SmallVec<[Type; 6]> = args
            .iter()
            .map(|&arg| self.pos.func.dfg.value_type(arg))
            .collect();
        let target = &self.compiler.target;
        self.import(name, false, || target.c_signature(&params, returns))
    }

    /// Calls a C function that never returns, which ends the block.
    pub(crate) fn call_noreturn(&mut self, name: &str, args: &[Value]) -> Inst {
        let callee = self.import_for(name, args, &[]);
        let call = self.ins().call(callee, args);
        self.never_reached();
        call
    }

    /// Calls a C function that cannot throw.
    pub(crate) fn call_nothrow(&mut self, name: &str, args: &[Value], returns: &[Type]) -> Inst {
        let callee = self.import_for(name, args, returns);
        self.additions.nothrow.insert(callee);
        self.ins().call(callee, args)
    }

    /// Calls a C function that cannot throw, for its result.
    pub(crate) fn ask(&mut self, name: &str, args: &[Value], result: Type) -> Value {
        let call = self.call_nothrow(name, args, &[result]);
        self.pos.func.dfg.first_result(call)
    }

    fn global(&mut self, name: &str, tls: bool) -> GlobalValue {
        let data = || GlobalValueData::Symbol {
            name: ExternalName::testcase(name),
            offset: 0.into(),
            colocated: false,
            tls,
        };
        *self
            .additions
            .globals
            .entry(name.to_owned())
            .or_insert_with(|| self.pos.func.create_global_value(data()))
    }

    pub(crate) fn data_address(&mut self, name: &str) -> Value {
        let (pointer, global) = (self.pointer, self.global(name, false));
        self.ins().symbol_value(pointer, global)
    }

    /// The optimiser may merge or hoist this, past a point where a fiber changes threads.
    pub(crate) fn thread_head(&mut self) -> Value {
        let (pointer, target) = (self.pointer, &self.compiler.target);
        // On x86-64 `tls_value` counts as a call, and costs the registers that one would.
        if let (Some(Arch::X86_64), Some(offset)) = (target.arch, target.thread_head_offset) {
            let thread_pointer = self.data_address(local::THREAD_POINTER);
            return self.ins().iadd_imm_s(thread_pointer, i64::from(offset));
        }
        let global = self.global(symbol::THREAD_HEAD, true);
        self.ins().tls_value(pointer, global)
    }

    /// The address of the chain's head, in a form that the optimiser may be shown.
    pub(crate) fn chain(&mut self) -> Value {
        let pointer = self.pointer;
        let (base, offset) = match self.compiler.config.chain {
            ChainLocation::ThreadLocal | ChainLocation::ThreadLocalByCall => {
                (self.ask(symbol::THREAD_CHAIN, &[], pointer), 0)
            }
            ChainLocation::Global => (self.data_address(symbol::GLOBAL_HEAD), 0),
            ChainLocation::PinnedRegister { offset } => {
                (self.ins().get_pinned_reg(pointer), offset)
            }
            ChainLocation::VmContext { offset } => (
                self.pos
                    .func
                    .special_param(ArgumentPurpose::VMContext)
                    .expect("validated"),
                offset,
            ),
        };
        if offset == 0 {
            base
        } else {
            self.ins().iadd_imm_s(base, i64::from(offset))
        }
    }

    /// Throws on an exception that no clause wanted. `chain` is asked for only if the runtime
    /// cannot find it.
    pub(crate) fn pass_on(
        &mut self,
        exception: [Value; 3],
        chain: impl FnOnce(&mut Self) -> Value,
    ) -> Inst {
        if self.compiler.config.chain.is_thread_local() {
            return self.call_noreturn(symbol::PASS_ON_THREAD, &exception);
        }
        let ([tag, first, second], chain) = (exception, chain(self));
        self.call_noreturn(symbol::PASS_ON, &[chain, tag, first, second])
    }

    /// Nonzero if a throw that finds a handler has a hook to run.
    pub(crate) fn hooks_are_set(&mut self) -> Value {
        let hooks = self.data_address(symbol::HOOKS);
        let on_throw = self.load(self.pointer, hooks, offset!(HookWords, throw));
        let before_jump = self.load(self.pointer, hooks, offset!(HookWords, jump));
        self.ins().bor(on_throw, before_jump)
    }
}
