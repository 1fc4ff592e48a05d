//! The programs, and how they are generated.

use fastrand::Rng;

/// How many labels a [`Step::Labelled`] has.
pub const LABELS: usize = 4;
/// How many values they take, in turn.
pub const WIDTHS: [usize; 5] = [0, 1, 2, 9, 1];
pub const GLUE_DEPTH: usize = 4;
pub const STIR: usize = 0x9e37_79b9_7f4a_7c15;

#[derive(Debug)]
pub struct Program {
    /// Each may invoke the earlier ones. The last is the one to run.
    pub functions: Vec<Vec<Step>>,
    pub inlines: bool,
    /// Whether its one function is a generator.
    pub suspends: bool,
    /// Whether it records what is displaced.
    pub displaces: bool,
    /// Whether it has a move that some path might reach after another of the same value.
    pub may_move_twice: bool,
}

#[derive(Debug)]
pub enum Step {
    Call(Call),
    /// Exits if the variable says so.
    MayExit(Exit),
    /// Exits, leaving what follows unreachable.
    Exit(Exit),
    Twice(Vec<Step>),
    /// Has labels after it, which take values. The steps under it may jump to them.
    Labelled(Vec<Step>),
    /// Jumps to the label that the variable says, of all those in scope, or to none.
    MayGoTo,
    Try(Try),
    Scope {
        body: Vec<Step>,
        yields: bool,
    },
    /// Makes an owner that gets no variable. Its landings are all needless.
    Owner,
    /// Defers a release.
    Own(Release),
    /// Cancels the release with this index, of all those in scope.
    Move(usize),
    /// Does that if the variable says so, and then exits or goes on.
    MayMove(usize, Option<Exit>),
}

#[derive(Clone, Copy, Debug)]
pub enum Call {
    /// Of a function that throws this tag if the variable says so.
    Thrower { tag: u32, is_indirect: bool },
    /// A poll, at which an interrupt does the same.
    Poll { tag: u32 },
    /// Passes the variable through the program's function with this index.
    Invoke(usize),
    /// A suspension that yields the variable. What the caller then [sends](reply) may make it throw this tag.
    Suspend { tag: u32 },
}

#[derive(Debug, Default)]
pub struct Try {
    pub body: Vec<Step>,
    pub otherwise: Option<Vec<Step>>,
    pub catches: Vec<(Catch, Vec<Step>)>,
    pub finally: Option<Vec<Step>>,
    /// Whether the `finally` begins by recording why it runs.
    pub looks: bool,
    /// Whether the parts that end the statement yield the variable.
    pub yields: bool,
}

/// Code that records a value, stirs the variable, and then may make a call.
#[derive(Clone, Copy, Debug)]
pub struct Release {
    /// Whether the value is the variable on the way out, and not as it was when deferred.
    pub is_of_variable: bool,
    pub call: Option<Call>,
    pub around_call: Around,
}

/// What the call of a release is inside.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Around {
    Nothing,
    /// It must not disturb an exception that waits.
    CatchAll,
    /// One that stirs the variable.
    Finally,
    /// A scope with a cleanup that does so.
    Scope,
    /// A scope whose cleanup is such a scope in turn, [`GLUE_DEPTH`] deep. Each stirs and makes the call.
    Glue,
}

#[derive(Clone, Copy, Debug)]
pub enum Catch {
    All,
    Native,
    Tag(u32),
    /// The context is the variable, as it is when the statement begins.
    WithContext(u32),
}

#[derive(Clone, Copy, Debug)]
pub enum Exit {
    Return,
    Throw(u32),
    Rethrow,
    Decline,
    Yield,
    /// Out of the loop at this depth.
    Break(usize),
    Continue(usize),
}

/// What a record in the ledger begins with.
#[derive(Clone, Copy)]
pub enum Mark {
    Release,
    End,
    Jump,
    Return,
    Throw,
}

/// Is equality for a context of 0.
pub extern "C" fn matches(context: usize, tag: u32, thrown: u32, _: usize, _: usize) -> bool {
    (context % 3 + tag as usize) % 3 == thrown as usize
}

/// What the caller of a generator sends for a value that it has yielded. With two low zeros, that is to throw.
pub fn reply(yielded: usize) -> usize {
    yielded.wrapping_mul(STIR) >> 7
}

