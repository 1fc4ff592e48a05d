//! Function contexts, and the exceptions that land in them.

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

/// The function context of the direct model. A link writes the first two words, and a throw reads only those.
#[repr(C)]
#[derive(Debug, Default)]
pub struct DirectContext {
    /// The next older link of the chain.
    pub previous: u64,
    /// The address of a [`LandingRecord`], negated. Few other words on a stack look like that, so a throw can
    /// tell that a context has been overwritten.
    pub landing: u64,
    /// Written by the landing.
    pub tag: u32,
    /// Which call is running. Private to the function.
    pub call_site: u32,
}

/// A direct context whose landing serves many functions, and so has to be told about the frame.
#[repr(C)]
#[derive(Debug, Default)]
pub struct BufferedContext {
    /// The part that a throw knows.
    pub direct: DirectContext,
    /// What the landing loads.
    pub jump: JumpBuffer,
}

/// The function context of the walk model. It is on no chain, and only its function's landing writes it.
#[repr(C)]
#[derive(Debug)]
pub struct WalkContext {
    /// The thrown tag.
    pub tag: u32,
    /// The pad of the call that has thrown.
    pub call_site: u32,
}

/// What stands before a landing's code. A throw jumps to that code, with `(tag, exn0, exn1, context)` in the
/// registers of a System V call, on every system. In the walk model it gives the frame pointer in place of the
/// context, and then the number of the pad.
#[repr(C, packed)]
#[derive(Clone, Copy, Debug)]
pub struct LandingRecord {
    /// How far below that fourth argument the frames that vanish begin, or [`IN_BUFFER`](Self::IN_BUFFER).
    pub depth: u32,
}

impl LandingRecord {
    /// The depth that says that the context is a [`BufferedContext`].
    pub const IN_BUFFER: u32 = u32::MAX;
    /// How far the code is from the record.
    pub const CODE: u64 = size_of::<Self>() as u64;
    /// Every record's address is at least this. No system maps its first page.
    pub const LOWEST: u64 = 1 << 12;
    /// And it exceeds that by a number of no more bits than this.
    pub const ADDRESS_BITS: u32 = 56;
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

/// The tag of panics and foreign exceptions, which no exception table can name.
pub const RESERVED_TAG: u32 = u32::MAX;

/// The high half of the second word, in every exception whose payload is the runtime's: an owned value, a
/// panic or a foreign exception. No address has it.
pub const RUNTIME_MARK: u32 = u32::from_be_bytes(*b"SJLJ");

/// The second word of a C++ exception that `sjlj::throwing` has sent: `SJLJ_CXX_MARK`.
pub const CXX_MARK: u64 = u64::from_be_bytes(*b"SJLJCXX ");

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
