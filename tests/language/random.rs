//! Random nests of `try`, loops and exits, built with `Scopes` and checked against an interpreter.
//!
//! A program has one variable. Every step stirs it and copies it to memory, and every decision
//! depends on it, so one wrong turn or one stale value changes the outcome.

use anyhow::{Result, ensure};
use cranelift_sjlj::builder::{Clause, Label};
use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{ExceptionTag, InstBuilder, MemFlagsData, Value};
use cranelift_sjlj::codegen::isa::CallConv;
use cranelift_sjlj::frontend::Variable;
use cranelift_sjlj::module::{FuncId, Module};
use cranelift_sjlj::runtime::Exception;
use cranelift_sjlj::{Config, Model};
use fastrand::Rng;
use libtest_mimic::Trial;

use crate::jit::{Body, Jit, MODELS, signature};
use crate::support::trial;

const PROGRAMS: u64 = 20;
const INPUTS: usize = 40;
const STIR: usize = 0x9e37_79b9_7f4a_7c15;

#[derive(Debug)]
enum Step {
    /// Calls a function that throws this tag if the variable says so.
    Call {
        tag: u32,
        is_indirect: bool,
    },
    /// Exits if the variable says so.
    MayExit(Exit),
    /// Exits, leaving what follows unreachable.
    Exit(Exit),
    Twice(Vec<Step>),
    Try(Vec<Step>, Vec<(Option<u32>, Vec<Step>)>, Option<Vec<Step>>),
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

fn generate(rng: &mut Rng, height: u32, loops: usize, in_catch: bool) -> Vec<Step> {
    let step = |rng: &mut Rng| {
        let exit = match rng.u8(..5) {
            0 if in_catch => Exit::Rethrow,
            1 if loops > 0 => Exit::Break(rng.usize(..loops)),
            2 if loops > 0 => Exit::Continue(rng.usize(..loops)),
            3 => Exit::Return,
            _ => Exit::Throw(rng.u32(..3)),
        };
        let inner = |rng: &mut Rng, in_catch| generate(rng, height - 1, loops, in_catch);
        match rng.u8(..if height == 0 { 7 } else { 20 }) {
            0..3 => Step::Call {
                tag: rng.u32(..3),
                is_indirect: rng.bool(),
            },
            3..6 => Step::MayExit(exit),
            6 => Step::Exit(exit),
            7..10 => Step::Twice(generate(rng, height - 1, loops + 1, in_catch)),
            _ => Step::Try(
                inner(rng, in_catch),
                (0..rng.u8(..3))
                    .map(|_| (Some(rng.u32(..4)).filter(|&tag| tag < 3), inner(rng, true)))
                    .collect(),
                (rng.u8(..3) > 0).then(|| inner(rng, in_catch)),
            ),
        }
    };
    (0..rng.u8(1..3)).map(|_| step(rng)).collect()
}

/// How a list of steps ends, other than by reaching its end.
#[derive(Debug, PartialEq)]
enum Abrupt {
    Return(usize),
    Throw(Exception),
    Break(usize),
    Continue(usize),
}

struct Interpreter {
    state: usize,
}

impl Interpreter {
    fn stir(&mut self, salt: usize) {
        self.state = (self.state ^ salt).wrapping_mul(STIR).rotate_left(17);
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
                            .position(|c| c.0.is_none_or(|tag| tag == thrown.tag))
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
    /// For `break` and `continue`.
    loops: Vec<[Label; 2]>,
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
                Step::Try(ref body, ref catches, ref finally) => {
                    let clause = |tag| Clause::Catch(ExceptionTag::from_u32(tag));
                    let clauses = catches.iter().map(|c| c.0.map_or(Clause::CatchAll, clause));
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

fn check(model: Model, call_conv: CallConv, seed: u64) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    // The `finally` gives every program a context.
    let body = generate(&mut rng, 3, 0, false);
    let program = [Step::Try(
        body,
        Vec::new(),
        Some(generate(&mut rng, 1, 0, false)),
    )];
    let opt_level = if rng.bool() { "speed" } else { "none" };

    let mut jit = Jit::new(Config::default().model(model), opt_level, &[])?;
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
    let tested = jit.define(signature(own_conv, &[I64; 2], &[I64]), |f| {
        let state = f.b.declare_var(I64);
        f.b.def_var(state, f.params[0]);
        Translator {
            f,
            state,
            thrower,
            loops: Vec::new(),
        }
        .steps(&program)?;
        let result = f.b.use_var(state);
        f.return_(result)
    })?;
    let entry = jit.entry(|f| {
        let results = f.call(tested, &f.params.clone())?;
        f.return_(results[0])
    })?;

    for input in 0..INPUTS {
        let mut oracle = Interpreter { state: input };
        let expected = oracle
            .run(&program, 0, None)
            .err()
            .unwrap_or(Abrupt::Return(oracle.state));
        let mut state = 0;
        let found = entry
            .call(input, &raw mut state as usize)
            .map_or_else(Abrupt::Throw, Abrupt::Return);
        ensure!(
            found == expected && state == oracle.state,
            "seed {seed}, input {input}: {found:?} and {state}, not {expected:?} and {}: {program:#?}",
            oracle.state
        );
    }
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
                    (first_seed..first_seed + PROGRAMS)
                        .try_for_each(|seed| check(model, call_conv, seed))
                },
            ));
        }
    }
    trials
}
