//! What a function tells another language's unwinder about its context.

/// The data that a function with a context gives [`FOREIGN_UNWIND`](super::symbol::FOREIGN_UNWIND).
///
/// A word for each of its `calls` follows, in order: twice the offset that the call returns to, plus
/// [`LINKED`](Self::LINKED).
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct UnlinkInfo {
    /// [`THREAD`](Self::THREAD), [`GLOBAL`](Self::GLOBAL), [`BEHIND_FIELD`](Self::BEHIND_FIELD) or
    /// [`WALKED`](Self::WALKED).
    pub chain: u32,
    /// Where the context is, from the frame pointer, or on Windows from the establisher frame.
    pub context: i32,
    /// For a chain behind a field, the offset in the context of an address.
    pub field: i32,
    /// How far the head is from that address.
    pub offset: i32,
    /// The number of calls from which an unwinder may leave, or [`ANYWHERE`](Self::ANYWHERE).
    pub calls: u32,
}

impl UnlinkInfo {
    /// The chain is the thread's. Each of these starts with the byte `0xff`, or LLVM's libunwind may print a warning.
    pub const THREAD: u32 = 0x00ff;
    /// It is the global one.
    pub const GLOBAL: u32 = 0x01ff;
    /// The context says where it is, but only while it is linked.
    pub const BEHIND_FIELD: u32 = 0x02ff;
    /// The function has handlers in the walk model. No other language's data can start with this, so a walk knows
    /// such a frame even if its table of calls is not registered.
    pub const WALKED: u32 = u32::from_le_bytes(*b"\xffwlk");
    /// An unwinder may leave at any instruction, and no calls are listed.
    pub const ANYWHERE: u32 = u32::MAX;
    /// The context is on the chain during this call.
    pub const LINKED: u32 = 1;

    /// The fields as they stand in memory.
    pub fn words(self) -> [u32; 5] {
        let [context, field, offset] =
            [self.context, self.field, self.offset].map(i32::cast_unsigned);
        [self.chain, context, field, offset, self.calls]
    }
}
