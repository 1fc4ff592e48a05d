//! Layouts and symbol names that generated code and the runtimes agree on.
//!
//! Object files depend on all of this, so none of it changes within an ABI version. Addresses
//! are `u64`, which keeps the offsets right when a 32-bit host cross-compiles.

use core::mem::offset_of;

/// Where a jump lands. The first three words of LLVM's jump buffer.
#[repr(C)]
#[derive(Debug, Default)]
pub struct JumpBuffer {
    /// Loaded into the frame-pointer register. Only the landing code gives it a meaning.
    pub frame_pointer: u64,
    /// The address of the landing code.
    pub resume: u64,
    /// Loaded into the stack pointer.
    pub stack_pointer: u64,
}

/// The function context of the direct model.
#[repr(C)]
#[derive(Debug, Default)]
pub struct DirectContext {
    /// The next older link of the chain.
    pub previous: u64,
    /// Written by the throw that lands here. The payload arrives in registers.
    pub tag: u32,
    /// Which call is running. Private to the function.
    pub call_site: u32,
    /// Where to land.
    pub jump: JumpBuffer,
}

/// The function context of the personality model, as LLVM lays it out.
#[repr(C)]
#[derive(Debug)]
pub struct LlvmContext {
    /// The next older link of the chain.
    pub previous: u64,
    /// 1-based at a throw, [`NO_ACTION`] or 0 for terminate; 0-based at the landing.
    pub call_site: i32,
    /// The exception pointer's low half, the selector, and the pointer's high half.
    pub data: [u32; 4],
    /// Aligns the next field on every host.
    pub padding: u32,
    /// The personality routine.
    pub personality: u64,
    /// The function's exception tables.
    pub lsda: u64,
    /// Where to land.
    pub jump: JumpBuffer,
    /// The rest of LLVM's five-word jump buffer.
    pub unused: [u64; 2],
}

/// An [`LlvmContext`] with the fields that functions compiled by `cranelift-sjlj` add to it.
#[repr(C)]
#[derive(Debug)]
pub struct PersonalityContext {
    /// The part that any unwinder and personality routine knows.
    pub llvm: LlvmContext,
    /// The exception that landed here last.
    pub caught: ExceptionWords,
    /// After landing in a cleanup, the link whose handler is waiting; otherwise 0.
    pub pending_handler: u64,
    /// The language's matcher, if any type-table entry asks for it.
    pub matcher: u64,
}

/// The layout of [`Exception`](crate::Exception) on 64-bit targets.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExceptionWords {
    /// The tag.
    pub tag: u32,
    /// Aligns the next field on every host.
    pub padding: u32,
    /// The payload.
    pub payload: [u64; 2],
}

/// The layout of the [`symbol::HOOKS`] variable. An unset hook is 0.
#[repr(C)]
#[derive(Debug)]
pub struct HookWords {
    /// Runs at each throw.
    pub throw: u64,
    /// Runs before each jump.
    pub jump: u64,
    /// Runs when no handler exists.
    pub uncaught: u64,
}

/// The layout of the [`symbol::MORE_HOOKS`] variable.
///
/// A throw looks at nothing here unless [`HookWords::throw`] is set. So while `first_throw` or
/// `scopes` is not 0, and the program has no throw hook, that word holds `stand_in`.
#[repr(C)]
#[derive(Debug)]
pub struct MoreHookWords {
    /// Runs at each throw that is not a rethrow.
    pub first_throw: u64,
    /// How many calls of `with_hooks` are running, on all threads.
    pub scopes: u64,
    /// A throw hook that does nothing, and that no setter returns.
    pub stand_in: u64,
    /// 1 while a setter changes these words or [`HookWords::throw`].
    pub lock: u8,
}

/// The tag of panics and foreign exceptions, which no exception table can name.
pub const RESERVED_TAG: u32 = u32::MAX;

/// The layout of a `PollWord`.
#[repr(C)]
#[derive(Debug)]
pub struct PollWords {
    /// A poll with a stack pointer below this calls the runtime.
    pub threshold: u64,
    /// The limit that was entered last, or 0.
    pub innermost: u64,
}

