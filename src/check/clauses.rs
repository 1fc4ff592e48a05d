//! What an exception table of the original asks for.

use cranelift_codegen::FxHashSet;
use cranelift_codegen::ir::{
    BlockCall, ExceptionTable, ExceptionTableItem, ExceptionTag, Function, Value,
};

use super::input::Input;
use super::meaning::Meaning;
use crate::tag::{FINALLY, NATIVE, TagKind};

/// A `context` item, with its position in the table. `None` gives the matcher 0.
pub(super) type MatcherContext = Option<(usize, Value)>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Takes<'a> {
    Tag(ExceptionTag, MatcherContext),
    AllBut(&'a [ExceptionTag], MatcherContext),
    /// All that do not have the reserved tag.
    Native,
    All,
    /// All, but a two-phase search goes on to the later clauses.
    Cleanup,
}

#[derive(Clone, Copy)]
pub(super) struct Clause<'a> {
    pub(super) takes: Takes<'a>,
    /// The edge of the original that control must take.
    pub(super) edge: BlockCall,
}

/// The builder helpers' tags that have a meaning in this function without being described.
#[derive(Clone, Copy)]
pub(super) struct Marked {
    finally: Option<ExceptionTag>,
    native: Option<ExceptionTag>,
}

impl Marked {
    pub(super) fn of(func: &Function) -> Self {
        Self {
            finally: FINALLY.is_marked(func).then(|| FINALLY.tag()),
            native: NATIVE.is_marked(func).then(|| NATIVE.tag()),
        }
    }
}

/// The clauses that count, in order: none that repeats a test, and none after the search has ended.
pub(super) fn read<'a>(
    input: &Input<'a>,
    table: ExceptionTable,
    marked: Marked,
) -> Vec<Clause<'a>> {
    let mut clauses: Vec<Clause<'a>> = Vec::new();
    let mut seen = FxHashSet::default();
    let (mut context, mut cleanup) = (None, None);
    for (position, item) in input.original.dfg.exception_tables[table]
        .items()
        .enumerate()
    {
        let (takes, edge) = match item {
            ExceptionTableItem::Context(value) => {
                let is_zero = Meaning::of(input, value) == Meaning::Number(0);
                context = (!is_zero).then_some((position, value));
                continue;
            }
            ExceptionTableItem::Default(edge) => (Takes::All, edge),
            ExceptionTableItem::Tag(tag, edge) => match input.tags.get(&tag) {
                _ if Some(tag) == marked.finally => (Takes::Cleanup, edge),
                Some(TagKind::Cleanup) => (Takes::Cleanup, edge),
                _ if Some(tag) == marked.native => (Takes::Native, edge),
                Some(TagKind::Native) => (Takes::Native, edge),
                Some(TagKind::Filter(allowed)) => (Takes::AllBut(allowed, context), edge),
                Some(TagKind::TypeInfo(_)) | None => (Takes::Tag(tag, context), edge),
            },
        };
        // Most tables have one clause, and need no set.
        if let [first] = clauses[..] {
            seen.insert(first.takes);
        }
        if clauses.is_empty() || seen.insert(takes) {
            let edge = cleanup.unwrap_or(edge);
            clauses.push(Clause { takes, edge });
        }
        match takes {
            Takes::Cleanup if input.is_two_phase() => cleanup = cleanup.or(Some(edge)),
            Takes::Cleanup | Takes::All => break,
            Takes::Tag(..) | Takes::AllBut(..) | Takes::Native => {}
        }
    }
    clauses
}

/// The matcher's first argument.
pub(super) fn context_word(input: &Input<'_>, context: MatcherContext) -> Meaning {
    context.map_or(Meaning::Number(0), |(_, value)| Meaning::of(input, value))
}
