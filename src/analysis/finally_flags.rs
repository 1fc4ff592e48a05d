//! The *flag* by which the code of a builder's `finally` knows that an exception waits.
//!
//! It is the first parameter of the *header*, the block where that code begins. An exception passes the address of
//! the function's mark for it, and every other way in passes 0.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Value, ValueDef};

use crate::inspect::{constant, definition, edges_of, terminators};
use crate::tag::FINALLY;

/// The blocks that a jump passes the mark's address to.
pub(crate) fn headers(func: &Function) -> EntitySet<Block> {
    let marked = terminators(func).filter_map(|branch| {
        let (header, flag) = jump_with_flag(func, branch)?;
        is_mark(func, flag).then_some(header)
    });
    let mut headers = EntitySet::new();
    headers.extend(marked);
    headers
}

/// The target of a jump, and its first argument.
pub(crate) fn jump_with_flag(func: &Function, branch: Inst) -> Option<(Block, Value)> {
    let InstructionData::Jump { destination, .. } = func.dfg.insts[branch] else {
        return None;
    };
    let pool = &func.dfg.value_lists;
    let flag = destination.args(pool).next()?.as_value()?;
    Some((destination.block(pool), flag))
}

pub(crate) fn is_mark(func: &Function, value: Value) -> bool {
    let slot = definition(func, value).and_then(|data| data.stack_slot());
    slot.is_some_and(|slot| FINALLY.is_mark(&func.sized_stack_slots[slot]))
}

/// The branches on flags. The then edge of each is taken only if an exception has come in.
#[derive(Default)]
pub(super) struct FlagTests {
    pub(super) branches: EntitySet<Inst>,
    /// For each header, where those edges lead.
    targets: FxHashMap<Block, Vec<Block>>,
}

impl FlagTests {
    pub(super) fn of(func: &Function) -> Self {
        let (mut headers, mut tests, pool) =
            (headers(func), Self::default(), &func.dfg.value_lists);
        if headers.is_empty() {
            return tests;
        }
        // A pass of the front end's may have changed what the others pass.
        for branch in terminators(func) {
            for edge in edges_of(func, branch) {
                let flag = edge.args(pool).next().and_then(|arg| arg.as_value());
                let is_jump = jump_with_flag(func, branch).is_some();
                if headers.contains(edge.block(pool))
                    && !flag.is_some_and(|it| {
                        constant(func, it) == Some(0) || (is_jump && is_mark(func, it))
                    })
                {
                    headers.remove(edge.block(pool));
                }
            }
        }
        for branch in terminators(func) {
            if let InstructionData::Brif { arg, blocks, .. } = func.dfg.insts[branch]
                && let ValueDef::Param(header, 0) = func.dfg.value_def(arg)
                && headers.contains(header)
            {
                tests.branches.insert(branch);
                tests
                    .targets
                    .entry(header)
                    .or_default()
                    .push(blocks[0].block(pool));
            }
        }
        tests
    }

    /// If a branch brings an exception into a `finally`, where the tests of its flag then lead.
    pub(super) fn opened_by(&self, func: &Function, branch: Inst) -> &[Block] {
        let targets = jump_with_flag(func, branch)
            .and_then(|(header, flag)| self.targets.get(&header).filter(|_| is_mark(func, flag)));
        targets.map_or(&[], Vec::as_slice)
    }
}
