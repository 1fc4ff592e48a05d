//! Functions that carry out run lines, so that any signature can be called from C or Rust.

use anyhow::Result;
use cranelift_reader::Comparison;
use cranelift_sjlj::codegen::data_value::DataValue;
use cranelift_sjlj::codegen::ir::condcodes::IntCC;
use cranelift_sjlj::codegen::ir::{
    AbiParam, ExceptionTableData, ExceptionTableItem, FuncRef, InstBuilder, MemFlagsData,
    StackSlotData, StackSlotKind, Type, Value, types,
};
use cranelift_sjlj::frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_sjlj::module::{DataDescription, FuncId, Linkage, Module};

use crate::expectation::Expectation;
use crate::program::plain;

/// The room for each value in a buffer: the widest type.
pub const STRIDE: usize = 16;

/// Defines `fn(results: *mut u8)`, which calls `function` with the line's arguments.
pub fn define_caller<M: Module>(
    module: &mut M,
    function: FuncId,
    expectation: &Expectation,
) -> Result<FuncId> {
    let pointer = module.isa().pointer_type();
    define(module, None, &[pointer], &[], |module, builder, params| {
        let callee = module.declare_func_in_func(function, builder.func);
        let signature = module
            .declarations()
            .get_function_decl(function)
            .signature
            .clone();
        let arguments = constant(module, builder, to_buffer(&expectation.invocation.args))?;
        let load = |(index, param): (usize, &AbiParam)| {
            builder.ins().load(
                param.value_type,
                MemFlagsData::trusted(),
                arguments,
                (index * STRIDE) as i32,
            )
        };
        let args: Vec<Value> = signature.params.iter().enumerate().map(load).collect();
        let call = builder.ins().call(callee, &args);
        for (index, result) in builder.inst_results(call).to_vec().into_iter().enumerate() {
            builder.ins().store(
                MemFlagsData::trusted(),
                result,
                params[0],
                (index * STRIDE) as i32,
            );
        }
        builder.ins().return_(&[]);
        Ok(())
    })
}

/// Defines a `main` that reports each failed `; run:` line, and returns 1 if there was one.
pub fn define_main<M: Module>(
    module: &mut M,
    functions: &[FuncId],
    expectations: &[Expectation],
) -> Result<()> {
    let mut checks = Vec::new();
    for expectation in expectations {
        if let Some((comparison, values)) = &expectation.check {
            let caller = define_caller(module, functions[expectation.function], expectation)?;
            checks.push(define_check(
                module,
                caller,
                expectation,
                comparison,
                values,
            )?);
        }
    }
    define(
        module,
        Some("main"),
        &[],
        &[types::I32],
        |module, builder, _| {
            let mut failed = builder.ins().iconst(types::I32, 0);
            for check in checks {
                let check = module.declare_func_in_func(check, builder.func);
                let call = builder.ins().call(check, &[]);
                let result = builder.inst_results(call)[0];
                failed = builder.ins().bor(failed, result);
            }
            builder.ins().return_(&[failed]);
            Ok(())
        },
    )?;
    Ok(())
}

