//! An x86-64 frame, as Windows wants it described.
//!
//! Cranelift's own codes serve a walk, but put the saved registers in the wrong places, so an unwind
//! that goes by them corrupts its catcher. Windows recognises `pop rbp; ret` by itself. Any other exit
//! is cut out of the function.

use gimli::{Register, X86_64};

use super::guard::Placed;
use super::prologue::RECORD;
use super::x86_64::{ExitKind, Frame};
use crate::target::{Code, Codes};
use crate::unwinding::Windows;

const RBP: u8 = 5;
/// How far below the frame pointer the base can be.
const REACH: i32 = 240;

pub(super) fn tables(frame: &Frame, mut guard: Option<Placed>) -> Windows {
    let mut tables = Windows::default();
    let mut framing = [
        (frame.framed as u8, Code::Base),
        (frame.pushed as u8, Code::Pop(RBP)),
    ];
    // The codes cannot say that a frame record moves, so the function proper starts after that.
    let mut first = 0;
    if let Some((at, by)) = frame.growth {
        let (base, steps) = ((RBP, 0), framing.into());
        tables.add([0, at], &Codes { base, steps }, None);
        first = frame.prologue.settled;
        let moving = Codes::throughout(RBP, [Code::Base, Code::Free(by as u32), Code::Pop(RBP)]);
        tables.add([at, first], &moving, None);
        framing = framing.map(|(_, step)| (0, step));
    }

    // Each place is counted from the frame pointer here.
    let saves = frame.prologue.saves.iter().filter_map(|save| {
        let load = kept_by_callees(save.register)?;
        Some((save.at - first, load, save.offset + RECORD))
    });
    let (saves, left_out): (Vec<_>, Vec<_>) =
        saves.partition(|&(at, _, place)| at <= u8::MAX.into() && place >= -REACH);
    if let (Some(guard), false) = (&mut guard, left_out.is_empty()) {
        guard.calls = Some(Vec::new());
    }
    let lowest = saves.iter().map(|&(.., place)| place.unsigned_abs()).max();
    let below = lowest.unwrap_or(0).next_multiple_of(16);

    let mut steps = Vec::from_iter(saves.iter().rev().map(|&(at, (load, register), place)| {
        (at as u8, load(register, below.wrapping_add_signed(place)))
    }));
    let [find_base @ (framed, _), pop] = framing;
    steps.push(find_base);
    steps.extend((below > 0).then_some((framed, Code::Free(below))));
    steps.push(pop);
    let base = (RBP, below as u8);
    let guard = guard.map(|guard| guard.words(below as i32));

    let (codes, primary, mut start) = (Codes { base, steps }, tables.pieces.len(), first);
    let body = |tables: &mut Windows, start, end| {
        if start == first {
            tables.add([start, end], &codes, guard.as_deref());
        } else if start < end {
            tables.add_continuation([start, end], primary, base);
        }
    };
    for exit in (frame.exits.iter()).filter(|exit| exit.kind != ExitKind::Return) {
        body(&mut tables, start, exit.start);
        if exit.kind == ExitKind::Throw {
            tables.add([exit.start, exit.end], &Codes::of_jump(), None);
        }
        start = exit.end;
    }
    body(&mut tables, start, frame.length);
    tables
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