/// What the steps at some place may refer to.
#[derive(Clone, Copy, Default)]
struct Place {
    loops: usize,
    has_labels: bool,
    in_catch: bool,
    functions: usize,
    has_matcher: bool,
    /// Whether there are cleanups, guards, `else` and yields.
    has_owners: bool,
    /// Whether a scope or a part of a `try` is directly around it.
    can_own: bool,
    can_yield: bool,
    /// How many of the releases in scope are outside the innermost loop.
    owned_outside_loop: usize,
}

struct Generator<'a> {
    rng: &'a mut Rng,
    /// For each release in scope, whether control can go on after a move of it.
    is_moved: Vec<bool>,
    may_move_twice: bool,
    suspends: bool,
    /// Whether it puts half of its calls under a catch-all.
    shelters: bool,
}

impl<'a> Generator<'a> {
    fn new(rng: &'a mut Rng) -> Self {
        Self {
            rng,
            is_moved: Vec::new(),
            may_move_twice: false,
            suspends: false,
            shelters: false,
        }
    }

    fn steps(&mut self, height: u32, place: Place) -> Vec<Step> {
        let (owned, mut steps) = (self.is_moved.len(), Vec::new());
        for _ in 0..self.rng.u8(1..3) {
            if place.can_own && self.rng.u8(..3) == 0 {
                steps.push(Step::Owner);
            }
            while place.can_own && self.rng.u8(..5) < 2 {
                steps.push(self.own(place));
            }
            while place.has_owners && self.rng.u8(..3) == 0 {
                steps.extend(self.move_(place));
            }
            steps.push(self.step(height, place));
        }
        self.is_moved.truncate(owned);
        steps
    }

    fn step(&mut self, height: u32, place: Place) -> Step {
        let unscoped = Place {
            can_own: false,
            ..place
        };
        match self.rng.u8(..if height == 0 { 7 } else { 20 }) {
            0..7 if place.has_labels && self.rng.u8(..3) <= u8::from(!place.has_owners) => {
                Step::MayGoTo
            }
            7..11 if place.has_labels && (!place.has_owners || self.rng.u8(..3) == 0) => {
                Step::Labelled(self.steps(height - 1, unscoped))
            }
            0..6 if self.shelters && self.rng.bool() => Step::Try(Try {
                body: vec![Step::Call(self.call(place))],
                catches: vec![(Catch::All, Vec::new())],
                finally: self.rng.bool().then(Vec::new),
                ..Try::default()
            }),
            0..3 => Step::Call(self.call(place)),
            3..6 => Step::MayExit(self.exit(place)),
            6 => Step::Exit(self.exit(place)),
            7..10 => {
                let inside = Place {
                    loops: place.loops + 1,
                    owned_outside_loop: self.is_moved.len(),
                    ..unscoped
                };
                Step::Twice(self.steps(height - 1, inside))
            }
            11..14 if place.has_owners => {
                let inside = self.scoped(place);
                Step::Scope {
                    body: self.steps(height - 1, inside),
                    yields: inside.can_yield,
                }
            }
            _ => Step::Try(self.statement(height - 1, place)),
        }
    }

    fn statement(&mut self, height: u32, outside: Place) -> Try {
        let place = self.scoped(outside);
        let in_catch = Place {
            in_catch: true,
            ..place
        };
        Try {
            body: self.steps(height, place),
            otherwise: (place.has_owners && self.rng.bool()).then(|| self.steps(height, place)),
            catches: (0..self.rng.u8(..3 + u8::from(place.has_owners)))
                .map(|_| (self.catch(place), self.steps(height, in_catch)))
                .collect(),
            finally: (self.rng.u8(..3) > 0).then(|| self.steps(height, place)),
            looks: place.has_owners && self.rng.bool(),
            yields: place.can_yield,
        }
    }

    fn scoped(&mut self, place: Place) -> Place {
        Place {
            can_own: place.has_owners,
            can_yield: place.has_owners && self.rng.u8(..3) == 0,
            ..place
        }
    }

    fn catch(&mut self, place: Place) -> Catch {
        match self.rng.u32(..4) {
            3 if self.rng.bool() => Catch::Native,
            3 => Catch::All,
            tag if place.has_matcher && self.rng.bool() => Catch::WithContext(tag),
            tag => Catch::Tag(tag),
        }
    }

