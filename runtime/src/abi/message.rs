//! What the runtimes print before they abort. The tag follows those that end in a space.

/// No handler exists.
pub const UNCAUGHT: &str = "uncaught exception with tag ";
/// A throw in the abort model.
pub const ABORT_MODEL: &str =
    "an exception was thrown in a program built without exception support, with tag ";
/// A runtime with no unwinder met a personality-model frame from another shared library.
pub const NO_UNWINDER: &str =
    "the direct model's runtime cannot unwind a personality-model frame, for tag ";
/// A limit's handler returned no exception for an overflow.
pub const UNHANDLED_OVERFLOW: &str = "the stack overflowed, and the handler gave no exception";
/// A limit was entered while it was in use.
pub const LIMIT_ENTERED_TWICE: &str = "the limit is entered already";
/// Limits were left in another order than they were entered in.
pub const LIMIT_NOT_INNERMOST: &str = "the limit that is left is not the one entered last";
/// Another unwinder is at a call that the function's `UnlinkInfo` does not list. No tag follows.
pub const CANNOT_PASS: &str = "a foreign unwind cannot leave generated code here: \
    its caller's registers or its chain would be lost";
/// The routine for foreign unwinds has no way to ask where it is. No tag follows.
pub const NO_ACCESSORS: &str = "a foreign exception cannot pass a try, \
    because the runtime was not linked with the system's unwinder";
/// A line at start-up, after which the program goes on.
pub const SHADOW_STACK: &str = "warning: this process has a hardware shadow stack (Intel CET or \
    Arm GCS), which cranelift-sjlj does not support; catching an exception can crash it";

/// Those above, which the emitted runtime keeps in one constant.
pub const ALL: [&str; 9] = [
    UNCAUGHT,
    ABORT_MODEL,
    NO_UNWINDER,
    UNHANDLED_OVERFLOW,
    LIMIT_ENTERED_TWICE,
    LIMIT_NOT_INNERMOST,
    CANNOT_PASS,
    NO_ACCESSORS,
    SHADOW_STACK,
];
