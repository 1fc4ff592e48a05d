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

/// The one tag that is a [`TagKind::Cleanup`] without being described, `0xc1ea_0000`. A `finally`
/// from the `builder` module uses it.
pub fn cleanup_tag() -> ExceptionTag {
    ExceptionTag::from_u32(0xc1ea_0000)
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