    fn call(&mut self, place: Place) -> Call {
        if place.functions > 0 && self.rng.u8(..4) > 0 {
            return Call::Invoke(self.rng.usize(..place.functions));
        }
        let tag = self.rng.u32(..3);
        if self.suspends && self.rng.u8(..3) > 0 {
            return Call::Suspend { tag };
        }
        match self.rng.u8(..5) {
            0 => Call::Poll { tag },
            roll => Call::Thrower {
                tag,
                is_indirect: roll > 2,
            },
        }
    }

    fn exit(&mut self, place: Place) -> Exit {
        let rng = &mut *self.rng;
        match rng.u8(..if place.has_owners { 8 } else { 5 }) {
            0 if place.in_catch => Exit::Rethrow,
            1 if place.loops > 0 => Exit::Break(rng.usize(..place.loops)),
            2 if place.loops > 0 => Exit::Continue(rng.usize(..place.loops)),
            5 | 6 if place.in_catch => Exit::Decline,
            6 | 7 if place.can_yield => Exit::Yield,
            3 | 7 => Exit::Return,
            _ => Exit::Throw(rng.u32(..3)),
        }
    }

    fn own(&mut self, place: Place) -> Step {
        self.is_moved.push(false);
        Step::Own(Release {
            is_of_variable: self.rng.bool(),
            call: (self.rng.u8(..3) == 0).then(|| self.call(place)),
            around_call: match self.rng.u8(..6) {
                0 | 1 => Around::CatchAll,
                2 => Around::Finally,
                3 => Around::Scope,
                _ => Around::Nothing,
            },
        })
    }

    fn move_(&mut self, place: Place) -> Option<Step> {
        let owned = self.is_moved.len();
        let index = self.rng.choice(0..owned)?;
        if self.is_moved[index] || index < place.owned_outside_loop {
            // Now and then, a move that ought to be refused.
            self.rng.choice(0..40).filter(|&roll| roll == 0)?;
            self.may_move_twice = true;
        }
        let kind = self.rng.u8(..3);
        self.is_moved[index] |= kind < 2;
        // A handler may stop the exit, and lead to another move.
        self.may_move_twice |= kind == 2;
        Some(match kind {
            0 => Step::Move(index),
            1 => Step::MayMove(index, None),
            _ => Step::MayMove(index, Some(Exit::Return)),
        })
    }

    fn program(self, functions: Vec<Vec<Step>>) -> Program {
        Program {
            functions,
            inlines: false,
            suspends: self.suspends,
            displaces: false,
            may_move_twice: self.may_move_twice,
        }
    }
}

fn with_finally(body: Vec<Step>, finally: Vec<Step>) -> Step {
    Step::Try(Try {
        body,
        finally: Some(finally),
        ..Try::default()
    })
}

impl Program {
    pub fn nested(rng: &mut Rng) -> Self {
        let mut g = Generator::new(rng);
        // The `finally` gives every program a context.
        let [body, finally] = [3, 1].map(|height| g.steps(height, Place::default()));
        g.program(vec![vec![with_finally(body, finally)]])
    }

    pub fn labelled(rng: &mut Rng) -> Self {
        let mut g = Generator::new(rng);
        let place = Place {
            has_labels: true,
            ..Place::default()
        };
        let mut steps = g.steps(2, place);
        for _ in 0..3 {
            let statement = with_finally(steps, g.steps(1, place));
            let call = Step::Call(g.call(place));
            steps = vec![Step::Labelled(vec![statement]), call];
        }
        g.program(vec![steps])
    }

