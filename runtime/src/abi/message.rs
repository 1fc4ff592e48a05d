//! What the runtimes print before they abort. The tag follows those that end in a space.

/// Starts each of them.
pub const PREFIX: &str = "cranelift-sjlj: ";

macro_rules! messages {
    ($($(#[$doc:meta])* $constant:ident = $text:literal,)*) => {
        $($(#[$doc])* pub const $constant: &str = $text;)*
        /// Those above, which the emitted runtime keeps in one constant.
        pub const ALL: &[&str] = &[$($constant),*];
    };
}

messages! {
    /// No handler exists.
    UNCAUGHT = "uncaught exception with tag ",
    /// A throw in the abort model.
    ABORT_MODEL = "an exception was thrown in a program built without exception support, with tag ",
    /// A runtime with no unwinder met a personality-model frame from another shared library.
    NO_UNWINDER = "the direct model's runtime cannot unwind a personality-model frame, for tag ",
    /// The newest context is in no running frame of the thrower's stack.
    DEAD_CONTEXT = "the newest try is not running on this stack: a longjmp or a throw on another \
        chain has left it, or a fiber without a chain of its own is suspended in it",
    /// A throw would pass a context on the chain of a neighbour.
    TWO_RUNTIMES = "a throw would skip a try, because the executable and a library each use a runtime \
        of their own; link the executable with -rdynamic",
    /// Walk-model code and a neighbour have met.
    WALK_WITH_TWO_RUNTIMES = "a throw could skip the walk model's handlers, because the executable and \
        a library each use a runtime of their own; link the executable with -rdynamic",
    /// A limit's handler returned no exception for an overflow.
    UNHANDLED_OVERFLOW = "the stack overflowed, and the handler gave no exception",
    /// A limit was entered while it was in use.
    LIMIT_ENTERED_TWICE = "the limit is entered already",
    /// Limits were left in another order than they were entered in.
    LIMIT_NOT_INNERMOST = "the limit that is left is not the one entered last",
    /// A limit was entered for less than the least stack.
    STACK_TOO_SMALL = "the limit's stack is too small to report an overflow on; it needs 32 KiB",
    /// A poll's stack pointer is outside the innermost limit's stack.
    WRONG_STACK = "code polls outside the stack of the limit that was entered last: each fiber \
        needs a limit of its own, and code that does not poll must stay within the headroom",
    /// Another unwinder is at a call that the function's `UnwindData` does not list.
    CANNOT_PASS = "a foreign unwind cannot leave generated code here: \
        its caller's registers, its chain or a cleanup would be lost",
    /// Another unwinder is at a call that has a cleanup, and cannot land.
    SKIPS_CLEANUP = "a foreign unwind would skip a cleanup, which it cannot run on this system; \
        convert it where it enters generated code, with helpers! or sjlj::throwing",
    /// The words of an unwind were released.
    ABANDONED = "a cleanup that ran for a foreign unwind did not throw both of its words on: \
        it dropped one, returned, jumped out, suspended or threw something else",
    /// The routine for foreign unwinds has no way to ask where it is.
    NO_ACCESSORS = "a foreign exception cannot pass a try, \
        because the runtime was not linked with the system's unwinder",
    /// A line at start-up, after which the program goes on.
    SHADOW_STACK = "warning: this process has a hardware shadow stack (Intel CET or \
        Arm GCS), which is not supported; catching an exception can crash it",
}
