//! Frames on RISC-V.
//!
//! ```text
//! prologue    addi sp, -16; sd ra; sd s0; mv s0, sp; probes; [growth]; addi sp, -size; saves
//! growth      addi sp, -n; sd ra; ld s0, n(sp); sd s0; mv s0, sp
//! return      reloads; addi sp, size; ld ra; ld s0, 0(sp); addi sp, 16; [addi sp, n]; ret
//! tail call   reloads; ld ra; ld s0, size(sp); addi sp, size + 16 + n; a jump
//! ```
//!
//! Nothing else loads `s0`. Only a function in the `tail` convention has an `n`. Its caller is generated
//! code, which finds its frame through `s0`, so the CFA may move there.

use gimli::RiscV;

use super::prologue::{Prologue, RECORD, record_is_loaded, record_is_stored};
use crate::unwind::dwarf::{FrameRegisters, Row, Rule};

const RA: u32 = 1;
const SP: u32 = 2;
const FP: u32 = 8;

/// The most instructions from `ld s0` to the end: two additions with their constants, and a far jump.
const LONGEST_EXIT: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Load {
        register: u32,
        is_from_top: bool,
    },
    AddToStackPointer,
    /// Through a register, without a link.
    Jump,
    Other,
}

#[derive(Clone, Copy)]
struct Instruction {
    start: u32,
    end: u32,
    kind: Kind,
}

/// `None` if the prologue is not the one above.
pub(super) fn rows(prologue: &Prologue, code: &[u8], frame_size: u32) -> Option<Vec<Row>> {
    let (frame, instructions) = (FrameRegisters::RISCV64, decode(code));
    let (Some(pushed), Some(first)) = (prologue.pushed, instructions.first()) else {
        return Some(Vec::new());
    };
    let [_, _, stores_record, framing] = instructions.first_chunk()?;
    if first.kind != Kind::AddToStackPointer || stores_record.end != pushed {
        return None;
    }
    let stored = |at| record_is_stored(frame).map(|rule| (at, rule));
    let mut rows = vec![(first.end, Rule::CfaOffset(RECORD))];
    rows.extend(stored(pushed));
    rows.push((framing.end, Rule::CfaRegister(RiscV::S0)));
    let mut saving = Some(prologue.saving());

    for (index, load) in instructions.iter().enumerate() {
        let Kind::Load {
            register: FP,
            is_from_top,
        } = load.kind
        else {
            continue;
        };
        if load.end < prologue.settled {
            rows.extend(record_is_loaded(frame, RECORD).map(|rule| (load.end, rule)));
            rows.push((prologue.settled, Rule::CfaRegister(RiscV::S0)));
            rows.extend(stored(prologue.settled));
            continue;
        }
        rows.extend(saving.take().into_iter().flatten());
        let find =
            |kind| (instructions[index..].iter().take(LONGEST_EXIT)).find(|next| next.kind == kind);
        let (Some(add), Some(jump)) = (find(Kind::AddToStackPointer), find(Kind::Jump)) else {
            continue;
        };
        let before = instructions[index - 1];
        let start = match before.kind {
            Kind::Load { register: RA, .. } => before.start,
            _ => load.start,
        };
        if add.end > jump.end || rows.last().is_some_and(|&(last, _)| last > start) {
            continue;
        }
        let above = RECORD + if is_from_top { 0 } else { frame_size as i32 };
        rows.push((start, Rule::Remember));
        rows.extend(prologue.restored(start));
        rows.extend(record_is_loaded(frame, above).map(|rule| (load.end, rule)));
        rows.push((add.end, Rule::CfaOffset(0)));
        rows.push((jump.end, Rule::Recall));
    }
    rows.extend(saving.into_iter().flatten());
    Some(rows)
}

/// Constants among the code can put this out of step, but only for an instruction or two.
fn decode(code: &[u8]) -> Vec<Instruction> {
    let mut instructions = Vec::new();
    let mut start = 0;
    loop {
        let (length, kind) = match code[start as usize..] {
            [low, high, ..] if low & 3 != 3 => (2, compressed(u16::from_le_bytes([low, high]))),
            [a, b, c, d, ..] => (4, full(u32::from_le_bytes([a, b, c, d]))),
            _ => return instructions,
        };
        let end = start + length;
        instructions.push(Instruction { start, end, kind });
        start = end;
    }
}

fn full(word: u32) -> Kind {
    let (register, base) = (word >> 7 & 31, word >> 15 & 31);
    match (word & 0x707f, register, base) {
        (0x3003, ..) => Kind::Load {
            register,
            is_from_top: base == SP && word >> 20 == 0,
        },
        (0x0013 | 0x0033, SP, SP) => Kind::AddToStackPointer,
        (0x0067, 0, _) => Kind::Jump,
        _ => Kind::Other,
    }
}

fn compressed(half: u16) -> Kind {
    let register = u32::from(half >> 7 & 31);
    match (half & 0xe003, register) {
        // c.ldsp
        (0x6002, _) => Kind::Load {
            register,
            is_from_top: half & 0x107c == 0,
        },
        // c.addi and c.addi16sp; c.add; c.jr
        (0x0001 | 0x6001, SP) => Kind::AddToStackPointer,
        (0x8002, SP) if half & 0x1000 != 0 => Kind::AddToStackPointer,
        (0x8002, 1..) if half & 0x107c == 0 => Kind::Jump,
        _ => Kind::Other,
    }
}
