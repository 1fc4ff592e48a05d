//! The tables of calls from which backtraces are made.

/// The start of a table of calls, which is writable. Its [`FunctionRow`]s follow, then its
/// [`CallRow`]s, then names that each end in a zero.
#[repr(C)]
#[derive(Debug)]
pub struct Table {
    /// Set by the runtime: the table that was registered before, or 0.
    pub older: u64,
    /// Set by the runtime: the frame number of the first call. The others count on from it.
    pub first_frame: u64,
    /// Set by the runtime crate, under the list's lock, once it has sorted the functions by address.
    pub is_sorted: u64,
    /// How many functions it has.
    pub functions: u32,
    /// How many calls.
    pub calls: u32,
}

/// A function that makes calls.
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

/// The layout of the [`CALL_TABLES`](super::symbol::CALL_TABLES) variable: the list of loaded tables.
///
/// The list is all that runtimes share. One that keeps a cache or an index builds it from the list,
/// and learns from `generation` that another runtime has changed that.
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
