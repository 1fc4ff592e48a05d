//! Code for generators. Each is two functions:
//!
//! - its *body*, `fn(frame, input) -> value`, which suspends at each `yield`. The first input is the address of
//!   the arguments, and each later one is [`NEXT`] or [`CLOSE`];
//! - its *creator*, which has the generator's name, and makes the object and the first call.

use cranelift_sjlj::GeneratorFrame;
use cranelift_sjlj::codegen::ir::condcodes::IntCC;
use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{
    Function, InstBuilder, MemFlagsData, Signature, StackSlotData, StackSlotKind, Value,
};
use cranelift_sjlj::frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_sjlj::module::{FuncId, Module};

use super::ast::{Name, Position, Type};
use super::function::Translator;
use super::globals::signature;
use super::helpers::Helpers;
use super::runtime::{CLOSE, NEXT};
use super::{Error, Result};

// The offsets in a generator, as `runtime/generator.rs` lays it out.
const BODY: i32 = 8;
const FRAME: i64 = 24;

/// The runtime calls a body too.
pub fn body_signature(module: &dyn Module) -> Signature {
    signature(module.isa().default_call_conv(), 2)
}

pub fn write_creator(
    module: &mut dyn Module,
    (body, frame_size): (FuncId, u32),
    func: &mut Function,
    scratch: &mut FunctionBuilderContext,
) -> Result {
    let helpers = Helpers::import(module, func)?;
    let body = module.declare_func_in_func(body, func);
    let mut b = FunctionBuilder::new(func, scratch);
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    b.seal_block(entry);

    let arguments = b.block_params(entry).to_vec();
    let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, 8 * arguments.len() as u32, 3);
    let slot = b.create_sized_stack_slot(slot);
    let input = b.ins().stack_addr(I64, slot, 0);
    for (offset, argument) in (0..).step_by(8).zip(arguments) {
        b.ins()
            .store(MemFlagsData::trusted(), argument, input, offset);
    }
    let (address, size) = (
        b.ins().func_addr(I64, body),
        b.ins().iconst(I64, i64::from(frame_size)),
    );
    let call = b.ins().call(helpers.new_generator, &[address, size]);
    let generator = b.inst_results(call)[0];
    let frame = b.ins().iadd_imm_s(generator, FRAME);
    b.ins().call(body, &[frame, input]);
    b.ins().return_(&[generator]);
    b.finalize(module.target_config());
    Ok(())
}

impl<'s> Translator<'_, 's> {
    pub fn load_arguments(&mut self, input: Value, count: usize) -> Vec<Value> {
        let load = |offset| (self.builder.ins()).load(I64, MemFlagsData::trusted(), input, offset);
        (0..).step_by(8).take(count).map(load).collect()
    }

    /// A generator that is closed returns from here, through each `finally` and cleanup.
    pub fn yield_(&mut self, value: Value, at: Position) -> Result {
        let outside = || Error::at(at, "this is not inside a generator");
        let frame = self.frame.ok_or_else(outside)?;
        let input = self.scopes.suspend(&mut self.builder, frame, &[value])?[1];
        let is_closed = self.builder.ins().icmp_imm_s(IntCC::Equal, input, CLOSE);
        let [closed, goes_on] = self.branch(is_closed);
        self.enter(closed);
        self.scopes.return_(&mut self.builder, &[value])?;
        // This is as much an entry as the top of the function.
        self.enter(goes_on);
        self.poll(at)
    }

    /// Gives `name` the generator's next value, and returns whether there was one.
    pub fn next(&mut self, generator: Value, name: Name<'s>, at: Position) -> Result<Value> {
        self.locate(at);
        let (b, flags) = (&mut self.builder, MemFlagsData::trusted());
        let signature = b.import_signature(body_signature(self.module));
        let body = b.ins().load(I64, flags, generator, BODY);
        let args @ [frame, _] = [
            b.ins().iadd_imm_s(generator, FRAME),
            b.ins().iconst(I64, NEXT),
        ];
        let value = self.scopes.call_indirect(b, signature, body, &args)?[0];
        let state = b.ins().load(I32, flags, frame, 0);
        let finished = i64::from(GeneratorFrame::NOT_SUSPENDED);
        let has_value = b.ins().icmp_imm_u(IntCC::NotEqual, state, finished);
        self.bind(name, value, Type::Int);
        Ok(has_value)
    }
}
