//! How an exception can leave a function, in terms of what its callees do.
//!
//! A handler runs only if its call throws, and what it does counts only then. So this is a graph, with an edge
//! for each way from one place to another, some of which depend on a callee.

use super::known::Symbol;

/// Somewhere that control may get to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Place {
    /// All that can run while nothing throws.
    Body,
    /// The block of this number, which only a handler leads to.
    Handling(u32),
    /// The caller, with an exception.
    Outside,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Way {
    pub(crate) from: Place,
    pub(crate) to: Place,
    /// Absent if it can be taken whatever the named callees do.
    pub(crate) if_throws: Option<Symbol>,
}

/// In the order of the places that they start from.
#[derive(Clone, Debug, Default)]
pub(crate) struct Escapes(Vec<Way>);

impl Escapes {
    const CERTAIN: Way = Way {
        from: Place::Body,
        to: Place::Outside,
        if_throws: None,
    };

    pub(crate) fn new(mut ways: Vec<Way>) -> Self {
        if ways.contains(&Self::CERTAIN) {
            return Self(vec![Self::CERTAIN]);
        }
        ways.sort_by_key(|way| way.from);
        ways.dedup();
        Self(ways)
    }

    /// Whether the function has a throw or an indirect call that needs no callee's help.
    pub(crate) fn is_certain(&self) -> bool {
        self.0 == [Self::CERTAIN]
    }

    pub(crate) fn ways_from(&self, place: Place) -> impl Iterator<Item = &Way> {
        let first = self.0.partition_point(|way| way.from < place);
        (self.0[first..].iter()).take_while(move |way| way.from == place)
    }

    #[cfg(any(feature = "jit", feature = "object"))]
    pub(crate) fn callees(&self) -> impl Iterator<Item = &Symbol> {
        self.0.iter().filter_map(|way| way.if_throws.as_ref())
    }
}
