//! What a generator keeps besides integers, and what it refuses. `random` covers its control flow.

use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use cranelift_sjlj::builder::Clause;
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::codegen::ir::types::{F64, I8, I32, I32X4, I64, I128};
use cranelift_sjlj::codegen::ir::{
    InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, Type, Value,
};
use cranelift_sjlj::module::Module;
use cranelift_sjlj::runtime::{OwnedException, helpers};
use cranelift_sjlj::{Config, GeneratorFrame, Model};
use libtest_mimic::Trial;

use crate::jit::{Body, Entry, Jit, MODELS, signature};
use crate::source::compiler;
use crate::support::trial;

/// A function `(frame, input) -> output`, with a frame.
struct Generator {
    entry: Entry,
    layout: GeneratorFrame,
    frame: Vec<u128>,
}

impl Generator {
    fn new(mut jit: Jit, body: impl FnOnce(&mut Body) -> Result<()>) -> Result<Self> {
        let id = jit.define(
            signature(jit.module.isa().default_call_conv(), &[I64; 2], &[I64]),
            body,
        )?;
        let layout = jit.module.frame_of(id).context("it has no frame")?.clone();
        Ok(Self {
            entry: jit.entry(|f| {
                let results = f.call(id, &f.params.clone())?;
                f.return_(results[0])
            })?,
            frame: vec![0; layout.size.div_ceil(16) as usize],
            layout,
        })
    }

    fn resume(&mut self, input: usize) -> Option<usize> {
        self.entry
            .call(self.frame.as_mut_ptr() as usize, input)
            .ok()
    }

    fn references(&mut self) -> Vec<&mut usize> {
        let (frame, state) = (self.frame.as_mut_ptr(), self.frame[0] as u32 as usize);
        // SAFETY: each offset is that of another word in the frame.
        let word = |&offset: &u32| unsafe { &mut *frame.byte_add(offset as usize).cast() };
        self.layout.references[state].iter().map(word).collect()
    }
}

fn jit(model: Model) -> Result<Jit> {
    Jit::new(
        Config::default().model(model),
        "speed",
        &[("fail", fail as _)],
    )
}

fn suspend(f: &mut Body, output: usize) -> Result<Value> {
    let output = f.word(output);
    Ok(f.scopes.suspend(&mut f.b, f.params[0], &[output])?[1])
}

fn every_type_and_a_pointer_into_a_slot_survive(model: Model) -> Result<()> {
    let mut generator = Generator::new(jit(model)?, |f| {
        let (input, flags) = (f.params[1], MemFlagsData::trusted());
        let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, 64, 4);
        let slot = f.b.create_sized_stack_slot(slot);
        let start = f.b.ins().stack_addr(I64, slot, 0);
        let pointer = f.b.ins().iadd(start, input);
        f.b.ins().store(flags, input, pointer, 0);
        let (byte, lane) = (f.b.ins().ireduce(I8, input), f.b.ins().ireduce(I32, input));
        let (float, wide) = (
            f.b.ins().fcvt_from_sint(F64, input),
            f.b.ins().uextend(I128, input),
        );
        let vector = f.b.ins().splat(I32X4, lane);
        let mut sum = suspend(f, 1)?;
        let lane = f.b.ins().extractlane(vector, 3);
        for term in [
            f.b.ins().uextend(I64, byte),
            f.b.ins().uextend(I64, lane),
            f.b.ins().fcvt_to_sint(I64, float),
            f.b.ins().ireduce(I64, wide),
            f.b.ins().load(I64, flags, pointer, 0),
            f.b.ins().load(I64, flags, start, 8),
        ] {
            sum = f.b.ins().iadd(sum, term);
        }
        f.return_(sum)
    })?;
    ensure!(generator.layout.alignment == 16 && generator.resume(8) == Some(1));
    std::hint::black_box([0x55_u8; 4096]);
    ensure!(generator.resume(100) == Some(148));
    Ok(())
}

fn a_collector_finds_and_moves_what_is_live(model: Model) -> Result<()> {
    let mut generator = Generator::new(jit(model)?, |f| {
        let first = f.b.ins().iadd_imm_s(f.params[1], 1);
        f.b.declare_value_needs_stack_map(first);
        let second = suspend(f, 0)?;
        f.b.declare_value_needs_stack_map(second);
        f.scopes.argument_needs_stack_map(second);
        f.scopes.begin_try(&mut f.b, &[Clause::Finally])?;
        f.scopes.suspend(&mut f.b, f.params[0], &[first])?;
        f.return_(second)?;
        f.scopes.begin_finally(&mut f.b)?;
        suspend(f, 0)?;
        Ok(f.scopes.end_try(&mut f.b)?)
    })?;
    let mut step = |input, live: &[usize]| {
        let output = generator.resume(input);
        let mut references = generator.references();
        ensure!(
            references.iter().map(|it| **it).eq(live.iter().copied()),
            "{references:?}"
        );
        references.iter_mut().for_each(|it| **it += 1000);
        Ok(output)
    };
    step(10, &[11])?;
    ensure!(step(20, &[20])? == Some(1011));
    step(0, &[1020])?;
    ensure!(generator.resume(0) == Some(2020));
    Ok(())
}

