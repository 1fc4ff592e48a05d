//! The patches for x86-64. `None` means that the bytes are not the expected ones.

use cranelift_codegen::binemit::Reloc;

use crate::cranelift::x86_64::{MOV_RSP_RBP, POP_RBP, add_rsp};

const CALL: [u8; 5] = [0xe8, 0, 0, 0, 0];
const NOP: [u8; 5] = [0x0f, 0x1f, 0x44, 0, 0];
const SHORT_NOP: [u8; 4] = [0x0f, 0x1f, 0x40, 0];
const RET: u8 = 0xc3;
const RET_AND_POP: u8 = 0xc2;
/// `pop r11; jmp r11`. No convention returns a value in that register.
const JUMP: [u8; 5] = [0x41, 0x5b, 0x41, 0xff, 0xe3];
const INT3: u8 = 0xcc;

/// What Cranelift emits for a `tls_value` in COFF.
pub(super) const COFF_TLS: [&[u8]; 4] = [
    &[0x8b, 0x05, 0, 0, 0, 0], // mov eax, [rip + _tls_index]
    &[0x65, 0x48, 0x8b, 0x0c, 0x25, 0x58, 0, 0, 0], // mov rcx, gs:[0x58]
    &[0x48, 0x8b, 0x04, 0xc1], // mov rax, [rcx + rax * 8]
    &[0x48, 0x8d, 0x80, 0, 0, 0, 0], // lea rax, [rax + variable]
];

/// More than it takes to put every result in place and reload every register.
const MOST_MOVES: usize = 96;

/// Rewrites the code from the marker call whose relocation is at `at` to the end of the return after
/// it: without the call, without `mov rsp, rbp`, and perhaps with a jump for the `ret`.
///
/// ```text
/// call marker; moves; add rsp, frame_size; mov rsp, rbp; pop rbp; ret
///              moves; add rsp, frame_size;               pop rbp; ret; int3 ...
/// ```
///
/// If anything else follows the marker, only the call goes.
pub(super) fn rewrite_return(
    code: &mut [u8],
    at: usize,
    frame_size: Option<u32>,
    by_jump: bool,
) -> Option<()> {
    let code = code.get_mut(at.checked_sub(1)?..)?;
    let rest = code.strip_prefix(&CALL)?;
    let Some((kept, ret)) = frame_size.and_then(|size| split_epilogue(rest, size)) else {
        log::debug!("a return keeps its epilogue, which is not the expected one");
        code[..NOP.len()].copy_from_slice(&NOP);
        return Some(());
    };
    let end = CALL.len() + kept.len() + MOV_RSP_RBP.len() + 1 + ret.len();
    // A `tail` function with stack arguments ends in `ret N`, and keeps it.
    let exit = if by_jump && ret == [RET] { &JUMP } else { ret };
    let mut rewritten = [kept, &[POP_RBP], exit].concat();
    rewritten.resize(end, INT3);
    code[..end].copy_from_slice(&rewritten);
    Some(())
}

/// The moves with the `add` that makes `rsp` equal `rbp`, and the `ret`.
fn split_epilogue(code: &[u8], frame_size: u32) -> Option<(&[u8], &[u8])> {
    let add = add_rsp(frame_size);
    let mut starts =
        std::iter::successors(Some(0), |&at| Some(at + length_of_move(code.get(at..)?)?));
    let moves = starts
        .by_ref()
        .take(MOST_MOVES)
        .find(|&at| code.get(at..).is_some_and(|rest| rest.starts_with(&add)))?;
    let (kept, rest) = code.split_at(moves + add.len());
    let rest = rest.strip_prefix(&MOV_RSP_RBP)?.strip_prefix(&[POP_RBP])?;
    match *rest.first()? {
        RET => Some((kept, &rest[..1])),
        RET_AND_POP => Some((kept, rest.get(..3)?)),
        _ => None,
    }
}

