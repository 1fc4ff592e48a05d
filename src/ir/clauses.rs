//! An exception table, read with the meanings of its tags.

use cranelift_codegen::FxHashSet;
use cranelift_codegen::ir::{
    Block, BlockArg, ExceptionTable, ExceptionTableItem, ExceptionTag, Function, InstructionData,
    Value,
};
use smallvec::SmallVec;

use crate::tag::finally;
use crate::{Compiler, Model, TagKind};

/// A `context` item of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Context {
    /// How many came before it.
    pub(crate) index: usize,
    pub(crate) value: Value,
}

/// Which exceptions a clause takes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Test {
    Tag(ExceptionTag, Option<Context>),
    /// Those that match none of the tags.
    Outside(Vec<ExceptionTag>, Option<Context>),
    Any,
    Cleanup,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Clause {
    pub(crate) test: Test,
    pub(crate) handler: Block,
    pub(crate) args: SmallVec<[BlockArg; 4]>,
}

impl Clause {
    /// The clauses of a table that can have an effect, in order.
    pub(crate) fn list(func: &Function, table: ExceptionTable, compiler: &Compiler) -> Vec<Self> {
        let pool = &func.dfg.value_lists;
        let searches_past_cleanups = compiler.config.model == Model::Personality;
        let mut clauses = Vec::new();
        let mut context: Option<Context> = None;
        let mut contexts = 0;
        let mut cleanup = None;
        for item in func.dfg.exception_tables[table].items() {
            let (test, edge) = match item {
                ExceptionTableItem::Context(value) => {
                    // A matcher gets 0 where there is no context, so that constant ends one.
                    context = (!is_zero(func, value)).then_some(Context {
                        index: contexts,
                        value,
                    });
                    contexts += usize::from(context.is_some());
                    continue;
                }
                ExceptionTableItem::Default(edge) => (Test::Any, edge),
                ExceptionTableItem::Tag(tag, edge) if finally::is_tag_of(func, tag) => {
                    (Test::Cleanup, edge)
                }
                ExceptionTableItem::Tag(tag, edge) => match compiler.facts.tags.get(&tag) {
                    Some(TagKind::Cleanup) => (Test::Cleanup, edge),
                    Some(TagKind::Filter(allowed)) => {
                        (Test::Outside(allowed.clone(), context), edge)
                    }
                    Some(TagKind::TypeInfo(_)) | None => (Test::Tag(tag, context), edge),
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

    /// The context that a matcher is given for this clause, if it is asked.
    pub(crate) fn context(&self) -> Option<Context> {
        match self.test {
            Test::Outside(ref allowed, _) if allowed.is_empty() => None,
            Test::Tag(_, context) | Test::Outside(_, context) => context,
            Test::Any | Test::Cleanup => None,
        }
    }
}

fn is_zero(func: &Function, value: Value) -> bool {
    let definition = func.dfg.value_def(value).inst();
    matches!(definition.map(|inst| func.dfg.insts[inst]), Some(InstructionData::UnaryImm { imm, .. }) if imm.bits() == 0)
}
