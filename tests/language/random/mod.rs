//! Random nests of `try`, loops and exits, built with `Scopes` and checked against an interpreter.
//!
//! A program has one variable. Every step stirs it and copies it to memory, and every decision
//! depends on it, so one wrong turn or one stale value changes the outcome. Some programs have
//! a matcher, and more functions, which Cranelift inlines; some have many labels.
//!
//! The compiler copies a `finally` before the proof's input is taken, so these are what checks that.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::{Result, ensure};
use cranelift_sjlj::builder::{Clause, Label};
use cranelift_sjlj::codegen::inline::{Inline, InlineCommand};
use cranelift_sjlj::codegen::ir::condcodes::IntCC;
use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{
    ExceptionTag, ExternalName, FuncRef, Function, Inst, InstBuilder, MemFlagsData, Opcode, Value,
};
use cranelift_sjlj::codegen::isa::CallConv;
use cranelift_sjlj::frontend::Variable;
use cranelift_sjlj::module::{FuncId, Module};
use cranelift_sjlj::runtime::Exception;
use cranelift_sjlj::{Config, Model};
use fastrand::Rng;
use libtest_mimic::Trial;

use crate::jit::{Body, Jit, MODELS, signature};
use crate::source::copies_in;
use crate::support::trial;

/// How many programs each test runs.
const PROGRAMS: u64 = 20;
const INLINED_PROGRAMS: u64 = 60;
const INPUTS: usize = 40;
const LABELLED_PROGRAMS: u64 = 30;
/// How many labels a [`Step::Labelled`] has.
const LABELS: usize = 4;
/// How many values they take, in turn.
const WIDTHS: [usize; 5] = [0, 1, 2, 9, 1];
const STIR: usize = 0x9e37_79b9_7f4a_7c15;

#[derive(Debug)]
enum Step {
    /// Calls a function that throws this tag if the variable says so.
    Call {
        tag: u32,
        is_indirect: bool,
    },
    /// Passes the variable through the program's function with this index.
    Invoke(usize),
    /// Exits if the variable says so.
    MayExit(Exit),
    /// Exits, leaving what follows unreachable.
    Exit(Exit),
    Twice(Vec<Step>),
    /// Has labels after it, which take values. The steps under it may jump to them.
    Labelled(Vec<Step>),
    /// Jumps to the label that the variable says, of all those in scope, or to none.
    MayGoTo,
    Try(Vec<Step>, Vec<(Catch, Vec<Step>)>, Option<Vec<Step>>),
}

#[derive(Clone, Copy, Debug)]
enum Catch {
    All,
    Tag(u32),
    /// The context is the variable, as it is when the statement begins.
    WithContext(u32),
}

/// Is equality for a context of 0.
extern "C" fn matches(context: usize, tag: u32, thrown: u32, _: usize, _: usize) -> bool {
    (context % 3 + tag as usize) % 3 == thrown as usize
}

#[derive(Clone, Copy, Debug)]
enum Exit {
    Return,
    Throw(u32),
    Rethrow,
    /// Out of the loop at this depth.
    Break(usize),
    Continue(usize),
}

/// What the steps at some place may refer to.
#[derive(Clone, Copy, Default)]
struct Place {
    loops: usize,
    has_labels: bool,
    in_catch: bool,
    functions: usize,
    has_matcher: bool,
}

fn generate(rng: &mut Rng, height: u32, place: Place) -> Vec<Step> {
    let Place {
        loops, in_catch, ..
    } = place;
    let step = |rng: &mut Rng| {
        let exit = match rng.u8(..5) {
            0 if in_catch => Exit::Rethrow,
            1 if loops > 0 => Exit::Break(rng.usize(..loops)),
            2 if loops > 0 => Exit::Continue(rng.usize(..loops)),
            3 => Exit::Return,
            _ => Exit::Throw(rng.u32(..3)),
        };
        let inner =
            |rng: &mut Rng, in_catch| generate(rng, height - 1, Place { in_catch, ..place });
        let catch = |rng: &mut Rng| match rng.u32(..4) {
            3 => Catch::All,
            tag if place.has_matcher && rng.bool() => Catch::WithContext(tag),
            tag => Catch::Tag(tag),
        };
        match rng.u8(..if height == 0 { 7 } else { 20 }) {
            0..7 if place.functions > 0 && rng.bool() => Step::Invoke(rng.usize(..place.functions)),
            0..7 if place.has_labels && rng.bool() => Step::MayGoTo,
            7..11 if place.has_labels => Step::Labelled(inner(rng, in_catch)),
            0..3 => Step::Call {
                tag: rng.u32(..3),
                is_indirect: rng.bool(),
            },
            3..6 => Step::MayExit(exit),
            6 => Step::Exit(exit),
            7..10 => {
                let loops = loops + 1;
                Step::Twice(generate(rng, height - 1, Place { loops, ..place }))
            }
            _ => Step::Try(
                inner(rng, in_catch),
                (0..rng.u8(..3))
                    .map(|_| (catch(rng), inner(rng, true)))
                    .collect(),
                (rng.u8(..3) > 0).then(|| inner(rng, in_catch)),
            ),
        }
    };
    (0..rng.u8(1..3)).map(|_| step(rng)).collect()
}

