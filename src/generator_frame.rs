//! The memory in which a generator waits.

/// What a function that [suspends](crate::Intrinsic::Suspend) needs of its *frame*: the memory, which you
/// allocate, that holds its values from one call to the next. [The guide](crate::guide::generators) has an example.
///
/// A frame begins with its *state*, a `u32`. Set that to [`NEW`](Self::NEW) before the first call. The rest needs
/// no initial value. A frame must not move while its function runs, nor at all if that keeps an address inside one of
/// its stack slots, which are in the frame.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GeneratorFrame {
    /// In bytes, and a multiple of the alignment.
    pub size: u32,
    /// In bytes. It is 8, unless a stack slot asks for more.
    pub alignment: u32,
    /// For each state but [`NOT_SUSPENDED`](Self::NOT_SUSPENDED), the offsets of the values that need a stack map.
    /// While the function runs, those are on the stack instead.
    pub references: Vec<Vec<u32>>,
}

impl GeneratorFrame {
    /// The state in which a call starts at the top of the function.
    pub const NEW: u32 = 0;
    /// The state while the function runs, and once it has returned or thrown. A call then does nothing, and
    /// returns zeros.
    pub const NOT_SUSPENDED: u32 = u32::MAX;
}
