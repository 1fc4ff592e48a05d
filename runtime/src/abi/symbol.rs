//! The runtime's symbols. `sjlj.h` and `docs/abi.md` have their signatures.
//!
//! A name has the ABI's version in it unless users write it. So a stale object finds none of those
//! that it needs, and a stale library shares no variable with the others.

#![expect(missing_docs, reason = "each is documented where it is defined")]

/// Starts the name of a symbol that each exported helper defines. So does an object that has been promised that
/// the helper does not throw, and the two fail to link.
#[doc(hidden)]
#[macro_export]
macro_rules! __promise_prefix {
    () => {
        "sjlj_helper_promised_not_to_throw."
    };
}

/// `SJLJ_ABI_VERSION`.
pub const VERSION: u32 = match u32::from_str_radix(env!("SJLJ_ABI_VERSION"), 10) {
    Ok(version) => version,
    Err(_) => panic!("sjlj.h gives it as a number"),
};

/// The text of one row of the list: `"poll" + version` is `sjlj_vN_poll`.
macro_rules! text {
    ($name:literal + version) => {
        concat!("sjlj_v", env!("SJLJ_ABI_VERSION"), "_", $name)
    };
    ($name:literal) => {
        $name
    };
}
pub(crate) use text;

/// Defines a constant for each symbol, and `name!`, which gives the same text to an attribute or to
/// assembly.
macro_rules! symbols {
    ($($constant:ident = $name:literal $(+ $version:ident)?,)*) => {
        $(pub const $constant: &str = text!($name $(+ $version)?);)*
        pub const ALL: &[&str] = &[$($constant),*];

        macro_rules! name {
            $(($constant) => { $crate::abi::symbol::text!($name $(+ $version)?) };)*
        }
        pub(crate) use name;
    };
}

symbols! {
    // Throwing and catching.
    THROW = "sjlj_throw",
    THROW_ON = "sjlj_throw_on",
    RETHROW = "sjlj_rethrow",
    RETHROW_ON = "sjlj_rethrow_on",
    TRY = "sjlj_try",
    TRY_ON = "sjlj_try_on",
    SWAP_CHAIN = "sjlj_swap_chain",
    RELEASE = "sjlj_release",
    DISCARD = "discard" + version,
    SET_CXX_RELEASE = "set_cxx_release" + version,
    THREAD_HEAD = "thread_head" + version,
    THREAD_CHAIN = "thread_chain" + version,
    GLOBAL_HEAD = "global_head" + version,
    PASS_ON = "pass_on" + version,
    PASS_ON_THREAD = "pass_on_thread" + version,

    // Other unwinders.
    FOREIGN_UNWIND = "foreign_unwind" + version,
    FOREIGN_CLEANUP = "foreign_cleanup" + version,
    RESUME_UNWIND = "resume_unwind" + version,

    // Hooks.
    SET_FIRST_THROW_HOOK = "sjlj_set_first_throw_hook",
    SET_THROW_HOOK = "sjlj_set_throw_hook",
    SET_JUMP_HOOK = "sjlj_set_jump_hook",
    SET_UNCAUGHT_HOOK = "sjlj_set_uncaught_hook",
    HOOKS = "hooks" + version,
    RUN_HOOKS = "run_hooks" + version,
    RUN_RETHROW_HOOKS = "run_rethrow_hooks" + version,

    // The personality model. The routine's name is in `sjlj.h`, so it does not follow the version.
    REGISTER = "_Unwind_SjLj_Register",
    UNREGISTER = "_Unwind_SjLj_Unregister",
    PERSONALITY = "sjlj_v1_personality",
    LAND = "land" + version,
    THROW_FROM = "throw_from" + version,
    RETHROW_FROM = "rethrow_from" + version,

    // The walk model.
    WALK_THROW = "walk_throw" + version,
    WALK_RETHROW = "walk_rethrow" + version,
    WALK_PASS_ON = "walk_pass_on" + version,
    REGISTER_WALKED_CALLS = "register_walked_calls" + version,
    UNREGISTER_WALKED_CALLS = "unregister_walked_calls" + version,

    // Limits.
    ENTER_LIMIT = "sjlj_enter_limit",
    LEAVE_LIMIT = "sjlj_leave_limit",
    LIMIT_FOR_THREAD = "sjlj_limit_for_thread",
    INTERRUPT = "sjlj_interrupt",
    CANCEL_INTERRUPT = "sjlj_cancel_interrupt",
    HOLD_INTERRUPTS = "sjlj_hold_interrupts",
    THREAD_POLL_WORD_ADDRESS = "sjlj_thread_poll_word",
    THREAD_POLL_WORD = "thread_poll_word" + version,
    GLOBAL_POLL_WORD = "global_poll_word" + version,
    POLL = "poll" + version,

    // Backtraces.
    CAPTURE_BACKTRACE = "sjlj_capture_backtrace",
    RESOLVE_FRAME = "sjlj_resolve_frame",
    REGISTER_CALLS = "register_calls" + version,
    UNREGISTER_CALLS = "unregister_calls" + version,
    CALL_TABLES = "call_tables" + version,

    // These exist to make a wrong link fail, so each name is a message.
    DIRECT_MODEL = "recompile_or_link_the_runtime_for_direct_model" + version,
    PERSONALITY_MODEL = "recompile_or_link_the_runtime_for_personality_model" + version,
    ABORT_MODEL = "recompile_or_link_the_runtime_for_abort_model" + version,
    WALK_MODEL = "recompile_or_link_the_runtime_crate_for_walk_model" + version,
    WALK_NEEDS_TABLE = "walk_model_needs_an_sjlj_module_or_a_call_table" + version,
    WALK_IS_LINKED = "sjlj_link_the_walk_model_only_with_unwind_info",
    PROGRAMS_OWN_CHAIN = "recompile_or_link_the_runtime_for_vmctx_or_pinned_chain" + version,
    ONE_RUNTIME = "sjlj_link_only_one_runtime",
    ONE_CHAIN_LOCATION = "sjlj_link_only_one_chain_location",
}

/// The symbol that a name stands for. `sjlj.h` gives two variables names that last, by macros, and
/// generated code may import them by the same. The third is a call that never runs, which a module drops.
pub fn linked_name(name: &str) -> &str {
    match name {
        "sjlj_v1_global_head" => GLOBAL_HEAD,
        "sjlj_v1_global_poll_word" => GLOBAL_POLL_WORD,
        "sjlj_landing" => WALK_NEEDS_TABLE,
        _ => name,
    }
}
