//! Functions that carry out run lines, so that any signature can be called from C or Rust.

use std::mem::offset_of;

use anyhow::{Result, bail};
use cranelift_reader::Comparison;
use cranelift_sjlj::ChainLocation;
use cranelift_sjlj::codegen::data_value::DataValue;
use cranelift_sjlj::codegen::ir::condcodes::IntCC;
use cranelift_sjlj::codegen::ir::{
    AbiParam, ExceptionTableData, ExceptionTableItem, ExtFuncData, ExternalName, FuncRef,
    GlobalValueData, InstBuilder, MemFlagsData, Signature, StackSlotData, StackSlotKind, Type,
    Value, types,
};
use cranelift_sjlj::frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_sjlj::module::{DataDescription, DataId, FuncId, Linkage, Module};
use cranelift_sjlj::runtime::abi::{limit::Limit, symbol};
use target_lexicon::BinaryFormat;

use crate::buffer::{self, STRIDE};
use crate::expectation::Expectation;
use crate::limit::OVERFLOW_TAG;
use crate::program::{Program, plain};

/// A `main` that is declared and not yet defined.
#[derive(Clone, Copy)]
pub struct Main {
    id: FuncId,
    printer: Printer,
}

/// The C function that reports a failure. A function of the file would replace one of its name.
#[derive(Clone, Copy)]
enum Printer {
    Puts,
    Putchar,
}

