//! The stubs for x86-64; `stub.rs` has their contract and their words.
//!
//! A call pushes its return address, so the setjmp stub's two halves see different stacks:
//!
//! ```text
//!    first half                     second half
//!   | the caller's frame |         | the caller's frame |
//!   +--------------------+ rsp+8   +--------------------+ rsp, from the save area
//!   | return address     | rsp     | dead               | the address is in the save area, at rbp
//! ```

use cranelift_sjlj_runtime::abi::{LandingRecord, WalkContext};
use gimli::{Register, X86_64};

use super::stub::{BUFFER, FRAME_POINTER, RESUME, STACK_POINTER, TAG, save_area as area};
use crate::abi::layout::offset;
use crate::unwind::{self, Codes, Described, FrameRegisters, Landing, Row, Rule, Windows};

const FRAME: FrameRegisters = FrameRegisters::X86_64;

const RAX: u8 = 0;
const RCX: u8 = 1;
const RDX: u8 = 2;
const RBX: u8 = 3;
const RSP: u8 = 4;
const RBP: u8 = 5;
const RSI: u8 = 6;
const RDI: u8 = 7;
const R8: u8 = 8;

/// Windows also preserves `rsi` and `rdi`. They carry the stub's arguments, so its caller's
/// prologue has saved them.
const SAVED: [u8; 5] = [RBX, 12, 13, 14, 15];
const SAVED_VECTORS: std::ops::Range<u8> = 6..16;

