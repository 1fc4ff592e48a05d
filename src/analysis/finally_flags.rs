//! The *flag* by which the code of a builder's `finally` knows that an exception waits.
//!
//! It is the first parameter of the *header*, the block where that code begins. An exception passes the address of
//! the function's mark for it, and every other way in passes 0. A shared ladder of cleanups has such a flag too, which its
//! blocks pass down as a later parameter.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Value};
use cranelift_codegen::{FxHashMap, FxHashSet};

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
    /// For each flag that is tested, where those edges lead.
    targets: FxHashMap<Value, Vec<Block>>,
    /// The jumps that pass the mark, each with the tested flag that it reaches.
    setters: FxHashMap<Inst, Value>,
}

/// What each branch passes to a block parameter. `None` is a result of the branch's own.
type Sources = FxHashMap<Value, Vec<(Inst, Option<Value>)>>;

impl FlagTests {
    pub(super) fn of(func: &Function) -> Self {
        let (dfg, mut tests) = (&func.dfg, Self::default());
        let edges = || {
            terminators(func).flat_map(|branch| {
                edges_of(func, branch)
                    .iter()
                    .map(move |edge| (branch, edge))
            })
        };
        let mut args = edges().flat_map(|(_, edge)| edge.args(&dfg.value_lists));
        if !args.any(|arg| arg.as_value().is_some_and(|it| is_mark(func, it))) {
            return tests;
        }
        let mut sources = Sources::default();
        for (branch, edge) in edges() {
            let params = dfg.block_params(edge.block(&dfg.value_lists));
            for (&param, arg) in params.iter().zip(edge.args(&dfg.value_lists)) {
                let arg = arg.as_value().map(|it| dfg.resolve_aliases(it));
                sources.entry(param).or_default().push((branch, arg));
            }
        }
        for branch in terminators(func) {
            if let InstructionData::Brif { arg, blocks, .. } = dfg.insts[branch]
                && let flag = dfg.resolve_aliases(arg)
                && (tests.targets.contains_key(&flag) || tests.trace(func, flag, &mut sources))
            {
                tests.branches.insert(branch);
                let targets = tests.targets.entry(flag).or_default();
                targets.push(blocks[0].block(&dfg.value_lists));
            }
        }
        tests
    }

    /// Whether `flag` is only ever 0 or the mark. A pass of the front end's may have changed what is passed.
    /// Each parameter is taken out of `sources`, and so is looked at once.
    fn trace(&mut self, func: &Function, flag: Value, sources: &mut Sources) -> bool {
        let (mut params, mut setters) = (vec![flag], Vec::new());
        let mut seen = FxHashSet::default();
        while let Some(param) = params.pop() {
            let Some(passed) = sources.remove(&param) else {
                return false;
            };
            for (branch, arg) in passed {
                match arg {
                    Some(arg) if constant(func, arg) == Some(0) => {}
                    Some(arg) if is_mark(func, arg) => setters.push(branch),
                    Some(arg) => params.extend(seen.insert(arg).then_some(arg)),
                    None => return false,
                }
            }
        }
        if setters.is_empty() || setters.iter().any(|it| self.setters.contains_key(it)) {
            return false;
        }
        (self.setters).extend(setters.into_iter().map(|setter| (setter, flag)));
        true
    }

    /// If a branch brings an exception in, where the tests of its flag then lead.
    pub(super) fn opened_by(&self, branch: Inst) -> &[Block] {
        (self.setters.get(&branch)).map_or(&[], |flag| &self.targets[flag])
    }
}
