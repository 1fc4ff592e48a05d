//! Random nests of `try`, loops and exits, built with `Scopes` and checked against an interpreter.
//!
//! A program has one variable. Every step stirs it and copies it to memory, and every decision
//! depends on it, so one wrong turn or one stale value changes the outcome. Some programs have
//! a matcher, and more functions, which Cranelift inlines; some have many labels. Some own values,
//! and write each release, and each result or exception that is displaced, into a ledger.
//!
//! Each is also run with a panic that starts in one of its calls, for which its cleanups must run.
//!
//! Some are generators. Some are built with one mistake, which must give an error or change nothing.
//!
//! The compiler copies a `finally` before the proof's input is taken, so these are what checks that.

mod emitter;
mod interpreter;
mod interrupts;
mod program;
mod slip;
mod translator;
mod unwinds;

use std::borrow::Cow;
use std::cell::Cell;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use cranelift_sjlj::builder::ScopeError;
use cranelift_sjlj::codegen::inline::{Inline, InlineCommand};
use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{
    ExternalName, FuncRef, Function, Inst, InstBuilder, Opcode, Value,
};
use cranelift_sjlj::codegen::isa::CallConv;
use cranelift_sjlj::module::{FuncId, Module};
use cranelift_sjlj::{Config, GeneratorFrame, Intrinsic, Model};
use fastrand::Rng;
use libtest_mimic::Trial;

use crate::jit::{Jit, MODELS, signature};
use crate::source::{copies_in, flags_in};
use crate::support::{runs_whole_matrices, trial};
use interpreter::{Abrupt, Memory, Tally};
use program::{Program, matches, reply};
use slip::{Mistake, Slip};

/// How many programs each test runs.
const PROGRAMS: u64 = 20;
const INLINED_PROGRAMS: u64 = 60;
const LABELLED_PROGRAMS: u64 = 30;
const OWNING_PROGRAMS: u64 = 150;
const SHELTERED_PROGRAMS: u64 = 60;
const LADDERED_PROGRAMS: u64 = 30;
const CROWDED_PROGRAMS: u64 = 4;
const SUSPENDING_PROGRAMS: u64 = 80;
const WIDE_PROGRAMS: u64 = 12;
const MISTAKEN_PROGRAMS: u64 = 100;
const INPUTS: usize = 40;

/// Inlines every call of these functions.
struct Inliner<'a>(&'a [(FuncId, Function)]);

impl Inline for Inliner<'_> {
    fn inline(
        &mut self,
        caller: &Function,
        _: Inst,
        _: Opcode,
        callee: FuncRef,
        _: &[Value],
    ) -> InlineCommand<'_> {
        let ExternalName::User(name) = caller.dfg.ext_funcs[callee].name else {
            return InlineCommand::KeepCall;
        };
        let id = FuncId::from_u32(caller.params.user_named_funcs()[name].index);
        match self.0.iter().find(|function| function.0 == id) {
            Some((_, callee)) => InlineCommand::Inline {
                callee: Cow::Borrowed(callee),
                visit_callee: false,
            },
            None => InlineCommand::KeepCall,
        }
    }
}

type Generator = fn(&mut Rng) -> Program;

/// What a batch of programs has reached.
#[derive(Debug, Default)]
struct Reach {
    /// The compiler's explanations.
    notes: Vec<String>,
    tally: Tally,
    /// Programs that `Scopes` refused, because they might move a value twice.
    refused: u64,
    flags: usize,
}

/// Checks the programs, which must have had a `finally` copied.
fn check_with_copies(
    model: Model,
    call_conv: CallConv,
    generate: Generator,
    seeds: Range<u64>,
) -> Result<()> {
    let copies = copies_in(&check_all(model, call_conv, generate, seeds)?.notes);
    ensure!(copies > 0, "nothing was copied");
    Ok(())
}

