//! Where each exception has to go, in the form that a walk from the landing can follow.

use std::collections::BTreeMap;

use cranelift_codegen::FxHashSet;
use cranelift_codegen::ir::{BlockCall, ExceptionTag};
use cranelift_sjlj_runtime::abi::RESERVED_TAG;

use super::clauses::{Clause, MatcherContext, Takes};
use crate::config::Config;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Outcome {
    /// This edge of the original.
    Handler(BlockCall),
    PassOn,
}

/// The keys from `first` to `last`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Keys {
    pub(super) first: u32,
    pub(super) last: u32,
}

impl Keys {
    pub(super) const ALL: Self = Self {
        first: 0,
        last: u32::MAX,
    };
}

/// What a path from the landing has found out about the exception.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Progress {
    /// Its key is one of these.
    Among(Keys),
    /// The question with this index has to be asked next.
    Ask(usize),
    Decided(Outcome),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Subject {
    /// The matcher answers this one.
    Matches(ExceptionTag, MatcherContext),
    /// A comparison with this tag answers this one.
    HasTag(u32),
    /// A look for the runtime's mark in the payload answers this one.
    IsOwned,
}

pub(super) struct Question {
    pub(super) subject: Subject,
    pub(super) yes: Progress,
    pub(super) no: Progress,
}

pub(super) struct Decision {
    pub(super) start: Progress,
    /// Sorted. A key that is in none of them cannot land.
    ranges: Vec<(Keys, Outcome)>,
    pub(super) questions: Vec<Question>,
}

