//! A function's exception tables for the personality model. `docs/abi.md` has the format.

use std::collections::BTreeSet;
use std::fmt;

use cranelift_codegen::FxHashMap;
use cranelift_sjlj_runtime::abi::RESERVED_TAG;
use cranelift_sjlj_runtime::abi::lsda::{Lsda, Malformed, OMITTED, TagEntry};
use gimli::leb128::write::Leb128;
use gimli::{DW_EH_PE_absptr, DW_EH_PE_uleb128};

use crate::assemble::EncodedTables;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TypeEntry {
    Any,
    Tag(TagEntry),
    Symbol(String),
}

impl fmt::Display for TypeEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => write!(f, "any"),
            Self::Symbol(name) => write!(f, "the address of {name:?}"),
            Self::Tag(entry) if entry.tag == RESERVED_TAG => {
                write!(f, "panics and foreign exceptions")
            }
            Self::Tag(entry) if !entry.ask_matcher => write!(f, "tag{}", entry.tag),
            Self::Tag(entry) => {
                let condition = match (entry.spare_matcher, entry.hides_owned) {
                    (true, true) => " if native and not owned",
                    (true, false) => " if native",
                    (false, _) => "",
                };
                write!(f, "tag{}, by the matcher{condition}", entry.tag)?;
                match entry.context_offset {
                    0 => Ok(()),
                    offset => write!(f, ", with the context at +{offset}"),
                }
            }
        }
    }
}

/// Action chains and filters are lists that share their tails, found by interning each element
/// together with the offset of the rest.
#[derive(Default)]
pub(crate) struct Tables {
    call_sites: Vec<u8>,
    call_site_count: u64,
    actions: Vec<u8>,
    known_actions: FxHashMap<(i32, Option<usize>), usize>,
    types: Vec<TypeEntry>,
    known_types: FxHashMap<TypeEntry, i32>,
    filters: Vec<u8>,
    known_filters: FxHashMap<(i32, Option<usize>), usize>,
}

impl Tables {
    /// The 1-based id of a type.
    pub(crate) fn type_id(&mut self, entry: TypeEntry) -> i32 {
        *self.known_types.entry(entry).or_insert_with_key(|entry| {
            self.types.push(entry.clone());
            self.types.len() as i32
        })
    }

    /// The negative id of the filter that allows these types.
    pub(crate) fn filter_id(&mut self, type_ids: &[i32]) -> i32 {
        let list = || type_ids.iter().copied().chain([0]);
        let known = list().rev().try_fold(None, |rest, id| {
            self.known_filters
                .get(&(id, rest))
                .map(|&offset| Some(offset))
        });
        let offset = known.flatten().unwrap_or_else(|| {
            let mut offsets = Vec::new();
            for id in list() {
                offsets.push(self.filters.len());
                self.filters.extend(Leb128::unsigned(id as u64).bytes());
            }
            let tails = list().rev().zip(offsets.into_iter().rev());
            tails
                .fold(None, |rest, (id, offset)| {
                    Some(*self.known_filters.entry((id, rest)).or_insert(offset))
                })
                .expect("a filter has a terminator")
        });
        -1 - offset as i32
    }

    /// The call-site table's entry for a chain of actions with these selectors.
    pub(crate) fn actions(&mut self, selectors: &[i32]) -> u32 {
        if selectors == [0] {
            return 0;
        }
        let first = selectors
            .iter()
            .rev()
            .fold(None, |next: Option<usize>, &selector| {
                Some(
                    *self
                        .known_actions
                        .entry((selector, next))
                        .or_insert_with(|| {
                            let offset = self.actions.len();
                            self.actions.extend(Leb128::signed(selector.into()).bytes());
                            let distance =
                                next.map_or(0, |next| next as i64 - self.actions.len() as i64);
                            self.actions.extend(Leb128::signed(distance).bytes());
                            offset
                        }),
                )
            });
        first.map_or(0, |offset| offset as u32 + 1)
    }

    /// Adds the row of the next landing pad.
    pub(crate) fn add_call_site(&mut self, actions: u32) {
        self.call_sites
            .extend(Leb128::unsigned(self.call_site_count).bytes());
        self.call_sites
            .extend(Leb128::unsigned(actions.into()).bytes());
        self.call_site_count += 1;
    }

    pub(crate) fn encode(&self) -> EncodedTables<'_> {
        let call_sites_length = Leb128::unsigned(self.call_sites.len() as u64);
        let middle = [
            &[DW_EH_PE_uleb128.0],
            call_sites_length.bytes(),
            &self.call_sites,
            &self.actions,
        ]
        .concat();
        if self.types.is_empty() && self.filters.is_empty() {
            return ([&[OMITTED, OMITTED], &middle[..]].concat(), Vec::new());
        }

        // The padding that aligns the types is part of a length that comes before it.
        let with_padding = |padding: usize| {
            let to_type_base =
                Leb128::unsigned((middle.len() + padding + 8 * self.types.len()) as u64);
            [
                &[OMITTED, DW_EH_PE_absptr.0],
                to_type_base.bytes(),
                &middle,
                &vec![0; padding],
            ]
            .concat()
        };
        let mut bytes = (0..)
            .map(with_padding)
            .find(|bytes| bytes.len() % 8 == 0)
            .expect("some padding aligns it");
        let mut symbols = Vec::new();
        for entry in self.types.iter().rev() {
            let word = match entry {
                TypeEntry::Any => 0,
                TypeEntry::Tag(tag) => tag.encode(),
                TypeEntry::Symbol(name) => {
                    symbols.push((bytes.len() as u32, name.as_str()));
                    0
                }
            };
            bytes.extend(word.to_le_bytes());
        }
        bytes.extend(&self.filters);
        (bytes, symbols)
    }

    /// Describes the encoded bytes, as the runtime reads them.
    fn lines(&self) -> Result<Vec<String>, Malformed> {
        let (bytes, _) = self.encode();
        let tables = Lsda::parse(&bytes[..])?;
        let mut lines = vec!["call sites:".to_owned()];
        let mut pending = BTreeSet::new();
        for (number, row) in (1..).zip(tables.call_sites()) {
            let row = row?;
            let action = row
                .first_action
                .map_or("cleanup".into(), |offset| format!("action {offset}"));
            lines.push(format!("  {number}: pad {}, {action}", row.landing_pad));
            pending.extend(row.first_action);
        }

        let mut actions = Vec::new();
        while let Some(offset) = pending.pop_last() {
            let action = tables.action(offset)?;
            let what = match action.selector {
                0 => "cleanup".to_owned(),
                id @ 1.. => format!("catch type {id}"),
                id => format!(
                    "filter {id}, which allows types {:?}",
                    tables.filter(id).collect::<Result<Vec<_>, _>>()?
                ),
            };
            let then = action
                .next
                .map(|next| format!(", then action {next}"))
                .unwrap_or_default();
            actions.push(format!("  {offset}: {what}{then}"));
            pending.extend(action.next);
        }
        lines.push("actions:".into());
        lines.extend(actions.into_iter().rev());

        lines.push("types:".into());
        lines.extend(
            (1..)
                .zip(&self.types)
                .map(|(id, entry)| format!("  {id}: {entry}")),
        );
        Ok(lines)
    }
}

impl fmt::Display for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines()
            .map_err(|Malformed| fmt::Error)?
            .iter()
            .try_for_each(|line| writeln!(f, "{line}"))
    }
}