/// Checks programs that own values, among which each rare thing must have happened.
fn check_owners(model: Model, seeds: Range<u64>) -> Result<()> {
    let count = seeds.end - seeds.start;
    let Reach {
        tally,
        refused,
        flags,
        ..
    } = check_all(model, CallConv::Tail, Program::owning, seeds)?;
    ensure!((1..count / 4).contains(&refused), "{refused} were refused");
    let counts = [
        flags,
        tally.moves_from_the_middle,
        tally.catches_after_a_decline,
        tally.elses,
        tally.yields_through_a_finally,
    ];
    ensure!(
        !counts.contains(&0) && !tally.displaced.contains(&0),
        "{flags} flags, and {tally:?}"
    );
    Ok(())
}

fn check_all(
    model: Model,
    call_conv: CallConv,
    generate: Generator,
    seeds: Range<u64>,
) -> Result<Reach> {
    let mut reach = Reach::default();
    for seed in seeds {
        check(
            model,
            call_conv,
            generate,
            (seed, &Slip::default()),
            &mut reach,
        )
        .with_context(|| format!("seed {seed}: {:#?}", generate(&mut Rng::with_seed(seed))))?;
    }
    Ok(reach)
}

fn check(
    model: Model,
    call_conv: CallConv,
    generate: Generator,
    (seed, slip): (u64, &Slip),
    reach: &mut Reach,
) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    let program = generate(&mut rng);
    let opt_level = if rng.bool() { "speed" } else { "none" };

    let mut config = Config::default().model(model);
    if program.inlines {
        config = config.matcher("matches");
    }
    let symbols = [
        ("matches", matches as _),
        ("interrupt", interrupts::interrupt as _),
        ("may_unwind", unwinds::may_unwind as _),
    ];
    let mut jit = Jit::new(config, opt_level, &symbols)?;
    let interrupt = jit.import("interrupt", &[I32, I64])?;
    jit.module.assume_nothrow(interrupt);
    let poll = jit.import(Intrinsic::Poll.name(), &[])?;
    let may_unwind = jit.import("may_unwind", &[])?;
    let thrower = jit.define(signature(call_conv, &[I32, I64], &[]), |f| {
        f.call(may_unwind, &[])?;
        let (tag, state) = (f.params[0], f.params[1]);
        let (is_odd, inverse) = (f.b.ins().band_imm_u(state, 1), f.b.ins().bnot(state));
        f.exit_if(is_odd, |f| {
            Ok(f.scopes.throw(&mut f.b, tag, [state, inverse])?)
        })?;
        Ok(f.scopes.return_(&mut f.b, &[])?)
    })?;
    // `preserve_all` functions return nothing.
    let own_conv = if call_conv == CallConv::PreserveAll {
        CallConv::Fast
    } else {
        call_conv
    };
    let mut functions = Vec::<(FuncId, Function)>::new();
    for steps in &program.functions {
        let built = jit.build(
            signature(
                own_conv,
                &[I64; 3][..2 + usize::from(program.suspends)],
                &[I64],
            ),
            |f| {
                let earlier = functions.iter().map(|function| function.0);
                let callees = [thrower, interrupt, poll];
                translator::translate(f, steps, (program.displaces, slip), callees, earlier)
            },
        );
        match built.as_ref().err().and_then(|error| error.downcast_ref()) {
            Some(ScopeError::CancelledTwice(_)) if program.may_move_twice => {
                reach.refused += 1;
                return Ok(());
            }
            _ => built?,
        }
        if slip.is_rehearsal() {
            let func = jit.context.func.clone();
            functions.push((
                jit.module.declare_anonymous_function(&func.signature)?,
                func,
            ));
            continue;
        }
        reach.flags += flags_in(&jit.context.func);
        jit.context.inline(Inliner(&functions))?;
        let function = jit.context.func.clone();
        if !slip.is_planned() {
            let description = jit.module.compiler().describe(&function)?;
            reach.notes.extend(description.explanation);
        }
        functions.push((jit.define_built()?, function));
    }
    if slip.is_rehearsal() {
        return Ok(());
    }
    let tested = functions[functions.len() - 1].0;
    let size = jit
        .module
        .frame_of(tested)
        .map_or(0, |frame| frame.size as usize);
    // The last word is there to be left alone.
    let frame = vec![Cell::new(0); size.div_ceil(8) + 1];
    let entry = jit.entry(|f| {
        let mut args = f.params.clone();
        args.extend(program.suspends.then(|| f.word(frame.as_ptr() as usize)));
        let results = f.call(tested, &args)?;
        f.return_(results[0])
    })?;

    // Windows cannot run cleanups for an unwind.
    let unwinding = (0..INPUTS).filter(|_| cfg!(not(windows)));
    let runs = ((0..INPUTS).map(|input| (input, None)))
        .chain(unwinding.map(|input| (input, Some(input % 5))));
    for (input, countdown) in runs {
        let Some(expected) =
            interpreter::run_unwinding(&program, input, countdown, &mut reach.tally)
        else {
            continue;
        };
        let mut memory = Memory::default();
        frame.iter().for_each(|word| word.set(u64::MAX << 32));
        // SAFETY: `call` catches every throw.
        let call = |input, memory| unsafe { interrupts::with_limit(|| entry.call(input, memory)) };
        let ending = unwinds::with_countdown(countdown, || {
            let mut ending = call(input, &raw mut memory as usize);
            while program.suspends && frame[0].get() as u32 != GeneratorFrame::NOT_SUSPENDED {
                ending = call(
                    reply(ending.ok().context("it has thrown, and is suspended")?),
                    0,
                );
            }
            anyhow::Ok(ending.map_or_else(Abrupt::Throw, Abrupt::Return))
        });
        let ending = ending.unwrap_or(Ok(Abrupt::Unwind))?;
        ensure!(
            !program.suspends || call(0, 0) == Ok(0),
            "it goes on after its end"
        );
        ensure!(
            frame[frame.len() - 1].get() == u64::MAX << 32,
            "it writes past its frame"
        );
        let found = (ending, memory);
        ensure!(
            found == expected,
            "input {input}, unwinding after {countdown:?}: {found:?}, not {expected:?}"
        );
        ensure!(
            reach.tally.moves_twice == 0,
            "input {input} moves a value twice"
        );
    }
    Ok(())
}

