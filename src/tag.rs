//! Tags with names, and tags with special meanings.

use cranelift_codegen::ir::{ExceptionTag, Function, StackSlotData, StackSlotKey, StackSlotKind};

/// What a tag means when it stands in an exception table. Throwing it means nothing special.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TagKind {
    /// Takes every exception, as `default` does, but is expected to rethrow: the personality model
    /// does not count it as a handler. The items after it never get control but do count in that
    /// search, so list there the handlers of this function that the rethrow will reach. Another
    /// language's unwinder runs a call's first cleanup, even after a `default`.
    Cleanup,
    /// An exception specification: takes every exception that matches none of these tags.
    Filter(Vec<ExceptionTag>),
    /// An ordinary tag, which a personality routine of your own sees as this symbol's address.
    TypeInfo(String),
    /// Takes every exception of the language, and leaves Rust panics and foreign exceptions, whose
    /// tag is `u32::MAX`, to the items after it. No matcher is asked.
    Native,
}

/// A tag of the builder helpers, which have no module to describe their tags to. So each has its
/// meaning only in a function that they have marked for it, and elsewhere every tag is ordinary.
///
/// A mark is an empty stack slot, which costs nothing and survives inlining.
pub(crate) struct BuilderTag {
    number: u32,
    mark: [u8; 8],
}

/// A [`TagKind::Cleanup`] where it is marked. The mark's address says where each `finally` begins.
pub(crate) const FINALLY: BuilderTag = BuilderTag {
    number: 0xc1ea_0000,
    mark: *b"sjlj_fin",
};

/// A [`TagKind::Native`] where it is marked.
pub(crate) const NATIVE: BuilderTag = BuilderTag {
    number: 0xc1ea_0001,
    mark: *b"sjlj_nat",
};

impl BuilderTag {
    pub(crate) fn tag(&self) -> ExceptionTag {
        ExceptionTag::from_u32(self.number)
    }

    /// It reads every stack slot, so ask once for each function.
    pub(crate) fn is_marked(&self, func: &Function) -> bool {
        (func.sized_stack_slots.values()).any(|slot| self.is_mark(slot))
    }

    pub(crate) fn is_mark(&self, slot: &StackSlotData) -> bool {
        *slot == self.slot()
    }

    pub(crate) fn mark(&self, func: &mut Function) -> cranelift_codegen::ir::StackSlot {
        func.create_sized_stack_slot(self.slot())
    }

    fn slot(&self) -> StackSlotData {
        let key = StackSlotKey::new(u64::from_be_bytes(self.mark));
        StackSlotData::new_with_key(StackSlotKind::ExplicitSlot, 0, 0, key)
    }
}

/// The tag for a name, the same in every object and every release.
///
/// It is the name's 32-bit FNV-1a hash with the top bits set to `10`, which keeps it clear of
/// small numbers and of the values near `u32::MAX`. [`SjljModule::tag`](crate::SjljModule::tag)
/// also detects collisions.
///
/// ```
/// assert_eq!(cranelift_sjlj::named_tag("a").as_u32(), 0xa40c_292c);
/// ```
pub fn named_tag(name: &str) -> ExceptionTag {
    let hash = name.bytes().fold(0x811c_9dc5_u32, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    });
    ExceptionTag::from_u32(hash & 0x3fff_ffff | 0x8000_0000)
}
