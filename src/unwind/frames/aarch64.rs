//! Frames on AArch64.
//!
//! ```text
//! prologue   [bti c]; [sign]; stp fp, lr, [sp, -16]!; mov fp, sp; probes; [growth]; saves
//! growth     sub sp, n; ldr fp, [sp, n]; stp fp, lr, [sp]; mov fp, sp
//! epilogue   pops; ldp fp, lr, [sp], 16; [add sp, n]; [authenticate]; a return or a jump
//! ```
//!
//! Only a function in the `tail` convention grows or adds. Its caller is generated code, which finds its
//! frame through `fp`, so the CFA may move there.

use gimli::{AArch64, Register};

use super::prologue::{Prologue, RECORD, record_is_loaded, record_is_stored};
use crate::unwind::dwarf::{FrameRegisters, Row, Rule};
use crate::unwind::unwinding::Landing;

const BTI_C: u32 = 0xd503_245f;
const PUSH_RECORD: u32 = 0xa9bf_7bfd;
const MOV_FP_SP: u32 = 0x9100_03fd;
const STORE_RECORD_AGAIN: u32 = 0xa900_7bfd;
const POP_RECORD: u32 = 0xa8c1_7bfd;
const PACIASP: u32 = 0xd503_233f;

/// The most instructions from the `ldp` to the end: a constant, its `add`, `aut` and `ret`.
const LONGEST_EXIT: usize = 6;

/// How an unwinder gets a plain return address.
#[derive(Clone, Copy)]
enum Signing {
    None,
    /// It authenticates the address, for which it takes the A key and the CFA for granted.
    Authenticated,
    /// It clears the signature, which suits any key, but takes knowing the size of an address.
    Stripped,
}

impl Signing {
    fn of(first: Option<u32>, is_apple: bool) -> Self {
        match first.filter(|first| first & !0x60 == PACIASP & !0x60) {
            None => Self::None,
            Some(PACIASP) if !is_apple => Self::Authenticated,
            Some(_) => Self::Stripped,
        }
    }

    /// The rules from the instruction that signs, and from one that authenticates.
    fn rules(self) -> Option<(Rule, Rule)> {
        match self {
            Self::None => None,
            Self::Authenticated => Some((Rule::ToggleSigning, Rule::ToggleSigning)),
            Self::Stripped => Some((Rule::SignedInPlace, Rule::Restored(AArch64::X30))),
        }
    }

    /// What becomes of `rule` between the two.
    fn while_signed(self, rule: Rule) -> Rule {
        match (self, rule) {
            (Self::Stripped, Rule::Saved(AArch64::X30, offset)) => Rule::SignedAt(offset),
            (Self::Stripped, Rule::Restored(AArch64::X30)) => Rule::SignedInPlace,
            _ => rule,
        }
    }
}

/// `None` if the prologue is not the one above.
pub(super) fn rows(
    prologue: &Prologue,
    code: &[u8],
    landing: Option<Landing>,
    is_apple: bool,
) -> Option<Vec<Row>> {
    let words = Vec::from_iter((code.as_chunks().0.iter()).map(|&word| u32::from_le_bytes(word)));
    let after = |index: usize| 4 * (index as u32 + 1);
    let frame = FrameRegisters::AARCH64;

    let signs_at = usize::from(words.first() == Some(&BTI_C));
    let signing = Signing::of(words.get(signs_at).copied(), is_apple);
    let (sign, authenticate) = signing.rules().unzip();
    let stored = record_is_stored(frame).map(|rule| signing.while_signed(rule));
    let loaded = |above| record_is_loaded(frame, above).map(|rule| signing.while_signed(rule));
    let mut rows = Vec::from_iter(sign.map(|rule| (after(signs_at), rule)));

    if let Some(pushed) = prologue.pushed {
        let (settled, pushes_at) = (prologue.settled, signs_at + usize::from(sign.is_some()));
        let setup = words.get(pushes_at..settled as usize / 4)?;
        let rest = setup.strip_prefix(&[PUSH_RECORD, MOV_FP_SP])?;
        let before_growth = rest.strip_suffix(&[STORE_RECORD_AGAIN, MOV_FP_SP]);
        if pushed != after(pushes_at) || before_growth.unwrap_or(rest).contains(&MOV_FP_SP) {
            return None;
        }
        let stored = |at| stored.map(|rule| (at, rule));
        rows.push((pushed, Rule::CfaOffset(RECORD)));
        rows.extend(stored(pushed));
        rows.push((pushed + 4, Rule::CfaRegister(AArch64::X29)));
        if before_growth.is_some() {
            rows.extend(loaded(RECORD).map(|rule| (settled - 8, rule)));
            rows.push((settled, Rule::CfaRegister(AArch64::X29)));
            rows.extend(stored(settled));
        }
        rows.extend(prologue.saving());
    }

    let mut index = 0;
    while let Some(&word) = words.get(index) {
        let mut exit = words[index..].iter().take(LONGEST_EXIT);
        let is_start = word == POP_RECORD || authenticates(word);
        let Some(length) = is_start
            .then(|| exit.position(|&word| leaves(word)))
            .flatten()
        else {
            index += 1;
            continue;
        };
        let pops = (words[..index].iter().rev()).take_while(|&&word| popped(word).next().is_some());
        let first = index - pops.count();
        rows.push((after(first), Rule::Remember));
        for (at, &word) in (first..).zip(&words[first..index + length]) {
            let rules = match word {
                POP_RECORD => loaded(0).into(),
                _ if authenticates(word) => Vec::from_iter(authenticate),
                _ => popped(word).map(Rule::Restored).collect(),
            };
            rows.extend(rules.into_iter().map(|rule| (after(at), rule)));
        }
        rows.push((after(index + length), Rule::Recall));
        index += length + 1;
    }
    if let Some(landing) = landing {
        let from_context = Rule::Cfa(AArch64::X3, landing.above as i32 + RECORD);
        rows.push((landing.entry(), from_context));
        rows.push((code.len() as u32, Rule::Cfa(AArch64::X29, RECORD)));
    }
    Some(rows)
}

/// `autiaz`, `autiasp`, `autibz` or `autibsp`.
fn authenticates(word: u32) -> bool {
    word & !0x60 == 0xd503_239f
}

/// `b`, `br`, or `ret` with or without authentication.
fn leaves(word: u32) -> bool {
    word >> 26 == 5 || word & !0x3e0 == 0xd61f_0000 || word >> 12 == 0xd65f0
}

/// The registers of an `ldp` or `ldr` from `[sp], 16`.
fn popped(word: u32) -> impl Iterator<Item = Register> {
    let count = match (word & 0xffff_83e0, word & 0xffff_ffe0) {
        (0xa8c1_03e0 | 0x6cc1_03e0, _) => 2,
        (_, 0xf841_07e0 | 0xfc41_07e0 | 0x3cc1_07e0) => 1,
        _ => 0,
    };
    let bank = if word & 1 << 26 == 0 {
        0
    } else {
        AArch64::V0.0
    };
    let registers = [word, word >> 10].map(|field| Register(bank + (field & 31) as u16));
    registers.into_iter().take(count)
}
