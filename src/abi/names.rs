//! The symbol names that are this crate's, and what a front end may do with them.

use cranelift_codegen::isa::CallConv;
use cranelift_sjlj_runtime::abi::{self, symbol};

use crate::abi::thread_local::ThreadLocal;

/// Names that stand for a function's own parts, or for places to patch in it.
pub(crate) mod local {
    pub(crate) const BODY: &str = "sjlj_body";
    pub(crate) const TABLES: &str = "sjlj_tables";
    /// The address of this is to become a read of the thread pointer.
    pub(crate) const THREAD_POINTER: &str = "sjlj_thread_pointer";
    /// A call to this marks a return whose epilogue is to be shortened.
    pub(crate) const RETURN: &str = "sjlj_return";
    /// The same, for one that is also to become an indirect jump.
    pub(crate) const RETURN_BY_JUMP: &str = "sjlj_return_by_jump";
    pub(crate) const JUMP: &str = "sjlj_jump";
    /// Calls to this follow one to the jump stub, and make room to put the stub in its place.
    pub(crate) const ROOM: &str = "sjlj_room";
    pub(crate) const SETJMP: &str = "sjlj_setjmp";
    pub(crate) const SETJMP_FASTCALL: &str = "sjlj_setjmp_fastcall";
    /// A call to this stands for a poll's test until the optimiser has run.
    pub(crate) const POLL_TEST: &str = "sjlj_poll_test";
    pub(crate) const POLL_AND_THROW: &str = "sjlj_poll_and_throw";
    pub(crate) const POLL_AND_TELL: &str = "sjlj_poll_and_tell";
    /// With a calling convention after it, a stand-in for `sjlj_throw`.
    pub(crate) const THUNK_PREFIX: &str = "sjlj_throw_";
    pub(crate) const RETHROW_THUNK_PREFIX: &str = "sjlj_rethrow_";
    /// With a matcher's name after it, a stand-in that asks it only about native exceptions.
    pub(crate) const SPARED_PREFIX: &str = "sjlj_spared_";
}

/// Names that an object has for its own purposes.
pub(crate) mod object {
    pub(crate) const REQUIRED_RUNTIME: &str = "sjlj_required_runtime";
    pub(crate) const CHAIN_LOCATION_PREFIX: &str = "sjlj_chain_location.";
    pub(crate) const TAG_NAME_PREFIX: &str = "sjlj_tag_name.";
    pub(crate) const TAG_NUMBER: (&str, &str) = ("sjlj_tag_", "_must_have_one_name");
    pub(crate) const RAISE_SLOWLY: &str = "sjlj_raise_slowly";
    pub(crate) const STAND_IN_HOOK: &str = "sjlj_stand_in_hook";
    pub(crate) const HAS_SHADOW_STACK: &str = "sjlj_has_shadow_stack";
    pub(crate) const CHECK_SHADOW_STACK: &str = "sjlj_check_shadow_stack";
    pub(crate) const SHADOW_STACK_MESSAGE: &str = "sjlj_shadow_stack_message";
    pub(crate) const FATAL: &str = "sjlj_fatal";
    pub(crate) const ABORT_MESSAGE: &str = "sjlj_abort_message";
    pub(crate) const UNCAUGHT_MESSAGE: &str = "sjlj_uncaught_message";
    pub(crate) const NO_UNWINDER_MESSAGE: &str = "sjlj_no_unwinder_message";
    pub(crate) const CANNOT_PASS_MESSAGE: &str = "sjlj_cannot_pass_message";
    pub(crate) const NO_ACCESSORS_MESSAGE: &str = "sjlj_no_accessors_message";
    pub(crate) const ACCESSOR_NAMES: &str = "sjlj_accessor_names";
    pub(crate) const ARM: &str = "sjlj_arm";
    pub(crate) const OVERFLOW_MESSAGE: &str = "sjlj_overflow_message";
    pub(crate) const ENTERED_TWICE_MESSAGE: &str = "sjlj_entered_twice_message";
    pub(crate) const NOT_INNERMOST_MESSAGE: &str = "sjlj_not_innermost_message";
}

