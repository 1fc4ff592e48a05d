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

/// The layout of a `Limit`. The fields after `high` are private to the runtimes, and start as zero.
///
/// Any thread may use `word`, `pending` and `senders`. The later ones belong to the thread that has
/// entered the limit.
#[repr(C)]
#[derive(Debug)]
pub struct Limit<Word = u64, Byte = u8> {
    /// The stack's lowest address.
    pub low: Word,
    /// How far above that it overflows.
    pub headroom: Word,
    /// Chooses the exceptions.
    pub handler: Word,
    /// The handler's first argument.
    pub data: Word,
    /// The address just above the stack, or 0 if that is not known.
    pub high: Word,
    /// The poll word that it is entered on, or 0.
    pub word: Word,
    /// 1 if an interrupt waits.
    pub pending: Word,
    /// How many senders of an interrupt may be about to write to `word`.
    pub senders: Word,
    /// The limit that was the innermost before it.
    pub outer: Word,
    /// How often it has overflowed since the stack was last well above the headroom.
    pub overflows: Byte,
    /// 1 if interrupts are to wait.
    pub held: Byte,
    /// How many handlers are running on this stack.
    pub handlers: Byte,
    /// How many of those are for an overflow.
    pub overflow_handlers: Byte,
    /// 1 if it is for the stack of whichever thread enters it.
    pub follows_thread: Byte,
    /// 1 once code has been seen on its stack. Until then each poll asks the runtime.
    pub is_confirmed: Byte,
    /// Generated code may make room for a limit by itself, so its size stays at eleven words.
    pub unused: Word,
}

/// `SJLJ_STOP_OVERFLOW`.
pub const OVERFLOW: usize = 1;
/// `SJLJ_STOP_INTERRUPT`.
pub const INTERRUPT: usize = 2;
/// A stack of over four times this still gets no more by default.
pub const MOST_DEFAULT_HEADROOM: usize = 256 << 10;
/// The least headroom, and how far above `high` a frame may lie. Half of it holds a frame of
/// [`LARGEST_UNCOUNTED_FRAME`] bytes and an unoptimised Rust handler, which takes about 2 KiB.
pub const LEAST_HEADROOM: usize = 16 << 10;
/// A smaller stack is refused.
pub const LEAST_STACK: usize = 2 * LEAST_HEADROOM;
/// A function that polls and has a larger frame asks for room before it makes that.
pub const LARGEST_UNCOUNTED_FRAME: u32 = 4 << 10;
/// With this many handlers of overflows running, a poll makes the next exception itself.
pub const MOST_OVERFLOW_HANDLERS: u8 = 2;
/// The second word of that exception, which has the reserved tag.
pub const OVERFLOW_MARK: u64 = u64::from_be_bytes(*b"SJLJOVFL");
/// The count of overflows is used as a shift.
pub const MOST_OVERFLOWS: u8 = 63;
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
    /// The kernel maps nothing this close to the top of the main stack. A soft limit that was raised
    /// later may reach past that.
    pub const SURE_MAIN_STACK: usize = 120 << 20;
    /// Enough for the loader or the vDSO, which are the highest mappings, and for the gap that the kernel
    /// keeps between a stack and those.
    pub const ABOVE_MAPPINGS: usize = 4 << 20;
    /// The keys of their addresses in the auxiliary vector: `AT_BASE` and `AT_SYSINFO_EHDR`.
    pub const HIGHEST_MAPPINGS: [usize; 2] = [7, 33];
}
