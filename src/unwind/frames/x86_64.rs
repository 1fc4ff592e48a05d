//! Frames on x86-64.
//!
//! ```text
//! prologue   push rbp; mov rbp, rsp; probes; [growth]; sub rsp, size; saves
//! growth     sub rsp, n; mov rbp, rsp; the frame record is copied down, through r11
//! epilogue   reloads; [add rsp, size]; [mov rsp, rbp]; pop rbp; [shrinking]; a return or a jump
//! shrinking  mov r, [rsp]; mov [rsp + n], r; add rsp, n
//! ```
//!
//! Growth and shrinking fit the stack arguments to a tail callee's.

use gimli::X86_64;

use super::prologue::{Prologue, RECORD};
use crate::cranelift::x86_64::{MOV_RSP_RBP, POP_RBP, add_rsp};
use crate::unwind::dwarf::{Row, Rule};
use crate::unwind::unwinding::Landing;

const PUSH_RBP: u8 = 0x55;
const JUMP_LENGTH: u32 = 5;
const MOV_RBP_RSP: [u8; 3] = [0x48, 0x89, 0xe5];
const STORE_RETURN_ADDRESS: [u8; 5] = [0x4c, 0x89, 0x5c, 0x24, 0x08];

pub(super) struct Frame {
    pub(super) prologue: Prologue,
    pub(super) pushed: u32,
    /// Where `rbp` first points to a frame record.
    pub(super) framed: u32,
    /// Where it points to the place of the copy, and how much lower that is.
    pub(super) growth: Option<(u32, i32)>,
    pub(super) exits: Vec<Exit>,
    pub(super) length: u32,
    /// From the stack pointer up to the frame pointer.
    pub(super) size: u32,
}

/// Instructions at which `rbp` is not the function's own.
pub(super) struct Exit {
    /// Where the saved registers are back, and their places are below the stack pointer.
    pub(super) freed: u32,
    pub(super) start: u32,
    pub(super) end: u32,
    pub(super) kind: ExitKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ExitKind {
    Return,
    /// `pop r11; jmp r11`.
    ReturnByJump,
    TailCall,
    /// The landing up to its jump, where the frame pointer is this far above `rcx`.
    Landing(u32),
}

impl Frame {
    /// `None` if the prologue is not the one above.
    pub(super) fn read(
        mut prologue: Prologue,
        code: &[u8],
        size: u32,
        landing: Option<Landing>,
    ) -> Option<Self> {
        let pushed = prologue.pushed?;
        let setup = code.get(..prologue.settled as usize)?;
        let growth = growth(setup);
        let moves = setup.windows(3).filter(|&bytes| bytes == MOV_RBP_RSP);
        if setup.get(..pushed as usize)? != [PUSH_RBP]
            || !setup[1..].starts_with(&MOV_RBP_RSP)
            || moves.count() != 1 + usize::from(growth.is_some())
        {
            return None;
        }
        // Cranelift counts from the record's first place, though its CFA is above the second.
        for save in &mut prologue.saves {
            save.offset += growth.map_or(0, |(_, by)| by);
        }
        let body = prologue
            .saves
            .last()
            .map_or(prologue.settled, |save| save.at);
        let own = landing.map_or(code, |landing| &code[..landing.record as usize]);
        let mut exits = exits(own, body as usize, size);
        exits.extend(landing.map(|landing| Exit {
            freed: landing.entry(),
            start: landing.entry(),
            end: code.len() as u32 - JUMP_LENGTH,
            kind: ExitKind::Landing(landing.above),
        }));
        Some(Self {
            exits,
            prologue,
            pushed,
            framed: pushed + MOV_RBP_RSP.len() as u32,
            growth,
            length: code.len() as u32,
            size,
        })
    }