/// The layout of a `Limit`. Those after `data` are private to the runtimes, and start as zero.
#[repr(C)]
#[derive(Debug)]
pub struct LimitWords {
    /// The stack's lowest address.
    pub low: u64,
    /// How far above that it overflows.
    pub headroom: u64,
    /// Chooses the exceptions.
    pub handler: u64,
    /// The handler's first argument.
    pub data: u64,
    /// The poll word that it is entered on, or 0.
    pub word: u64,
    /// 1 if an interrupt waits.
    pub pending: u64,
    /// How many senders of an interrupt may be about to write to `word`.
    pub senders: u64,
    /// The limit that was the innermost before it.
    pub outer: u64,
    /// How often it has overflowed since the stack was last well above the headroom.
    pub overflows: u64,
    /// 1 if interrupts are to wait.
    pub held: u64,
    /// The stop for which a handler is running on this stack, or 0.
    pub handling: u64,
}

/// The numbers by which both runtimes treat limits alike.
pub mod limit {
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

    /// What it takes to find a stack on Linux.
    pub mod linux {
        /// Room for any `pthread_attr_t`.
        pub const ATTRIBUTES_SIZE: usize = 128;
        /// The key of the program's path in the auxiliary vector.
        pub const AT_EXECFN: usize = 31;
        /// The resource that is the main stack's size.
        pub const RLIMIT_STACK: usize = 3;
        /// That path, and the word that ends the stack after it.
        pub const LONGEST_PATH: usize = 4096 + 8;
        /// The most that the kernel puts above the main thread's first frame.
        pub const MOST_ARGUMENTS: usize = 6 << 20;
        /// With no such bound, a runaway recursion on an unlimited stack would take all memory.
        pub const LARGEST_MAIN_STACK: usize = 1 << 30;
    }
}

/// What [`symbol::FOREIGN_UNWIND`] is told about a function with a context. A word for each of its
/// `calls` follows, in order: twice the offset that the call returns to, plus [`LINKED`](Self::LINKED).
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Guard {
    /// Where the context is, from the frame pointer, or on Windows from the establisher frame.
    pub context: i32,
    /// [`THREAD`](Self::THREAD), [`GLOBAL`](Self::GLOBAL) or [`BEHIND_FIELD`](Self::BEHIND_FIELD).
    pub chain: u32,
    /// For the last of those, the offset in the context of an address.
    pub field: i32,
    /// How far the head is from that address.
    pub offset: i32,
    /// The number of calls from which an unwinder may leave, or [`ANYWHERE`](Self::ANYWHERE).
    pub calls: u32,
}

impl Guard {
    /// The chain is the thread's.
    pub const THREAD: u32 = 0;
    /// It is the global one.
    pub const GLOBAL: u32 = 1;
    /// The context says where it is, but only while it is linked.
    pub const BEHIND_FIELD: u32 = 2;
    /// An unwinder may leave at any instruction, and no calls are listed.
    pub const ANYWHERE: u32 = u32::MAX;
    /// The context is on the chain during this call.
    pub const LINKED: u32 = 1;

    /// The guard as it stands in memory.
    pub fn words(self) -> [u32; 5] {
        let [context, field, offset] =
            [self.context, self.field, self.offset].map(i32::cast_unsigned);
        [context, self.chain, field, offset, self.calls]
    }
}

/// Set in a link of the chain that points to an [`LlvmContext`], clear for a [`DirectContext`].
pub const LLVM_LINK: u64 = 1;

/// The call site of a call that has no handler, in the personality model.
pub const NO_ACTION: i32 = -1;

/// The index of the selector in [`LlvmContext::data`].
pub const SELECTOR: usize = 1;

const _: () = assert!(
    offset_of!(LlvmContext, data) == 12
        && offset_of!(LlvmContext, personality) == 32
        && offset_of!(LlvmContext, jump) == 48
        && size_of::<LlvmContext>() == 88
);

/// A type-table entry that stands for a tag, as opposed to a type-info address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TagEntry {
    /// The tag in the exception table.
    pub tag: u32,
    /// Whether [`PersonalityContext::matcher`] decides, rather than equality.
    pub ask_matcher: bool,
    /// Where in the function context the matcher's `context` argument is; 0 if there is none.
    pub context_offset: u32,
}

impl TagEntry {
    const IS_TAG: u64 = 1 << 63;
    const ASK_MATCHER: u64 = 1 << 62;
    const OFFSET_MASK: u32 = (1 << 30) - 1;

    /// The entry as it stands in the table.
    pub fn encode(self) -> u64 {
        let matcher = if self.ask_matcher {
            Self::ASK_MATCHER
        } else {
            0
        };
        let offset = u64::from(self.context_offset & Self::OFFSET_MASK);
        Self::IS_TAG | matcher | offset << 32 | u64::from(self.tag)
    }