/// The length of a move, load or extension that means the same at any address and leaves `rsp` and
/// `rbp` alone.
fn length_of_move(code: &[u8]) -> Option<usize> {
    const RSP_OR_RBP: [u8; 2] = [4, 5];
    let (before_modrm, writes_integer, rex) = match *code {
        // VEX: vmovups, vmovaps, vmovss, vmovsd and vmovdqu.
        [0xc5, _, 0x10 | 0x28 | 0x6f, ..] => (3, false, 0),
        [0xc4, map, _, 0x10 | 0x28 | 0x6f, ..] if map & 0x1f == 1 => (4, false, 0),
        _ => {
            let prefixes = usize::from(matches!(code.first()?, 0x66 | 0xf2 | 0xf3));
            let rex = code
                .get(prefixes)
                .copied()
                .filter(|byte| byte & 0xf0 == 0x40);
            let opcode = prefixes + usize::from(rex.is_some());
            let (length, writes_integer) = match *code.get(opcode..)? {
                // mov and movsxd; movzx and movsx; the same vector moves without VEX.
                [0x89 | 0x8b | 0x63, ..] => (1, true),
                [0x0f, 0xb6 | 0xb7 | 0xbe | 0xbf, ..] => (2, true),
                [0x0f, 0x10 | 0x28 | 0x6f, ..] => (2, false),
                _ => return None,
            };
            (opcode + length, writes_integer, rex.unwrap_or(0))
        }
    };
    let modrm = *code.get(before_modrm)?;
    let (mode, register, base) = (modrm >> 6, (rex & 4) << 1 | modrm >> 3 & 7, modrm & 7);
    let written = match (code[before_modrm - 1], mode) {
        (0x89, 3) => Some((rex & 1) << 3 | base),
        (0x89, _) => None,
        _ => writes_integer.then_some(register),
    };
    if written.is_some_and(|register| RSP_OR_RBP.contains(&register)) {
        return None;
    }
    let on_stack = base == 4 && code.get(before_modrm + 1) == Some(&0x24);
    let operand = match mode {
        3 => 0,
        _ if !on_stack => return None,
        0 => 1,
        1 => 2,
        _ => 5,
    };
    Some(before_modrm + 1 + operand)
}

/// Turns the `movabs register, address` whose address is at `at` into `mov register, fs:[0]`. The
/// segment prefix comes twice, to make up the length.
pub(super) fn read_thread_pointer(code: &mut [u8], at: usize, kind: Reloc) -> Option<()> {
    let movabs: &mut [u8; 10] = code.get_mut(at.checked_sub(2)?..)?.first_chunk_mut()?;
    let (
        Reloc::Abs8,
        [
            rex @ (0x48 | 0x49),
            opcode @ 0xb8..=0xbf,
            0,
            0,
            0,
            0,
            0,
            0,
            0,
            0,
        ],
    ) = (kind, *movabs)
    else {
        return None;
    };
    let (rex, modrm) = (0x48 | (rex & 1) << 2, (opcode & 7) << 3 | 4);
    *movabs = [0x64, 0x64, rex, 0x8b, modrm, 0x25, 0, 0, 0, 0];
    Some(())
}

/// The offset that position-independent code adds to the thread pointer's symbol, only to be longer.
pub(super) const PADDING_OFFSET: i32 = 0x1000;

/// Turns `mov register, [rip + entry]; add register, PADDING_OFFSET`, whose displacement is at `at`,
/// into `mov register, fs:[0]; nop`.
pub(super) fn read_thread_pointer_in_pic(code: &mut [u8], at: usize) -> Option<()> {
    let code = code.get_mut(at.checked_sub(3)?..)?;
    let [rex, _, modrm] = *code.first_chunk()?;
    let (high, low) = (rex >> 2 & 1, modrm >> 3 & 7);
    let rex = 0x48 | high << 2;
    let load = [rex, 0x8b, low << 3 | 5, 0, 0, 0, 0];
    let (add, nop): (&[u8], &[u8]) = match (high, low) {
        // `rax` has a shorter form.
        (0, 0) => (&[0x48, 0x05], &SHORT_NOP),
        _ => (&[0x48 | high, 0x81, 0xc0 | low], &NOP),
    };
    let both = [&load[..], add, &PADDING_OFFSET.to_le_bytes()].concat();
    let code = code.get_mut(..both.len()).filter(|code| **code == *both)?;
    code[..9].copy_from_slice(&[0x64, rex, 0x8b, low << 3 | 4, 0x25, 0, 0, 0, 0]);
    code[9..].copy_from_slice(nop);
    Some(())
}