    pub(super) fn rows(mut self) -> Vec<Row> {
        // LLVM's unwinder gives up at a rule for a vector register, and libgcc's ignores it.
        (self.prologue.saves).retain(|save| save.register < X86_64::XMM0);
        let prologue = &self.prologue;
        let mut rows = vec![
            (self.pushed, Rule::CfaOffset(RECORD)),
            (self.pushed, Rule::Saved(X86_64::RBP, -RECORD)),
            (self.framed, Rule::CfaRegister(X86_64::RBP)),
        ];
        if let Some((at, by)) = self.growth {
            rows.push((at, Rule::CfaOffset(RECORD + by)));
            rows.push((prologue.settled, Rule::CfaOffset(RECORD)));
        }
        rows.extend(prologue.saving());
        let frameless = |freed, at| {
            let rules = [Rule::Cfa(X86_64::RSP, 8), Rule::Restored(X86_64::RBP)];
            (prologue.restored(freed)).chain(rules.map(|rule| (at, rule)))
        };
        for &Exit {
            freed,
            start,
            end,
            kind,
        } in &self.exits
        {
            rows.push((freed, Rule::Remember));
            match kind {
                ExitKind::Landing(above) => {
                    rows.push((start, Rule::Cfa(X86_64::RCX, above as i32 + RECORD)))
                }
                _ => rows.extend(frameless(freed, start)),
            }
            if kind == ExitKind::ReturnByJump {
                rows.push((start + 2, Rule::CfaOffset(0)));
                rows.push((start + 2, Rule::Moved(X86_64::RA, X86_64::R11)));
            }
            rows.push((end, Rule::Recall));
        }
        rows.extend(frameless(self.length, self.length));
        rows
    }
}

fn growth(prologue: &[u8]) -> Option<(u32, i32)> {
    let copying = prologue.strip_suffix(&STORE_RETURN_ADDRESS)?;
    let at = (copying.windows(3)).rposition(|bytes| bytes == MOV_RBP_RSP)?;
    let by = match copying[..at] {
        [.., 0x48, 0x81, 0xec, a, b, c, d] => i32::from_le_bytes([a, b, c, d]),
        [.., 0x48, 0x83, 0xec, by] => by.into(),
        _ => return None,
    };
    Some(((at + MOV_RBP_RSP.len()) as u32, by))
}

/// No pattern is shorter than five bytes, so a constant is unlikely to match.
fn exits(code: &[u8], mut body: usize, frame_size: u32) -> Vec<Exit> {
    let add = add_rsp(frame_size);
    let (mut exits, mut at) = (Vec::new(), body);
    while let Some([byte, after @ ..]) = code.get(at..) {
        let before = &code[body..at];
        let popping = |freed| leaving(after).map(|(length, kind)| (freed, at + 1, length, kind));
        let found = match *byte {
            POP_RBP if before.ends_with(&MOV_RSP_RBP) => popping(at - MOV_RSP_RBP.len()),
            POP_RBP if before.ends_with(&add) => popping(at),
            _ => None,
        };
        at += 1;
        if let Some((freed, start, length, kind)) = found {
            body = start + length;
            at = body;
            let [freed, start, end] = [freed, start, at].map(|offset| offset as u32);
            exits.push(Exit {
                freed,
                start,
                end,
                kind,
            });
        }
    }
    exits
}

/// The length and kind of what follows `pop rbp`.
fn leaving(code: &[u8]) -> Option<(usize, ExitKind)> {
    let shrinking = match *code {
        [0xc3, ..] => return Some((1, ExitKind::Return)),
        [0xc2, _, _, ..] => return Some((3, ExitKind::Return)),
        [0x41, 0x5b, 0x41, 0xff, 0xe3, ..] => return Some((5, ExitKind::ReturnByJump)),
        [0x48 | 0x4c, 0x8b, _, 0x24, _, 0x89, 0x44..=0x7c, 0x24, ..] => 4 + 5 + 4,
        [0x48 | 0x4c, 0x8b, _, 0x24, _, 0x89, 0x84..=0xbc, 0x24, ..] => 4 + 8 + 7,
        _ => 0,
    };
    let jump = match *code.get(shrinking..)? {
        [0xe9, _, _, _, _, ..] => 5,
        [0xff, 0xe0..=0xe7, ..] => 2,
        [0x40..=0x4f, 0xff, 0xe0..=0xe7, ..] => 3,
        _ => return None,
    };
    Some((shrinking + jump, ExitKind::TailCall))
}
