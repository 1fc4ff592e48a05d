//! A cursor that knows the plan, the symbols that it has imported and the function's context.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{
    Block, ExceptionTable, ExtFuncData, ExternalName, FuncRef, Function, GlobalValue,
    GlobalValueData, InsertBuilder, Inst, InstBuilder, MemFlagsData, Signature, StackSlot,
    StackSlotData, StackSlotKind, TrapCode, Type, UserFuncName, Value, types,
};
use smallvec::SmallVec;

use super::blocks::split_before;
use super::frame::Frame;
use super::matching::HandlerEdge;
use crate::abi::layout::EXCEPTION_FIELDS;
use crate::assemble::ProtectedCalls;
use crate::generator_frame::GeneratorFrame;
use crate::plan::{Environment, Plan};
use crate::unwind::Passage;

/// The code of the traps after calls that never return. None of them can run.
pub(crate) const NEVER_REACHED: TrapCode = TrapCode::unwrap_user(1);

/// What the phases have added to a function so far, inside it and beside it.
#[derive(Default)]
pub(crate) struct Additions {
    pub(crate) generator: Option<GeneratorFrame>,
    frame: Option<Frame>,
    functions: FxHashMap<String, FuncRef>,
    globals: FxHashMap<String, GlobalValue>,
    /// Our own callees that cannot throw.
    pub(crate) nothrow: EntitySet<FuncRef>,
    /// The entry point, if the function itself had to change its signature.
    pub(crate) wrapper: Option<Function>,
    /// Thunks for the throws whose addresses are taken, and the stubs of polls.
    pub(crate) thunks: Vec<Function>,
    /// The throws that only handlers reach, once the function is lowered.
    pub(crate) rethrows: Vec<Inst>,
    /// Throws that are left out of those, as they are not worth inlining.
    pub(crate) rare_throws: EntitySet<Inst>,
    /// Whether the context may be on the chain only during protected calls.
    pub(crate) changes_chain: bool,
    /// Whether it has polls, whose tests are written after the optimiser.
    pub(crate) polls: bool,
    /// The tables of the calls at which another unwinder has a cleanup to run.
    pub(crate) cleanups: EntitySet<ExceptionTable>,
    /// Whether such a cleanup can catch an exception, and then go on to its rethrow.
    pub(crate) catches_in_cleanup: bool,
    /// What other unwinders need to know of the context, if there are unwind tables.
    pub(crate) passage: Option<Passage>,
    /// In the walk model, what the table of calls is to say.
    pub(crate) protected_calls: Option<ProtectedCalls>,
}

pub(crate) struct Editor<'a> {
    pub(crate) pos: FuncCursor<'a>,
    pub(crate) env: Environment<'a>,
    pub(crate) plan: &'a Plan,
    pub(crate) additions: &'a mut Additions,
    pub(crate) pointer: Type,
    /// The blocks that it has written to pass a payload to a handler.
    pub(super) handler_edges: FxHashMap<HandlerEdge, Block>,
}

/// A function of our own. `body` gets its parameters, with the cursor in its entry block.
pub(crate) fn write_function(
    name: &str,
    signature: Signature,
    env: Environment<'_>,
    body: impl FnOnce(&mut Editor<'_>, Vec<Value>),
) -> Function {
    let mut func = Function::with_name_signature(UserFuncName::testcase(name), signature);
    let mut additions = Additions::default();
    let mut editor = Editor::new(&mut func, env, &mut additions);
    let params = editor.start_function();
    body(&mut editor, params);
    func
}

/// A function with no code, which can stand in for `func` to its callers.
pub(crate) fn empty_wrapper(func: &Function) -> Function {
    let mut wrapper = Function::with_name_signature(func.name.clone(), func.signature.clone());
    wrapper.params = func.params.clone();
    wrapper.dfg.dynamic_types = func.dfg.dynamic_types.clone();
    if crate::cranelift::stack_limit::is_set(func) || !func.dfg.dynamic_types.is_empty() {
        wrapper.stack_limit = func.stack_limit;
        wrapper.global_values = func.global_values.clone();
        wrapper.dfg.mem_flags = func.dfg.mem_flags.clone();
        wrapper.dfg.alias_regions = func.dfg.alias_regions.clone();
    }
    wrapper
}

impl<'a> Editor<'a> {
    pub(crate) fn new(
        func: &'a mut Function,
        env: Environment<'a>,
        additions: &'a mut Additions,
    ) -> Self {
        Self {
            pos: FuncCursor::new(func),
            env,
            plan: env.plan,
            additions,
            pointer: env.plan.target.pointer,
            handler_edges: FxHashMap::default(),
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

    pub(crate) fn write_cold_block(&mut self, write: impl FnOnce(&mut Self)) -> Block {
        let block = self.write_block(write);
        self.pos.func.layout.set_cold(block);
        block
    }

    /// [`split_before`], with the cursor left at the end of the old block.
    pub(crate) fn split_before(&mut self, first: Inst) -> Block {
        let block = (self.pos.func.layout.inst_block(first)).expect("it is in the layout");
        let rest = split_before(self.pos.func, first);
        self.pos.goto_bottom(block);
        rest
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

    /// The tag and the payload, from a slot that starts with an exception.
    pub(crate) fn load_exception(&mut self, slot: StackSlot) -> [Value; 3] {
        let types = [types::I32, self.pointer, self.pointer];
        [0, 1, 2].map(|index| self.load_slot(types[index], slot, EXCEPTION_FIELDS[index]))
    }

    /// `base + offset`, with no instruction if that is 0.
    pub(crate) fn displace(&mut self, (base, offset): (Value, i32)) -> Value {
        match offset {
            0 => base,
            _ => self.ins().iadd_imm_s(base, i64::from(offset)),
        }
    }

    /// The function's context, made on first use.
    pub(crate) fn frame(&mut self) -> Frame {
        let layout = self.plan.catching().context;
        *self
            .additions
            .frame
            .get_or_insert_with(|| Frame::create(self.pos.func, layout))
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
        let target = &self.plan.target;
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

    pub(super) fn global(&mut self, name: &str, tls: bool) -> GlobalValue {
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
}
