//! The stubs for AArch64; `stub.rs` has their contract, their words and the stack. A call leaves its
//! return address in `x30`, so `sp` is the caller's in both halves of the setjmp stub.
//!
//! The stubs borrow `x16`, which Cranelift never allocates, and jump with `ret`, because
//! a handler has no `bti j`.

use cranelift_sjlj_runtime::abi::{LandingRecord, WalkContext};
use gimli::{AArch64, Register};

use super::stub::{BUFFER, FRAME_POINTER, RESUME, STACK_POINTER, TAG, save_area as area};
use crate::abi::layout::offset;
use crate::unwind::{Described, FrameRegisters, Landing, Rule};

const FRAME: FrameRegisters = FrameRegisters::AARCH64;

const SCRATCH: u32 = 16;
const BASE: u32 = 3;
const PAD: u32 = 4;
const FP: u32 = 29;
const LR: u32 = 30;
const ZERO: u32 = 31;

const SAVED: std::ops::Range<u32> = 19..29;
const SAVED_FLOATS: std::ops::Range<u32> = 8..16;
pub(super) const SAVED_WORDS: usize = 10 + 8;

/// A linker's veneer reaches a far stub with an indirect branch.
const BTI_C: u32 = 0xd503_245f;
/// A throw reaches a landing through any register.
const BTI_JC: u32 = 0xd503_24df;
const STORE_PAIR: [u32; 2] = [0xa900_0000, 0x6d00_0000];
const LOAD_PAIR: [u32; 2] = [0xa940_0000, 0x6d40_0000];

fn str(register: u32, base: u32, offset: i32) -> u32 {
    0xf900_0000 | (offset as u32 / 8) << 10 | base << 5 | register
}

fn ldr(register: u32, base: u32, offset: i32) -> u32 {
    str(register, base, offset) | 1 << 22
}

fn mov(to: u32, from: u32) -> u32 {
    0xaa00_03e0 | from << 16 | to
}

/// `add to, from, #0`, in which register 31 is `sp`.
fn mov_sp(to: u32, from: u32) -> u32 {
    0x9100_0000 | from << 5 | to
}

fn ret(register: u32) -> u32 {
    0xd65f_0000 | register << 5
}

/// `stp` or `ldp` of every saved register: the integer opcode, then the one for doubles.
fn saved_registers([integer, float]: [u32; 2], base: u32) -> impl Iterator<Item = u32> {
    let pairs = SAVED
        .step_by(2)
        .map(move |first| (integer, first))
        .chain(SAVED_FLOATS.step_by(2).map(move |first| (float, first)));
    pairs
        .zip((area::REGISTERS as u32 / 8..).step_by(2))
        .map(move |((opcode, first), word)| {
            opcode | word << 15 | (first + 1) << 10 | base << 5 | first
        })
}

/// On entry to a landing: `w0` the tag, `x1` and `x2` the payload, `x3` the base, and in the walk model `w4` the pad.
/// The handler gets the payload in `x0` and `x1`.
fn receive(walk_context: Option<u32>) -> Vec<u32> {
    const _: () = assert!(offset!(WalkContext, tag) == 0 && offset!(WalkContext, call_site) == 4);
    let mut code = vec![BTI_JC];
    match walk_context {
        None => code.push(0xb900_0000 | (TAG as u32 / 4) << 10 | BASE << 5), // str w0
        Some(depth) => {
            code.extend(displaced(SCRATCH, BASE, true, depth));
            code.push(0x2900_0000 | PAD << 10 | SCRATCH << 5); // stp w0, w4
        }
    }
    code.extend([mov(0, 1), mov(1, 2)]);
    code
}

/// Sets `to`, in which register 31 is `sp`, to `base` plus or minus a distance.
fn displaced(to: u32, base: u32, subtracts: bool, distance: u32) -> Vec<u32> {
    let operands = u32::from(subtracts) << 30 | base << 5 | to;
    if distance < 1 << 12 {
        return vec![0x9100_0000 | distance << 10 | operands];
    }
    vec![
        0xd280_0000 | (distance & 0xffff) << 5 | SCRATCH, // movz
        0xf2a0_0000 | (distance >> 16) << 5 | SCRATCH,    // movk, lsl 16
        0x8b20_6000 | SCRATCH << 16 | operands,
    ]
}

/// `None` if the handler is out of its reach.
pub(super) fn landing(landing: Landing) -> Option<Vec<u8>> {
    let mut code = receive(landing.walk_context);
    code.extend(displaced(FP, BASE, false, landing.above));
    code.extend(displaced(31, BASE, true, landing.below));
    jump_back(code, landing.entry() - landing.handler)
}

/// For a frame of this `size`. It goes on `back` bytes before its own start, if that is within reach.
pub(super) fn unwind_entry(size: u32, back: u32) -> Option<Vec<u8>> {
    jump_back([vec![BTI_JC], displaced(31, FP, true, size)].concat(), back)
}

