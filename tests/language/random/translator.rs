//! Building a program's functions with `Scopes`.

use anyhow::Result;
use cranelift_sjlj::builder::{Clause, Cleanup, Label, ScopeError};
use cranelift_sjlj::codegen::ir::condcodes::IntCC;
use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{Block, BlockArg, ExceptionTag, InstBuilder, TrapCode, Value};
use cranelift_sjlj::module::{FuncId, FuncOrDataId, Module};

use super::emitter::Emitter;
use super::program::{Catch, Exit, LABELS, Step, Try, WIDTHS};
use super::slip::{Mistake, Slip};
use crate::jit::Body;

type Target = (Block, Label);

struct Translator<'a, 'b> {
    f: &'a mut Body<'b>,
    emitter: Emitter,
    /// For `break` and `continue`.
    loops: Vec<[Target; 2]>,
    labels: Vec<Target>,
    /// For each [`LABELS`] of those, how many steps that jump to them are still to come.
    jumps_to_come: Vec<usize>,
    /// Those blocks that were sealed early.
    sealed: Vec<Block>,
    owned: Vec<Cleanup>,
}

/// Fills in a function, which can invoke `functions`.
pub fn translate(
    f: &mut Body,
    steps: &[Step],
    (displaces, slip): (bool, &Slip),
    [thrower, interrupt, poll]: [FuncId; 3],
    functions: impl Iterator<Item = FuncId>,
) -> Result<()> {
    let state = f.b.declare_var(I64);
    f.b.def_var(state, f.params[0]);
    let mut import = |id| f.module.declare_func_in_func(id, f.b.func);
    let emitter = Emitter {
        state,
        thrower: import(thrower),
        interrupt: import(interrupt),
        poll: import(poll),
        functions: functions.map(import).collect(),
        memory: f.params[1],
        frame: f.params[f.params.len() - 1],
        slip: slip.clone(),
    };
    if displaces {
        let emitter = emitter.clone();
        f.scopes.on_displaced(move |_, b, old, new| {
            emitter.record_leaving(b, old);
            emitter.record_leaving(b, new);
            Ok(())
        });
    }
    let interrupt = emitter.interrupt;
    let mut translator = Translator {
        f,
        emitter,
        loops: Vec::new(),
        labels: Vec::new(),
        jumps_to_come: Vec::new(),
        sealed: Vec::new(),
        owned: Vec::new(),
    };
    translator.steps(steps)?;
    let result = f.b.use_var(state);
    f.return_(result)?;
    // Whoever makes mistakes does not ask for the check either.
    if !slip.is_planned() {
        f.scopes.check(f.b.func, |callee| callee == interrupt)?;
    }
    Ok(())
}

impl Translator<'_, '_> {
    fn stir(&mut self, salt: Value) -> Value {
        self.emitter.stir(&mut self.f.b, salt)
    }

    fn omits(&mut self) -> bool {
        let omits = self.emitter.slip.makes(Mistake::Omission);
        if omits {
            // Cranelift would panic at the next instruction, if the part has ended its block.
            let (next, b) = (self.f.b.create_block(), &mut self.f.b);
            let last = b.current_block().and_then(|it| b.func.layout.last_inst(it));
            if !last.is_some_and(|it| b.func.dfg.insts[it].opcode().is_terminator()) {
                b.ins().jump(next, &[]);
            }
            self.f.enter(next);
        }
        omits
    }

    fn steps(&mut self, steps: &[Step]) -> Result<()> {
        for step in steps {
            let one = self.f.word(1);
            let state = self.stir(one);
            self.step(step, state)?;
        }
        Ok(())
    }