    /// Reads an entry; `None` for an address.
    pub fn decode(word: u64) -> Option<Self> {
        (word & Self::IS_TAG != 0).then_some(Self {
            tag: word as u32,
            ask_matcher: word & Self::ASK_MATCHER != 0,
            context_offset: (word >> 32) as u32 & Self::OFFSET_MASK,
        })
    }
}

/// What the runtimes print before they abort. The tag follows those that end in a space.
pub mod message {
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
    /// Another unwinder is at a place that its function's guard does not list. No tag follows.
    pub const CANNOT_PASS: &str = "a foreign unwind cannot leave generated code here: \
        its caller's registers or its chain would be lost";
    /// The routine for foreign unwinds has no way to ask where it is. No tag follows.
    pub const NO_ACCESSORS: &str = "a foreign exception cannot pass a try, \
        because the runtime was not linked with the system's unwinder";
    /// A whole line at start-up, after which the program goes on.
    pub const SHADOW_STACK: &str = "warning: this process has a hardware shadow stack (Intel CET or \
        Arm GCS), which cranelift-sjlj does not support; catching an exception can crash it\n";
}

/// The text of `sjlj.h`.
pub const C_HEADER: &str = include_str!("../include/sjlj.h");

/// Symbol names; `docs/abi.md` has their signatures. Those that depend on a layout say `v1`.
#[expect(missing_docs, reason = "each is documented where it is defined")]
pub mod symbol {
    pub const THROW: &str = "sjlj_throw";
    pub const THROW_ON: &str = "sjlj_throw_on";
    pub const TRY: &str = "sjlj_try";
    pub const TRY_ON: &str = "sjlj_try_on";
    pub const SWAP_CHAIN: &str = "sjlj_swap_chain";
    pub const RELEASE: &str = "sjlj_release";
    pub const SET_THROW_HOOK: &str = "sjlj_set_throw_hook";
    pub const SET_JUMP_HOOK: &str = "sjlj_set_jump_hook";
    pub const SET_UNCAUGHT_HOOK: &str = "sjlj_set_uncaught_hook";

    pub const THREAD_HEAD: &str = "sjlj_v1_thread_head";
    pub const THREAD_CHAIN: &str = "sjlj_v1_thread_chain";
    pub const GLOBAL_HEAD: &str = "sjlj_v1_global_head";
    pub const HOOKS: &str = "sjlj_v1_hooks";
    pub const PASS_ON: &str = "sjlj_v1_pass_on";
    pub const PASS_ON_THREAD: &str = "sjlj_v1_pass_on_thread";
    pub const RUN_HOOKS: &str = "sjlj_v1_run_hooks";
    pub const FOREIGN_UNWIND: &str = "sjlj_v1_foreign_unwind";

    pub const ENTER_LIMIT: &str = "sjlj_enter_limit";
    pub const LEAVE_LIMIT: &str = "sjlj_leave_limit";
    pub const LIMIT_FOR_THREAD: &str = "sjlj_limit_for_thread";
    pub const INTERRUPT: &str = "sjlj_interrupt";
    pub const CANCEL_INTERRUPT: &str = "sjlj_cancel_interrupt";
    pub const HOLD_INTERRUPTS: &str = "sjlj_hold_interrupts";
    pub const THREAD_POLL_WORD_ADDRESS: &str = "sjlj_thread_poll_word";
    pub const THREAD_POLL_WORD: &str = "sjlj_v1_thread_poll_word";
    pub const GLOBAL_POLL_WORD: &str = "sjlj_v1_global_poll_word";
    pub const POLL: &str = "sjlj_v1_poll";

    pub const REGISTER: &str = "_Unwind_SjLj_Register";
    pub const UNREGISTER: &str = "_Unwind_SjLj_Unregister";
    pub const PERSONALITY: &str = "sjlj_v1_personality";
    pub const LAND: &str = "sjlj_v1_land";
    pub const THROW_FROM: &str = "sjlj_v1_rethrow";

    pub const RETHROW: &str = "sjlj_rethrow";
    pub const RETHROW_ON: &str = "sjlj_rethrow_on";
    pub const RETHROW_FROM: &str = "sjlj_v1_rethrow_from";
    pub const RUN_RETHROW_HOOKS: &str = "sjlj_v1_run_rethrow_hooks";
    pub const SET_FIRST_THROW_HOOK: &str = "sjlj_set_first_throw_hook";
    pub const MORE_HOOKS: &str = "sjlj_v1_more_hooks";