/// Ends `code` with a branch to this far before its start.
fn jump_back(mut code: Vec<u32>, distance: u32) -> Option<Vec<u8>> {
    let distance = distance + 4 * code.len() as u32;
    code.push(0x1400_0000 | distance.wrapping_neg() >> 2 & 0x03ff_ffff); // b
    (distance <= 1 << 27).then(|| Described::of_words(&code, &[]).bytes)
}

/// Points each `adr` of the handler at the record, and counts them. `None` if that is out of reach.
pub(super) fn redirect(code: &mut [u8], landing: Landing) -> Option<usize> {
    const REGISTER: u32 = 0x1f;
    let mut count = 0;
    for (at, bytes) in (0..).step_by(4).zip(code.as_chunks_mut().0) {
        let adr = |to: u32| 0x1000_0000 | (to.wrapping_sub(at) >> 2 & 0x7_ffff) << 5;
        let word = u32::from_le_bytes(*bytes);
        if word & !REGISTER == adr(landing.handler) {
            *bytes = (adr(landing.record) | word & REGISTER).to_le_bytes();
            count += 1;
        }
    }
    (landing.record < 1 << 20).then_some(count)
}

pub(super) fn jump() -> Described {
    let mut code = vec![LandingRecord::IN_BUFFER];
    code.extend(receive(None));
    code.extend([
        ldr(FP, BASE, BUFFER + FRAME_POINTER),
        ldr(SCRATCH, BASE, BUFFER + STACK_POINTER),
        mov_sp(31, SCRATCH),
        ldr(SCRATCH, BASE, BUFFER + RESUME),
        ret(SCRATCH),
    ]);
    Described::of_words(&code, &[(0, &FRAME.jumping(AArch64::X3))])
}

/// On entry: `x0` the buffer, `x1` the save area.
pub(super) fn setjmp() -> Described {
    let mut code = vec![BTI_C];
    code.extend(saved_registers(STORE_PAIR, 1));
    code.extend([
        str(FP, 1, area::FRAME_POINTER),
        str(LR, 1, area::RETURN_ADDRESS),
        str(1, 1, area::FIRST_RETURN),
        str(1, 0, FRAME_POINTER),
        mov_sp(SCRATCH, 31),
        str(SCRATCH, 1, area::STACK_POINTER),
        str(SCRATCH, 0, STACK_POINTER),
        0x1000_0000 | 3 << 5 | SCRATCH, // adr x16, three instructions on
        str(SCRATCH, 0, RESUME),
        ret(LR),
    ]);
    // The second half. `x29` is the save area.
    let second_half = code.len();
    code.extend([
        ldr(SCRATCH, FP, area::STACK_POINTER),
        mov_sp(31, SCRATCH),
        str(0, FP, area::PAYLOAD),
        str(1, FP, area::PAYLOAD + 8),
        str(ZERO, FP, area::FIRST_RETURN),
    ]);
    code.extend(saved_registers(LOAD_PAIR, FP));
    code.extend([
        ldr(LR, FP, area::RETURN_ADDRESS),
        ldr(FP, FP, area::FRAME_POINTER),
        ret(LR),
    ]);
    let saved = SAVED.chain(SAVED_FLOATS.map(|number| u32::from(AArch64::V0.0) + number));
    let restoring = FRAME.restoring(saved.map(|number| Register(number as u16)));
    let rules = [
        (second_half, &*restoring),
        (code.len() - 1, &[Rule::Recall]),
    ];
    Described::of_words(&code, &rules)
}

/// Returns its argument without a signature. `xpaclri` is a no-op on processors that do not sign.
#[cfg(feature = "object")]
pub(super) fn strip_signature() -> Described {
    const XPACLRI: u32 = 0xd503_20ff;
    let code = [
        BTI_C,
        mov(SCRATCH, LR),
        mov(LR, 0),
        XPACLRI,
        mov(0, LR),
        ret(SCRATCH),
    ];
    Described::of_words(&code, &[(2, &[Rule::Moved(AArch64::X30, AArch64::X16)])])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_handlers_address_is_redirected_and_only_within_reach() {
        let landing = |record| Landing {
            record,
            handler: 0x20,
            above: 0,
            below: 0,
            walk_context: None,
        };
        // adr x5, the handler; the same word, which now means another place
        let code = |first| [first, 0x1000_0105].map(u32::to_le_bytes).concat();
        let mut patched = code(0x1000_0105);
        assert_eq!(redirect(&mut patched.clone(), landing(1 << 20)), None);
        assert_eq!(redirect(&mut patched, landing(0x30)), Some(1));
        assert_eq!(patched, code(0x1000_0185));
    }
}
