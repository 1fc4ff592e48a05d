//! Rule 3: what the runtime reads and writes between a throw and the landing.

use std::mem::offset_of;

use cranelift_codegen::ir::{Block, BlockArg};
use cranelift_sjlj_runtime::abi::{LlvmContext, PersonalityContext};

use super::clauses::Clause;
use super::decision::Decision;
use super::machine::Machine;
use super::meaning::Meaning;
use super::path::{Landed, Path};
use super::tables::{Mismatch, Tables};
use super::term::{Setjmp, Term, Terms};
use crate::error::Fault;
use crate::target::Arch;

/// An exception, as it reaches the landing.
pub(super) struct Arrival {
    pub(super) landing: Block,
    pub(super) args: Terms,
    pub(super) decision: Decision,
}

/// Throws out of the call that the path is at. `None` if the unwinder passes this frame by.
pub(super) fn throw(
    tables: Option<&Tables<'_>>,
    machine: &mut Machine<'_>,
    path: &mut Path,
    clauses: &[Clause<'_>],
) -> Result<Option<Arrival>, Fault> {
    let input = machine.input;
    machine.trace.landings.push(path.tip.at);
    path.landed = Some(Landed {
        call: path.next,
        pinned: Term::Unknown,
        is_unpacked: !input.is_two_phase() || input.personality.is_none(),
    });

    if !input.walks() {
        machine.claim_cell(path, machine.frame.previous(), Meaning::OlderLink);
    }
    let decision = if input.is_two_phase() {
        match search(tables, machine, path, clauses)? {
            Some(decision) => decision,
            None => return Ok(None),
        }
    } else {
        path.state.is_linked = false;
        match input.config.matcher {
            Some(_) => Decision::by_matcher(clauses, input.config),
            None => Decision::by_tag(clauses),
        }
    };
    let (landing, args) = jump(machine, path)?;
    Ok(Some(Arrival {
        landing,
        args,
        decision,
    }))
}

/// Does what the unwinder and the personality routine do. `None` if they pass this frame by.
fn search(
    tables: Option<&Tables<'_>>,
    machine: &mut Machine<'_>,
    path: &mut Path,
    clauses: &[Clause<'_>],
) -> Result<Option<Decision>, Fault> {
    let (input, frame, call) = (machine.input, machine.frame, path.next);
    let (Some(number), Some(tables)) = (path.state.call_site, tables) else {
        return input.fault(call, "it has no call-site number");
    };
    machine.claim_cell(path, frame.call_site(), Meaning::CallSite(number));
    let routine = frame.word(offset_of!(LlvmContext, personality));
    machine.claim_cell(path, routine, Meaning::Personality);
    let lsda = frame.word(offset_of!(LlvmContext, lsda));
    machine.claim_cell(path, lsda, Meaning::Tables);

    let wrong = |reason| {
        let number = number as i32;
        input.fault(
            call,
            format!("its call-site number is {number}, but {reason}"),
        )
    };
    let row = match usize::try_from(number as i32) {
        Err(_) if clauses.is_empty() => return Ok(None),
        Err(_) => return wrong("it has handlers"),
        Ok(number) => match tables.row(number, clauses) {
            Ok(row) => row,
            Err(Mismatch(reason)) => return wrong(reason),
        },
    };
    if row.asks_matcher {
        let matcher = frame.word(offset_of!(PersonalityContext, matcher));
        machine.claim_cell(path, matcher, Meaning::Matcher);
    }
    for (offset, meaning) in row.context_words {
        machine.claim_cell(path, frame.word(offset as usize), meaning);
    }
    machine.store(path, frame.call_site(), Term::Number(row.pad as u64))?;
    Ok(Some(Decision::by_selector(clauses, &row.selectors)))
}

/// Does what a jump does: returns the landing, and the arguments that it gets.
fn jump(machine: &mut Machine<'_>, path: &mut Path) -> Result<(Block, Terms), Fault> {
    let (input, call) = (machine.input, path.next);
    if let Some((calls, pad)) = input.protected_calls.zip(path.state.call_site) {
        machine.store(path, machine.frame.call_site(), Term::Number(pad))?;
        let layout = &input.lowered.layout;
        return match layout.inst_block(calls.entrance) {
            Some(block) if layout.first_inst(block) == Some(calls.entrance) => {
                Ok((block, Terms::new()))
            }
            _ => input.fault(call, "its landing does not go to the start of a block"),
        };
    }
    let Some(setjmp) = path.state.setjmp else {
        return input.fault(call, "the context has not been given a landing");
    };
    let resume = Meaning::Resume(setjmp);
    let has_own_landing = !input.is_two_phase()
        && matches!(
            (setjmp, input.arch),
            (Setjmp::Inline(_), Some(Arch::X86_64 | Arch::Aarch64))
        );
    if has_own_landing {
        machine.claim_cell(path, machine.frame.landing(), Meaning::OwnLanding(setjmp));
    } else {
        if !input.is_two_phase() {
            machine.claim_cell(path, machine.frame.landing(), Meaning::SharedLanding);
        }
        let contents = match setjmp {
            Setjmp::Inline(_) => [Meaning::FramePointer, resume, Meaning::StackPointer],
            Setjmp::Stub { .. } => [resume, resume, Meaning::Border(setjmp)],
        };
        for (cell, meaning) in machine.frame.jump_buffer().into_iter().zip(contents) {
            machine.claim_cell(path, cell, meaning);
        }
    }
    match setjmp {
        Setjmp::Stub { landing, area } => {
            // The stub writes there again, which ruins anything else that was kept there.
            machine.claim_cell(path, area, resume);
            machine.store(path, area, Term::Resume(setjmp))?;
            Ok((landing, Terms::new()))
        }
        Setjmp::Inline(block) => {
            let (dfg, layout) = (&input.lowered.dfg, &input.lowered.layout);
            let table = (layout.last_inst(block)).and_then(|end| dfg.insts[end].exception_table());
            let Some([handler, _]) = table.map(|table| dfg.exception_tables[table].all_branches())
            else {
                return input.fault(call, "the resume address is not that of a landing");
            };
            let term = |arg| match arg {
                BlockArg::TryCallExn(word) if !input.is_two_phase() => Term::Payload(word),
                _ => Term::Unknown,
            };
            let args = handler.args(&dfg.value_lists).map(term).collect();
            Ok((handler.block(&dfg.value_lists), args))
        }
    }
}
