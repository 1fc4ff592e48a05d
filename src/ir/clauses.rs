//! An exception table, read with the meanings of its tags.

use cranelift_codegen::FxHashSet;
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, ExceptionTable, ExceptionTableItem, ExceptionTag, Function, Inst,
    Value,
};
use smallvec::SmallVec;

use crate::inspect::constant;
use crate::plan::Environment;
use crate::tag::{FINALLY, NATIVE, TagKind};

/// A `context` item of a table: the first argument of a matcher, and unrelated to the function context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MatcherContext {
    /// How many came before it.
    pub(crate) index: usize,
    pub(crate) value: Value,
}

/// Which exceptions a clause takes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Test {
    Tag(ExceptionTag, Option<MatcherContext>),
    /// Those that match none of the tags.
    Outside(Vec<ExceptionTag>, Option<MatcherContext>),
    /// Those that do not have the reserved tag.
    Native,
    Any,
    Cleanup,
}

impl Test {
    pub(crate) fn takes_all(&self) -> bool {
        matches!(self, Self::Any | Self::Cleanup)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Clause {
    pub(crate) test: Test,
    pub(crate) handler: Block,
    pub(crate) args: SmallVec<[BlockArg; 4]>,
}

impl Clause {
    /// The clauses of a table that can have an effect, in order.
    pub(crate) fn list(func: &Function, table: ExceptionTable, env: Environment<'_>) -> Vec<Self> {
        let pool = &func.dfg.value_lists;
        let searches_past_cleanups = env.plan.has_unwinder();
        let mut clauses = Vec::new();
        let mut context: Option<MatcherContext> = None;
        let mut contexts = 0;
        let mut cleanup = None;
        for item in func.dfg.exception_tables[table].items() {
            let (test, edge) = match item {
                ExceptionTableItem::Context(value) => {
                    // A matcher gets 0 where there is no context, so that constant ends one.
                    context = (constant(func, value) != Some(0)).then_some(MatcherContext {
                        index: contexts,
                        value,
                    });
                    contexts += usize::from(context.is_some());
                    continue;
                }
                ExceptionTableItem::Default(edge) => (Test::Any, edge),
                ExceptionTableItem::Tag(tag, edge) => {
                    let test = match (kind_of(tag, env), env.facts.tags.get(&tag)) {
                        (ClauseKind::Cleanup, _) => Test::Cleanup,
                        (ClauseKind::Native, _) => Test::Native,
                        (_, Some(TagKind::Filter(allowed))) => {
                            Test::Outside(allowed.clone(), context)
                        }
                        _ => Test::Tag(tag, context),
                    };
                    (test, edge)
                }
            };
            // What follows a cleanup still ends a two-phase search, but the cleanup runs first.
            let edge = cleanup.unwrap_or(edge);
            let is_last = test == Test::Any || (test == Test::Cleanup && !searches_past_cleanups);
            if test == Test::Cleanup {
                cleanup = Some(edge);
            }
            clauses.push(Self {
                test,
                handler: edge.block(pool),
                args: edge.args(pool).collect(),
            });
            if is_last {
                break;
            }
        }
        if clauses.len() > 1 {
            let mut seen = FxHashSet::default();
            clauses.retain(|clause| seen.insert(clause.test.clone()));
        }
        clauses
    }

    /// The context that a matcher is given for this clause, if it is asked.
    pub(crate) fn context(&self) -> Option<MatcherContext> {
        match self.test {
            Test::Outside(ref allowed, _) if allowed.is_empty() => None,
            Test::Tag(_, context) | Test::Outside(_, context) => context,
            Test::Native | Test::Any | Test::Cleanup => None,
        }
    }
}

/// What an item of a table takes, without the details that a [`Test`] has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ClauseKind {
    Tag,
    Filter,
    Native,
    Default,
    Cleanup,
}

impl ClauseKind {
    /// Whether it leaves no thrown exception to the items after it.
    pub(crate) fn takes_all(self) -> bool {
        matches!(self, Self::Default | Self::Cleanup)
    }
}

/// A branch's exceptional edges, in order, up to its first cleanup. Another unwinder passes a `default` that catches,
/// but nothing passes a cleanup.
pub(crate) fn clause_edges(
    func: &Function,
    branch: Inst,
    env: Environment<'_>,
) -> impl Iterator<Item = (ClauseKind, BlockCall)> {
    let table = func.dfg.insts[branch].exception_table();
    let items = (table.into_iter()).flat_map(|table| func.dfg.exception_tables[table].items());
    let clauses = items.filter_map(move |item| match item {
        ExceptionTableItem::Context(_) => None,
        ExceptionTableItem::Default(edge) => Some((ClauseKind::Default, edge)),
        ExceptionTableItem::Tag(tag, edge) => Some((kind_of(tag, env), edge)),
    });
    let mut follows_cleanup = false;
    clauses.take_while(move |&(kind, _)| {
        !std::mem::replace(&mut follows_cleanup, kind == ClauseKind::Cleanup)
    })
}

fn kind_of(tag: ExceptionTag, env: Environment<'_>) -> ClauseKind {
    if env.has_finally && tag == FINALLY.tag() {
        return ClauseKind::Cleanup;
    } else if env.has_native_clause && tag == NATIVE.tag() {
        return ClauseKind::Native;
    }
    match env.facts.tags.get(&tag) {
        Some(TagKind::Cleanup) => ClauseKind::Cleanup,
        Some(TagKind::Native) => ClauseKind::Native,
        Some(TagKind::Filter(_)) => ClauseKind::Filter,
        Some(TagKind::TypeInfo(_)) | None => ClauseKind::Tag,
    }
}
