//! What a function tells another language's unwinder about its context and its cleanups.

/// The data that a function with a context gives [`FOREIGN_UNWIND`](super::symbol::FOREIGN_UNWIND).
///
/// An [`UnwindCall`] for each of its `calls` follows, in order.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct UnwindData {
    /// What kind of context it is, and on which chain: one of the first five constants.
    pub kind: u32,
    /// Where the context is, from the frame pointer, or on Windows from the establisher frame.
    pub context: i32,
    /// For a chain behind a field, the offset in the context of an address.
    pub field: i32,
    /// How far the head is from that address.
    pub offset: i32,
    /// Where in its code an unwinder lands for a cleanup, with the payload in the first two exception registers.
    pub entry: u32,
    /// How far below the frame pointer the frames that vanish begin.
    pub depth: u32,
    /// The offset in the context of a [`StubResult`], or 0 if the function does not use the setjmp stub.
    pub stub_result: u32,
    /// The number of calls from which an unwinder may leave, or [`ANYWHERE`](Self::ANYWHERE).
    pub calls: u32,
}

impl UnwindData {
    /// A direct context on the thread's chain. Each of these starts with the byte `0xff`, or LLVM's libunwind may
    /// print a warning.
    pub const THREAD: u32 = 0x00ff;
    /// One on the global chain.
    pub const GLOBAL: u32 = 0x01ff;
    /// One that says where its chain is, but only while it is linked.
    pub const BEHIND_FIELD: u32 = 0x02ff;
    /// A personality context.
    pub const PERSONALITY: u32 = 0x03ff;
    /// A walk context. No other language's data can start with this, so a walk knows such a frame even if its
    /// table of calls is not registered.
    pub const WALKED: u32 = u32::from_le_bytes(*b"\xffwlk");
    /// An unwinder may leave at any instruction, and no calls are listed.
    pub const ANYWHERE: u32 = u32::MAX;

    /// The fields as they stand in memory.
    pub fn words(self) -> [u32; 8] {
        [
            self.kind,
            self.context.cast_unsigned(),
            self.field.cast_unsigned(),
            self.offset.cast_unsigned(),
            self.entry,
            self.depth,
            self.stub_result,
            self.calls,
        ]
    }
}

/// A call from which an unwinder may leave its function.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct UnwindCall {
    /// Where in the function's code it returns to.
    pub offset: u32,
    /// The two flags, and above them, if it cleans up, the number of its pad.
    pub state: u32,
}

impl UnwindCall {
    /// The context is on the chain during the call.
    pub const LINKED: u32 = 1;
    /// The unwinder has to land, for a cleanup.
    pub const CLEANS_UP: u32 = 2;
    /// The number of the pad starts at this bit.
    pub const PAD_SHIFT: u32 = 2;
}

/// What the code after a call of the setjmp stub reads. An unwinder lands there.
#[repr(C)]
#[derive(Debug)]
pub struct StubResult {
    /// 0 for a landing.
    pub first_return: u64,
    /// The exception's.
    pub payload: [u64; 2],
}

/// The second word of the payload while a cleanup runs for another unwinder. The first is that one's exception.
pub const UNWIND_MARK: u64 = u64::from_be_bytes(*b"SJLJUNWD");
