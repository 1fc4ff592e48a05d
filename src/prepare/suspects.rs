//! Judging what `Scopes` has [marked](crate::facts::Suspicion), and removing the marks.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, StackSlotData};

use crate::analysis::Survey;
use crate::error::{Fault, place_of};
use crate::facts::{Callee, Doubt, Serial, Suspicion, mark_at};
use crate::inspect::{closure, insts, real_successors};
use crate::plan::Environment;

/// Returns the calls that only a module can judge. A function that is refused is left as it was.
pub(crate) fn judge_suspects(
    func: &mut Function,
    survey: &mut Survey,
    env: Environment<'_>,
) -> Result<Vec<Doubt>, Fault> {
    let has_marks = |slot: &StackSlotData| Serial::of(slot).is_some();
    if !func.sized_stack_slots.values().any(has_marks) {
        return Ok(Vec::new());
    }

    let (mut doubts, mut spent, mut reached) = (Vec::new(), Vec::new(), None);
    for mark in insts(func) {
        let Some((serial, suspicion)) = mark_at(func, mark) else {
            continue;
        };
        // `FunctionBuilder` may have put reloads in between.
        let is_suspect = |&inst: &Inst| {
            let opcode = func.dfg.insts[inst].opcode();
            opcode.is_call() || opcode.is_terminator()
        };
        let Some(inst) = following(func, mark).find(is_suspect) else {
            continue;
        };
        spent.push(mark);
        match suspicion {
            Suspicion::Call => {
                let mut callee = None;
                if let Some(next) = func.layout.next_inst(mark)
                    && let InstructionData::FuncAddr { func_ref, .. } = func.dfg.insts[next]
                {
                    spent.push(next);
                    survey.judged_callees.insert(func_ref);
                    callee = Some(env.callee(func, func_ref));
                }
                if !serial.is_vouched_for() {
                    doubts.extend(judge_call(func, inst, callee, env)?);
                }
            }
            Suspicion::Exit => {
                let reason = "it skips a `finally` or a cleanup; emit it with `Scopes::jump` or \
                              `return_`, to a label that was made before the statement began";
                return Err(Fault::at(func, inst, reason));
            }
            Suspicion::DeadEnd => {
                let reached = reached.get_or_insert_with(|| reachable(func));
                if func
                    .layout
                    .inst_block(inst)
                    .is_some_and(|it| reached.contains(it))
                {
                    let reason = "control gets here by a branch into the middle of a scope";
                    return Err(Fault::at(func, inst, reason));
                }
            }
            Suspicion::Probe => spent.extend(judge_probe(func, mark, inst)?),
        }
    }

    spent
        .into_iter()
        .for_each(|inst| func.layout.remove_inst(inst));
    // A serial differs from run to run.
    let slots = func.sized_stack_slots.values_mut();
    (slots.filter(|slot| has_marks(slot))).for_each(|slot| slot.key = None);
    (survey.sites).retain(|&(inst, _)| func.layout.inst_block(inst).is_some());
    Ok(doubts)
}

fn following(func: &Function, inst: Inst) -> impl Iterator<Item = Inst> {
    std::iter::successors(func.layout.next_inst(inst), |&it| func.layout.next_inst(it))
}

fn reachable(func: &Function) -> EntitySet<Block> {
    closure(func.layout.entry_block(), |block| {
        (func.layout.last_inst(block).into_iter()).flat_map(|last| real_successors(func, last))
    })
}

fn judge_call(
    func: &Function,
    inst: Inst,
    callee: Option<Callee>,
    env: Environment<'_>,
) -> Result<Option<Doubt>, Fault> {
    let name = match callee {
        Some(callee) if !callee.may_throw() => return Ok(None),
        Some(Callee::MayThrow(callee)) if env.plan.has_module => {
            let place = place_of(func, inst);
            return Ok(Some(Doubt {
                callee,
                inst,
                place,
            }));
        }
        Some(Callee::MayThrow(callee)) => callee.text(),
        Some(Callee::Intrinsic(intrinsic)) => intrinsic.name().into(),
        _ => "an unknown callee".into(),
    };
    Err(Fault::about(
        inst,
        Doubt::reason(&place_of(func, inst), &name),
    ))
}

/// Returns the probe's instructions.
fn judge_probe(func: &Function, mark: Inst, call: Inst) -> Result<Vec<Inst>, Fault> {
    let (mut probe, mut reloads) = (Vec::new(), Vec::new());
    // An inliner may have given the call handlers, and the rest a block of its own.
    let first = match func.dfg.insts[call].exception_table() {
        Some(table) => {
            let edge = func.dfg.exception_tables[table].normal_return();
            func.layout.first_inst(edge.block(&func.dfg.value_lists))
        }
        None => {
            probe.push(call);
            func.layout.next_inst(call)
        }
    };
    let address = func.dfg.first_result(mark);
    for inst in std::iter::successors(first, |&it| func.layout.next_inst(it)) {
        match (func.dfg.insts[inst].opcode(), func.dfg.inst_args(inst)) {
            (Opcode::Select, &[condition, value, _]) if condition == address => {
                if reloads.contains(&value) {
                    let exit = following(func, inst).last().unwrap_or(inst);
                    let reason = "it takes a value that needs a stack map through a cleanup or a \
                                  `finally`; give the value to `Scopes::argument_needs_stack_map`";
                    return Err(Fault::at(func, exit, reason));
                }
                probe.push(inst);
            }
            _ => reloads.extend(func.dfg.inst_results(inst)),
        }
    }
    Ok(probe)
}