    fn step(&mut self, step: &Step, state: Value) -> Result<()> {
        let (f, slip) = (&mut *self.f, &self.emitter.slip);
        match *step {
            Step::Call(call) => self.emitter.call(&mut f.scopes, &mut f.b, call)?,
            Step::MayExit(exit) => {
                let is_odd = f.b.ins().band_imm_u(state, 1);
                f.exit_if(is_odd, |f| leave(f, exit, state, &self.loops, slip))?;
            }
            Step::Exit(exit) => {
                leave(f, exit, state, &self.loops, slip)?;
                let unreachable = f.b.create_block();
                f.enter(unreachable);
            }
            Step::Twice(ref body) => self.twice(body)?,
            Step::Labelled(ref body) => self.labelled(body)?,
            Step::MayGoTo => self.may_go_to(state)?,
            Step::Try(ref statement) => self.statement(statement, state)?,
            Step::Scope { ref body, yields } => {
                f.scopes.begin_scope(&mut f.b)?;
                let yielded = self.part(body, yields)?;
                if !self.omits() {
                    self.f.scopes.end_scope(&mut self.f.b)?;
                }
                yielded.map(|value| self.stir(value));
            }
            Step::Owner => _ = f.scopes.owner(&mut f.b)?,
            Step::Own(release) => {
                let emitter = self.emitter.clone();
                self.owned.push(f.scopes.defer(&mut f.b, move |scopes, b| {
                    emitter.release(scopes, b, release, state)
                })?);
            }
            Step::Move(index) => f.scopes.cancel(&mut f.b, self.owned[index])?,
            Step::MayMove(index, exit) => {
                let [moves, joined] = [(); 2].map(|()| f.b.create_block());
                let is_odd = f.b.ins().band_imm_u(state, 1);
                f.b.ins().brif(is_odd, moves, &[], joined, &[]);
                f.enter(moves);
                f.scopes.cancel(&mut f.b, self.owned[index])?;
                match exit {
                    Some(exit) => leave(f, exit, state, &self.loops, slip)?,
                    None => _ = f.b.ins().jump(joined, &[]),
                }
                f.enter(joined);
            }
        }
        Ok(())
    }

    /// The inside of a scope. Returns what stands for its yield afterwards.
    fn part(&mut self, body: &[Step], yields: bool) -> Result<Option<Value>> {
        let owned = self.owned.len();
        self.steps(body)?;
        self.owned.truncate(owned);
        if !yields {
            return Ok(None);
        }
        let state = self.f.b.use_var(self.emitter.state);
        Ok(Some(self.f.scopes.yield_(&mut self.f.b, &[state])?[0]))
    }