#[derive(Debug)]
struct Program {
    /// Each may invoke the earlier ones. The last is the one to run.
    functions: Vec<Vec<Step>>,
    inlines: bool,
}

impl Program {
    fn nested(rng: &mut Rng) -> Self {
        // The `finally` gives every program a context.
        let [body, finally] = [3, 1].map(|height| generate(rng, height, Place::default()));
        Self {
            functions: vec![vec![Step::Try(body, Vec::new(), Some(finally))]],
            inlines: false,
        }
    }

    fn labelled(rng: &mut Rng) -> Self {
        let place = Place {
            has_labels: true,
            ..Place::default()
        };
        let mut steps = generate(rng, 2, place);
        for _ in 0..3 {
            let statement = Step::Try(steps, Vec::new(), Some(generate(rng, 1, place)));
            steps = vec![
                Step::Labelled(vec![statement]),
                Step::Call {
                    tag: 0,
                    is_indirect: false,
                },
            ];
        }
        Self {
            functions: vec![steps],
            inlines: false,
        }
    }

    fn inlined(rng: &mut Rng) -> Self {
        let function = |functions| {
            let place = Place {
                functions,
                has_matcher: true,
                ..Place::default()
            };
            let in_catch = Place {
                in_catch: true,
                ..place
            };
            let catch = match (functions, rng.u32(..3)) {
                (0, tag) => Catch::WithContext(tag),
                (_, tag) => Catch::Tag(tag),
            };
            let catches = vec![(catch, generate(rng, 0, in_catch))];
            vec![Step::Try(generate(rng, 1, place), catches, None)]
        };
        Self {
            functions: (0..3).map(function).collect(),
            inlines: true,
        }
    }

    /// How the program ends, and the interpreter as it is then.
    fn run(&self, input: usize) -> (Abrupt, Interpreter<'_>) {
        let mut interpreter = Interpreter {
            program: self,
            state: input,
            stored: 0,
            passed_context: None,
            depth: 0,
            labels: 0,
            catches_that_inheritance_would_lose: 0,
        };
        let ending = interpreter.invoke(self.functions.len() - 1);
        (ending, interpreter)
    }
}

/// How a list of steps ends, other than by reaching its end.
#[derive(Debug, PartialEq)]
enum Abrupt {
    Return(usize),
    Throw(Exception),
    Break(usize),
    Continue(usize),
    /// To the label with this index, and the variable as it was then.
    GoTo(usize, usize),
}

struct Interpreter<'a> {
    program: &'a Program,
    state: usize,
    /// The copy in memory.
    stored: usize,
    /// How many functions are running.
    depth: usize,
    /// How many are in scope.
    labels: usize,
    /// The context of the last clause that the exception in flight passed, and its depth.
    passed_context: Option<(usize, usize)>,
    /// Catches by a clause with no context, which would not match with that of a callee's clause.
    catches_that_inheritance_would_lose: usize,
}