/// The REX prefix, without its register bits, and the opcode.
type Operation = (u8, &'static [u8]);
const STORE: Operation = (0x48, &[0x89]);
const STORE_HALF: Operation = (0x40, &[0x89]);
const LOAD: Operation = (0x48, &[0x8b]);
const LEA: Operation = (0x48, &[0x8d]);
const STORE_IMMEDIATE: Operation = (0x48, &[0xc7]);
const STORE_VECTOR: Operation = (0x40, &[0x0f, 0x11]);
const LOAD_VECTOR: Operation = (0x40, &[0x0f, 0x10]);
/// With 4 in place of the register, `jmp [memory]`.
const GROUP_5: Operation = (0x40, &[0xff]);

const MOV_RCX_RBP: [u8; 3] = [0x48, 0x89, 0xe9];
const MOV_RAX_RSI: [u8; 3] = [0x48, 0x89, 0xf0];
const JMP: u8 = 0xe9;
const RET: u8 = 0xc3;

#[derive(Default)]
struct Code(Vec<u8>);

impl Code {
    fn offset(&self) -> u32 {
        self.0.len() as u32
    }

    /// An instruction on `register` and `[base + displacement]`. The base is one of the first eight.
    fn memory(&mut self, (rex, opcode): Operation, register: u8, base: u8, displacement: i32) {
        let short = i8::try_from(displacement).is_ok();
        self.0.push(rex | (register >> 3) << 2);
        self.0.extend(opcode);
        self.0
            .push(if short { 0x40 } else { 0x80 } | (register & 7) << 3 | base);
        self.0.extend((base == RSP).then_some(0x24));
        self.0
            .extend(&displacement.to_le_bytes()[..if short { 1 } else { 4 }]);
    }

    /// Ends it with a jump to this far before its start.
    fn jump_back(mut self, distance: u32) -> Vec<u8> {
        self.0.push(JMP);
        let from_end = distance + self.offset() + 4;
        self.0.extend(from_end.wrapping_neg().to_le_bytes());
        self.0
    }

    fn saved_registers(&mut self, integer: Operation, vector: Option<Operation>, base: u8) {
        let mut offset = area::REGISTERS;
        let vectors = vector
            .into_iter()
            .flat_map(|vector| SAVED_VECTORS.map(move |register| (vector, register, 16)));
        for (operation, register, size) in SAVED
            .into_iter()
            .map(|register| (integer, register, 8))
            .chain(vectors)
        {
            self.memory(operation, register, base, offset);
            offset += size;
        }
    }
}

pub(super) fn saved_words(vectors: bool) -> usize {
    SAVED.len() + if vectors { 2 * SAVED_VECTORS.len() } else { 0 }
}

/// On entry: `edi` the tag, `rsi` and `rdx` the payload, `rcx` the base, and in the walk model `r8d` the pad. The handler gets the payload in `rax`
/// and `rdx`. Until its jump, an unwinder finds the frame through `rcx`.
pub(super) fn landing(landing: Landing) -> Vec<u8> {
    let mut code = Code::default();
    code.memory(LEA, RBP, RCX, landing.above as i32);
    code.memory(LEA, RSP, RCX, -(landing.below as i32));
    match landing.walk_context.map(|depth| -(depth as i32)) {
        None => code.memory(STORE_HALF, RDI, RCX, TAG),
        Some(context) => {
            code.memory(STORE_HALF, RDI, RCX, context + offset!(WalkContext, tag));
            code.memory(
                STORE_HALF,
                R8,
                RCX,
                context + offset!(WalkContext, call_site),
            );
        }
    }
    code.0.extend(MOV_RAX_RSI);
    code.jump_back(landing.entry() - landing.handler)
}

/// For a frame of this `size`. It goes on `back` bytes before its own start.
pub(super) fn unwind_entry(size: u32, back: u32) -> Vec<u8> {
    let mut code = Code::default();
    code.memory(LEA, RSP, RBP, -(size as i32));
    code.jump_back(back)
}

/// Points each `lea register, [rip + handler]` at the record, and counts them.
pub(super) fn redirect(code: &mut [u8], landing: Landing) -> usize {
    let mut count = 0;
    for end in 7..=code.len() {
        let distance = |to: u32| to.wrapping_sub(end as u32).to_le_bytes();
        if let [0x48 | 0x4c, 0x8d, modrm, displacement @ ..] = &mut code[end - 7..end]
            && *modrm & 0xc7 == 5
            && *displacement == distance(landing.handler)
        {
            displacement.copy_from_slice(&distance(landing.record));
            count += 1;
        }
    }
    count
}

/// With the same registers as a function's own landing.
pub(super) fn jump() -> Described {
    let mut code = Code(LandingRecord::IN_BUFFER.to_le_bytes().into());
    code.memory(STORE_HALF, RDI, RCX, TAG);
    code.0.extend(MOV_RAX_RSI);
    code.memory(LOAD, RBP, RCX, BUFFER + FRAME_POINTER);
    code.memory(LOAD, RSP, RCX, BUFFER + STACK_POINTER);
    code.memory(GROUP_5, 4, RCX, BUFFER + RESUME);
    Described {
        bytes: code.0,
        rows: FRAME.jumping(X86_64::RCX).map(|rule| (0, rule)).into(),
    }
}

/// To Windows the buffer is a frame record. That leaves a wrong stack pointer, which does no harm:
/// every landing finds its frame through `rbp`.
pub(super) fn jump_codes() -> Codes {
    use unwind::Code::{Base, Free, Pop};
    Codes::throughout(RCX, [Base, Free(BUFFER as u32), Pop(RBP)])
}

/// The first half needs codes only while it has borrowed `rbx`. The second leaves a wrong stack pointer,
/// as the jump does.
pub(super) fn setjmp_codes(stub: &Described) -> Windows {
    use unwind::Code::{Base, Free, Load};
    let borrowing = || Codes::throughout(RSI, [Load(RBX, area::REGISTERS as u32)]);
    let restoring = |base| {
        let saved = SAVED.into_iter().zip((area::REGISTERS as u32..).step_by(8));
        let steps = [Base, Load(RBP, area::FRAME_POINTER as u32)]
            .into_iter()
            .chain(saved.map(|(register, offset)| Load(register, offset)))
            .chain([Free(area::RETURN_ADDRESS as u32)]);
        Codes::throughout(base, steps)
    };
    let (mut tables, mut end) = (Windows::default(), stub.bytes.len() as u32);
    for &(start, rule) in stub.rows.iter().rev() {
        let codes = match rule {
            Rule::SavedBehind(X86_64::RBX, X86_64::RSI, _) => borrowing(),
            Rule::Cfa(..) => restoring(RBP),
            Rule::CfaRegister(_) => restoring(RCX),
            _ => continue,
        };
        tables.add([start, end], &codes, None);
        end = start;
    }
    tables.pieces.reverse();
    tables
}

/// On entry: `rdi` the buffer, `rsi` the save area, and the return address at `[rsp]`.
pub(super) fn setjmp(vectors: bool) -> Described {
    let mut code = Code::default();
    code.saved_registers(STORE, vectors.then_some(STORE_VECTOR), RSI);
    code.memory(STORE, RBP, RSI, area::FRAME_POINTER);
    code.memory(STORE, RSI, RSI, area::FIRST_RETURN);
    code.memory(STORE, RSI, RDI, FRAME_POINTER);
    // `rbx` is saved, so it can be borrowed.
    let mut rows: Vec<Row> = vec![(
        code.offset(),
        Rule::SavedBehind(X86_64::RBX, X86_64::RSI, area::REGISTERS as i16),
    )];
    code.memory(LOAD, RBX, RSP, 0);
    code.memory(STORE, RBX, RSI, area::RETURN_ADDRESS);
    code.memory(LEA, RBX, RSP, 8);
    code.memory(STORE, RBX, RSI, area::STACK_POINTER);
    code.memory(STORE, RBX, RDI, STACK_POINTER);
    let mut rest = Code::default();
    rest.memory(STORE, RBX, RDI, RESUME);
    rest.memory(LOAD, RBX, RSI, area::REGISTERS);
    rest.0.push(RET);
    code.0.extend([0x48, 0x8d, 0x1d]); // lea rbx, [rip + the second half]
    code.0.extend((rest.0.len() as u32).to_le_bytes());
    code.0.extend(rest.0);
    rows.push((code.offset() - 1, Rule::Restored(X86_64::RBX)));

    // The second half. `rbp` is the save area.
    // DWARF numbers these five as the machine does.
    let restoring = FRAME.restoring(SAVED.into_iter().map(|number| Register(number.into())));
    rows.extend(restoring.into_iter().map(|rule| (code.offset(), rule)));
    code.memory(LOAD, RSP, RBP, area::STACK_POINTER);
    code.memory(STORE, RAX, RBP, area::PAYLOAD);
    code.memory(STORE, RDX, RBP, area::PAYLOAD + 8);
    code.memory(STORE_IMMEDIATE, 0, RBP, area::FIRST_RETURN);
    code.0.extend(0_u32.to_le_bytes());
    code.saved_registers(LOAD, vectors.then_some(LOAD_VECTOR), RBP);
    code.0.extend(MOV_RCX_RBP);
    rows.push((code.offset(), Rule::CfaRegister(X86_64::RCX)));
    code.memory(LOAD, RBP, RBP, area::FRAME_POINTER);
    code.memory(GROUP_5, 4, RCX, area::RETURN_ADDRESS);
    Described {
        bytes: code.0,
        rows,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_handlers_address_is_redirected() {
        let landing = Landing {
            record: 0x30,
            handler: 0x20,
            above: 0,
            below: 0,
            walk_context: None,
        };
        // lea r9, [rip + the handler]; the same bytes, which now mean another place; mov rax, [rip + the handler]
        let code = |first| {
            [
                [0x4c, 0x8d, 0x0d, first, 0, 0, 0],
                [0x4c, 0x8d, 0x0d, 0x19, 0, 0, 0],
                [0x48, 0x8b, 0x05, 0x0b, 0, 0, 0],
            ]
            .concat()
        };
        let mut patched = code(0x19);
        assert_eq!(redirect(&mut patched, landing), 1);
        assert_eq!(patched, code(0x29));
    }
}