    fn statement(&mut self, statement: &Try, state: Value) -> Result<()> {
        let clauses = statement.catches.iter().map(|catch| match catch.0 {
            Catch::All => Clause::CatchAll,
            Catch::Native => Clause::CatchNative,
            Catch::Tag(tag) => Clause::Catch(ExceptionTag::from_u32(tag)),
            Catch::WithContext(tag) => Clause::CatchWithContext(ExceptionTag::from_u32(tag), state),
        });
        let finally = statement.finally.iter().map(|_| Clause::Finally);
        let clauses = Vec::from_iter(clauses.chain(finally));
        self.f.scopes.begin_try(&mut self.f.b, &clauses)?;
        if statement.otherwise.is_some() {
            self.part(&statement.body, false)?;
            self.f.scopes.begin_else(&mut self.f.b)?;
        }
        let last = statement.otherwise.as_ref().unwrap_or(&statement.body);
        let yielded = self.part(last, statement.yields)?;
        for (index, (_, body)) in statement.catches.iter().enumerate() {
            if self.omits() {
                continue;
            }
            let caught = self.f.scopes.begin_catch(&mut self.f.b)?;
            let tag = self.f.b.ins().uextend(I64, caught.tag);
            for salt in [self.f.word(index), tag].into_iter().chain(caught.payload) {
                self.stir(salt);
            }
            self.part(body, statement.yields)?;
        }
        if let Some(body) = &statement.finally
            && !self.omits()
        {
            self.f.scopes.begin_finally(&mut self.f.b)?;
            if statement.looks {
                self.f
                    .scopes
                    .match_pending(&mut self.f.b, |_, b, leaving| {
                        self.emitter.record_leaving(b, leaving);
                        Ok::<_, ScopeError>(())
                    })?;
            }
            self.part(body, false)?;
        }
        if !self.omits() {
            self.f.scopes.end_try(&mut self.f.b)?;
        }
        yielded.map(|value| self.stir(value));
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
            self.labels.push((block, self.f.scopes.label(block)));
            blocks.push((index, block, params));
        }
        self.jumps_to_come.push(jumps_in(body));
        self.steps(body)?;
        self.jumps_to_come.pop();
        self.labels.truncate(first);
        for (index, block, params) in blocks {
            self.f.b.ins().jump(after, &[]);
            match self.sealed.contains(&block) {
                true => self.f.b.switch_to_block(block),
                false => self.f.enter(block),
            }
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
                jump(f, label, &values, &self.emitter.slip)
            })?;
        }
        for (labels, left) in self.labels.chunks(LABELS).zip(&mut self.jumps_to_come) {
            *left -= 1;
            if *left == 0 && self.emitter.slip.makes(Mistake::EarlySeal) {
                self.sealed.extend(labels.iter().map(|label| label.0));
                self.sealed
                    .iter()
                    .for_each(|&block| self.f.b.seal_block(block));
            }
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
            .push([after, next].map(|block| (block, self.f.scopes.label(block))));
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

fn jumps_in(steps: &[Step]) -> usize {
    let in_step = |step: &Step| match step {
        Step::MayGoTo => 1,
        Step::Twice(body) | Step::Labelled(body) | Step::Scope { body, .. } => jumps_in(body),
        Step::Try(it) => {
            let catches = it.catches.iter().map(|catch| &catch.1);
            let parts = catches
                .chain([&it.body])
                .chain(&it.otherwise)
                .chain(&it.finally);
            parts.map(|part| jumps_in(part)).sum()
        }
        _ => 0,
    };
    steps.iter().map(in_step).sum()
}

fn jump(f: &mut Body, (block, mut label): Target, values: &[Value], slip: &Slip) -> Result<()> {
    if slip.makes(Mistake::PlainJump) {
        let args = Vec::from_iter(values.iter().copied().map(BlockArg::Value));
        f.b.ins().jump(block, &args);
        return Ok(());
    }
    if slip.makes(Mistake::LateLabel) {
        label = f.scopes.label(block);
    }
    Ok(f.scopes.jump(&mut f.b, label, values)?)
}

fn leave(f: &mut Body, exit: Exit, state: Value, loops: &[[Target; 2]], slip: &Slip) -> Result<()> {
    match exit {
        Exit::Return if slip.makes(Mistake::PlainReturn) => _ = f.b.ins().return_(&[state]),
        Exit::Throw(tag) if slip.makes(Mistake::PlainThrow) => {
            let Some(FuncOrDataId::Func(throw)) = f.module.get_name("sjlj_throw") else {
                unreachable!("`Scopes::new` has imported it")
            };
            let throw = f.module.declare_func_in_func(throw, f.b.func);
            let (tag, inverse) = (f.b.ins().iconst(I32, i64::from(tag)), f.b.ins().bnot(state));
            f.b.ins().call(throw, &[tag, state, inverse]);
            f.b.ins().trap(TrapCode::unwrap_user(2));
        }
        Exit::Return => f.return_(state)?,
        Exit::Throw(tag) => {
            let inverse = f.b.ins().bnot(state);
            f.throw(tag, [state, inverse])?;
        }
        Exit::Rethrow => f.scopes.rethrow(&mut f.b)?,
        Exit::Decline => f.scopes.decline(&mut f.b)?,
        Exit::Yield => _ = f.scopes.yield_(&mut f.b, &[state])?,
        Exit::Break(depth) => jump(f, loops[depth][0], &[], slip)?,
        Exit::Continue(depth) => jump(f, loops[depth][1], &[], slip)?,
    }
    Ok(())
}