impl Decision {
    /// For the direct model without a matcher, where the key is the tag.
    pub(super) fn by_tag(clauses: &[Clause<'_>]) -> Self {
        // `None` for a tag that every filter so far has let through, and no clause has taken.
        let mut named = BTreeMap::<u32, Option<Outcome>>::new();
        let mut let_through = Vec::new();
        let mut others = None;
        for clause in clauses {
            let outcome = Some(Outcome::Handler(clause.edge));
            let allowed: FxHashSet<u32> = match clause.takes {
                Takes::Tag(tag, _) => {
                    let known = named.entry(tag.as_u32()).or_insert(others);
                    *known = known.or(outcome);
                    continue;
                }
                Takes::AllBut(allowed, _) => allowed.iter().map(|tag| tag.as_u32()).collect(),
                Takes::Native => FxHashSet::from_iter([RESERVED_TAG]),
                Takes::All | Takes::Cleanup => FxHashSet::default(),
            };
            if others.is_none() {
                others = outcome;
                let_through.extend(&allowed);
            }
            let_through.retain(|tag| {
                let known = named.entry(*tag).or_default();
                *known = known.or(outcome.filter(|_| !allowed.contains(tag)));
                known.is_none()
            });
        }

        let or_pass_on = |outcome: Option<Outcome>| outcome.unwrap_or(Outcome::PassOn);
        let mut ranges = Vec::new();
        let mut unnamed = Some(0);
        for (tag, outcome) in named {
            if let Some(first) = unnamed.filter(|&first| first < tag) {
                let last = tag - 1;
                ranges.push((Keys { first, last }, or_pass_on(others)));
            }
            ranges.push((only(tag), or_pass_on(outcome)));
            unnamed = tag.checked_add(1);
        }
        ranges.extend(unnamed.map(|first| (Keys { first, ..Keys::ALL }, or_pass_on(others))));
        Self::by_key(ranges)
    }

    /// For the personality model, where the key is the selector. Each clause has one.
    pub(super) fn by_selector(clauses: &[Clause<'_>], selectors: &[i32]) -> Self {
        let range = |(clause, selector): (&Clause<'_>, &i32)| {
            let keys = only(selector.cast_unsigned());
            (keys, Outcome::Handler(clause.edge))
        };
        let mut ranges: Vec<_> = clauses.iter().zip(selectors).map(range).collect();
        ranges.sort_by_key(|(keys, _)| keys.first);
        ranges.dedup_by_key(|(keys, _)| keys.first);
        Self::by_key(ranges)
    }

    fn by_key(ranges: Vec<(Keys, Outcome)>) -> Self {
        Self {
            start: Progress::Among(Keys::ALL),
            ranges,
            questions: Vec::new(),
        }
    }

    /// For the direct model with a matcher. If that is spared, the first question is whether the
    /// exception is native, unless nothing depends on it.
    pub(super) fn by_matcher(clauses: &[Clause<'_>], config: &Config) -> Self {
        let (is_spared, mut questions) = (config.spare_matcher, Vec::new());
        let mut add = |subject, yes, no| {
            questions.push(Question { subject, yes, no });
            Progress::Ask(questions.len() - 1)
        };
        let mut ask = |subject, yes, no| match (add(subject, yes, no), subject) {
            (asked, Subject::Matches(tag, _)) if config.hides_owned() => {
                let by_equality = add(Subject::HasTag(tag.as_u32()), yes, no);
                add(Subject::IsOwned, by_equality, asked)
            }
            (asked, _) => asked,
        };
        let mut rest = Progress::Decided(Outcome::PassOn);
        // Where an exception goes that is not native, and matches no tag.
        let mut unasked = rest;
        for clause in clauses.iter().rev() {
            let taken = Progress::Decided(Outcome::Handler(clause.edge));
            (rest, unasked) = match clause.takes {
                Takes::Tag(tag, context) => {
                    (ask(Subject::Matches(tag, context), taken, rest), unasked)
                }
                Takes::AllBut(allowed, context) => {
                    let allow = |no, &tag| ask(Subject::Matches(tag, context), rest, no);
                    (allowed.iter().rev().fold(taken, allow), taken)
                }
                Takes::Native if is_spared => (taken, unasked),
                Takes::Native => (ask(Subject::HasTag(RESERVED_TAG), rest, taken), unasked),
                Takes::All | Takes::Cleanup => (taken, taken),
            };
        }
        let is_open = |first: &Clause<'_>| !matches!(first.takes, Takes::All | Takes::Cleanup);
        if is_spared && clauses.first().is_some_and(is_open) {
            rest = ask(Subject::HasTag(RESERVED_TAG), unasked, rest);
        }
        Self {
            start: rest,
            ranges: Vec::new(),
            questions,
        }
    }

    /// The outcomes of those of `keys` that can land.
    pub(super) fn outcomes(&self, keys: Keys) -> impl Iterator<Item = Outcome> {
        let start = (self.ranges).partition_point(|(range, _)| range.last < keys.first);
        self.ranges[start..]
            .iter()
            .take_while(move |(range, _)| range.first <= keys.last)
            .map(|&(_, outcome)| outcome)
    }
}

/// Splits `keys` by the edge that a branch on the key plus `plus` takes. `choose` gives the edge for
/// one such sum, and a sum up to which it stays the same.
pub(super) fn split(
    keys: Keys,
    plus: u32,
    mut add: impl FnMut(BlockCall, Progress),
    choose: impl Fn(u32) -> (BlockCall, u32),
) {
    let piece_at = |key: u32| {
        let sum = key.wrapping_add(plus);
        let (edge, end) = choose(sum);
        (edge, key.saturating_add(end - sum).min(keys.last))
    };
    let mut first = keys.first;
    let (mut edge, mut last) = piece_at(first);
    while last < keys.last {
        let (next_edge, next_last) = piece_at(last + 1);
        if next_edge != edge {
            add(edge, Progress::Among(Keys { first, last }));
            (edge, first) = (next_edge, last + 1);
        }
        last = next_last;
    }
    add(edge, Progress::Among(Keys { first, last }));
}

fn only(key: u32) -> Keys {
    Keys {
        first: key,
        last: key,
    }
}
