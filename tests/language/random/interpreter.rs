//! What a program should do.

use cranelift_sjlj::runtime::Exception;

use super::program::{
    Around, Call, Catch, Exit, GLUE_DEPTH, LABELS, Mark, Program, Release, STIR, Step, Try, WIDTHS,
    matches, reply,
};

/// How a list of steps ends, other than by reaching its end.
#[derive(Debug, PartialEq)]
pub enum Abrupt {
    Return(usize),
    Throw(Exception),
    Decline(Exception),
    Yield(usize),
    Break(usize),
    Continue(usize),
    /// To the label with this index, and the variable as it was then.
    GoTo(usize, usize),
    /// By a panic, which is a foreign unwind.
    Unwind,
}

type Outcome = Result<(), Abrupt>;

/// What a program writes.
#[derive(Debug, Default, PartialEq)]
#[repr(C)]
pub struct Memory {
    /// The copy of the variable.
    pub stored: usize,
    /// A hash of all records, in order: each release, and each way out that is seen or displaced.
    pub ledger: usize,
    pub releases: usize,
}

/// How often the rarer things happened.
#[derive(Debug, Default)]
pub struct Tally {
    /// Catches by a clause with no context, which would not match with that of a callee's clause.
    pub catches_that_inheritance_would_lose: usize,
    pub moves_twice: usize,
    pub moves_from_the_middle: usize,
    pub catches_after_a_decline: usize,
    pub elses: usize,
    pub suspensions: usize,
    pub yields_through_a_finally: usize,
    /// A result and an exception by a cleanup, and then the same by a `finally`.
    pub displaced: [usize; 4],
    /// Cleanups and `finally`s that ran for an unwind, and those among them that it reached past a catch-all.
    pub unwound: [usize; 2],
}

pub struct Interpreter<'a> {
    program: &'a Program,
    tally: &'a mut Tally,
    state: usize,
    memory: Memory,
    /// How many functions are running.
    depth: usize,
    frame: Frame,
    /// The context of the last clause that the exception in flight passed, and its depth.
    passed_context: Option<(usize, usize)>,
    /// How many calls of the thrower are still to come before the one that unwinds.
    countdown: Option<usize>,
    /// Whether the unwind has passed a catch-all since its last cleanup.
    has_passed_catch: bool,
    /// Whether the process may stop, or the compiler has a say in what the unwind does.
    is_unpredictable: bool,
    has_thrown: bool,
}

/// What is in scope in the running function.
#[derive(Default)]
struct Frame {
    labels: usize,
    loops: usize,
    caught: Option<Exception>,
    /// Each with the variable as it was when deferred, unless it has been moved.
    owned: Vec<Option<(Release, usize)>>,
}

/// How the program ends, and what it has written by then.
pub fn run(program: &Program, input: usize, tally: &mut Tally) -> (Abrupt, Memory) {
    run_unwinding(program, input, None, tally).expect("it does not unwind")
}

/// The same, if the thrower unwinds after it has been called this often. `None` if that cannot be foretold.
pub fn run_unwinding(
    program: &Program,
    input: usize,
    countdown: Option<usize>,
    tally: &mut Tally,
) -> Option<(Abrupt, Memory)> {
    let unwound = tally.unwound;
    let mut interpreter = Interpreter {
        program,
        tally,
        state: input,
        memory: Memory::default(),
        depth: 0,
        frame: Frame::default(),
        passed_context: None,
        countdown,
        has_passed_catch: false,
        is_unpredictable: false,
        has_thrown: false,
    };
    let ending = interpreter.invoke(program.functions.len() - 1);
    if interpreter.is_unpredictable {
        interpreter.tally.unwound = unwound;
        return None;
    }
    Some((ending, interpreter.memory))
}

/// Whether a `catch` with this body might count as a cleanup.
fn may_rethrow(body: &[Step]) -> bool {
    let text = format!("{body:?}");
    text.contains("Rethrow") || text.contains("Decline")
}