impl Interpreter<'_> {
    fn stir(&mut self, salt: usize) {
        self.state = (self.state ^ salt).wrapping_mul(STIR).rotate_left(17);
        self.stored = self.state;
        self.passed_context = None;
    }

    /// A function has a variable of its own, so the caller's stays as it is.
    fn invoke(&mut self, function: usize) -> Abrupt {
        let callers = self.state;
        self.depth += 1;
        let ending = self.run(&self.program.functions[function], 0, None).err();
        self.depth -= 1;
        let state = std::mem::replace(&mut self.state, callers);
        ending.unwrap_or(Abrupt::Return(state))
    }

    fn catches(&mut self, clause: Catch, context: usize, thrown: u32) -> bool {
        let passed = self.passed_context.take();
        match clause {
            Catch::All => true,
            Catch::Tag(tag) => {
                let is_lost = passed.is_some_and(|(inherited, depth)| {
                    depth > self.depth && tag == thrown && !matches(inherited, tag, thrown, 0, 0)
                });
                self.catches_that_inheritance_would_lose += usize::from(is_lost);
                tag == thrown
            }
            Catch::WithContext(tag) => {
                self.passed_context = Some((context, self.depth));
                matches(context, tag, thrown, 0, 0)
            }
        }
    }

    fn run(
        &mut self,
        steps: &[Step],
        loops: usize,
        caught: Option<Exception>,
    ) -> Result<(), Abrupt> {
        for step in steps {
            self.stir(1);
            let state = self.state;
            let abrupt = |exit| match exit {
                Exit::Return => Abrupt::Return(state),
                Exit::Throw(tag) => Abrupt::Throw(Exception::new(tag, [state, !state])),
                Exit::Rethrow => Abrupt::Throw(caught.expect("generated inside a catch")),
                Exit::Break(depth) => Abrupt::Break(depth),
                Exit::Continue(depth) => Abrupt::Continue(depth),
            };
            match *step {
                Step::Call { .. } | Step::MayExit(_) if state & 1 == 0 => {}
                Step::Call { tag, .. } => return Err(abrupt(Exit::Throw(tag))),
                Step::MayExit(exit) | Step::Exit(exit) => return Err(abrupt(exit)),
                Step::Invoke(function) => match self.invoke(function) {
                    Abrupt::Return(result) => self.state = result,
                    thrown => return Err(thrown),
                },
                Step::MayGoTo => match state % (2 * self.labels) {
                    label if label < self.labels => return Err(Abrupt::GoTo(label, state)),
                    _ => {}
                },
                Step::Labelled(ref body) => {
                    self.labels += LABELS;
                    let outcome = self.run(body, loops, caught);
                    self.labels -= LABELS;
                    match outcome {
                        Err(Abrupt::GoTo(label, state)) if label >= self.labels => {
                            self.stir(label);
                            for offset in 0..WIDTHS[label % WIDTHS.len()] {
                                self.stir(state.wrapping_add(offset));
                            }
                        }
                        other => other?,
                    }
                }
                Step::Twice(ref body) => {
                    for _ in 0..2 {
                        match self.run(body, loops + 1, caught) {
                            Err(Abrupt::Break(depth)) if depth == loops => break,
                            Err(Abrupt::Continue(depth)) if depth == loops => {}
                            other => other?,
                        }
                    }
                }
                Step::Try(ref body, ref catches, ref finally) => {
                    let mut outcome = self.run(body, loops, caught);
                    if let Err(Abrupt::Throw(thrown)) = outcome
                        && let Some(index) = catches
                            .iter()
                            .position(|c| self.catches(c.0, state, thrown.tag))
                    {
                        for salt in [
                            index,
                            thrown.tag as usize,
                            thrown.payload[0],
                            thrown.payload[1],
                        ] {
                            self.stir(salt);
                        }
                        outcome = self.run(&catches[index].1, loops, Some(thrown));
                    }
                    self.run(finally.as_deref().unwrap_or_default(), loops, caught)?;
                    outcome?;
                }
            }
        }
        Ok(())
    }
}

struct Translator<'a, 'b> {
    f: &'a mut Body<'b>,
    state: Variable,
    thrower: FuncId,
    functions: &'a [(FuncId, Function)],
    /// For `break` and `continue`.
    loops: Vec<[Label; 2]>,
    labels: Vec<Label>,
}

impl Translator<'_, '_> {
    fn stir(&mut self, salt: Value) -> Value {
        let b = &mut self.f.b;
        let state = b.use_var(self.state);
        let state = b.ins().bxor(state, salt);
        let state = b.ins().imul_imm_s(state, STIR as i64);
        let state = b.ins().rotl_imm_u(state, 17);
        b.def_var(self.state, state);
        b.ins()
            .store(MemFlagsData::trusted(), state, self.f.params[1], 0);
        state
    }

