//! An exception table, read with the meanings of its tags.

use cranelift_codegen::FxHashSet;
use cranelift_codegen::ir::{
    Block, BlockArg, ExceptionTable, ExceptionTableItem, ExceptionTag, Function, Value,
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
                ExceptionTableItem::Tag(tag, edge) if is_cleanup(tag, env) => (Test::Cleanup, edge),
                ExceptionTableItem::Tag(tag, edge) if is_native(tag, env) => (Test::Native, edge),
                ExceptionTableItem::Tag(tag, edge) => match env.facts.tags.get(&tag) {
                    Some(TagKind::Filter(allowed)) => {
                        (Test::Outside(allowed.clone(), context), edge)
                    }
                    _ => (Test::Tag(tag, context), edge),
                },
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

    /// Whether a table has any clause, and whether one of them is a cleanup.
    pub(crate) fn kinds(
        func: &Function,
        table: ExceptionTable,
        env: Environment<'_>,
    ) -> (bool, bool) {
        let mut has_clause = false;
        for item in func.dfg.exception_tables[table].items() {
            match item {
                ExceptionTableItem::Context(_) => {}
                ExceptionTableItem::Default(_) => return (true, false),
                ExceptionTableItem::Tag(tag, _) if is_cleanup(tag, env) => {
                    return (true, true);
                }
                ExceptionTableItem::Tag(..) => has_clause = true,
            }
        }
        (has_clause, false)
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

/// Whether no item after this one gets control.
pub(crate) fn takes_all(item: &ExceptionTableItem, env: Environment<'_>) -> bool {
    match *item {
        ExceptionTableItem::Default(_) => true,
        ExceptionTableItem::Tag(tag, _) => is_cleanup(tag, env),
        ExceptionTableItem::Context(_) => false,
    }
}

fn is_native(tag: ExceptionTag, env: Environment<'_>) -> bool {
    (env.has_native_clause && tag == NATIVE.tag())
        || env.facts.tags.get(&tag) == Some(&TagKind::Native)
}

fn is_cleanup(tag: ExceptionTag, env: Environment<'_>) -> bool {
    (env.has_finally && tag == FINALLY.tag()) || env.facts.tags.get(&tag) == Some(&TagKind::Cleanup)
}