/// Fills in Cranelift's COFF sequence, whose relocation against the variable is at `at`, for the
/// block with this `index`. The relocation against `_tls_index` before it is then to be dropped.
pub(super) fn resolve_tls(code: &mut [u8], at: usize, index: u32, offset: i32) -> Option<()> {
    let expected = COFF_TLS.concat();
    let code = code.get_mut((at + 4).checked_sub(expected.len())?..at + 4)?;
    let resolved: [&[u8]; 6] = [
        COFF_TLS[1],
        &[0x48, 0x8b, 0x81], // mov rax, [rcx + index * 8]
        &i32::try_from(index).ok()?.checked_mul(8)?.to_le_bytes(),
        &[0x48, 0x8d, 0x80], // lea rax, [rax + offset]
        &offset.to_le_bytes(),
        &[0x0f, 0x1f, 0], // nop
    ];
    (*code == *expected).then(|| code.copy_from_slice(&resolved.concat()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RELOAD_R12: &[u8] = &[0x4c, 0x8b, 0x64, 0x24, 0x08];
    const ADD_32: &[u8] = &[0x48, 0x83, 0xc4, 0x20];

    fn epilogue(before: &[&[u8]]) -> Vec<u8> {
        [&CALL[..], &before.concat(), &MOV_RSP_RBP, &[POP_RBP, RET]].concat()
    }

    fn rewritten(mut code: Vec<u8>, by_jump: bool) -> Option<Vec<u8>> {
        rewrite_return(&mut code, 1, Some(32), by_jump).map(|()| code)
    }

    #[test]
    fn an_epilogue_is_shortened() {
        let code = epilogue(&[RELOAD_R12, ADD_32]);
        let start = [RELOAD_R12, ADD_32, &[POP_RBP]].concat();
        assert_eq!(
            rewritten(code.clone(), false),
            Some([&start[..], &[RET], &[INT3; 8]].concat())
        );
        assert_eq!(
            rewritten(code, true),
            Some([&start[..], &JUMP, &[INT3; 4]].concat())
        );
    }

    #[test]
    fn any_other_epilogue_only_loses_its_marker() {
        let too_many = RELOAD_R12.repeat(MOST_MOVES);
        let others: [&[&[u8]]; 7] = [
            &[RELOAD_R12],                              // Only the `mov` restores `rsp`.
            &[&[0x48, 0x83, 0xc4, 0x10]],               // The `add` does not go far enough.
            &[&[0x48, 0x8b, 0x05, 0, 0, 0, 0], ADD_32], // A load relative to `rip`.
            &[&[0xeb, 0x00], ADD_32],                   // A jump.
            &[&[0x48, 0x89, 0xc4], ADD_32],             // mov rsp, rax
            &[ADD_32, RELOAD_R12],
            &[&too_many, ADD_32],
        ];
        for before in others {
            let code = epilogue(before);
            assert_eq!(
                rewritten(code.clone(), true),
                Some([&NOP, &code[5..]].concat())
            );
        }
        assert_eq!(
            rewritten([&CALL, RELOAD_R12].concat(), true),
            Some([&NOP, RELOAD_R12].concat())
        );
    }

    #[test]
    fn a_marker_that_is_no_call_is_refused() {
        let mut code = epilogue(&[ADD_32]);
        code[0] = 0xe9;
        assert_eq!(rewritten(code, false), None);
    }

    #[test]
    fn only_a_load_and_its_padding_become_a_read_of_the_thread_pointer() {
        let r13 = [
            0x4c, 0x8b, 0x2d, 0, 0, 0, 0, 0x49, 0x81, 0xc5, 0, 0x10, 0, 0,
        ];
        for byte in 0..r13.len() {
            let mut other = r13;
            other[byte] ^= 1;
            assert_eq!(read_thread_pointer_in_pic(&mut other, 3), None);
        }
        let mut code = r13;
        assert_eq!(read_thread_pointer_in_pic(&mut code, 3), Some(()));
        assert_eq!(code[..9], [0x64, 0x4c, 0x8b, 0x2c, 0x25, 0, 0, 0, 0]);
        assert_eq!(code[9..], NOP);
    }

    #[test]
    fn only_the_coff_sequence_is_resolved() {
        let coff = COFF_TLS.concat();
        for byte in 0..coff.len() {
            let mut other = coff.clone();
            other[byte] ^= 1;
            assert_eq!(resolve_tls(&mut other, 22, 3, 0x110), None);
        }
        let mut code = coff;
        assert_eq!(resolve_tls(&mut code, 21, 3, 0x110), None);
        assert_eq!(resolve_tls(&mut code, 22, 3, 0x110), Some(()));
        assert_eq!(code[9..16], [0x48, 0x8b, 0x81, 24, 0, 0, 0]);
        assert_eq!(code[16..23], [0x48, 0x8d, 0x80, 0x10, 1, 0, 0]);
    }

    #[test]
    fn only_a_movabs_becomes_a_read_of_the_thread_pointer() {
        let mut movabs_r9 = [0x49, 0xb9, 0, 0, 0, 0, 0, 0, 0, 0];
        assert_eq!(
            read_thread_pointer(&mut movabs_r9.clone(), 2, Reloc::X86GOTPCRel4),
            None
        );
        assert_eq!(
            read_thread_pointer(&mut movabs_r9, 2, Reloc::Abs8),
            Some(())
        );
        assert_eq!(movabs_r9, [0x64, 0x64, 0x4c, 0x8b, 0x0c, 0x25, 0, 0, 0, 0]);
        assert_eq!(read_thread_pointer(&mut movabs_r9, 2, Reloc::Abs8), None);
    }
}