/// Makes the mistake once in each program that gives a chance to.
fn check_mistake(mistake: Mistake, seeds: Range<u64>) -> Result<()> {
    let generators: [Generator; 4] = [
        Program::owning,
        Program::labelled,
        Program::inlined,
        Program::laddered,
    ];
    let (mut made, mut refused) = (0, 0);
    for (seed, generate) in seeds.zip(generators.into_iter().cycle()) {
        let model = MODELS[seed as usize / generators.len() % MODELS.len()].1;
        let run = |slip: &Slip| {
            let reach = &mut Reach::default();
            check(model, CallConv::Tail, generate, (seed, slip), reach).map(|()| reach.refused == 0)
        };
        let rehearsal = Slip::rehearsal(mistake);
        if !run(&rehearsal)? || rehearsal.chances() == 0 {
            continue;
        }
        let chance = Rng::with_seed(seed).usize(..rehearsal.chances());
        made += 1;
        match run(&Slip::new(mistake, chance)) {
            Ok(_) => {}
            Err(error) if error.is::<ScopeError>() || error.to_string().contains(" skips ") => {
                refused += 1
            }
            Err(error) => {
                let program = generate(&mut Rng::with_seed(seed));
                return Err(error.context(format!("seed {seed}, chance {chance}: {program:#?}")));
            }
        }
    }
    // An early seal is made to work.
    let is_expected = (refused == 0) == (mistake == Mistake::EarlySeal);
    ensure!(made > 0 && is_expected, "{refused} of {made} were refused");
    Ok(())
}

/// The inlined programs would notice a clause that inherits the context of a callee's.
fn inherited_contexts_would_show() -> Result<()> {
    let mut tally = Tally::default();
    for seed in 0..INLINED_PROGRAMS {
        let program = Program::inlined(&mut Rng::with_seed(seed));
        (0..INPUTS).for_each(|input| _ = interpreter::run(&program, input, &mut tally));
    }
    ensure!(
        tally.catches_that_inheritance_would_lose > 0,
        "no program would"
    );
    Ok(())
}

