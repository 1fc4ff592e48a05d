//! The facts that a function's code rests on, which may change before the code is defined.
//!
//! That a function cannot throw is not among them. It is never taken back, and code that was
//! compiled without knowing it is right all the same.

use std::collections::BTreeMap;

use cranelift_codegen::ir::{ExceptionTableItem, ExceptionTag, Function, UserExternalName};

use crate::facts::{Facts, Intrinsic};
use crate::tag::TagKind;

#[derive(Debug)]
pub(crate) struct Premises {
    names: Vec<(UserExternalName, Meaning)>,
    tags: BTreeMap<ExceptionTag, Option<TagKind>>,
}

/// What makes a name more than an ordinary symbol.
#[derive(Debug, PartialEq, Eq)]
struct Meaning {
    intrinsic: Option<Intrinsic>,
    exposes_chain: bool,
}

impl Meaning {
    fn of(name: &UserExternalName, facts: &Facts) -> Self {
        Self {
            intrinsic: facts.intrinsics.get(name).copied(),
            exposes_chain: facts.chain_symbols.contains(name),
        }
    }
}

impl Premises {
    /// `func` has not been lowered yet.
    pub(crate) fn of(func: &Function, facts: &Facts) -> Self {
        let mut tags = BTreeMap::new();
        for table in func.dfg.exception_tables.values() {
            for item in table.items() {
                if let ExceptionTableItem::Tag(tag, _) = item {
                    tags.entry(tag)
                        .or_insert_with(|| facts.tags.get(&tag).cloned());
                }
            }
        }
        // The tags in a filter may stand for type info.
        let filtered = tags.values().flat_map(|kind| match kind {
            Some(TagKind::Filter(allowed)) => &allowed[..],
            _ => &[],
        });
        for tag in Vec::from_iter(filtered.copied()) {
            tags.insert(tag, facts.tags.get(&tag).cloned());
        }
        let names = func.params.user_named_funcs().values();
        let names = names.map(|name| (name.clone(), Meaning::of(name, facts)));
        Self {
            names: names.collect(),
            tags,
        }
    }

    /// A name that has become special since.
    pub(crate) fn changed_name(&self, facts: &Facts) -> Option<&UserExternalName> {
        let mut names = self.names.iter();
        let (name, _) = names.find(|(name, meaning)| *meaning != Meaning::of(name, facts))?;
        Some(name)
    }

    /// A tag that has been given another meaning since.
    pub(crate) fn changed_tag(&self, facts: &Facts) -> Option<ExceptionTag> {
        let mut tags = self.tags.iter();
        let (&tag, _) = tags.find(|(tag, kind)| kind.as_ref() != facts.tags.get(tag))?;
        Some(tag)
    }
}