/// The record of a way out.
fn describe(outcome: &Outcome) -> (Mark, Vec<usize>) {
    match *outcome {
        Ok(()) => (Mark::End, Vec::new()),
        Err(Abrupt::Yield(value)) => (Mark::End, vec![value]),
        Err(Abrupt::Return(value)) => (Mark::Return, vec![value]),
        Err(Abrupt::Break(_) | Abrupt::Continue(_)) => (Mark::Jump, Vec::new()),
        Err(Abrupt::GoTo(label, state)) => {
            let offsets = 0..WIDTHS[label % WIDTHS.len()];
            (
                Mark::Jump,
                offsets.map(|it| state.wrapping_add(it)).collect(),
            )
        }
        Err(
            Abrupt::Throw(Exception { tag, payload }) | Abrupt::Decline(Exception { tag, payload }),
        ) => (Mark::Throw, vec![tag as usize, payload[0], payload[1]]),
        Err(Abrupt::Unwind) => (Mark::Throw, vec![u32::MAX as usize, 0, 0]),
    }
}

fn mix(hash: usize, salt: usize) -> usize {
    (hash ^ salt).wrapping_mul(STIR).rotate_left(17)
}

impl Interpreter<'_> {
    fn stir(&mut self, salt: usize) {
        self.state = mix(self.state, salt);
        self.memory.stored = self.state;
        self.passed_context = None;
    }

    fn record(&mut self, (mark, values): (Mark, Vec<usize>)) {
        let words = [mark as usize + 1].into_iter().chain(values);
        self.memory.ledger = words.fold(self.memory.ledger, mix);
    }

    /// A function has a variable of its own, so the caller's stays as it is.
    fn invoke(&mut self, function: usize) -> Abrupt {
        let (callers, frame) = (self.state, std::mem::take(&mut self.frame));
        self.depth += 1;
        let ending = self.steps(&self.program.functions[function]).err();
        self.depth -= 1;
        self.frame = frame;
        let state = std::mem::replace(&mut self.state, callers);
        ending.unwrap_or(Abrupt::Return(state))
    }

    fn catches(&mut self, clause: Catch, context: usize, thrown: u32) -> bool {
        let passed = self.passed_context.take();
        match clause {
            Catch::All | Catch::Native => true,
            Catch::Tag(tag) => {
                let is_lost = passed.is_some_and(|(inherited, depth)| {
                    depth > self.depth && tag == thrown && !matches(inherited, tag, thrown, 0, 0)
                });
                self.tally.catches_that_inheritance_would_lose += usize::from(is_lost);
                tag == thrown
            }
            Catch::WithContext(tag) => {
                self.passed_context = Some((context, self.depth));
                matches(context, tag, thrown, 0, 0)
            }
        }
    }

    fn steps(&mut self, steps: &[Step]) -> Outcome {
        steps.iter().try_for_each(|step| {
            self.stir(1);
            let outcome = self.step(step);
            self.has_thrown |= matches!(outcome, Err(Abrupt::Throw(_)));
            outcome
        })
    }

    fn step(&mut self, step: &Step) -> Outcome {
        let state = self.state;
        match *step {
            Step::Call(call) => self.call(call)?,
            Step::MayExit(_) | Step::MayMove(..) if state & 1 == 0 => {}
            Step::MayExit(exit) | Step::Exit(exit) => return Err(self.exit(exit)),
            Step::MayGoTo => match state % (2 * self.frame.labels) {
                label if label < self.frame.labels => return Err(Abrupt::GoTo(label, state)),
                _ => {}
            },
            Step::Labelled(ref body) => self.labelled(body)?,
            Step::Twice(ref body) => self.twice(body)?,
            Step::Try(ref statement) => {
                let outcome = self.statement(statement);
                self.receive_yield(outcome)?;
            }
            Step::Scope { ref body, yields } => {
                let outcome = self.scope(body, yields);
                self.receive_yield(outcome)?;
            }
            Step::Owner => {}
            Step::Own(release) => self.frame.owned.push(Some((release, state))),
            Step::Move(index) => self.move_(index),
            Step::MayMove(index, exit) => {
                self.move_(index);
                return exit.map_or(Ok(()), |exit| Err(self.exit(exit)));
            }
        }
        Ok(())
    }

    fn exit(&self, exit: Exit) -> Abrupt {
        let (state, caught) = (self.state, self.frame.caught);
        match exit {
            Exit::Return => Abrupt::Return(state),
            Exit::Throw(tag) => Abrupt::Throw(Exception::new(tag, [state, !state])),
            Exit::Rethrow => Abrupt::Throw(caught.expect("generated inside a catch")),
            Exit::Decline => Abrupt::Decline(caught.expect("generated inside a catch")),
            Exit::Yield => Abrupt::Yield(state),
            Exit::Break(depth) => Abrupt::Break(depth),
            Exit::Continue(depth) => Abrupt::Continue(depth),
        }
    }

    fn call(&mut self, call: Call) -> Outcome {
        let outcome = self.make_call(call);
        self.has_thrown |= matches!(outcome, Err(Abrupt::Throw(_)));
        outcome
    }

    fn make_call(&mut self, call: Call) -> Outcome {
        if let (Call::Thrower { .. }, Some(left)) = (call, self.countdown) {
            self.countdown = left.checked_sub(1);
            if left == 0 {
                // A function that never resumes has lost its caller's registers by now.
                self.is_unpredictable |= self.has_thrown;
                return Err(Abrupt::Unwind);
            }
        }
        match call {
            Call::Thrower { .. } | Call::Poll { .. } if self.state & 1 == 0 => {}
            Call::Thrower { tag, .. } | Call::Poll { tag } => {
                return Err(self.exit(Exit::Throw(tag)));
            }
            Call::Suspend { tag } => {
                let sent = reply(self.state);
                self.stir(sent);
                self.tally.suspensions += 1;
                if sent & 3 == 0 {
                    return Err(self.exit(Exit::Throw(tag)));
                }
            }
            Call::Invoke(function) => match self.invoke(function) {
                Abrupt::Return(result) => self.state = result,
                thrown => return Err(thrown),
            },
        }
        Ok(())
    }

    fn labelled(&mut self, body: &[Step]) -> Outcome {
        self.frame.labels += LABELS;
        let outcome = self.steps(body);
        self.frame.labels -= LABELS;
        match outcome {
            Err(Abrupt::GoTo(label, _)) if label >= self.frame.labels => {
                self.stir(label);
                (describe(&outcome).1.into_iter()).for_each(|value| self.stir(value));
                Ok(())
            }
            other => other,
        }
    }

    fn twice(&mut self, body: &[Step]) -> Outcome {
        for _ in 0..2 {
            self.frame.loops += 1;
            let outcome = self.steps(body);
            self.frame.loops -= 1;
            match outcome {
                Err(Abrupt::Break(depth)) if depth == self.frame.loops => break,
                Err(Abrupt::Continue(depth)) if depth == self.frame.loops => {}
                other => other?,
            }
        }
        Ok(())
    }

    fn move_(&mut self, index: usize) {
        let owned = &mut self.frame.owned;
        self.tally.moves_twice += usize::from(owned[index].take().is_none());
        let [below, above] =
            [&owned[..index], &owned[index..]].map(|it| it.iter().flatten().count());
        self.tally.moves_from_the_middle += usize::from(below > 0 && above > 0);
    }

    fn receive_yield(&mut self, outcome: Outcome) -> Outcome {
        let Err(Abrupt::Yield(value)) = outcome else {
            return outcome;
        };
        self.stir(value);
        Ok(())
    }

    fn scope(&mut self, body: &[Step], yields: bool) -> Outcome {
        let outside = self.frame.owned.len();
        let mut outcome = self.steps(body);
        if yields && outcome.is_ok() {
            outcome = Err(Abrupt::Yield(self.state));
        }
        for (release, value) in self
            .frame
            .owned
            .split_off(outside)
            .into_iter()
            .flatten()
            .rev()
        {
            self.count_cleanup(&outcome);
            let suspensions = self.tally.suspensions;
            let value = if release.is_of_variable {
                self.state
            } else {
                value
            };
            self.record((Mark::Release, vec![value]));
            self.memory.releases += 1;
            self.stir(2);
            let new = release
                .call
                .map_or(Ok(()), |call| match release.around_call {
                    Around::Glue => self.glue(call, GLUE_DEPTH),
                    _ => self.call(call),
                });
            if release.call.is_some()
                && matches!(release.around_call, Around::Finally | Around::Scope)
            {
                self.stir(3);
            }
            self.is_unpredictable |=
                outcome == Err(Abrupt::Unwind) && self.tally.suspensions > suspensions;
            if release.around_call != Around::CatchAll || new == Err(Abrupt::Unwind) {
                outcome = self.displace(outcome, new, 0);
            }
        }
        outcome
    }

    fn glue(&mut self, call: Call, depth: usize) -> Outcome {
        self.stir(3);
        let outcome = self.call(call);
        if depth == 1 {
            return outcome;
        }
        let new = self.glue(call, depth - 1);
        self.displace(outcome, new, 0)
    }

    fn count_cleanup(&mut self, waiting: &Outcome) {
        if *waiting == Err(Abrupt::Unwind) {
            self.tally.unwound[0] += 1;
            self.tally.unwound[1] += usize::from(std::mem::take(&mut self.has_passed_catch));
        }
    }

    /// What is left of `old` after code that ended with `new`. `column` is for the tally.
    fn displace(&mut self, old: Outcome, new: Outcome, column: usize) -> Outcome {
        if new.is_ok() {
            return old;
        }
        self.is_unpredictable |= old == Err(Abrupt::Unwind);
        let lost = describe(&old);
        if self.program.displaces && !lost.1.is_empty() {
            self.tally.displaced[column + usize::from(matches!(lost.0, Mark::Throw))] += 1;
            self.record(lost);
            self.record(describe(&new));
        }
        new
    }

    fn statement(&mut self, statement: &Try) -> Outcome {
        let (context, yields) = (self.state, statement.yields);
        let body = self.scope(&statement.body, yields && statement.otherwise.is_none());
        let outcome = match (body, &statement.otherwise) {
            (Err(Abrupt::Throw(thrown)), _) => self.handle(statement, context, thrown),
            (Ok(()), Some(otherwise)) => {
                self.tally.elses += 1;
                self.scope(otherwise, yields)
            }
            (Err(Abrupt::Unwind), _) => {
                for (_, body) in (statement.catches.iter()).filter(|it| matches!(it.0, Catch::All))
                {
                    self.has_passed_catch = true;
                    self.is_unpredictable |= may_rethrow(body);
                }
                Err(Abrupt::Unwind)
            }
            (other, _) => other,
        };
        let Some(finally) = &statement.finally else {
            return outcome;
        };
        self.tally.yields_through_a_finally +=
            usize::from(matches!(outcome, Err(Abrupt::Yield(_))));
        if statement.looks {
            self.record(describe(&outcome));
        }
        self.count_cleanup(&outcome);
        let suspensions = self.tally.suspensions;
        let new = self.scope(finally, false);
        self.is_unpredictable |=
            outcome == Err(Abrupt::Unwind) && self.tally.suspensions > suspensions;
        self.displace(outcome, new, 2)
    }

    fn handle(&mut self, statement: &Try, context: usize, thrown: Exception) -> Outcome {
        let mut was_declined = false;
        for (index, (clause, body)) in statement.catches.iter().enumerate() {
            if !self.catches(*clause, context, thrown.tag) {
                continue;
            }
            self.tally.catches_after_a_decline += usize::from(was_declined);
            for salt in [index, thrown.tag as usize]
                .into_iter()
                .chain(thrown.payload)
            {
                self.stir(salt);
            }
            let outer = self.frame.caught.replace(thrown);
            let outcome = self.scope(body, statement.yields);
            self.frame.caught = outer;
            was_declined = matches!(outcome, Err(Abrupt::Decline(_)));
            if !was_declined {
                return outcome;
            }
        }
        Err(Abrupt::Throw(thrown))
    }
}
