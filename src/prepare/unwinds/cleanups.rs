//! Each call's first cleanup, and the throws at which a cleanup ends.

use std::collections::{BTreeMap, BTreeSet};

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{BlockCall, Function, Inst, Value};

use super::origins::{Origins, Second};
use super::rethrows::{Rethrows, Start};
use crate::inspect::{reached_normally, reached_without_a_catch, split_edges, terminators};
use crate::ir::{ClauseKind, Editor, clause_edges};
use crate::plan::Environment;
use crate::report::Report;

#[derive(Default)]
pub(in crate::prepare) struct Unwinds {
    /// The calls that have a cleanup, each with the index of that edge.
    pub(super) cleanups: BTreeMap<Inst, usize>,
    /// Whether an unwinder could land. If not, it stops at those calls, and the other fields are empty.
    is_resumable: bool,
    /// The values that may be the second word of an unwind.
    marked: EntitySet<Value>,
    /// The throws that may be given an unwind, and can pass it on.
    pub(super) rethrows: Vec<Inst>,
    /// Those that may be given its mark with another tag or first word.
    pub(super) translations: BTreeSet<Inst>,
    /// Whether one of the first gets its second word from memory.
    loads_words: bool,
    /// Whether a handler that is entered in a cleanup can go on to the rethrow of that cleanup.
    pub(super) catches_in_cleanup: bool,
}

/// A clause of a call.
#[derive(Clone, Copy)]
struct Handler {
    call: Inst,
    index: usize,
    kind: ClauseKind,
    edge: BlockCall,
}

impl Unwinds {
    /// The function has no aliases.
    pub(in crate::prepare) fn of(editor: &Editor<'_>, report: &mut Report<'_>) -> Self {
        let (func, env, mut unwinds) = (&*editor.pos.func, editor.env, Self::default());
        if !env.plan.wants_unwind_info {
            return unwinds;
        }
        unwinds.is_resumable = env.plan.target.has_resumable_unwinds;
        let handlers = handlers(func, env);
        if !handlers.iter().any(|it| it.kind.takes_all()) {
            return unwinds;
        }

        // 1. Find the throws of what a handler has received.
        let origins = Origins::of(func, env);
        let rethrows = origins.rethrows(
            func,
            env,
            &Vec::from_iter(handlers.iter().map(|it| it.edge)),
        );
        let block_of = |inst| func.layout.inst_block(inst).expect("it is in the layout");
        let normal = reached_without_a_catch(func);
        let is_nested = |it: &Handler| !normal.contains(block_of(it.call));

        // 2. Find the handlers that always end in one. While another waits to, words from memory may be that one's.
        let start = |it: &Handler| Start {
            edge: it.edge,
            trusts_memory: it.kind == ClauseKind::Cleanup
                || !is_nested(it)
                || rethrows.contains_key(&it.call),
        };
        let asked = (handlers.iter()).filter(|it| it.kind == ClauseKind::Default || is_nested(it));
        let always = Rethrows::of(func, env, &rethrows, asked.map(start));

        // 3. Choose the cleanups.
        let is_cleanup = |it: &&Handler| match it.kind {
            ClauseKind::Default => always.rethrows(start(it)) && always.has_effects(start(it)),
            kind => kind == ClauseKind::Cleanup,
        };
        let calls = handlers.chunk_by(|one, other| one.call == other.call);
        let cleanups = Vec::from_iter(calls.filter_map(|call| call.iter().find(is_cleanup)));
        unwinds.cleanups = cleanups.iter().map(|it| (it.call, it.index)).collect();
        for cleanup in cleanups.iter().filter(|it| it.kind == ClauseKind::Default) {
            report.note("prepare", || {
                let call = editor.quote(cleanup.call);
                format!("{call} has a cleanup: its `default` always rethrows")
            });
        }
        if !unwinds.can_land() {
            return unwinds;
        }

        // 4. Follow an unwind from those to the rethrows.
        unwinds.marked = origins.seconds(func, &Vec::from_iter(cleanups.iter().map(|it| it.edge)));
        for (&throw, rethrow) in &rethrows {
            match rethrow.second {
                Second::Constant => continue,
                Second::Caught(word) if !unwinds.marked.contains(word) => continue,
                Second::Caught(_) => {}
                Second::FromMemory => unwinds.loads_words = true,
            }
            unwinds
                .rethrows
                .extend(rethrow.may_be_faithful.then_some(throw));
            unwinds
                .translations
                .extend((!rethrow.is_faithful).then_some(throw));
        }
        let catches = (handlers.iter()).filter(|it| is_nested(it) && !always.rethrows(start(it)));
        let after_catch =
            reached_normally(func, catches.map(|it| it.edge.block(&func.dfg.value_lists)));
        unwinds.catches_in_cleanup =
            (unwinds.rethrows.iter()).any(|&throw| after_catch.contains(block_of(throw)));
        unwinds
    }

    pub(in crate::prepare) fn can_land(&self) -> bool {
        self.is_resumable && !self.cleanups.is_empty()
    }

    pub(in crate::prepare) fn may_be_marked(&self, value: Value) -> bool {
        self.marked.contains(value)
    }

    /// Whether an unwind can take this edge of a call, and is lost unless its words are passed on to a throw.
    pub(in crate::prepare) fn must_see_rethrow(&self, call: Inst, index: usize) -> bool {
        self.is_resumable && !self.loads_words && self.cleanups.get(&call) == Some(&index)
    }

    /// Notes a cleanup that the compiler has added. It is not worth stopping the process for.
    pub(in crate::prepare) fn add_last_handler(&mut self, func: &Function, call: Inst) {
        if self.is_resumable {
            (self.cleanups).insert(call, split_edges(func, call)[0].len() - 1);
        }
    }

    /// Notes the throw at which those end.
    pub(in crate::prepare) fn add_rethrow(&mut self, throw: Inst) {
        self.rethrows.extend(self.is_resumable.then_some(throw));
    }
}

fn handlers(func: &Function, env: Environment<'_>) -> Vec<Handler> {
    let of_call = |call| {
        let clauses = clause_edges(func, call, env).enumerate();
        clauses.map(move |(index, (kind, edge))| Handler {
            call,
            index,
            kind,
            edge,
        })
    };
    terminators(func).flat_map(of_call).collect()
}
