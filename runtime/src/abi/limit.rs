//! Limits and poll words, and the numbers by which both runtimes treat them alike.

/// The layout of a `PollWord`.
#[repr(C)]
#[derive(Debug, Default)]
pub struct PollWord<Word = u64> {
    /// A poll with a stack pointer below this calls the runtime.
    pub threshold: Word,
    /// The limit that was entered last, or 0.
    pub innermost: Word,
}

/// The layout of a `Limit`. The fields after `data` are private to the runtimes, and start as zero.
///
/// Any thread may use `word`, `pending` and `senders`. The later ones belong to the thread that has
/// entered the limit.
#[repr(C)]
#[derive(Debug)]
pub struct Limit<Word = u64> {
    /// The stack's lowest address.
    pub low: Word,
    /// How far above that it overflows.
    pub headroom: Word,
    /// Chooses the exceptions.
    pub handler: Word,
    /// The handler's first argument.
    pub data: Word,
    /// The poll word that it is entered on, or 0.
    pub word: Word,
    /// 1 if an interrupt waits.
    pub pending: Word,
    /// How many senders of an interrupt may be about to write to `word`.
    pub senders: Word,
    /// The limit that was the innermost before it.
    pub outer: Word,
    /// How often it has overflowed since the stack was last well above the headroom.
    pub overflows: Word,
    /// 1 if interrupts are to wait.
    pub held: Word,
    /// The stop for which a handler is running on this stack, or 0.
    pub handling: Word,
}

/// `SJLJ_STOP_OVERFLOW`.
pub const OVERFLOW: usize = 1;
/// `SJLJ_STOP_INTERRUPT`.
pub const INTERRUPT: usize = 2;
/// A stack of over four times this still gets no more by default.
pub const MOST_DEFAULT_HEADROOM: usize = 256 << 10;
/// The count of overflows is used as a shift.
pub const MOST_OVERFLOWS: usize = 63;
/// Windows keeps the end of a stack for its guard pages and its own report of an overflow.
pub const WINDOWS_GUARD: usize = 48 << 10;

/// What it takes to find the main thread's stack on Linux.
pub mod linux {
    /// The program's path, and the word that ends the stack after it.
    pub const LONGEST_PATH: usize = 4096 + 8;
    /// The most that the kernel puts above the main thread's first frame.
    pub const MOST_ARGUMENTS: usize = 6 << 20;
    /// With no such bound, a runaway recursion on an unlimited stack would take all memory.
    pub const LARGEST_MAIN_STACK: usize = 1 << 30;
}
