//! The table of hooks.

/// The layout of the [`HOOKS`](super::symbol::HOOKS) variable. An unset hook is 0.
#[repr(C)]
#[derive(Debug)]
pub struct HookTable<Word = u64> {
    /// The one word that a throw tests. It counts the next three hooks that are set, the running
    /// calls that a jump must undo, and `jump_bans`. It rises before any of those comes and falls after it
    /// has gone, so it is never 0 while one is there, and it needs no lock.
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
    /// Returns the thread's chain in a [neighbour](super::neighbour). It counts as active.
    pub neighbours_chain: Word,
}