fn define_check<M: Module>(
    module: &mut M,
    caller: FuncId,
    expectation: &Expectation,
    comparison: &Comparison,
    values: &[DataValue],
) -> Result<FuncId> {
    let pointer = module.isa().pointer_type();
    define(module, None, &[], &[types::I32], |module, builder, _| {
        let slot = StackSlotData::new(
            StackSlotKind::ExplicitSlot,
            (values.len() * STRIDE) as u32,
            4,
        );
        let slot = builder.create_sized_stack_slot(slot);
        let results = builder.ins().stack_addr(pointer, slot, 0);
        let [returned, passed, wrong, threw] = [(); 4].map(|()| builder.create_block());
        let caller = module.declare_func_in_func(caller, builder.func);
        let dfg = &mut builder.func.dfg;
        let handler = ExceptionTableItem::Default(dfg.block_call(threw, &[]));
        let table = ExceptionTableData::new(
            dfg.ext_funcs[caller].signature,
            dfg.block_call(returned, &[]),
            [handler],
        );
        let table = dfg.exception_tables.push(table);
        builder.ins().try_call(caller, &[results], table);

        builder.switch_to_block(returned);
        let mut equal = builder.ins().iconst(types::I8, 1);
        for (value, start) in values.iter().zip((0..).step_by(STRIDE)) {
            let bytes = to_buffer(std::slice::from_ref(value));
            for (offset, &expected) in (start..).zip(&bytes[..value.ty().bytes() as usize]) {
                let found = builder
                    .ins()
                    .load(types::I8, MemFlagsData::trusted(), results, offset);
                let same = builder
                    .ins()
                    .icmp_imm_u(IntCC::Equal, found, i64::from(expected));
                equal = builder.ins().band(equal, same);
            }
        }
        let (if_equal, otherwise) = if *comparison == Comparison::Equals {
            (passed, wrong)
        } else {
            (wrong, passed)
        };
        builder.ins().brif(equal, if_equal, &[], otherwise, &[]);

        for (block, failure) in [
            (passed, None),
            (wrong, Some("gave a wrong result")),
            (threw, Some("threw an exception")),
        ] {
            builder.switch_to_block(block);
            if let Some(failure) = failure {
                let text = format!(
                    "{}: {} {failure}\0",
                    expectation.place, expectation.invocation
                );
                let text = constant(module, builder, text.into_bytes())?;
                let puts = import_puts(module, builder)?;
                builder.ins().call(puts, &[text]);
            }
            let failed = builder
                .ins()
                .iconst(types::I32, i64::from(failure.is_some()));
            builder.ins().return_(&[failed]);
        }
        Ok(())
    })
}

fn import_puts(module: &mut impl Module, builder: &mut FunctionBuilder<'_>) -> Result<FuncRef> {
    let mut signature = module.make_signature();
    signature
        .params
        .push(AbiParam::new(module.isa().pointer_type()));
    // By name, because the file may have declared it already, in any way.
    let signature = builder.import_signature(signature);
    let name = cranelift_sjlj::codegen::ir::ExternalName::testcase("puts");
    Ok(
        builder.import_function(cranelift_sjlj::codegen::ir::ExtFuncData {
            name,
            signature,
            colocated: false,
            patchable: false,
        }),
    )
}

fn to_buffer(values: &[DataValue]) -> Vec<u8> {
    let mut bytes = vec![0; STRIDE * values.len().max(1)];
    values
        .iter()
        .zip(bytes.chunks_mut(STRIDE))
        .for_each(|(value, room)| value.write_to_slice_le(room));
    bytes
}

/// The address of some bytes.
fn constant(
    module: &mut impl Module,
    builder: &mut FunctionBuilder<'_>,
    bytes: Vec<u8>,
) -> Result<Value> {
    let mut data = DataDescription::new();
    data.define(bytes.into());
    data.set_align(STRIDE as u64);
    let id = module.declare_anonymous_data(false, false)?;
    module.define_data(id, &data)?;
    let global = module.declare_data_in_func(id, builder.func);
    Ok(builder
        .ins()
        .symbol_value(module.isa().pointer_type(), global))
}

fn define<M: Module>(
    module: &mut M,
    export: Option<&str>,
    params: &[Type],
    returns: &[Type],
    body: impl FnOnce(&mut M, &mut FunctionBuilder<'_>, &[Value]) -> Result<()>,
) -> Result<FuncId> {
    let mut ctx = module.make_context();
    ctx.func
        .signature
        .params
        .extend(params.iter().copied().map(AbiParam::new));
    ctx.func
        .signature
        .returns
        .extend(returns.iter().copied().map(AbiParam::new));
    let id = match export {
        Some(name) => module.declare_function(name, Linkage::Export, &ctx.func.signature)?,
        None => module.declare_anonymous_function(&ctx.func.signature)?,
    };
    let mut scratch = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut ctx.func, &mut scratch);
    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    let params = builder.block_params(entry).to_vec();
    body(module, &mut builder, &params)?;
    builder.seal_all_blocks();
    builder.finalize(module.target_config());
    module.define_function(id, &mut ctx).map_err(plain)?;
    Ok(id)
}
