//! A poll's test in a position-independent x86-64 ELF object, which may become part of a plug-in.
//!
//! A plug-in's thread-locals are at no fixed distance from the thread pointer, so the test asks the
//! word's [descriptor]. Where that is not [safe](descriptor::is_safe_in), it takes the cold path in any
//! library, and only an executable compares.
//!
//! ```text
//! Asking                        Guarded                       linked into an executable
//! lea  rax, [descriptor]        lea rax, [descriptor]         mov rax, distance
//! call [rax]                                                  nop
//!                               cmp rax, -2^31                a distance is not below that,
//!                               jb  1f                        and an address is
//! cmp  rsp, fs:[rax]            cmp rsp, fs:[rax]
//! jb   cold                  1: jb  cold
//! ```
//!
//! Both need `rax`. Cranelift's COFF sequence would give it, but is twice as long, which slows `fib` by a
//! tenth. A multiplication of bytes gives it too. So [the usual test](super::poll_test) gains one,
//! which makes it as long as the first form, and an offset as well for the second.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I16};
use cranelift_codegen::ir::{Function, GlobalValue, InstBuilder, InstructionData, Opcode};

use super::descriptor;
#[cfg(feature = "object")]
use super::{poll_test, x86_64::length_of_move};
use crate::inspect::definition;

/// What the symbol gains for the guarded form. Its low byte is zero, as a test that is left needs.
const PADDING: i32 = 0x1000;

/// Rewrites each comparison of `word`'s address, and returns the offset that its symbol is to have.
pub(super) fn make_room(func: &mut Function, word: GlobalValue) -> i32 {
    let (mut pos, mut has_tests) = (FuncCursor::new(func), false);
    while pos.next_block().is_some() {
        while let Some(inst) = pos.next_inst() {
            if let InstructionData::IntCompare {
                args: [address, _], ..
            } = pos.func.dfg.insts[inst]
                && let Some(InstructionData::UnaryGlobalValue {
                    opcode: Opcode::SymbolValue,
                    global_value,
                }) = definition(pos.func, address)
                && global_value == word
            {
                let byte = pos.ins().ireduce(I8, address);
                let factor = pos.ins().uextend(I16, byte);
                let product = pos.ins().imul(factor, factor);
                let one = pos.ins().iconst(I16, 1);
                (pos.func.replace(inst)).icmp(IntCC::UnsignedLessThan, product, one);
                has_tests = true;
            }
        }
    }
    if has_tests && !descriptor::is_safe_in(func) {
        PADDING
    } else {
        0
    }
}

/// What a test has become, and where in the code it now starts.
#[cfg(feature = "object")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Written {
    Asking(u32),
    Guarded(u32),
    /// It was not the expected code, so it always asks the runtime.
    AlwaysDue,
}

/// Writes over the test that begins at `start`. `None` if no address is loaded there.
#[cfg(feature = "object")]
pub(crate) fn write(code: &mut [u8], start: u32) -> Option<Written> {
    const COMPARE: &[u8] = &[0x48, 0x3b, 0x60, 0]; // cmp rsp, [rax + 0]
    const GUARD: &[u8] = &[0x48, 0x3d, 0, 0, 0, 0x80, 0x72]; // cmp rax, -2^31; jb
    let test = code.get_mut(start as usize..)?;
    let Some(found) = Found::at(test) else {
        return poll_test::leave_due(code, start as usize).map(|()| Written::AlwaysDue);
    };
    let compare = [&vec![poll_test::FS; 1 + found.spare], COMPARE].concat();
    let start = start + found.before.len() as u32;
    let guard = [GUARD, &[compare.len() as u8]].concat();
    let (form, ask) = match found.is_padded {
        false => (Written::Asking(start), descriptor::CALL),
        true => (Written::Guarded(start), &guard[..]),
    };
    // The moves before may save `rax`, so they stay before, and those after leave the flags alone.
    // Whatever they take for the address or the product is never used.
    let written = [found.before, descriptor::FIND, ask, &compare, found.after].concat();
    test[..written.len()].copy_from_slice(&written);
    Some(form)
}

/// A test as Cranelift has emitted it.
///
/// ```text
/// mov register, [rip + entry]; perhaps add register, PADDING; moves; mul; moves; cmp register, 1
/// ```
#[cfg(feature = "object")]
struct Found<'a> {
    is_padded: bool,
    /// The register allocator's moves, on each side of the multiplication.
    before: &'a [u8],
    after: &'a [u8],
    /// How much longer the rest is than with the address and the product both in `rax`.
    spare: usize,
}

