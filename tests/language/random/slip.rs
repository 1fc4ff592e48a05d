//! One mistake of a front end's, at one of the places where it could make it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mistake {
    /// These four use `builder.ins()` in place of `Scopes`.
    PlainCall,
    PlainThrow,
    PlainReturn,
    PlainJump,
    /// A label is made where it is jumped to.
    LateLabel,
    /// A label's block is sealed after its last jump.
    EarlySeal,
    /// A call that begins a part of a statement or ends it is left out.
    Omission,
}

impl Mistake {
    pub const ALL: [Self; 7] = [
        Self::PlainCall,
        Self::PlainThrow,
        Self::PlainReturn,
        Self::PlainJump,
        Self::LateLabel,
        Self::EarlySeal,
        Self::Omission,
    ];
}

/// The default makes no mistake.
#[derive(Clone, Debug, Default)]
pub struct Slip {
    /// With the number of the chance that is taken.
    planned: Option<(Mistake, usize)>,
    chances: Arc<AtomicUsize>,
}

impl Slip {
    pub fn new(mistake: Mistake, chance: usize) -> Self {
        Self {
            planned: Some((mistake, chance)),
            ..Self::default()
        }
    }

    /// Only counts the chances.
    pub fn rehearsal(mistake: Mistake) -> Self {
        Self::new(mistake, usize::MAX)
    }

    pub fn is_rehearsal(&self) -> bool {
        matches!(self.planned, Some((_, usize::MAX)))
    }

    pub fn is_planned(&self) -> bool {
        self.planned.is_some()
    }

    /// How many there have been so far.
    pub fn chances(&self) -> usize {
        self.chances.load(Relaxed)
    }

    /// Here is a chance to make this mistake. Returns whether to take it.
    pub fn makes(&self, mistake: Mistake) -> bool {
        self.planned.is_some_and(|(planned, chance)| {
            planned == mistake && self.chances.fetch_add(1, Relaxed) == chance
        })
    }
}