    pub const DIRECT_MODEL: &str = "sjlj_v1_runtime_for_direct_model";
    pub const PERSONALITY_MODEL: &str = "sjlj_v1_runtime_for_personality_model";
    pub const ABORT_MODEL: &str = "sjlj_v1_runtime_for_abort_model";
    pub const PROGRAMS_OWN_CHAIN: &str = "sjlj_v1_runtime_for_vmctx_or_pinned_chain";
    pub const ONE_RUNTIME: &str = "sjlj_link_only_one_runtime";
    pub const ONE_CHAIN_LOCATION: &str = "sjlj_link_only_one_chain_location";
}

/// The layouts and names of backtraces.
pub mod backtrace {
    /// The start of a table of calls, which is writable. Its [`FunctionRow`]s follow, then its
    /// [`CallRow`]s, then names that each end in a zero.
    #[repr(C)]
    #[derive(Debug)]
    pub struct Table {
        /// Set by the runtime: the table that was registered before, or 0.
        pub older: u64,
        /// Set by the runtime: the frame number of the first call. The others count on from it.
        pub first_frame: u64,
        /// How many functions it has.
        pub functions: u32,
        /// How many calls.
        pub calls: u32,
    }

    /// A function that makes calls. The runtime sorts these by address.
    #[repr(C)]
    #[derive(Debug)]
    pub struct FunctionRow {
        /// The address of its code.
        pub start: u64,
        /// The index of its first call.
        pub first_call: u32,
        /// How many it has, in the order of their addresses.
        pub calls: u32,
    }

    /// A call.
    #[repr(C)]
    #[derive(Debug)]
    pub struct CallRow {
        /// Its return address, from the start of the function.
        pub return_offset: u32,
        /// Its `SourceLoc`.
        pub source_loc: u32,
        /// Where among the names its function's starts, or [`Self::HIDDEN`].
        pub name: u32,
    }

    impl CallRow {
        /// The function is one that the lowering made, and backtraces leave it out.
        pub const HIDDEN: u32 = u32::MAX;
    }

    /// The layout of the [`symbol::TABLES`] variable, with words of some type.
    #[repr(C)]
    #[derive(Debug)]
    pub struct Registry<Word = u64> {
        /// A spin lock for the list and for `frames_issued`: 1 while it is held.
        pub is_locked: Word,
        /// The table that was registered last, or 0.
        pub newest: Word,
        /// The highest frame number so far.
        pub frames_issued: Word,
        /// Grows, atomically, whenever what is known of a return address may have changed.
        pub generation: Word,
    }

    /// `sjlj_call_site`.
    #[repr(C)]
    #[derive(Debug)]
    pub struct CallSiteWords {
        /// The address of a name.
        pub function: u64,
        /// As in [`CallRow`].
        pub source_loc: u32,
    }

    /// What both runtimes need to know of Windows' unwinder on x86-64.
    #[expect(missing_docs, reason = "the names are Microsoft's")]
    pub mod windows {
        /// `CONTEXT`.
        #[repr(C, align(16))]
        #[derive(Debug)]
        pub struct Context {
            pub before: [u64; 19],
            pub rsp: u64,
            pub rbp: u64,
            pub between: [u64; 10],
            pub rip: u64,
            pub after: [u64; 122],
        }

        #[repr(C)]
        #[derive(Debug)]
        pub struct RuntimeFunction {
            pub begin: u32,
            pub end: u32,
            pub unwind_info: u32,
        }

        /// Where `UNWIND_INFO` has the number of the frame's base register, which is 0 for none.
        pub const FRAME_REGISTER_BYTE: usize = 3;
        pub const FRAME_REGISTER_MASK: u8 = 0x0f;
        pub const RBP: u8 = 5;
    }

    /// Symbol names.
    #[expect(missing_docs, reason = "each is documented where it is defined")]
    pub mod symbol {
        pub const CAPTURE: &str = "sjlj_capture_backtrace";
        pub const RESOLVE: &str = "sjlj_resolve_frame";
        pub const REGISTER: &str = "sjlj_v1_register_calls";
        pub const UNREGISTER: &str = "sjlj_v1_unregister_calls";
        pub const TABLES: &str = "sjlj_v1_call_tables";
    }
}
