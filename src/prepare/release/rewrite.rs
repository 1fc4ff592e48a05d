//! The code that hands an exception's words to the runtime.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{
    Block, BlockArg, ExceptionTableData, ExceptionTableItem, FuncRef, Function, Inst, InstBuilder,
    InstructionData, Opcode, Value, ValueDef, types,
};
use cranelift_codegen::{FxHashMap, FxHashSet};
use cranelift_sjlj_runtime::abi::symbol;
use smallvec::SmallVec;

use super::words::{Edge, Pairs, Words, real_edges};
use crate::analysis::{callee_of, finally_flags::headers};
use crate::error::Fault;
use crate::facts::{Callee, Intrinsic};
use crate::inspect::{closure, edges_of, terminators};
use crate::ir::{Editor, clause_edges, edges, make_cold_since, make_try_call, split_before};
use crate::plan::Environment;
use crate::prepare::payload::{
    Pair, THROWN, discard_if_marked, is_call_of, stop_if_unwind, thrown_by,
};
use crate::prepare::unwinds::Unwinds;
use crate::report::Report;
use crate::tag::FINALLY;

/// An exception that ends.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Ending {
    /// The one that takes an edge.
    Thrown,
    /// The same, if it is a foreign unwind. Any other is the function's.
    ThrownUnwind,
    /// One that was held before a branch.
    Abandoned(Pair),
    /// One that was held before a call that has thrown another.
    Displaced(Pair),
}

/// The blocks that end one exception each, by the block that they go on to. Ways that end the same outer
/// exceptions so share that code, and it grows with their number, not with its square.
#[derive(Default)]
struct Endings(FxHashMap<(Block, Ending), Block>);

impl Endings {
    fn before(
        &mut self,
        editor: &mut Editor<'_>,
        target: Block,
        endings: impl IntoIterator<Item = Ending>,
    ) -> Block {
        endings.into_iter().fold(target, |next, ending| {
            *(self.0.entry((next, ending))).or_insert_with(|| write_ending(editor, next, ending))
        })
    }
}

/// Returns whether it has changed the function, which has no aliases. No plain call of a `harmless` callee throws.
pub(in crate::prepare) fn run(
    editor: &mut Editor<'_>,
    harmless: &EntitySet<FuncRef>,
    unwinds: &mut Unwinds,
    report: &mut Report<'_>,
) -> Result<bool, Fault> {
    if only_cleans_up(editor.pos.func, editor.env) {
        return Ok(false);
    }
    let (func, env) = (&*editor.pos.func, editor.env);
    let Some(words) = Words::of(func, env, unwinds)? else {
        return Ok(false);
    };
    let finally_headers = if words.held.is_empty() {
        EntitySet::new()
    } else {
        headers(func)
    };
    let (mut branches, mut calls, mut suspensions) = (Vec::new(), Vec::new(), Vec::new());
    for branch in terminators(func) {
        let block = func.layout.inst_block(branch).expect("it is in the layout");
        let held = words.held.get(&block).cloned().unwrap_or_default();
        if !held.is_empty() {
            // Backwards, so that splitting a block moves each instruction once.
            let throwing =
                func.layout
                    .block_insts(block)
                    .rev()
                    .filter(|&it| match func.dfg.insts[it] {
                        InstructionData::Call { func_ref, .. } if harmless.contains(func_ref) => {
                            false
                        }
                        _ => lets_one_out(func, it, env),
                    });
            calls.extend(throwing.map(|call| (call, without_thrown(func, call, &held, env))));
            let unwinding =
                (held.iter().map(|pair| pair[1])).filter(|&it| unwinds.may_be_marked(it));
            let suspending = (func.layout.block_insts(block).rev())
                .filter(|&it| is_call_of(func, it, env, Intrinsic::Suspend));
            suspensions
                .extend(suspending.flat_map(|call| unwinding.clone().map(move |it| (call, it))));
        }
        let held = without_thrown(func, branch, &held, env);
        let with_endings = |edge: Edge| {
            let mut endings =
                endings_on(func, (branch, edge), &held, (&words, &finally_headers), env);
            if endings.last() != Some(&Ending::Thrown)
                && unwinds.must_see_rethrow(branch, edge.index)
                && words.is_never_rethrown(func, edge.call)
            {
                endings.push(Ending::ThrownUnwind);
            }
            (!endings.is_empty()).then_some((edge.index, endings))
        };
        let endings = Vec::from_iter(real_edges(func, branch, env).filter_map(with_endings));
        branches.extend((!endings.is_empty()).then_some((branch, endings)));
    }
    calls.retain(|(_, held)| !held.is_empty());

    let has_changed = !(branches.is_empty() && calls.is_empty() && suspensions.is_empty());
    let mut made = Endings::default();
    for (branch, endings) in branches {
        report.note("prepare", || {
            format!("{branch} may end an exception whose payload is not used, and releases it")
        });
        editor.pos.use_srcloc(branch);
        edges::make_private(editor.pos.func, branch);
        for (index, endings) in endings {
            let has_thrown = matches!(endings.last(), Some(Ending::Thrown | Ending::ThrownUnwind));
            let func = &*editor.pos.func;
            let target = edges_of(func, branch)[index].block(&func.dfg.value_lists);
            let block = made.before(editor, target, endings);
            let dfg = &mut editor.pos.func.stencil.dfg;
            let edge = &mut dfg.insts[branch]
                .branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables)[index];
            edge.set_block(block, &mut dfg.value_lists);
            edge.extend(
                THROWN.into_iter().filter(|_| has_thrown),
                &mut dfg.value_lists,
            );
        }
    }
    let mut cleanup = None;
    for (call, held) in calls {
        report.note("prepare", || {
            format!(
                "{} gets a cleanup: it may displace an exception",
                editor.quote(call)
            )
        });
        editor.pos.use_srcloc(call);
        let (pass_on, is_cleanup) = *cleanup
            .get_or_insert_with(|| (write_pass_on(editor, unwinds), mark_for_cleanups(editor)));
        let handler = made.before(editor, pass_on, held.into_iter().map(Ending::Displaced));
        add_handler(editor.pos.func, call, handler, is_cleanup);
        unwinds.add_last_handler(editor.pos.func, call);
    }
    // An unwind cannot wait for the generator to be resumed.
    for (call, second) in suspensions {
        stop_if_unwind(editor, call, second);
    }
    Ok(has_changed)
}

