//! Tags with names, and tags with special meanings.

use cranelift_codegen::ir::ExceptionTag;

/// What a tag means when it stands in an exception table. Throwing it means nothing special.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TagKind {
    /// Takes every exception, as `default` does, but is expected to rethrow: the personality model
    /// does not count it as a handler. The items after it never get control but do count in that
    /// search, so list there the handlers of this function that the rethrow will reach.
    Cleanup,
    /// An exception specification: takes every exception that matches none of these tags.
    Filter(Vec<ExceptionTag>),
    /// An ordinary tag, which a personality routine of your own sees as this symbol's address.
    TypeInfo(String),
}

/// The tag of a `finally` from the builder helpers, which have no module to describe it to. It is a
/// cleanup only in a function that they have marked, so that elsewhere every tag is ordinary.
pub(crate) mod finally {
    use cranelift_codegen::ir::{
        ExceptionTag, Function, StackSlotData, StackSlotKey, StackSlotKind,
    };

    /// The mark is an empty stack slot, which costs nothing and survives inlining.
    fn the_mark() -> StackSlotData {
        let key = StackSlotKey::new(u64::from_be_bytes(*b"sjlj_fin"));
        StackSlotData::new_with_key(StackSlotKind::ExplicitSlot, 0, 0, key)
    }

    /// It reads every stack slot, so ask once for each function.
    pub(crate) fn is_marked(func: &Function) -> bool {
        func.sized_stack_slots
            .values()
            .any(|slot| *slot == the_mark())
    }

    pub(crate) fn tag() -> ExceptionTag {
        ExceptionTag::from_u32(0xc1ea_0000)
    }

    #[cfg(feature = "frontend")]
    pub(crate) fn mark(func: &mut Function) {
        if !is_marked(func) {
            func.create_sized_stack_slot(the_mark());
        }
    }

    pub(crate) fn is_tag_of(func: &Function, candidate: ExceptionTag) -> bool {
        candidate == tag() && is_marked(func)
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