/// Defines `fn(results: *mut u8)`, which calls `function` with the line's arguments.
pub fn define_caller<M: Module>(
    module: &mut M,
    function: FuncId,
    expectation: &Expectation,
) -> Result<FuncId> {
    let pointer = module.isa().pointer_type();
    let id = module.declare_anonymous_function(&signature(module, &[pointer], &[]))?;
    define(module, id, |module, builder, params| {
        let callee = module.declare_func_in_func(function, builder.func);
        let signature = module
            .declarations()
            .get_function_decl(function)
            .signature
            .clone();
        let order = module.isa().endianness();
        let arguments = buffer::encode(&expectation.invocation.args, &signature.params, order);
        let arguments = constant(module, builder, arguments)?;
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

/// Comes before the file's functions, which may refer to `main` as anything.
pub fn declare_main(module: &mut impl Module, program: &Program) -> Result<Main> {
    let place_of = |name: &str| {
        let definition = &program.functions[*program.by_name.get(name)?];
        Some(format!("{}:{}", program.path, definition.line))
    };
    if let Some(place) = place_of("main") {
        bail!(
            "{place}: the file defines %main, and so does --with-main; rename it or drop the option"
        );
    }
    let printer = match (place_of("puts"), place_of("putchar")) {
        (None, _) => Printer::Puts,
        (Some(_), None) => Printer::Putchar,
        (Some(place), Some(_)) => bail!(
            "{place}: the file defines both %puts and %putchar, and --with-main needs one of them \
             from the C library; rename one"
        ),
    };
    let signature = signature(module, &[], &[types::I32]);
    let id = module.declare_function("main", Linkage::Export, &signature)?;
    Ok(Main { id, printer })
}

/// Makes `main` report each failed `; run:` line, and return 1 if there was one.
pub fn define_main<M: Module>(
    module: &mut M,
    main: Main,
    functions: &[FuncId],
    expectations: &[Expectation],
    poll_word: ChainLocation,
) -> Result<()> {
    let polls = module.get_name(symbol::POLL).is_some();
    let handler = polls.then(|| define_overflow_handler(module)).transpose()?;
    let mut checks = Vec::new();
    for line in expectations {
        if let Some(check) = &line.check {
            let function = functions[line.function];
            checks.push(define_check(module, main.printer, function, line, check)?);
        }
    }
    define(module, main.id, |module, builder, _| {
        if let Some(handler) = handler {
            enter_limit(module, builder, handler, poll_word)?;
        }
        let mut failed = builder.ins().iconst(types::I32, 0);
        for check in checks {
            let check = module.declare_func_in_func(check, builder.func);
            let call = builder.ins().call(check, &[]);
            let result = builder.inst_results(call)[0];
            failed = builder.ins().bor(failed, result);
        }
        builder.ins().return_(&[failed]);
        Ok(())
    })?;
    Ok(())
}

/// The `sjlj_stop_handler` that does what the one of `run` does.
fn define_overflow_handler(module: &mut impl Module) -> Result<FuncId> {
    let pointer = module.isa().pointer_type();
    let signature = signature(module, &[pointer, types::I32, pointer], &[types::I32]);
    let id = module.declare_anonymous_function(&signature)?;
    define(module, id, |_, builder, params| {
        let tag = builder.ins().iconst(types::I32, i64::from(OVERFLOW_TAG));
        let zero = builder.ins().iconst(pointer, 0);
        for (value, offset) in [(tag, 0), (zero, 8), (zero, 16)] {
            (builder.ins()).store(MemFlagsData::new().with_notrap(), value, params[2], offset);
        }
        let throws = builder.ins().iconst(types::I32, 1);
        builder.ins().return_(&[throws]);
        Ok(())
    })
}

/// Makes the thread's stack the limit, for the rest of the program.
fn enter_limit(
    module: &mut impl Module,
    builder: &mut FunctionBuilder<'_>,
    handler: FuncId,
    poll_word: ChainLocation,
) -> Result<()> {
    let pointer = module.isa().pointer_type();
    let mut data = DataDescription::new();
    data.define(vec![0; size_of::<Limit>()].into());
    data.set_align(8);
    let handler = module.declare_func_in_data(handler, &mut data);
    data.write_function_addr(offset_of!(Limit, handler) as u32, handler);
    let limit = module.declare_anonymous_data(true, false)?;
    module.define_data(limit, &data)?;
    let limit = address(module, builder, limit);

    let word = if poll_word == ChainLocation::Global {
        let word = module.declare_data(symbol::GLOBAL_POLL_WORD, Linkage::Import, true, false)?;
        address(module, builder, word)
    } else {
        let getter = import(
            module,
            builder,
            symbol::THREAD_POLL_WORD_ADDRESS,
            &[],
            &[pointer],
        );
        let call = builder.ins().call(getter, &[]);
        builder.inst_results(call)[0]
    };
    for (name, args) in [
        (symbol::LIMIT_FOR_THREAD, &[limit][..]),
        (symbol::ENTER_LIMIT, &[limit, word]),
    ] {
        let function = import(module, builder, name, &vec![pointer; args.len()], &[]);
        builder.ins().call(function, args);
    }
    Ok(())
}

fn define_check<M: Module>(
    module: &mut M,
    printer: Printer,
    function: FuncId,
    expectation: &Expectation,
    (comparison, values): &(Comparison, Vec<DataValue>),
) -> Result<FuncId> {
    let pointer = module.isa().pointer_type();
    let returns = &module
        .declarations()
        .get_function_decl(function)
        .signature
        .returns;
    let wanted = buffer::encode(values, returns, module.isa().endianness());
    let caller = define_caller(module, function, expectation)?;
    let id = module.declare_anonymous_function(&signature(module, &[], &[types::I32]))?;
    define(module, id, |module, builder, _| {
        // No stack of s390x is aligned to more than a word.
        let slot = StackSlotData::new(
            StackSlotKind::ExplicitSlot,
            (values.len() * STRIDE) as u32,
            3,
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
            let bytes = &wanted[start..][..value.ty().bytes() as usize];
            for (offset, &expected) in (start..).zip(bytes) {
                let found =
                    builder
                        .ins()
                        .load(types::I8, MemFlagsData::trusted(), results, offset as i32);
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
                let Expectation {
                    place, invocation, ..
                } = expectation;
                printer.print(module, builder, &format!("{place}: {invocation} {failure}"))?;
            }
            let failed = builder
                .ins()
                .iconst(types::I32, i64::from(failure.is_some()));
            builder.ins().return_(&[failed]);
        }
        Ok(())
    })
}

impl Printer {
    fn print(
        self,
        module: &mut impl Module,
        builder: &mut FunctionBuilder<'_>,
        line: &str,
    ) -> Result<()> {
        match self {
            Self::Puts => {
                let text = constant(module, builder, format!("{line}\0").into_bytes())?;
                let puts = import(module, builder, "puts", &[module.isa().pointer_type()], &[]);
                builder.ins().call(puts, &[text]);
            }
            Self::Putchar => {
                // A whole register, since some ABIs have the caller widen an `int`.
                let putchar = import(module, builder, "putchar", &[types::I64], &[]);
                for byte in line.bytes().chain(*b"\n") {
                    let byte = builder.ins().iconst(types::I64, i64::from(byte));
                    builder.ins().call(putchar, &[byte]);
                }
            }
        }
        Ok(())
    }
}

/// By name, because the file may have declared it already, in any way.
fn import(
    module: &impl Module,
    builder: &mut FunctionBuilder<'_>,
    name: &str,
    params: &[Type],
    returns: &[Type],
) -> FuncRef {
    let signature = builder.import_signature(signature(module, params, returns));
    builder.import_function(ExtFuncData {
        name: ExternalName::testcase(name),
        signature,
        colocated: false,
        patchable: false,
    })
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
    Ok(address(module, builder, id))
}

fn address(module: &impl Module, builder: &mut FunctionBuilder<'_>, id: DataId) -> Value {
    let global = module.declare_data_in_func(id, builder.func);
    // `cranelift-object` lacks the COFF relocations for a near address on aarch64.
    if let GlobalValueData::Symbol { colocated, .. } = &mut builder.func.global_values[global] {
        *colocated &= module.isa().triple().binary_format != BinaryFormat::Coff;
    }
    builder
        .ins()
        .symbol_value(module.isa().pointer_type(), global)
}

fn signature(module: &impl Module, params: &[Type], returns: &[Type]) -> Signature {
    let abi = |types: &[Type]| types.iter().copied().map(AbiParam::new).collect();
    Signature {
        params: abi(params),
        returns: abi(returns),
        ..module.make_signature()
    }
}

fn define<M: Module>(
    module: &mut M,
    id: FuncId,
    body: impl FnOnce(&mut M, &mut FunctionBuilder<'_>, &[Value]) -> Result<()>,
) -> Result<FuncId> {
    let mut ctx = module.make_context();
    ctx.func.signature = module
        .declarations()
        .get_function_decl(id)
        .signature
        .clone();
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