/// Names that an object or an emitted runtime has only for backtraces.
#[cfg_attr(
    not(feature = "object"),
    expect(dead_code, reason = "only objects have them")
)]
pub(crate) mod backtrace {
    /// Starts each of them.
    pub(crate) const PREFIX: &str = "sjlj_backtrace.";
    pub(crate) const TABLE: &str = "sjlj_backtrace.table";
    pub(crate) const ON_LOAD: &str = "sjlj_backtrace.on_load";
    pub(crate) const ON_UNLOAD: &str = "sjlj_backtrace.on_unload";
    pub(crate) const CACHE: &str = "sjlj_backtrace.cache";
    pub(crate) const FIND: &str = "sjlj_backtrace.find";
    pub(crate) const FOLLOW: &str = "sjlj_backtrace.follow";
    pub(crate) const CROSS: &str = "sjlj_backtrace.cross";
    pub(crate) const VISIT: &str = "sjlj_backtrace.visit";
    pub(crate) const STRIP: &str = "sjlj_backtrace.strip";
}

// The intrinsics that no runtime defines.
pub(crate) const POLL: &str = "sjlj_poll";
pub(crate) const CAUGHT_TAG: &str = "sjlj_caught_tag";

/// Only our own module has this name, which lets the builder helpers tell it from any other `Module`.
pub(crate) const OWN_MODULE: &str = "sjlj_module.is_ours";

const PRIVATE: &[&str] = &[
    OWN_MODULE,
    local::BODY,
    local::TABLES,
    local::THREAD_POINTER,
    local::RETURN,
    local::RETURN_BY_JUMP,
    local::JUMP,
    local::ROOM,
    local::SETJMP,
    local::SETJMP_FASTCALL,
    object::REQUIRED_RUNTIME,
    object::RAISE_SLOWLY,
    object::STAND_IN_HOOK,
    object::HAS_SHADOW_STACK,
    object::CHECK_SHADOW_STACK,
    object::SHADOW_STACK_MESSAGE,
    object::FATAL,
    object::ABORT_MESSAGE,
    object::UNCAUGHT_MESSAGE,
    object::NO_UNWINDER_MESSAGE,
    object::CANNOT_PASS_MESSAGE,
    object::NO_ACCESSORS_MESSAGE,
    object::ACCESSOR_NAMES,
    local::POLL_TEST,
    local::POLL_AND_THROW,
    local::POLL_AND_TELL,
    object::ARM,
    object::OVERFLOW_MESSAGE,
    object::ENTERED_TWICE_MESSAGE,
    object::NOT_INNERMOST_MESSAGE,
    symbol::ONE_CHAIN_LOCATION,
];

const IMPORTS: &[&str] = &[
    CAUGHT_TAG,
    symbol::THROW,
    symbol::THROW_ON,
    symbol::RETHROW,
    symbol::RETHROW_ON,
    symbol::SET_FIRST_THROW_HOOK,
    symbol::TRY,
    symbol::TRY_ON,
    symbol::SWAP_CHAIN,
    symbol::RELEASE,
    symbol::SET_THROW_HOOK,
    symbol::SET_JUMP_HOOK,
    symbol::SET_UNCAUGHT_HOOK,
    symbol::ONE_RUNTIME,
    abi::backtrace::symbol::CAPTURE,
    abi::backtrace::symbol::RESOLVE,
    POLL,
    symbol::ENTER_LIMIT,
    symbol::LEAVE_LIMIT,
    symbol::LIMIT_FOR_THREAD,
    symbol::INTERRUPT,
    symbol::CANCEL_INTERRUPT,
    symbol::HOLD_INTERRUPTS,
    symbol::THREAD_POLL_WORD_ADDRESS,
];

/// Whether only this crate may refer to a name.
pub(crate) fn is_private(name: &str) -> bool {
    let (number_prefix, number_suffix) = object::TAG_NUMBER;
    PRIVATE.contains(&name)
        || (name.strip_prefix(local::THUNK_PREFIX))
            .or(name.strip_prefix(local::RETHROW_THUNK_PREFIX))
            .is_some_and(|rest| rest.parse::<CallConv>().is_ok())
        || name.starts_with(local::SPARED_PREFIX)
        || (name.rsplit_once('.'))
            .is_some_and(|(_, part)| [local::BODY, local::TABLES].contains(&part))
        || name.starts_with(object::CHAIN_LOCATION_PREFIX)
        || name.starts_with(object::TAG_NAME_PREFIX)
        || name.starts_with(backtrace::PREFIX)
        || (name.starts_with(number_prefix) && name.ends_with(number_suffix))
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
    if IMPORTS.contains(&name) || name.starts_with("sjlj_v1_") || name.starts_with("sjlj_unwind_") {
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