#[cfg(feature = "object")]
impl<'a> Found<'a> {
    fn at(code: &'a [u8]) -> Option<Self> {
        let (address, code) = poll_test::load_from_got(code)?;
        let add: &[u8] = match address {
            0 => &[0x48, 0x05],
            _ => &[0x48 | address >> 3, 0x81, 0xc0 | address & 7],
        };
        let padded = code.strip_prefix(&*[add, &PADDING.to_le_bytes()].concat());
        let (before, [0x40 | 0x41, 0xf6, 0xe0..=0xe7, code @ ..]) =
            split_moves(padded.unwrap_or(code))?
        else {
            return None;
        };
        let (moves, code) = split_moves(code)?;
        let product = match *code {
            [0x66, 0x83, modrm @ 0xf8..=0xff, 1, ..] => modrm & 7,
            [0x66, 0x41, 0x83, modrm @ 0xf8..=0xff, 1, ..] => 8 | modrm & 7,
            _ => return None,
        };
        // A move of the product alone can go, and then nothing parts the comparison from its branch.
        let of_product = [0x48 | product >> 3, 0x89, 0xc0 | product & 7];
        let after = if moves == of_product { &[] } else { moves };
        let longer_add = padded.is_some() && address != 0;
        Some(Self {
            is_padded: padded.is_some(),
            before,
            after,
            spare: usize::from(longer_add) + usize::from(product >= 8) + moves.len() - after.len(),
        })
    }
}

/// The moves that `code` starts with, and the rest.
#[cfg(feature = "object")]
fn split_moves(code: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut end = 0;
    while let Some(length) = length_of_move(code.get(end..)?) {
        end += length;
    }
    Some(code.split_at(end))
}

#[cfg(all(test, feature = "object"))]
mod tests {
    use super::*;

    const LOAD: &[u8] = &[0x48, 0x8b, 0x05, 0, 0, 0, 0];
    const MUL: &[u8] = &[0x40, 0xf6, 0xe0];
    const MOV_R9_RAX: &[u8] = &[0x49, 0x89, 0xc1];
    const CMP_R9: &[u8] = &[0x66, 0x41, 0x83, 0xf9, 1];
    const COMPARE: &[u8] = &[0x48, 0x3b, 0x60, 0];

    #[test]
    fn a_move_of_the_product_goes_and_the_guard_skips_its_place() {
        let mut code = [LOAD, &[0x48, 0x05, 0, 0x10, 0, 0], MUL, MOV_R9_RAX, CMP_R9].concat();
        assert_eq!(write(&mut code, 0), Some(Written::Guarded(0)));
        assert_eq!(code[13..], [&[0x72, 9], &[0x64; 5][..], COMPARE].concat());
    }

    #[test]
    fn other_moves_follow_the_test() {
        let moves = [MOV_R9_RAX, &[0x48, 0x8b, 0x44, 0x24, 8]].concat();
        let mut code = [LOAD, MUL, &moves, CMP_R9].concat();
        assert_eq!(write(&mut code, 0), Some(Written::Asking(0)));
        assert_eq!(code[9..], [&[0x64; 2], COMPARE, &moves].concat());
    }

    #[test]
    fn an_address_in_another_register_leaves_time_to_save_rax() {
        let load_rdi: &[u8] = &[0x48, 0x8b, 0x3d, 0, 0, 0, 0];
        let add_rdi: &[u8] = &[0x48, 0x81, 0xc7, 0, 0x10, 0, 0];
        let moves = [MOV_R9_RAX, &[0x48, 0x89, 0xf8]].concat();
        let cmp_ax: &[u8] = &[0x66, 0x83, 0xf8, 1];
        for mul in [MUL, &[0x40, 0xf6, 0xe7]] {
            let mut code = [load_rdi, &moves, mul, cmp_ax].concat();
            assert_eq!(write(&mut code, 0), Some(Written::Asking(6)));
            let test = [descriptor::FIND, descriptor::CALL, &[0x64], COMPARE].concat();
            assert_eq!(code, [&moves[..], &test].concat());

            let mut code = [load_rdi, add_rdi, &moves, mul, cmp_ax].concat();
            assert_eq!(write(&mut code, 0), Some(Written::Guarded(6)));
            assert_eq!(code[..13], [&moves, descriptor::FIND].concat());
            assert_eq!(code[19..], [&[0x72, 6, 0x64, 0x64], COMPARE].concat());
        }
    }

    #[test]
    fn any_other_test_always_succeeds() {
        let rest = [&[0x90], MUL, CMP_R9].concat();
        let mut code = [LOAD, &rest].concat();
        assert_eq!(write(&mut code, 0), Some(Written::AlwaysDue));
        assert_eq!(code, [&[0x48, 0xc7, 0xc0, 0, 0, 0, 0], &rest[..]].concat());
        assert_eq!(write(&mut code, 0), None);
    }
}
