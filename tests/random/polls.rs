//! The usual programs, rewritten to poll everywhere and to throw by being interrupted. What they do must
//! not change.

use std::cell::{Cell, RefCell};

use anyhow::{Context, Result, ensure};
use cranelift_sjlj::codegen::cursor::{Cursor, FuncCursor};
use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{
    AbiParam, ExceptionTableData, ExtFuncData, ExternalName, FuncRef, Function, Inst, InstBuilder,
    InstructionData, Signature, ValueList,
};
use cranelift_sjlj::codegen::isa::CallConv;
use cranelift_sjlj::codegen::settings::{self, Configurable};
use cranelift_sjlj::module::{Linkage, Module, default_libcall_names};
use cranelift_sjlj::object::ObjectBuilder;
use cranelift_sjlj::runtime::{Exception, Limit};
use cranelift_sjlj::{Model, SjljModule, codegen};
use target_lexicon::Triple;

use crate::case::{Case, special_tags};
use crate::generate::name_of;
use crate::listing::insts;
use crate::seeds;
use crate::tally::Tally;

const USUAL_COUNT: u64 = 60;

static LIMIT: Limit = Limit::new(0..0);
thread_local!(static NEXT: Cell<Option<Exception>> = const { Cell::new(None) });

extern "C" fn throw_at_next_poll(tag: u32, first: usize, second: usize) {
    NEXT.set(Some(Exception::new(tag, [first, second])));
    LIMIT.interrupt();
}

thread_local!(static WARNINGS: RefCell<Vec<String>> = RefCell::default());

/// The compiler warns of a poll whose test it could not patch, which is right but slow.
struct KeepWarnings;

impl log::Log for KeepWarnings {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("cranelift_sjlj")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            WARNINGS.with_borrow_mut(|warnings| warnings.push(record.args().to_string()));
        }
    }

    fn flush(&self) {}
}

pub fn jit() -> Result<()> {
    log::set_logger(&KeepWarnings).map_err(anyhow::Error::msg)?;
    log::set_max_level(log::LevelFilter::Warn);
    let (mut throws, mut tally) = (0, Tally::default());
    for seed in seeds::from_environment(USUAL_COUNT)? {
        let (mut case, mut dice) = (seeds::case(seed)?, fastrand::Rng::with_seed(seed));
        for function in &mut case.program.to_compile {
            throws += rewrite(function, &mut dice);
        }
        let ways = seeds::ways(&case, seed)?;
        // In half the programs of each way, each poll takes its cold path.
        let keep_interrupting = || (seed % 8 < 4).then(|| LIMIT.interrupt());
        let handler = |_| {
            keep_interrupting();
            NEXT.take().map_or(Ok(()), Err)
        };
        LIMIT.cancel_interrupt();
        keep_interrupting();
        // SAFETY: the check catches what the programs throw, and has no fibers.
        let checked = unsafe { LIMIT.enter(handler, || case.check(&ways)) };
        checked.with_context(|| format!("{case}\nseed {seed}"))?;
        if cfg!(all(target_os = "linux", target_arch = "x86_64")) {
            compile_for_a_plug_in(&case).with_context(|| format!("{case}\nseed {seed}"))?;
        }
        let warnings = WARNINGS.take();
        ensure!(warnings.is_empty(), "seed {seed}: {warnings:?}");
        tally.case(&case, &ways);
    }
    tally.print();
    ensure!(throws > 0, "no throw became a poll");
    Ok(())
}

/// The tests in such an object need a particular register, and so are the easiest to split.
fn compile_for_a_plug_in(case: &Case) -> Result<()> {
    let mut flags = settings::builder();
    let own = [("is_pic", "true"), ("enable_verifier", "false")];
    for (name, value) in case.dialect.flags().into_iter().chain(own) {
        flags.set(name, value)?;
    }
    let isa = cranelift_native::builder().map_err(anyhow::Error::msg)?;
    let isa = isa.finish(settings::Flags::new(flags))?;
    let builder = ObjectBuilder::new(isa, "random", default_libcall_names())?;
    let mut module = SjljModule::object(builder, case.config(Model::Direct))?;
    for (tag, kind) in special_tags() {
        module.describe_tag(tag, kind);
    }
    let declare =
        |it: &Function| module.declare_function(&name_of(it), Linkage::Export, &it.signature);
    let ids: Result<Vec<_>, _> = case.functions().map(declare).collect();
    for (id, function) in ids?.into_iter().zip(case.functions()) {
        module.define_function(id, &mut codegen::Context::for_function(function.clone()))?;
    }
    Ok(())
}

/// Returns how many throws have become polls.
fn rewrite(function: &mut Function, dice: &mut fastrand::Rng) -> usize {
    let (harmless, mut throws) = (import_poll(function, CallConv::Fast), 0);
    for inst in Vec::from_iter(insts(function)) {
        if dice.u8(..12) == 0 {
            FuncCursor::new(function)
                .at_inst(inst)
                .ins()
                .call(harmless, &[]);
        }
        if let InstructionData::Call { func_ref, .. } | InstructionData::TryCall { func_ref, .. } =
            function.dfg.insts[inst]
            && function.dfg.ext_funcs[func_ref].name == ExternalName::testcase("sjlj_throw")
        {
            throw_by_interrupt(function, inst, func_ref);
            throws += 1;
        }
    }
    throws
}

fn throw_by_interrupt(function: &mut Function, inst: Inst, throw: FuncRef) {
    let exception = function.dfg.inst_args(inst).to_vec();
    let mut signature = Signature::new(CallConv::triple_default(&Triple::host()));
    signature.params = [I32, I64, I64].map(AbiParam::new).into();
    let signature = function.import_signature(signature);
    let mut cursor = FuncCursor::new(function).at_inst(inst);
    let helper = cursor
        .ins()
        .iconst(I64, throw_at_next_poll as *const () as i64);
    cursor.ins().call_indirect(signature, helper, &exception);

    let convention = function.dfg.signatures[function.dfg.ext_funcs[throw].signature].call_conv;
    let poll = import_poll(function, convention);
    let dfg = &mut function.dfg;
    if let InstructionData::Call { func_ref, args, .. }
    | InstructionData::TryCall { func_ref, args, .. } = &mut dfg.insts[inst]
    {
        (*func_ref, *args) = (poll, ValueList::new());
    }
    if let Some(table) = dfg.insts[inst].exception_table() {
        let (old, signature) = (&dfg.exception_tables[table], dfg.ext_funcs[poll].signature);
        dfg.exception_tables[table] =
            ExceptionTableData::new(signature, *old.normal_return(), old.items());
    }
}

fn import_poll(function: &mut Function, convention: CallConv) -> FuncRef {
    let signature = function.import_signature(Signature::new(convention));
    function.import_function(ExtFuncData {
        name: ExternalName::testcase("sjlj_poll"),
        signature,
        colocated: false,
        patchable: false,
    })
}