    fn steps(&mut self, steps: &[Step]) -> Result<()> {
        for step in steps {
            let one = self.f.word(1);
            let state = self.stir(one);
            match *step {
                Step::Call { tag, is_indirect } => self.call(tag, is_indirect, state)?,
                Step::Invoke(function) => {
                    let args = [state, self.f.params[1]];
                    let results = self.f.call(self.functions[function].0, &args)?;
                    self.f.b.def_var(self.state, results[0]);
                }
                Step::MayExit(exit) => {
                    let is_odd = self.f.b.ins().band(state, one);
                    self.f
                        .exit_if(is_odd, |f| leave(f, exit, state, &self.loops))?;
                }
                Step::Exit(exit) => {
                    leave(self.f, exit, state, &self.loops)?;
                    let unreachable = self.f.b.create_block();
                    self.f.enter(unreachable);
                }
                Step::Twice(ref body) => self.twice(body)?,
                Step::Labelled(ref body) => self.labelled(body)?,
                Step::MayGoTo => self.may_go_to(state)?,
                Step::Try(ref body, ref catches, ref finally) => {
                    let clauses = catches.iter().map(|catch| match catch.0 {
                        Catch::All => Clause::CatchAll,
                        Catch::Tag(tag) => Clause::Catch(ExceptionTag::from_u32(tag)),
                        Catch::WithContext(tag) => {
                            Clause::CatchWithContext(ExceptionTag::from_u32(tag), state)
                        }
                    });
                    let clauses: Vec<_> = clauses
                        .chain(finally.iter().map(|_| Clause::Finally))
                        .collect();
                    self.f.scopes.begin_try(&mut self.f.b, &clauses)?;
                    self.steps(body)?;
                    for (index, (_, body)) in catches.iter().enumerate() {
                        let caught = self.f.scopes.begin_catch(&mut self.f.b)?;
                        let tag = self.f.b.ins().uextend(I64, caught.tag);
                        for salt in [
                            self.f.word(index),
                            tag,
                            caught.payload[0],
                            caught.payload[1],
                        ] {
                            self.stir(salt);
                        }
                        self.steps(body)?;
                    }
                    if let Some(body) = finally {
                        self.f.scopes.begin_finally(&mut self.f.b)?;
                        self.steps(body)?;
                    }
                    self.f.scopes.end_try(&mut self.f.b)?;
                }
            }
        }
        Ok(())
    }

    fn call(&mut self, tag: u32, is_indirect: bool, state: Value) -> Result<()> {
        let Body {
            module, b, scopes, ..
        } = &mut *self.f;
        let args = [b.ins().iconst(I32, i64::from(tag)), state];
        let callee = module.declare_func_in_func(self.thrower, b.func);
        if is_indirect {
            let address = b.ins().func_addr(I64, callee);
            scopes.call_indirect(b, b.func.dfg.ext_funcs[callee].signature, address, &args)?;
        } else {
            scopes.call(b, callee, &args)?;
        }
        Ok(())
    }

    fn labelled(&mut self, body: &[Step]) -> Result<()> {
        let (first, after) = (self.labels.len(), self.f.b.create_block());
        let mut blocks = Vec::new();
        for index in first..first + LABELS {
            let block = self.f.b.create_block();
            let params = Vec::from_iter(
                (0..WIDTHS[index % WIDTHS.len()]).map(|_| self.f.b.append_block_param(block, I64)),
            );
            self.labels.push(self.f.scopes.label(block));
            blocks.push((index, block, params));
        }
        self.steps(body)?;
        self.labels.truncate(first);
        for (index, block, params) in blocks {
            self.f.b.ins().jump(after, &[]);
            self.f.enter(block);
            for salt in [self.f.word(index)].into_iter().chain(params) {
                self.stir(salt);
            }
        }
        self.f.b.ins().jump(after, &[]);
        self.f.enter(after);
        Ok(())
    }

    fn may_go_to(&mut self, state: Value) -> Result<()> {
        let choices = self.f.word(2 * self.labels.len());
        let choice = self.f.b.ins().urem(state, choices);
        for (index, &label) in self.labels.iter().enumerate() {
            let is_chosen = self
                .f
                .b
                .ins()
                .icmp_imm_u(IntCC::Equal, choice, index as i64);
            self.f.exit_if(is_chosen, |f| {
                let offsets = 0..WIDTHS[index % WIDTHS.len()] as i64;
                let values =
                    Vec::from_iter(offsets.map(|offset| f.b.ins().iadd_imm_s(state, offset)));
                Ok(f.scopes.jump(&mut f.b, label, &values)?)
            })?;
        }
        Ok(())
    }

