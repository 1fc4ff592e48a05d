//! What only some programs do, and the ways in which only some are compiled.

use arbitrary::Unstructured;

#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    /// Functions may switch to a chain of their own for a while.
    pub changes_chain: bool,
    /// Cranelift's inliner runs over the program.
    pub inlines: bool,
    /// Functions hold references, which the host moves at every allocation.
    pub collects: bool,
    /// Functions register themselves on a shadow stack, which the jump hook trims.
    pub shadow_stack: bool,
    pub single_pass: bool,
    pub frame_pointers: bool,
}

impl Features {
    pub fn choose(bytes: &mut Unstructured) -> arbitrary::Result<Self> {
        // With no bytes left, `ratio` is true.
        let mut one_in = |count: u8| Ok(!bytes.ratio(count - 1, count)?);
        let (inlines, collects) = (one_in(4)?, one_in(4)?);
        Ok(Self {
            changes_chain: one_in(2)?,
            inlines,
            collects,
            // The slots of an inlined function outlive it, so no hook can tell that it is gone.
            shadow_stack: one_in(3)? && !inlines,
            single_pass: one_in(5)?,
            // The collector follows them.
            frame_pointers: collects || one_in(2)?,
        })
    }
}
