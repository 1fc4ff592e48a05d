//! An x86-64 frame, as Windows wants it described.
//!
//! Cranelift's own codes serve a walk, but put the saved registers in the wrong places, so an unwind
//! that goes by them corrupts its catcher. Windows recognises `add rsp; pop rbp; ret` by itself. Any
//! other exit is cut out of the function.
//!
//! The *base* is the address from which the codes count the saved registers, and the *primary* is the
//! piece that has the whole frame's codes and the handler. Later pieces are chained to it.

use gimli::{Register, X86_64};

use super::prologue::RECORD;
use super::x86_64::{Exit, ExitKind, Frame};
use crate::unwind::passage::Placed;
use crate::unwind::windows::{Code, Codes, Windows};

const RCX: u8 = 1;
const RSP: u8 = 4;
const RBP: u8 = 5;
/// The base of a function that names no frame register.
const STACK_POINTER: (u8, u8) = (0, 0);
/// How far below its register a base can be.
const REACH: u32 = 240;
/// How many bytes of a piece can be its prologue.
const LONGEST_PROLOGUE: u32 = u8::MAX as u32;

/// A save of a register that Microsoft's convention preserves.
#[derive(Clone, Copy)]
struct Kept {
    /// The offset of the next instruction.
    at: u32,
    load: Load,
    register: u8,
    /// How far below the frame pointer its place is.
    depth: u32,
}

/// `has_steady_stack` says that the stack pointer is the same wherever an unwinder meets the function's body.
pub(super) fn tables(
    frame: &Frame,
    placed: Option<Placed>,
    has_steady_stack: impl FnOnce() -> bool,
) -> Windows {
    let kept = Vec::from_iter(frame.prologue.saves.iter().filter_map(|save| {
        let (load, register) = kept_by_callees(save.register)?;
        Some(Kept {
            at: save.at,
            load,
            register,
            depth: (save.offset + RECORD).unsigned_abs(),
        })
    }));
    let saved = kept.last().map_or(0, |save| save.at);
    // Only `preserve_all` saves anything out of the frame pointer's reach.
    let depth = depth_of(&kept);
    let is_far = depth > REACH;
    let (base, below) = if is_far && has_steady_stack() {
        (STACK_POINTER, frame.size)
    } else {
        let below = depth.min(REACH);
        ((RBP, below as u8), below)
    };
    let (near, far): (Vec<Kept>, Vec<Kept>) = kept.iter().partition(|save| save.depth <= below);

    let mut tables = Windows::default();
    let first = add_pieces_before_primary(&mut tables, frame, saved, is_far);
    let from_first = |at: u32| at.saturating_sub(first) as u8;
    let mut steps = Vec::from_iter(near.iter().rev().map(|save| {
        let load = (save.load)(save.register, below - save.depth);
        (from_first(save.at), load)
    }));
    steps.extend((base != STACK_POINTER).then_some((from_first(frame.framed), Code::Base)));
    steps.extend((below > 0).then_some((from_first(frame.framed), Code::Free(below))));
    steps.push((from_first(frame.pushed), Code::Pop(RBP)));

    let mut pieces = Vec::new();
    let mut start = first;
    let mut links = vec![Codes {
        base,
        steps: Vec::new(),
    }];
    if !far.is_empty() {
        // Until the prologue is over, those registers still have the caller's values.
        pieces.push(([first, saved], None));
        start = saved;
        links = links_to_far_saves(base, &far);
    }
    for exit in &frame.exits {
        if let Some((end, own_piece)) = cut_out(exit, &kept) {
            pieces.push(([start, end], own_piece));
            start = exit.end;
        }
    }
    pieces.push(([start, frame.length], None));

    let (codes, primary) = (Codes { base, steps }, tables.pieces.len());
    let unwind_data = placed.map(|placed| placed.words(below as i32));
    for ([start, end], exit) in pieces {
        if start == first {
            tables.add([start, end], &codes, unwind_data.as_deref());
        } else if start < end {
            tables.add_continuation([start, end], &links, primary);
        }
        if let Some((exit_end, codes)) = exit {
            tables.add([end, exit_end], &codes, None);
        }
    }
    tables
}

