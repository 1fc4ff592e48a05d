//! The workloads that every peer implements, and their right answers.
//!
//! All are built on `leaf(x)`, which throws a negative `x` and otherwise returns `x + 1`. Only a
//! run-time argument says whether it will, so no compiler can remove a try or a check.

/// An entry point of a peer, with the signature [`EntryPoint`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Workload {
    /// Calls a function that has a try around one call of `leaf`.
    Enter,
    /// The same, but the function returns before its try in 1,023 calls of 1,024.
    EarlyExit,
    /// A try in each iteration of a loop, whose handler needs four accumulators.
    Loop,
    /// Calls a catcher, below which are `depth` frames with no handler.
    Descend,
    /// The same, but each of those frames catches and rethrows.
    Cleanup,
    /// As `Descend`, with four distinct functions between the loop and the catcher.
    Relay,
    /// P2544: ten tries, each around the square roots of 100 numbers.
    Sqrt,
    /// P2544: a try around a recursive `fib(15)` with a limit on its depth.
    Fib,
    /// As `Descend`, but each frame has a cleanup that runs whether it returns or throws.
    Finally,
    /// A recursive `fib` over reference-counted boxes.
    BoxedFib,
    /// Builds a binary tree of reference-counted nodes, reads it and frees it.
    Trees,
}

/// The greatest depth of [`Workload::Finally`].
pub const MOST_FINALLYS: i64 = 10;
/// The argument of [`Workload::BoxedFib`].
pub const BOXED_FIB: i64 = 15;
/// The edges from the root of [`Workload::Trees`] to a leaf.
pub const TREE_DEPTH: i64 = 6;
/// What a release adds to a checksum.
pub const RELEASE_WEIGHT: i64 = 1_000_003;

/// Takes the iterations, the failures per thousand and the depth; returns a checksum.
pub type EntryPoint = unsafe extern "C" fn(i64, i64, i64) -> i64;

/// The failure rate at which every iteration throws.
pub const ALWAYS: i64 = 1000;

impl Workload {
    pub const ALL: [Self; 11] = [
        Self::Enter,
        Self::EarlyExit,
        Self::Loop,
        Self::Descend,
        Self::Cleanup,
        Self::Relay,
        Self::Sqrt,
        Self::Fib,
        Self::Finally,
        Self::BoxedFib,
        Self::Trees,
    ];

    pub fn symbol(self) -> &'static str {
        match self {
            Self::Enter => "run_enter",
            Self::EarlyExit => "run_early_exit",
            Self::Loop => "run_loop",
            Self::Descend => "run_descend",
            Self::Cleanup => "run_cleanup",
            Self::Relay => "run_relay",
            Self::Sqrt => "run_sqrt",
            Self::Fib => "run_fib",
            Self::Finally => "run_finally",
            Self::BoxedFib => "run_boxed_fib",
            Self::Trees => "run_trees",
        }
    }

    /// Whether it has cleanups that run on both paths, which `Scopes` can write as a `finally`.
    pub fn has_finally(self) -> bool {
        matches!(self, Self::Finally | Self::BoxedFib | Self::Trees)
    }
}

/// A workload with its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Case {
    pub workload: Workload,
    /// Per thousand iterations. Only `Sqrt` and `Fib` take rates between none and [`ALWAYS`].
    pub failures: i64,
    pub depth: i64,
    pub threads: usize,
}

impl Case {
    pub const fn new(workload: Workload) -> Self {
        Self {
            workload,
            failures: 0,
            depth: 1,
            threads: 1,
        }
    }

    pub const fn failing(self, failures: i64) -> Self {
        Self { failures, ..self }
    }

    pub const fn depth(self, depth: i64) -> Self {
        Self { depth, ..self }
    }

