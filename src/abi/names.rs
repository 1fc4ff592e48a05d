//! The symbol names that are this crate's, and what a front end may do with them.

use cranelift_codegen::isa::CallConv;
use cranelift_sjlj_runtime::abi::symbol;

use crate::abi::thread_local::ThreadLocal;

/// Names that stand for a function's own parts, or for places to patch in it. They appear in IR, where a
/// name can have only letters, digits and underscores.
pub(crate) mod local {
    macro_rules! names {
        ($($(#[$doc:meta])* $constant:ident = $name:literal,)*) => {
            $($(#[$doc])* pub(crate) const $constant: &str = $name;)*
            pub(super) const ALL: &[&str] = &[$($constant),*];
        };
    }

    names! {
        BODY = "sjlj_body",
        TABLES = "sjlj_tables",
        /// The address of this is to become a read of the thread pointer.
        THREAD_POINTER = "sjlj_thread_pointer",
        /// A call to this marks a return whose epilogue is to be shortened.
        RETURN = "sjlj_return",
        /// The same, for one that is also to become an indirect jump.
        RETURN_BY_JUMP = "sjlj_return_by_jump",
        /// A call to this is to become a jump to its last argument, which is a landing.
        ENTER = "sjlj_enter",
        /// A call to this never runs, and its return address is where a walk-model function's landing goes.
        LANDING = "sjlj_landing",
        JUMP = "sjlj_jump",
        SETJMP = "sjlj_setjmp",
        SETJMP_FASTCALL = "sjlj_setjmp_fastcall",
        /// A call to this stands for a poll's test until the optimiser has run.
        POLL_TEST = "sjlj_poll_test",
        POLL_AND_THROW = "sjlj_poll_and_throw",
        POLL_AND_REPORT = "sjlj_poll_and_report",
    }

    /// With a calling convention after it, a thunk for `sjlj_throw`.
    pub(crate) const THUNK_PREFIX: &str = "sjlj_throw_";
    pub(crate) const RETHROW_THUNK_PREFIX: &str = "sjlj_rethrow_";
}

/// Starts every name that an object or an emitted runtime has for its own purposes. Each is defined
/// where it is used.
const OBJECT_PREFIX: &str = "sjlj_own.";

/// What stands before and after a tag's number, in the name on which a collision fails the link.
pub(crate) const TAG_NUMBER: (&str, &str) = ("sjlj_tag_", "_must_have_one_name");

// The intrinsics that no runtime defines.
pub(crate) const POLL: &str = "sjlj_poll";
pub(crate) const SUSPEND: &str = "sjlj_suspend";
pub(crate) const CAUGHT_TAG: &str = "sjlj_caught_tag";

/// Whether only this crate may refer to a name.
pub(crate) fn is_private(name: &str) -> bool {
    local::ALL.contains(&name)
        || name.starts_with(OBJECT_PREFIX)
        || [symbol::ONE_CHAIN_LOCATION, symbol::WALK_IS_LINKED].contains(&name)
        || (name.strip_prefix(local::THUNK_PREFIX))
            .or(name.strip_prefix(local::RETHROW_THUNK_PREFIX))
            .is_some_and(|rest| rest.parse::<CallConv>().is_ok())
        || (name.rsplit_once('.'))
            .is_some_and(|(_, part)| [local::BODY, local::TABLES].contains(&part))
        || (name.starts_with(TAG_NUMBER.0) && name.ends_with(TAG_NUMBER.1))
}

/// Refuses a private name.
pub(crate) fn check_reference(name: &str) -> Result<(), &'static str> {
    if is_private(name) {
        return Err("the name is reserved for cranelift-sjlj");
    }
    Ok(())
}

/// Also refuses the names of the runtime, whose place a definition would take.
pub(crate) fn check_definition(name: &str) -> Result<(), &'static str> {
    check_reference(name)?;
    // A program may bring an unwinder of its own, whose names are the Itanium ABI's.
    let is_runtimes = name.starts_with("sjlj_") && symbol::ALL.contains(&symbol::linked_name(name));
    if is_runtimes
        || [POLL, SUSPEND, CAUGHT_TAG].contains(&name)
        || name.starts_with("sjlj_unwind_")
    {
        return Err("the name is reserved for cranelift-sjlj, and can only be imported");
    }
    Ok(())
}

/// [`check_reference`], for an import that is or is not said to be thread-local.
pub(crate) fn check_import(name: &str, is_thread_local: bool) -> Result<(), &'static str> {
    if ThreadLocal::named(name.as_bytes()).is_some() && !is_thread_local {
        return Err("the name is reserved for a thread-local variable of cranelift-sjlj");
    }
    check_reference(name)
}