helpers! {
    fn fail(witness: &Arc<()>) -> Result<(), OwnedException> {
        Err(OwnedException::new(1, Arc::clone(witness)))
    }
}

/// try { fail(); } finally { yield; return; }
fn closing_releases_an_owned_exception_that_waits(model: Model) -> Result<()> {
    let (mut jit, witness) = (jit(model)?, Arc::new(()));
    let fail = jit.import("fail", &[I64])?;
    let mut generator = Generator::new(jit, |f| {
        f.scopes.begin_try(&mut f.b, &[Clause::Finally])?;
        f.call(fail, &[f.params[1]])?;
        f.scopes.begin_finally(&mut f.b)?;
        let closes = suspend(f, 1)?;
        f.exit_if(closes, |f| f.return_(closes))?;
        f.scopes.end_try(&mut f.b)?;
        f.return_(closes)
    })?;
    ensure!(
        generator.resume(&raw const witness as usize) == Some(1)
            && Arc::strong_count(&witness) == 2
    );
    ensure!(generator.resume(2) == Some(2) && Arc::strong_count(&witness) == 1);
    Ok(())
}

fn any_signature_will_do(model: Model) -> Result<()> {
    let (mut jit, types) = (jit(model)?, [[I64, F64, I8]; 6].concat());
    let convention = jit.module.isa().default_call_conv();
    for returns in [&[] as &[Type], &[I64, F64]] {
        let id = jit.define(signature(convention, &types, returns), |f| {
            let resumed = f
                .scopes
                .suspend(&mut f.b, f.params[3], &f.params[..returns.len()])?;
            Ok(f.scopes
                .return_(&mut f.b, &resumed[15..][..returns.len()])?)
        })?;
        ensure!(jit.module.frame_of(id).is_some_and(|frame| frame.size == 8));
    }
    Ok(())
}

fn a_frame_that_could_change_is_refused(model: Model) -> Result<()> {
    let mistakes: [fn(&mut Body) -> Result<()>; 3] = [
        |f| {
            let frame = f.b.ins().iadd_imm_s(f.params[0], 8);
            Ok(f.scopes.suspend(&mut f.b, frame, &[frame]).map(drop)?)
        },
        |f| {
            Ok(f.scopes
                .suspend(&mut f.b, f.params[1], &[f.params[1]])
                .map(drop)?)
        },
        |f| {
            f.b.declare_value_needs_stack_map(f.params[0]);
            Ok(())
        },
    ];
    for mistake in mistakes {
        let refused = Generator::new(jit(model)?, |f| {
            suspend(f, 0)?;
            mistake(f)?;
            let input = suspend(f, 0)?;
            f.return_(input)
        });
        let error = refused.err().context("it is accepted")?.to_string();
        ensure!(
            error.contains("the frame must be the same parameter"),
            "{error}"
        );
    }
    Ok(())
}

/// Each is the inside of a function `(i64) -> i64`, with what its error says.
fn raw_ir_is_split_or_refused(model: Model) -> Result<()> {
    let shared_signature = "sig0 = (i64, i64) -> i64 system_v
        fn0 = %sjlj_suspend sig0
        fn1 = %other sig0
    block0(v0: i64):
        v1 = call fn0(v0, v0)
        v2 = call fn1(v0, v1)
        return v2";
    let pointer_into_a_mapped_slot = "ss0 = explicit_slot 16
        fn0 = %sjlj_suspend(i64, i64) -> i64 system_v
    block0(v0: i64):
        v1 = stack_addr.i64 ss0
        v2 = load.i64 v0+8
        v3 = iadd v1, v2
        v4 = call fn0(v0, v0), stack_map=[i64 @ ss0+0]
        v5 = load.i64 v3
        return v5";
    let compile = |body| {
        let text = format!("function %f(i64) -> i64 system_v {{\n{body}\n}}");
        let func = cranelift_reader::parse_functions(&text)?.remove(0);
        anyhow::Ok(compiler(model, "speed")?.compile(&mut Context::for_function(func))?)
    };
    ensure!(compile(shared_signature)?.frame.is_some());
    let error = compile(pointer_into_a_mapped_slot)
        .err()
        .context("it is accepted")?;
    ensure!(
        error.to_string().contains("v3 is used after a suspension"),
        "{error}"
    );
    Ok(())
}

pub fn trials() -> Vec<Trial> {
    type Test = fn(Model) -> Result<()>;
    let tests: [(&str, Test); 6] = [
        ("raw_ir", raw_ir_is_split_or_refused),
        (
            "types_and_slots",
            every_type_and_a_pointer_into_a_slot_survive,
        ),
        ("collector", a_collector_finds_and_moves_what_is_live),
        (
            "owned_exception",
            closing_releases_an_owned_exception_that_waits,
        ),
        ("signatures", any_signature_will_do),
        ("refusals", a_frame_that_could_change_is_refused),
    ];
    let in_each_model = |(name, test): (&'static str, Test)| {
        MODELS.map(|(model_name, model)| {
            trial(
                format!("generators::{name}::{model_name}"),
                &[],
                move || test(model),
            )
        })
    };
    tests.into_iter().flat_map(in_each_model).collect()
}