    pub const fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// The checksum that each thread must return, worked out with no calls and no exceptions.
    pub fn answer(self, iterations: i64) -> i64 {
        let throws = self.failures == ALWAYS;
        let inputs = (0..iterations).map(|i| if throws { !i } else { i });
        let failed = iterations * self.failures / ALWAYS;
        let entered = |x| if throws { x } else { x + 2 };
        // Each frame that a result passes through subtracts it from 1.
        let through = |frames: i64, value: i64| if frames % 2 == 0 { value } else { 1 - value };
        let caught = |x, rethrows| {
            if throws {
                x + rethrows
            } else {
                through(self.depth - 1, x + 1) + 1
            }
        };
        match self.workload {
            Workload::Enter => inputs.map(entered).sum(),
            Workload::EarlyExit => inputs
                .map(|x| if x & 1023 == 0 { entered(x) } else { x })
                .sum(),
            Workload::Loop => accumulate(inputs),
            Workload::Descend => inputs.map(|x| caught(x, 0)).sum(),
            Workload::Cleanup => inputs.map(|x| caught(x, self.depth)).sum(),
            Workload::Relay => inputs.map(|x| through(4, caught(x, 0))).sum(),
            // The passes that finished, and the last number, which repeated roots take from 4 to 1.
            Workload::Sqrt => 10 * (iterations - failed) + if throws { 4 } else { 1 },
            Workload::Fib => 610 * (iterations - failed),
            Workload::Finally => {
                let ranks = self.depth * (self.depth + 1) / 2;
                inputs.map(|x| caught(x, 0) + ranks * RELEASE_WEIGHT).sum()
            }
            Workload::BoxedFib => iterations * boxed_fib(throws),
            Workload::Trees => (0..iterations).map(|i| tree(throws, i)).sum(),
        }
    }

    /// The fewest iterations that make a fair sample.
    pub fn period(self) -> i64 {
        match (self.workload, self.failures) {
            (Workload::EarlyExit, _) => 1024,
            (Workload::Trees, ALWAYS) => 2,
            (_, 0 | ALWAYS) => 1,
            _ => ALWAYS,
        }
    }
}

/// One iteration's result, with the boxes that it frees.
fn boxed_fib(throws: bool) -> i64 {
    // Each `fib(n)`, and the boxes that it allocates: two arguments and a sum in each inner call.
    let mut calls = vec![(0, 0), (1, 0)];
    for n in 2..=BOXED_FIB as usize {
        let [(a, left), (b, right)] = [calls[n - 1], calls[n - 2]];
        calls.push((a + b, left + right + 3));
    }
    let (value, boxes) = calls[BOXED_FIB as usize];
    // The first `fib(0)` throws 0, when each number up to the argument has been boxed once.
    if throws {
        (BOXED_FIB + 1) * RELEASE_WEIGHT
    } else {
        value + 1 + (boxes + 1) * RELEASE_WEIGHT
    }
}

/// One iteration's result, with the nodes that it frees.
fn tree(throws: bool, iteration: i64) -> i64 {
    let nodes = (2 << TREE_DEPTH) - 1;
    let (result, freed) = match (throws, iteration % 2) {
        (false, _) => (nodes * (nodes + 1) / 2 + 1, nodes),
        // The last two leaves and their ancestors are never built.
        (true, 0) => (nodes - 1, nodes - 2 - TREE_DEPTH),
        (true, _) => (1 - nodes, nodes),
    };
    result + freed * RELEASE_WEIGHT
}

fn accumulate(inputs: impl Iterator<Item = i64>) -> i64 {
    let [a, b, c, d] = inputs.fold([1_i64, 2, 3, 4], |[a, b, c, d], x| {
        if x < 0 {
            [a ^ x, b.wrapping_add(a), c ^ b, d.wrapping_add(c)]
        } else {
            [a.wrapping_add(x + 1), b ^ a, c.wrapping_add(b), d ^ c]
        }
    });
    a ^ b ^ c ^ d
}

/// Compares checksums in the 63 bits that OCaml's integers have.
pub fn same_answer(left: i64, right: i64) -> bool {
    left << 1 == right << 1
}