pub fn trials() -> Vec<Trial> {
    let mut conventions = vec![
        CallConv::Fast,
        CallConv::Tail,
        CallConv::SystemV,
        CallConv::PreserveAll,
    ];
    if cfg!(target_arch = "x86_64") {
        conventions.extend([CallConv::WindowsFastcall, CallConv::Winch]);
    }
    let mut trials = Vec::new();
    for (name, model) in MODELS {
        for &call_conv in &conventions {
            let first_seed = trials.len() as u64 * PROGRAMS;
            trials.push(trial(
                format!("random::{name}::{call_conv}"),
                &[],
                move || {
                    check_with_copies(
                        model,
                        call_conv,
                        Program::nested,
                        first_seed..first_seed + PROGRAMS,
                    )
                },
            ));
        }
    }
    for (name, model) in MODELS {
        trials.push(trial(format!("random::{name}::inlined"), &[], move || {
            check_with_copies(model, CallConv::Tail, Program::inlined, 0..INLINED_PROGRAMS)
        }));
        trials.push(trial(format!("random::{name}::labelled"), &[], move || {
            check_all(
                model,
                CallConv::Tail,
                Program::labelled,
                0..LABELLED_PROGRAMS,
            )
            .map(drop)
        }));
        let count = OWNING_PROGRAMS * if runs_whole_matrices() { 5 } else { 1 };
        let first = trials.len() as u64 * count;
        trials.push(trial(format!("random::{name}::owning"), &[], move || {
            check_owners(model, first..first + count)
        }));
        trials.push(trial(format!("random::{name}::laddered"), &[], move || {
            let seeds = first..first + LADDERED_PROGRAMS;
            let notes = check_all(model, CallConv::SystemV, Program::laddered, seeds)?.notes;
            let is_late = |note: &String| note.starts_with("the tag is read after");
            ensure!(notes.iter().any(is_late), "every tag is read at once");
            Ok(())
        }));
        trials.push(trial(format!("random::{name}::crowded"), &[], move || {
            let seeds = first..first + CROWDED_PROGRAMS;
            let reach = check_all(model, CallConv::SystemV, Program::crowded, seeds)?;
            ensure!(reach.flags > 0, "no ladder ran out of copies");
            Ok(())
        }));
    }
    for (name, model) in MODELS {
        let count = WIDE_PROGRAMS * if runs_whole_matrices() { 20 } else { 1 };
        let first = trials.len() as u64 * count;
        trials.push(trial(format!("random::{name}::wide"), &[], move || {
            let reach = check_all(model, CallConv::Tail, Program::wide, first..first + count)?;
            ensure!(reach.tally.catches_after_a_decline > 0, "no guard failed");
            Ok(())
        }));
        let count = count / WIDE_PROGRAMS * SUSPENDING_PROGRAMS;
        trials.push(trial(
            format!("random::{name}::suspending"),
            &[],
            move || {
                let seeds = first * 100..first * 100 + count;
                let tally = check_all(model, CallConv::Tail, Program::suspending, seeds)?.tally;
                ensure!(
                    tally.suspensions > 0 && !tally.displaced.contains(&0),
                    "{tally:?}"
                );
                Ok(())
            },
        ));
    }
    for mistake in Mistake::ALL {
        let count = MISTAKEN_PROGRAMS * if runs_whole_matrices() { 20 } else { 1 };
        let first = trials.len() as u64 * count;
        trials.push(trial(
            format!("random::mistaken::{mistake:?}"),
            &[],
            move || check_mistake(mistake, first..first + count),
        ));
    }
    for (name, model) in MODELS {
        let count = SHELTERED_PROGRAMS * if runs_whole_matrices() { 10 } else { 1 };
        let first = trials.len() as u64 * count;
        trials.push(trial(
            format!("random::{name}::sheltered"),
            &[],
            move || {
                let seeds = first..first + count;
                let tally = check_all(model, CallConv::SystemV, Program::sheltered, seeds)?.tally;
                ensure!(cfg!(windows) || !tally.unwound.contains(&0), "{tally:?}");
                Ok(())
            },
        ));
    }
    trials.push(trial("random::reach", &[], inherited_contexts_would_show));
    trials
}
