//! Bounds on what the shapes cost, in counts that are the same on every machine.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, Result, ensure};
use cranelift_sjlj::codegen::entity::SecondaryMap;
use cranelift_sjlj::codegen::ir::{Function, Value};
use cranelift_sjlj::codegen::{Context, settings, settings::Configurable};
use cranelift_sjlj::{Compiler, Config, Model, Stats};
use libtest_mimic::Trial;

use crate::allocations::ALLOCATED;
use crate::shapes::{self, Program, SHAPES, Shape};

/// Both are past the sizes at which the lowering changes its ways.
const SMALL: u64 = 300;
const LARGE: u64 = 4 * SMALL;

type Test = (&'static str, fn() -> Result<()>);

pub fn trials() -> Vec<Trial> {
    let linear = SHAPES.iter().map(|shape| {
        Trial::test(format!("growth::{}", shape.name), move || {
            Ok(grows_with_its_input(shape)?)
        })
    });
    let others: [Test; 6] = [
        (
            "unchanged_values_cost_nothing",
            unchanged_values_cost_nothing,
        ),
        (
            "few_handlers_meet_in_a_parameter",
            few_handlers_meet_in_a_parameter,
        ),
        ("pads_share_their_reloads", pads_share_their_reloads),
        ("few_pads_share_one_reload", few_pads_share_one_reload),
        ("every_shape_is_proved", every_shape_is_proved),
        ("handlers_share_their_way_on", handlers_share_their_way_on),
    ];
    let others =
        others.map(|(name, test)| Trial::test(format!("growth::{name}"), move || Ok(test()?)));
    linear.chain(others).collect()
}

/// A program's first function, compiled.
struct Output {
    /// The IR that the back end got.
    function: Function,
    code: Vec<u8>,
    stats: Stats,
    /// By this crate and Cranelift together.
    bytes_allocated: usize,
}

fn compiler(model: Model, verifies: bool) -> Result<Compiler> {
    let mut flags = settings::builder();
    flags.set("opt_level", "speed")?;
    flags.set("enable_verifier", &verifies.to_string())?;
    let isa = cranelift_native::builder().map_err(anyhow::Error::msg)?;
    let isa = isa.finish(settings::Flags::new(flags))?;
    Ok(Compiler::new(&*isa, Config::default().model(model))?)
}

fn compile(mut program: Program) -> Result<Output> {
    let compiler = compiler(Model::Direct, false)?;
    let mut context = Context::for_function(program.functions.swap_remove(0));
    let before = ALLOCATED.get();
    let stats = compiler.compile(&mut context)?.stats;
    Ok(Output {
        bytes_allocated: ALLOCATED.get() - before,
        code: context
            .compiled_code()
            .expect("it is compiled")
            .code_buffer()
            .to_vec(),
        function: context.func,
        stats,
    })
}

/// Instructions, operands and edges.
fn size_of_ir(function: &Function) -> usize {
    let (dfg, layout) = (&function.dfg, &function.layout);
    let insts = layout.blocks().flat_map(|block| layout.block_insts(block));
    let edges = |inst| dfg.insts[inst].branch_destination(&dfg.jump_tables, &dfg.exception_tables);
    insts
        .map(|inst| 1 + dfg.inst_values(inst).count() + edges(inst).len())
        .sum()
}

fn grows_with_its_input(shape: &Shape) -> Result<()> {
    let counts = |size| {
        let program = (shape.build)(size);
        let input = size_of_ir(&program.functions[0]);
        let output = compile(program)?;
        let counts = [
            size_of_ir(&output.function),
            output.code.len(),
            output.bytes_allocated,
        ];
        anyhow::Ok(counts.map(|count| count as f64 / input as f64))
    };
    // Longer offsets make code a little larger, and a vector may be half empty.
    let limits = [("IR", 1.1), ("code", 1.25), ("allocation", 2.0)];
    for ((name, limit), (small, large)) in limits
        .into_iter()
        .zip(counts(SMALL)?.into_iter().zip(counts(LARGE)?))
    {
        ensure!(
            large <= limit * small,
            "{name} for each unit of input grows from {small:.1} to {large:.1}"
        );
    }
    Ok(())
}

/// The runs at full size have the verifier off, and so the proof.
fn every_shape_is_proved() -> Result<()> {
    for model in [Model::Direct, Model::Walk, Model::Personality] {
        let compiler = compiler(model, true)?;
        for shape in SHAPES {
            let main = (shape.build)(SMALL).functions.swap_remove(0);
            (compiler.lower_only(&mut Context::for_function(main))).context(shape.name)?;
        }
    }
    Ok(())
}

/// Each of a row of handlers may rethrow, or go on through the rest of the row. The search for cleanups must not follow
/// each there.
fn handlers_share_their_way_on() -> Result<()> {
    let allocated = |size| {
        let mut text = "function %row(i64) {
            sig0 = (i64)
            fn0 = %step sig0
            fn1 = %sjlj_caught_tag() -> i32
            fn2 = %sjlj_rethrow(i32, i64, i64)
        block0(v0: i64):
            jump block10"
            .to_owned();
        for n in 1..=size {
            let next = n + 1;
            text += &format!(
                "
                block{n}0:
                    try_call fn0(v0), sig0, block{n}1(v0, v0), [ default: block{n}1(exn0, exn1) ]
                block{n}1(v{n}0: i64, v{n}1: i64):
                    v{n}2 = call fn1()
                    brif v{n}0, block{n}2, block{next}0
                block{n}2:
                    call fn2(v{n}2, v{n}0, v{n}1)
                    trap user1"
            );
        }
        text += &format!("\nblock{}0:\nreturn\n}}", size + 1);
        let mut context =
            Context::for_function(cranelift_reader::parse_functions(&text)?.remove(0));
        let (compiler, before) = (compiler(Model::Direct, false)?, ALLOCATED.get());
        compiler.lower_only(&mut context)?;
        anyhow::Ok((ALLOCATED.get() - before) / size as usize)
    };
    let (small, large) = (allocated(SMALL)?, allocated(LARGE)?);
    ensure!(
        large <= 2 * small,
        "each takes {small} bytes, and then {large}"
    );
    Ok(())
}

fn unchanged_values_cost_nothing() -> Result<()> {
    let with = compile(shapes::row_of_tries(50, true))?;
    let without = compile(shapes::row_of_tries(50, false))?;
    ensure!(
        with.stats == without.stats,
        "{}against\n{}",
        with.stats,
        without.stats
    );
    ensure!(with.code == without.code, "the code differs");
    Ok(())
}

/// The register allocator's time is quadratic in this number, and no count shows that directly.
fn few_handlers_meet_in_a_parameter() -> Result<()> {
    let function = compile(shapes::interpreter(SMALL))?.function;
    let (dfg, layout) = (&function.dfg, &function.layout);
    let mut arguments = BTreeMap::<Value, BTreeSet<Value>>::new();
    let cold = layout.blocks().filter(|&block| layout.is_cold(block));
    for branch in cold.filter_map(|block| layout.last_inst(block)) {
        for edge in dfg.insts[branch].branch_destination(&dfg.jump_tables, &dfg.exception_tables) {
            let params = dfg.block_params(edge.block(&dfg.value_lists));
            for (&param, arg) in params.iter().zip(edge.args(&dfg.value_lists)) {
                arguments.entry(param).or_default().extend(arg.as_value());
            }
        }
    }
    let most = arguments.values().map(BTreeSet::len).max();
    ensure!(
        matches!(most, Some(1..=8)),
        "cold code passes {most:?} values for one parameter"
    );
    Ok(())
}

/// A handler that rejoins the normal path needs two values back, which costs it no load.
fn pads_share_their_reloads() -> Result<()> {
    let loads = |size| {
        let function = compile(shapes::call_sites_with_own_handlers(size))?.function;
        let (dfg, layout) = (&function.dfg, &function.layout);
        let insts = (layout.blocks().filter(|&block| layout.is_cold(block)))
            .flat_map(|block| layout.block_insts(block));
        anyhow::Ok(
            insts
                .filter(|&inst| dfg.insts[inst].opcode().can_load())
                .count(),
        )
    };
    // On aarch64 a function this long takes the stub, which has loads of its own.
    let (few, many) = (loads(100)?, loads(125)?);
    ensure!(
        few == many,
        "cold code has {few} loads for 100 tries, and {many} for 125"
    );
    Ok(())
}

/// The register allocator is quadratic in this number too.
fn few_pads_share_one_reload() -> Result<()> {
    let function = compile(shapes::call_sites_with_own_handlers(LARGE))?.function;
    let (dfg, layout) = (&function.dfg, &function.layout);
    let mut uses = SecondaryMap::<Value, u32>::new();
    for block in layout.blocks().filter(|&block| layout.is_cold(block)) {
        let values = layout
            .block_insts(block)
            .flat_map(|inst| dfg.inst_values(inst));
        values.for_each(|value| uses[value] += 1);
    }
    let most = uses.values().max();
    ensure!(
        matches!(most, Some(2..=128)),
        "cold code uses one value {most:?} times"
    );
    Ok(())
}