/// Whether every handler is a cleanup of the builder's that can end only in its own rethrow, so that no exception
/// ends here. Without this test, the suite's functions that own values take 5% more instructions to compile.
fn only_cleans_up(func: &Function, env: Environment<'_>) -> bool {
    let tables = terminators(func).filter_map(|call| func.dfg.insts[call].exception_table());
    let mut handlers = Vec::new();
    for item in tables.flat_map(|table| func.dfg.exception_tables[table].items()) {
        match item {
            ExceptionTableItem::Tag(tag, edge) if env.has_finally && tag == FINALLY.tag() => {
                handlers.push(edge.block(&func.dfg.value_lists));
            }
            _ => return false,
        }
    }
    let handling = closure(handlers, |block| func.block_successors(block));
    let is_caught = |word| matches!(func.dfg.value_def(word), ValueDef::Param(block, _) if handling.contains(block));
    let passes = |inst| match (func.dfg.insts[inst].opcode(), thrown_by(func, inst, env)) {
        (Opcode::Call, Some(words)) => {
            callee_of(func, inst, env) == Some(Callee::Intrinsic(Intrinsic::Rethrow))
                && words.into_iter().all(is_caught)
        }
        (Opcode::Call, None) => callee_of(func, inst, env).is_some_and(|callee| {
            !callee.may_throw() && callee != Callee::Intrinsic(Intrinsic::Suspend)
        }),
        (other, _) => !other.is_call() && !other.is_return(),
    };
    (handling.iter()).all(|block| func.layout.block_insts(block).all(passes))
}

/// Whether it is a call from which an exception can leave the function.
fn lets_one_out(func: &Function, inst: Inst, env: Environment<'_>) -> bool {
    let data = func.dfg.insts[inst];
    data.opcode().is_call()
        && !data.opcode().is_return()
        && callee_of(func, inst, env).is_none_or(|callee| callee.may_throw())
        && !clause_edges(func, inst, env).any(|(kind, _)| kind.takes_all())
}

fn without_thrown(func: &Function, inst: Inst, held: &Pairs, env: Environment<'_>) -> Pairs {
    let thrown = thrown_by(func, inst, env);
    held.iter()
        .copied()
        .filter(|pair| thrown.is_none_or(|thrown| thrown[1] != pair[1]))
        .collect()
}

