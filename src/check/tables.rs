//! Rule 5: the encoded tables, read as the personality routine reads them, against the clauses.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::ir::ExceptionTag;
use cranelift_sjlj_runtime::abi::RESERVED_TAG;
use cranelift_sjlj_runtime::abi::lsda::{CallSite, Lsda, Malformed, TagEntry};

use super::clauses::{Clause, MatcherContext, Takes, context_word};
use super::input::Input;
use super::meaning::Meaning;
use crate::tag::TagKind;

/// The tables do not say what the clauses do.
pub(super) struct Mismatch(pub(super) &'static str);

impl From<Malformed> for Mismatch {
    fn from(_: Malformed) -> Self {
        Self("the tables are malformed")
    }
}

/// What the routine does with a row that is right.
#[derive(Default)]
pub(super) struct Row {
    /// What it leaves in the call-site field.
    pub(super) pad: usize,
    /// For each clause, the selector that it lands with.
    pub(super) selectors: Vec<i32>,
    pub(super) asks_matcher: bool,
    /// The offsets in the context where it looks for the matcher's first argument.
    pub(super) context_words: Vec<(u32, Meaning)>,
}

pub(super) struct Tables<'a> {
    input: &'a Input<'a>,
    lsda: Lsda<&'a [u8]>,
    call_sites: Vec<CallSite>,
    symbols: FxHashMap<usize, &'a str>,
}

impl<'a> Tables<'a> {
    pub(super) fn parse(input: &'a Input<'a>) -> Result<Option<Self>, Mismatch> {
        let Some((bytes, symbols)) = &input.tables else {
            return Ok(None);
        };
        let lsda = Lsda::parse(&bytes[..])?;
        Ok(Some(Self {
            input,
            lsda,
            call_sites: lsda.call_sites().collect::<Result<_, _>>()?,
            symbols: (symbols.iter())
                .map(|&(offset, name)| (offset as usize, name))
                .collect(),
        }))
    }

    /// Reads the row of a 1-based call site, which must list exactly these clauses.
    pub(super) fn row(&self, number: usize, clauses: &[Clause<'_>]) -> Result<Row, Mismatch> {
        let site = number
            .checked_sub(1)
            .and_then(|index| self.call_sites.get(index))
            .ok_or(Mismatch("the tables have no such row"))?;
        let mut row = Row {
            pad: site.landing_pad,
            ..Row::default()
        };
        let mut next = site.first_action;
        row.selectors.extend(next.is_none().then_some(0));
        while let Some(offset) = next.filter(|_| row.selectors.len() <= clauses.len()) {
            let action = self.lsda.action(offset)?;
            row.selectors.push(action.selector);
            next = action.next;
        }
        if row.selectors.len() != clauses.len() {
            return Err(Mismatch("its row has another number of clauses"));
        }

        for (index, clause) in clauses.iter().enumerate() {
            let is_right = match (clause.takes, row.selectors[index]) {
                (Takes::Cleanup, 0) => true,
                (Takes::All, id @ 1..) => {
                    self.symbol(id as usize)?.is_none() && self.lsda.type_entry(id as usize)? == 0
                }
                (Takes::Tag(tag, context), id @ 1..) => {
                    self.is_tag(id as usize, tag, context, &mut row)?
                }
                (Takes::AllBut(allowed, context), filter @ ..0) => {
                    let ids: Vec<usize> = self.lsda.filter(filter).collect::<Result<_, _>>()?;
                    let mut is_right = ids.len() == allowed.len();
                    for (id, &tag) in ids.into_iter().zip(allowed) {
                        is_right &= self.is_tag(id, tag, context, &mut row)?;
                    }
                    is_right
                }
                (Takes::Native, filter @ ..0) => {
                    let ids: Vec<usize> = self.lsda.filter(filter).collect::<Result<_, _>>()?;
                    matches!(ids[..], [id] if self.is_reserved_tag(id)?)
                }
                _ => false,
            };
            if !is_right {
                return Err(Mismatch("its row does not list its clauses"));
            }
        }
        row.context_words.dedup();
        Ok(row)
    }

    fn symbol(&self, id: usize) -> Result<Option<&'a str>, Malformed> {
        Ok(self.symbols.get(&self.lsda.type_offset(id)?).copied())
    }

    /// Whether a type id takes exactly the exceptions that are not native.
    fn is_reserved_tag(&self, id: usize) -> Result<bool, Malformed> {
        let entry = TagEntry::decode(self.lsda.type_entry(id)?);
        Ok(self.symbol(id)?.is_none()
            && entry.is_some_and(|entry| entry.tag == RESERVED_TAG && !entry.ask_matcher))
    }

    /// Whether a type id stands for `tag`. What that needs of the context goes into `row`.
    fn is_tag(
        &self,
        id: usize,
        tag: ExceptionTag,
        context: MatcherContext,
        row: &mut Row,
    ) -> Result<bool, Malformed> {
        let (input, word, symbol) = (self.input, self.lsda.type_entry(id)?, self.symbol(id)?);
        if let (Some(TagKind::TypeInfo(name)), Some(_)) = (input.tags.get(&tag), input.personality)
        {
            return Ok(symbol == Some(name) && word == 0);
        }
        let Some(entry) = TagEntry::decode(word).filter(|_| symbol.is_none()) else {
            return Ok(false);
        };
        let wanted = context_word(input, context);
        row.asks_matcher |= entry.ask_matcher;
        row.context_words
            .extend((entry.context_offset != 0).then_some((entry.context_offset, wanted)));
        Ok(entry.tag == tag.as_u32()
            && entry.ask_matcher == input.config.matcher.is_some()
            && entry.spare_matcher == (entry.ask_matcher && input.config.spare_matcher)
            && entry.hides_owned == input.config.hides_owned()
            && (entry.context_offset != 0 || wanted == Meaning::Number(0)))
    }
}