    fn twice(&mut self, body: &[Step]) -> Result<()> {
        let [top, next, after] = [(); 3].map(|()| self.f.b.create_block());
        let remaining = self.f.b.append_block_param(top, I64);
        let two = self.f.word(2);
        self.f.b.ins().jump(top, &[two.into()]);
        self.f.b.switch_to_block(top);
        self.loops
            .push([after, next].map(|block| self.f.scopes.label(block)));
        self.steps(body)?;
        self.loops.pop();
        self.f.b.ins().jump(next, &[]);

        self.f.enter(next);
        let remaining = self.f.b.ins().iadd_imm_s(remaining, -1);
        self.f
            .b
            .ins()
            .brif(remaining, top, &[remaining.into()], after, &[]);
        self.f.b.seal_block(top);
        self.f.enter(after);
        Ok(())
    }
}

fn leave(f: &mut Body, exit: Exit, state: Value, loops: &[[Label; 2]]) -> Result<()> {
    match exit {
        Exit::Return => f.return_(state)?,
        Exit::Throw(tag) => {
            let inverse = f.b.ins().bnot(state);
            f.throw(tag, [state, inverse])?;
        }
        Exit::Rethrow => f.scopes.rethrow(&mut f.b)?,
        Exit::Break(depth) => f.scopes.jump(&mut f.b, loops[depth][0], &[])?,
        Exit::Continue(depth) => f.scopes.jump(&mut f.b, loops[depth][1], &[])?,
    }
    Ok(())
}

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

/// Checks the programs, which must have had a `finally` copied for an exception and for an exit.
fn check_with_copies(
    model: Model,
    call_conv: CallConv,
    generate: Generator,
    seeds: Range<u64>,
) -> Result<()> {
    let mut notes = Vec::new();
    for seed in seeds {
        notes.extend(check(model, call_conv, generate, seed)?);
    }
    let copies = copies_in(&notes);
    ensure!(!copies.contains(&0), "the copies are {copies:?}");
    Ok(())
}

/// Returns the compiler's explanations.
fn check(model: Model, call_conv: CallConv, generate: Generator, seed: u64) -> Result<Vec<String>> {
    let mut rng = Rng::with_seed(seed);
    let program = generate(&mut rng);
    let opt_level = if rng.bool() { "speed" } else { "none" };

    let mut config = Config::default().model(model);
    if program.inlines {
        config = config.matcher("matches");
    }
    let mut jit = Jit::new(config, opt_level, &[("matches", matches as _)])?;
    let thrower = jit.define(signature(call_conv, &[I32, I64], &[]), |f| {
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
    let (mut functions, mut notes) = (Vec::new(), Vec::new());
    for steps in &program.functions {
        jit.build(signature(own_conv, &[I64; 2], &[I64]), |f| {
            let state = f.b.declare_var(I64);
            f.b.def_var(state, f.params[0]);
            Translator {
                f,
                state,
                thrower,
                functions: &functions,
                loops: Vec::new(),
                labels: Vec::new(),
            }
            .steps(steps)?;
            let result = f.b.use_var(state);
            f.return_(result)
        })?;
        jit.context.inline(Inliner(&functions))?;
        let function = jit.context.func.clone();
        notes.extend(jit.module.compiler().describe(&function)?.explanation);
        functions.push((jit.define_built()?, function));
    }
    let tested = functions[functions.len() - 1].0;
    let entry = jit.entry(|f| {
        let results = f.call(tested, &f.params.clone())?;
        f.return_(results[0])
    })?;

    for input in 0..INPUTS {
        let (expected, oracle) = program.run(input);
        let mut state = 0;
        let found = entry
            .call(input, &raw mut state as usize)
            .map_or_else(Abrupt::Throw, Abrupt::Return);
        ensure!(
            found == expected && state == oracle.stored,
            "seed {seed}, input {input}: {found:?} and {state}, not {expected:?} and {}: {program:#?}",
            oracle.stored
        );
    }
    Ok(notes)
}

/// The inlined programs would notice a clause that inherits the context of a callee's.
fn inherited_contexts_would_show() -> Result<()> {
    let would_show = |seed| {
        let program = Program::inlined(&mut Rng::with_seed(seed));
        (0..INPUTS).any(|input| program.run(input).1.catches_that_inheritance_would_lose > 0)
    };
    ensure!((0..INLINED_PROGRAMS).any(would_show), "no program would");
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
            (0..LABELLED_PROGRAMS).try_for_each(|seed| {
                check(model, CallConv::Tail, Program::labelled, seed).map(drop)
            })
        }));
    }
    trials.push(trial("random::reach", &[], inherited_contexts_would_show));
    trials
}