fn endings_on(
    func: &Function,
    (branch, edge): (Inst, Edge),
    held: &Pairs,
    (words, finally_headers): (&Words, &EntitySet<Block>),
    env: Environment<'_>,
) -> SmallVec<[Ending; 1]> {
    let target = edge.call.block(&func.dfg.value_lists);
    let is_trap = |inst| func.dfg.insts[inst].opcode() == Opcode::Trap;
    if func.layout.first_inst(target).is_none_or(is_trap) {
        return SmallVec::new();
    }
    // A `finally` that was too large to copy holds nothing where its flag is clear.
    let header = match func.dfg.insts[branch] {
        InstructionData::Brif { arg, .. } if edge.index == 1 => match func.dfg.value_def(arg) {
            ValueDef::Param(block, 0) if finally_headers.contains(block) => Some(block),
            _ => None,
        },
        _ => None,
    };
    let carried = match held.is_empty() {
        true => FxHashSet::default(),
        false => words.carried(func, edge.call).collect(),
    };
    let is_lost = |pair: &&Pair| {
        !matches!(func.dfg.value_def(pair[0]), ValueDef::Param(block, _) if Some(block) == header)
            && !carried.contains(&pair.map(BlockArg::Value))
    };
    let lost = held.iter().filter(is_lost).copied();
    if !edge.is_exceptional {
        return lost.map(Ending::Abandoned).collect();
    }
    let thrown = (words.is_dropped(func, branch, edge.call, env)).then_some(Ending::Thrown);
    lost.map(Ending::Displaced).chain(thrown).collect()
}

/// A block that takes the arguments of `next`, and then the thrown words if those end.
fn write_ending(editor: &mut Editor<'_>, next: Block, ending: Ending) -> Block {
    let first_new = editor.pos.func.dfg.num_blocks();
    let block = editor.write_block(|editor| {
        let dfg = &editor.pos.func.dfg;
        let types = Vec::from_iter(dfg.block_params(next).iter().map(|&it| dfg.value_type(it)));
        let args = Vec::from_iter(types.into_iter().map(|ty| add_param(editor, ty).into()));
        match ending {
            Ending::Thrown | Ending::ThrownUnwind => {
                let [first, second] = [(); 2].map(|()| add_param(editor, editor.pointer));
                let first = if ending == Ending::Thrown {
                    first
                } else {
                    second
                };
                discard_if_marked(editor, [first, second]);
            }
            Ending::Abandoned(pair) => discard_if_marked(editor, pair),
            // That is too rare to be worth a test.
            Ending::Displaced(pair) => _ = editor.call_nothrow(symbol::DISCARD, &pair, &[]),
        }
        editor.ins().jump(next, &args);
    });
    if editor.pos.func.layout.is_cold(next) {
        make_cold_since(editor.pos.func, first_new);
    }
    block
}

/// A handler that passes its exception on, unseen by the throw hook.
fn write_pass_on(editor: &mut Editor<'_>, unwinds: &mut Unwinds) -> Block {
    let block = editor.write_block(|editor| {
        let [first, second] = [(); 2].map(|()| add_param(editor, editor.pointer));
        let tag = editor.ask(Intrinsic::CaughtTag.name(), &[], types::I32);
        unwinds.add_rethrow(editor.pass_on([tag, first, second], Editor::chain));
    });
    editor.pos.func.layout.set_cold(block);
    block
}

fn add_param(editor: &mut Editor<'_>, ty: types::Type) -> Value {
    let block = editor.pos.current_block().expect("the cursor is in it");
    editor.pos.func.dfg.append_block_param(block, ty)
}

/// Gives the builder's tag its meaning, where an unwinder has to tell a cleanup from a handler. False if
/// there is none, or if the function has another use for that tag.
fn mark_for_cleanups(editor: &mut Editor<'_>) -> bool {
    let func = &mut *editor.pos.func;
    let has_tag = |table: &ExceptionTableData| {
        (table.items())
            .any(|item| matches!(item, ExceptionTableItem::Tag(tag, _) if tag == FINALLY.tag()))
    };
    if editor.plan.has_unwinder()
        && !editor.env.has_finally
        && !func.dfg.exception_tables.values().any(has_tag)
    {
        FINALLY.mark(func);
        editor.env.has_finally = true;
    }
    editor.env.has_finally
}

/// Gives a call a last clause, which takes everything.
fn add_handler(func: &mut Function, call: Inst, handler: Block, is_cleanup: bool) {
    let edge = func.dfg.block_call(handler, &THROWN);
    let item = match is_cleanup {
        true => ExceptionTableItem::Tag(FINALLY.tag(), edge),
        false => ExceptionTableItem::Default(edge),
    };
    if let Some(table) = func.dfg.insts[call].exception_table() {
        let old = &func.dfg.exception_tables[table];
        let items = old.items().chain([item]);
        func.dfg.exception_tables[table] =
            ExceptionTableData::new(old.signature(), *old.normal_return(), items);
        return;
    }

    let after = (func.layout.next_inst(call)).expect("a block ends in a terminator");
    let next = split_before(func, after);
    let dfg = &mut func.dfg;
    let results = dfg.inst_results(call).to_vec();
    dfg.clear_results(call);
    results
        .iter()
        .for_each(|&result| dfg.attach_block_param(next, result));
    let returned = Vec::from_iter((0..).take(results.len()).map(BlockArg::TryCallRet));
    let normal = dfg.block_call(next, &returned);
    make_try_call(dfg, call, normal, item);
}
