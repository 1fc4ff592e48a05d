//! The stubs for RISC-V; `stub.rs` has their contract, their words and the stack. A call leaves its
//! return address in `ra`, so `sp` is the caller's in both halves of the setjmp stub.
//!
//! The stubs borrow `t6`, which Cranelift never allocates.

use cranelift_sjlj_runtime::abi::LandingRecord;
use gimli::{Register, RiscV};

use super::stub::{BUFFER, FRAME_POINTER, RESUME, STACK_POINTER, TAG, save_area as area};
use crate::unwind::{Described, FrameRegisters, Rule};

const FRAME: FrameRegisters = FrameRegisters::RISCV64;

const ZERO: u32 = 0;
const RA: u32 = 1;
const SP: u32 = 2;
const FP: u32 = 8;
const A0: u32 = 10;
const A1: u32 = 11;
const A2: u32 = 12;
const A3: u32 = 13;
const SCRATCH: u32 = 31;

/// `s1` to `s11`, and `fs0` to `fs11`.
const SAVED: [u32; 11] = [9, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27];
const SAVED_FLOATS: [u32; 12] = [8, 9, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27];
pub(super) const SAVED_WORDS: usize = SAVED.len() + SAVED_FLOATS.len();

/// Turns `ld` into `fld`, and `sd` into `fsd`.
const FLOAT: u32 = 0x04;

fn ld(register: u32, base: u32, offset: i32) -> u32 {
    (offset as u32) << 20 | base << 15 | 3 << 12 | register << 7 | 0x03
}

fn sd(register: u32, base: u32, offset: i32) -> u32 {
    let offset = offset as u32;
    (offset >> 5) << 25 | register << 20 | base << 15 | 3 << 12 | (offset & 31) << 7 | 0x23
}

fn sw(register: u32, base: u32, offset: i32) -> u32 {
    sd(register, base, offset) & !(1 << 12)
}

fn addi(to: u32, from: u32, immediate: u32) -> u32 {
    immediate << 20 | from << 15 | to << 7 | 0x13
}

fn jr(register: u32) -> u32 {
    register << 15 | 0x67
}

fn saved_registers(access: fn(u32, u32, i32) -> u32, base: u32) -> impl Iterator<Item = u32> {
    let registers = SAVED
        .into_iter()
        .map(|register| (register, 0))
        .chain(SAVED_FLOATS.map(|register| (register, FLOAT)));
    registers
        .zip((area::REGISTERS..).step_by(8))
        .map(move |((register, class), offset)| access(register, base, offset) | class)
}

/// For a frame of this `size`. It goes on `back` bytes before its own start.
pub(super) fn unwind_entry(size: u32, back: u32) -> Vec<u8> {
    // The low twelve bits count as signed.
    let upper = |number: u32| number.wrapping_add(0x800) & !0xfff | SCRATCH << 7;
    let distance = (back + 12).wrapping_neg();
    let code = [
        upper(size) | 0x37, // lui
        addi(SCRATCH, SCRATCH, size & 0xfff),
        0x4000_0033 | SCRATCH << 20 | FP << 15 | SP << 7, // sub
        upper(distance) | 0x17,                           // auipc
        jr(SCRATCH) | distance << 20,
    ];
    Described::of_words(&code, &[]).bytes
}

/// On entry: `a0` the tag, `a1` and `a2` the payload, `a3` the context. It lands with the payload in `a0` and `a1`.
pub(super) fn jump() -> Described {
    let code = [
        LandingRecord::IN_BUFFER,
        sw(A0, A3, TAG),
        addi(A0, A1, 0),
        addi(A1, A2, 0),
        ld(FP, A3, BUFFER + FRAME_POINTER),
        ld(SP, A3, BUFFER + STACK_POINTER),
        ld(SCRATCH, A3, BUFFER + RESUME),
        jr(SCRATCH),
    ];
    Described::of_words(&code, &[(0, &FRAME.jumping(RiscV::A3))])
}

/// On entry: `a0` the buffer, `a1` the save area.
pub(super) fn setjmp() -> Described {
    let mut code: Vec<u32> = saved_registers(sd, A1).collect();
    code.extend([
        sd(FP, A1, area::FRAME_POINTER),
        sd(RA, A1, area::RETURN_ADDRESS),
        sd(SP, A1, area::STACK_POINTER),
        sd(A1, A1, area::FIRST_RETURN),
        sd(A1, A0, FRAME_POINTER),
        sd(SP, A0, STACK_POINTER),
        SCRATCH << 7 | 0x17, // auipc t6, 0
        addi(SCRATCH, SCRATCH, 16),
        sd(SCRATCH, A0, RESUME),
        jr(RA),
    ]);
    // The second half. `s0` is the save area.
    let second_half = code.len();
    code.extend([
        ld(SP, FP, area::STACK_POINTER),
        sd(A0, FP, area::PAYLOAD),
        sd(A1, FP, area::PAYLOAD + 8),
        sd(ZERO, FP, area::FIRST_RETURN),
    ]);
    code.extend(saved_registers(ld, FP));
    code.extend([
        ld(SCRATCH, FP, area::RETURN_ADDRESS),
        ld(FP, FP, area::FRAME_POINTER),
        jr(SCRATCH),
    ]);
    let floats = SAVED_FLOATS.map(|number| u32::from(RiscV::F0.0) + number);
    let saved = SAVED.into_iter().chain(floats);
    let restoring = FRAME.restoring(saved.map(|number| Register(number as u16)));
    let leaving = [Rule::Recall, Rule::Moved(RiscV::RA, RiscV::T6)];
    let rules = [(second_half, &*restoring), (code.len() - 1, &leaving)];
    Described::of_words(&code, &rules)
}