/// Where the body must end before an exit, unless Windows can follow that by itself. Then the end and
/// the codes of the piece that starts there, if the exit needs one.
fn cut_out(exit: &Exit, kept: &[Kept]) -> Option<(u32, Option<(u32, Codes)>)> {
    // In `mov rsp, rbp; pop rbp`, the body's codes would load registers from below the stack pointer.
    let record = || Codes::throughout(RBP, [Code::Base, Code::Pop(RBP)]);
    let is_freed_early = !kept.is_empty() && exit.start - exit.freed > 1;
    Some(match (exit.kind, is_freed_early) {
        (ExitKind::Return, false) => return None,
        (ExitKind::Landing(above), _) => {
            // No code has a negative offset. A backtrace does without the registers that are below the base.
            let below = depth_of(kept)
                .saturating_sub(above)
                .next_multiple_of(16)
                .min(REACH);
            let above = above + below;
            let loads = (kept.iter()).filter_map(|save| {
                Some((save.load)(save.register, above.checked_sub(save.depth)?))
            });
            let steps = loads
                .chain([Code::Base])
                .chain((above > 0).then_some(Code::Free(above)))
                .chain([Code::Pop(RBP)]);
            let mut codes = Codes::throughout(RCX, steps);
            codes.base.1 = below as u8;
            (exit.start, Some((exit.end, codes)))
        }
        (ExitKind::Return, true) => (exit.freed, Some((exit.end, record()))),
        (_, true) => (exit.freed, Some((exit.start, record()))),
        (_, false) => (exit.start, None),
    })
}

fn depth_of(saves: &[Kept]) -> u32 {
    let lowest = saves.iter().map(|save| save.depth).max();
    lowest.unwrap_or(0).next_multiple_of(16)
}

/// Describes as much of the prologue as the primary cannot, and returns where that starts. The last
/// save that matters ends at `saved`. If any `is_far`, the primary starts once the stack pointer has settled.
fn add_pieces_before_primary(tables: &mut Windows, frame: &Frame, saved: u32, is_far: bool) -> u32 {
    let framing = |[framed, pushed]: [u32; 2]| Codes {
        base: (RBP, 0),
        steps: vec![(framed as u8, Code::Base), (pushed as u8, Code::Pop(RBP))],
    };
    let (mut first, mut record) = (0, [frame.framed, frame.pushed]);
    // The codes cannot say that a frame record moves.
    if let Some((at, by)) = frame.growth {
        tables.add([0, at], &framing(record), None);
        (first, record) = (frame.prologue.settled, [0, 0]);
        let moving = Codes::throughout(RBP, [Code::Base, Code::Free(by as u32), Code::Pop(RBP)]);
        tables.add([at, first], &moving, None);
    }
    if is_far || saved.saturating_sub(first) > LONGEST_PROLOGUE {
        // The primary keeps one save, for Windows takes a jump to its start for a tail call.
        let earlier = (frame.prologue.saves.iter()).rfind(|save| save.at < saved);
        let last = earlier.map_or(frame.prologue.settled, |save| save.at);
        tables.add([first, last], &framing(record), None);
        first = last;
    }
    first
}

/// No code has a negative offset, but each link of a chain has a base of its own. So one link sets the
/// stack pointer to the primary's base, and the next goes further down from there and pops the
/// registers. They are integers, since Cranelift puts the vectors on top.
///
/// Microsoft's rules allow neither in a chained entry, so this is only for frames that have no other description.
fn links_to_far_saves(base: (u8, u8), far: &[Kept]) -> Vec<Codes> {
    let mut depth = depth_of(far);
    let further = u8::try_from(depth - REACH).expect("all registers fit in twice the reach");
    let mut pops = vec![(0, Code::Base)];
    for save in far {
        pops.extend((depth > save.depth).then(|| (0, Code::Free(depth - save.depth))));
        pops.push((0, Code::Pop(save.register)));
        depth = save.depth - 8;
    }
    let links = [(base, vec![(0, Code::Base)]), ((RSP, further), pops)];
    links.map(|(base, steps)| Codes { base, steps }).into()
}

type Load = fn(u8, u32) -> Code;

/// How to reload a register that Microsoft's convention preserves, and its number in machine code.
fn kept_by_callees(register: Register) -> Option<(Load, u8)> {
    let vectors = X86_64::XMM6.0..=X86_64::XMM15.0;
    match register {
        X86_64::RSI => Some((Code::Load, 6)),
        X86_64::RDI => Some((Code::Load, 7)),
        Register(number @ (3 | 12..=15)) => Some((Code::Load, number as u8)),
        Register(number) if vectors.contains(&number) => {
            Some((Code::LoadVector, (number - X86_64::XMM0.0) as u8))
        }
        _ => None,
    }
}
