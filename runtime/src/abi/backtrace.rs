//! The tables of calls, which backtraces and the walk model's throws both read.

/// The start of something that knows return addresses, on the list that runtimes share.
///
/// Each table that an emitted runtime registers is one. The runtime crate is one, for all of its tables.
#[repr(C)]
#[derive(Debug)]
pub struct Source<Word = u64> {
    /// The source that joined the list before, or 0.
    pub older: Word,
    /// The frame number of the call that returns to an address, or [`HIDDEN_FRAME`], or 0.
    pub find: unsafe extern "C" fn(source: *const Self, address: u64) -> u64,
    /// As `sjlj_resolve_frame`, for this source's frames.
    pub resolve: unsafe extern "C" fn(source: *const Self, frame: u64, *mut CallSiteWords) -> u32,
    /// 1 if its answers change while it is on the list, so that another runtime must not cache them.
    pub may_change: u64,
    /// The [`WalkedCall`] that returns to an address, or 0. Only the runtime crate has this function.
    pub find_walked: Option<unsafe extern "C" fn(source: *const Self, address: u64) -> u64>,
}

/// In place of the frame number of a call that backtraces leave out.
pub const HIDDEN_FRAME: u64 = u64::MAX;

/// The start of a table of calls, which is writable. Its [`FunctionRow`]s follow, then its
/// [`CallRow`]s, then names that each end in a zero, and last any [`WalkedCall`]s.
#[repr(C)]
#[derive(Debug)]
pub struct Table {
    /// Room for an emitted runtime to make it a [`Source`].
    pub source: [u64; 5],
    /// Set by the runtime: the frame number of the first call. The others count on from it.
    pub first_frame: u64,
    /// How many functions it has.
    pub functions: u32,
    /// How many calls.
    pub calls: u32,
    /// 0, or the offset in the table of a word for each call: a [`WalkedCall`], or 0 in another model.
    pub walked_calls: u64,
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

/// A call in the walk model. From the top: 32 bits for the distance from its return address to its function's
/// landing, which is 0 if it has no handlers, 24 for the number of its pad, and then [`MARK`](Self::MARK).
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WalkedCall(pub u64);

impl WalkedCall {
    /// The low byte.
    pub const MARK: u64 = 0x80;
    /// A function can have this many pads.
    pub const MOST_PADS: usize = 1 << 24;
    /// An exception out of this call goes on to the caller.
    pub const WITHOUT_HANDLERS: Self = Self(Self::MARK);

    /// A call with handlers.
    pub const fn new(distance: u32, pad: u32) -> Self {
        Self((distance as u64) << 32 | (pad as u64) << 8 | Self::MARK)
    }

    /// How far past the return address the landing's code is.
    pub const fn distance(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// What the landing is to be told.
    pub const fn pad(self) -> u32 {
        self.0 as u32 >> 8
    }
}

/// The layout of the [`CALL_TABLES`](super::symbol::CALL_TABLES) variable: the list of [`Source`]s.
///
/// A reader takes no lock. It adds 1 to `readers[side]` for as long as it uses any source. A writer makes
/// something unreachable, and frees it once it has seen each of the two counts at 0. It first points `side` at
/// the other count, so that new readers cannot keep it waiting.
#[repr(C)]
#[derive(Debug)]
pub struct Registry<Word = u64> {
    /// A spin lock for those who change the list: 1 while it is held.
    pub is_locked: Word,
    /// The source that joined last, or 0.
    pub newest: Word,
    /// The highest frame number so far.
    pub frames_issued: Word,
    /// Grows whenever the list changes.
    pub generation: Word,
    /// 0 or 1.
    pub side: Word,
    /// A forked child sets these and the lock to 0.
    pub readers: [Word; 2],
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
