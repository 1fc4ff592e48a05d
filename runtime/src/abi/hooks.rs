//! The table of hooks.

/// The layout of the [`HOOKS`](super::symbol::HOOKS) variable. An unset hook is 0.
#[repr(C)]
#[derive(Debug)]
pub struct HookTable<Word = u64> {
    /// The one word that a throw tests. Its low half counts what every throw must see: the next three hooks that
    /// are set, the running calls of `with_hooks`, and `jump_bans`. Its high half counts what matters only to a
    /// throw that leaves a host's frame or goes by the chain: the other calls that a jump must undo, a neighbour,
    /// and `walkers`. It rises before any of those comes and falls after it has gone, so it needs no lock.
    pub active: Word,
    /// Runs at each throw that is not a rethrow.
    pub first_throw: Word,
    /// Runs at each throw and rethrow.
    pub throw: Word,
    /// Runs before each jump.
    pub jump: Word,
    /// Runs when no handler exists.
    pub uncaught: Word,
    /// How many JITs and loaders have abort-model code that can run. No throw may jump until it is 0.
    pub jump_bans: Word,
    /// Ends the C++ exception that a ticket stands for. `sjlj.h` sets it.
    pub cxx_release: Word,
    /// Returns the thread's chain in a [neighbour](super::neighbour).
    pub neighbours_chain: Word,
    /// How many objects, JITs and loaders have walk-model code that can run.
    pub walkers: Word,
    /// `walk(exception, chain)` lands in a walk-model frame, or returns if none comes before the chain's head. It is
    /// set once, for the runtimes that cannot walk.
    pub walk: Word,
}

impl HookTable {
    /// What one thing adds to the high half of `active`.
    pub const HIGH_UNIT: usize = 1 << (usize::BITS / 2);
}