    pub fn inlined(rng: &mut Rng) -> Self {
        let mut g = Generator::new(rng);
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
            let catch = match (functions, g.rng.u32(..3)) {
                (0, tag) => Catch::WithContext(tag),
                (_, tag) => Catch::Tag(tag),
            };
            vec![Step::Try(Try {
                catches: vec![(catch, g.steps(0, in_catch))],
                body: g.steps(1, place),
                ..Try::default()
            })]
        };
        let functions = (0..3).map(function).collect();
        Self {
            inlines: true,
            ..g.program(functions)
        }
    }

    /// Has cleanups, moves, guards, `else` and yields.
    pub fn owning(rng: &mut Rng) -> Self {
        Self::with_owners(Generator::new(rng))
    }

    /// The same, with many catch-alls for an unwind to pass.
    pub fn sheltered(rng: &mut Rng) -> Self {
        Self::with_owners(Generator {
            shelters: true,
            ..Generator::new(rng)
        })
    }

    fn with_owners(mut g: Generator) -> Self {
        let [inlines, displaces, has_labels] = [3, 2, 4].map(|odds| g.rng.u8(..odds) == 0);
        let heights: &[u32] = if inlines { &[1, 1] } else { &[2] };
        let function = |(functions, &height)| {
            let place = Place {
                has_labels,
                functions,
                has_matcher: inlines,
                has_owners: true,
                can_own: true,
                ..Place::default()
            };
            let mut body = Vec::from_iter((0..g.rng.u8(..5)).map(|_| g.own(place)));
            body.extend(g.steps(height, place));
            g.is_moved.clear();
            let yields = false;
            vec![Step::Labelled(vec![Step::Scope { body, yields }])]
        };
        let functions = heights.iter().enumerate().map(function).collect();
        Self {
            inlines,
            displaces,
            ..g.program(functions)
        }
    }

    /// Suspends anywhere, also in a `finally` and in a cleanup. A `MayExit` after that is how it is closed.
    pub fn suspending(rng: &mut Rng) -> Self {
        let [displaces, has_labels] = [2, 4].map(|odds| rng.u8(..odds) == 0);
        let mut g = Generator {
            suspends: true,
            ..Generator::new(rng)
        };
        let place = Place {
            has_labels,
            has_owners: true,
            can_own: true,
            ..Place::default()
        };
        let mut body = Vec::from_iter((0..g.rng.u8(..3)).map(|_| g.own(place)));
        body.extend(g.steps(2, place));
        let suspension = || Step::Call(Call::Suspend { tag: 0 });
        let statement = with_finally(
            body,
            vec![suspension(), Step::MayExit(Exit::Return), suspension()],
        );
        Self {
            displaces,
            ..g.program(vec![vec![Step::Labelled(vec![statement])]])
        }
    }

    /// Has what `Scopes` emits in another way where there is much of it: clauses, labels and nested cleanups.
    pub fn wide(rng: &mut Rng) -> Self {
        let (displaces, mut g) = (rng.bool(), Generator::new(rng));
        let place = Place {
            has_labels: true,
            ..Place::default()
        };
        let mut body = Vec::new();
        for _ in 0..6 {
            let glue = Release {
                is_of_variable: g.rng.bool(),
                call: (g.rng.u8(..3) == 0).then(|| g.call(place)),
                around_call: Around::Glue,
            };
            body.extend([Step::Own(glue), Step::Call(g.call(place))]);
            body.extend((g.rng.u8(..3) == 0).then_some(Step::MayGoTo));
        }
        let mut step = Step::Scope {
            body,
            yields: false,
        };
        for count in [1, 40, 1, 9, 9, 1] {
            let catch = |_| {
                let tag = g.rng.u32(..if count == 1 { 3 } else { 30 });
                (Catch::Tag(tag), vec![Step::MayExit(Exit::Decline)])
            };
            step = Step::Try(Try {
                catches: (0..count).map(catch).collect(),
                body: vec![step, Step::Call(g.call(place))],
                otherwise: g.rng.bool().then(|| vec![Step::Call(g.call(place))]),
                finally: (g.rng.u8(..4) == 0).then(Vec::new),
                ..Try::default()
            });
            if count == 9 {
                step = Step::Labelled(vec![step]);
            }
        }
        Self {
            displaces,
            ..g.program(vec![vec![step]])
        }
    }

    /// Has cleanups and no handlers, so that only a cleanup can catch anything.
    pub fn laddered(rng: &mut Rng) -> Self {
        let (mut g, place) = (Generator::new(rng), Place::default());
        let mut body = Vec::new();
        for _ in 0..g.rng.u8(2..5) {
            body.extend([g.own(place), Step::Call(g.call(place))]);
        }
        let yields = false;
        g.program(vec![vec![Step::Scope { body, yields }]])
    }

    /// Owns more values than there are registers or bits in a word, and moves them in any order.
    pub fn crowded(rng: &mut Rng) -> Self {
        let (mut g, place) = (Generator::new(rng), Place::default());
        let mut order = Vec::from_iter(0..g.rng.usize(10..80));
        let mut body = Vec::from_iter(order.iter().map(|_| g.own(place)));
        g.rng.shuffle(&mut order);
        for index in order.into_iter().take(12) {
            body.extend([Step::Move(index), Step::Call(g.call(place))]);
            body.extend(g.rng.bool().then_some(Step::MayExit(Exit::Return)));
        }
        let yields = false;
        g.program(vec![vec![Step::Scope { body, yields }]])
    }
}
