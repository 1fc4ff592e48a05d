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

use super::stub::{FRAME_POINTER, RESUME, STACK_POINTER, save_area as area};

const RAX: u8 = 0;
const RCX: u8 = 1;
const RDX: u8 = 2;
const RBX: u8 = 3;
const RSP: u8 = 4;
const RBP: u8 = 5;
const RSI: u8 = 6;
const RDI: u8 = 7;

/// Windows also preserves `rsi` and `rdi`. They carry the stub's arguments, so its caller's
/// prologue has saved them.
const SAVED: [u8; 5] = [RBX, 12, 13, 14, 15];
const SAVED_VECTORS: std::ops::Range<u8> = 6..16;

/// The REX prefix, without its register bits, and the opcode.
type Operation = (u8, &'static [u8]);
const STORE: Operation = (0x48, &[0x89]);
const LOAD: Operation = (0x48, &[0x8b]);
const LEA: Operation = (0x48, &[0x8d]);
const STORE_IMMEDIATE: Operation = (0x48, &[0xc7]);
const STORE_VECTOR: Operation = (0x40, &[0x0f, 0x11]);
const LOAD_VECTOR: Operation = (0x40, &[0x0f, 0x10]);
/// With 4 in place of the register, `jmp [memory]`.
const GROUP_5: Operation = (0x40, &[0xff]);

const JMP_RCX: [u8; 2] = [0xff, 0xe1];
const RET: u8 = 0xc3;

#[derive(Default)]
struct Code(Vec<u8>);

impl Code {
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

/// On entry: `rdi` the buffer, `rsi` and `rdx` the payload. It lands with that in `rax` and `rdx`.
pub(super) fn jump() -> Vec<u8> {
    let mut code = Code(vec![0x48, 0x89, 0xf0]); // mov rax, rsi
    code.memory(LOAD, RBP, RDI, FRAME_POINTER);
    code.memory(LOAD, RSP, RDI, STACK_POINTER);
    code.memory(GROUP_5, 4, RDI, RESUME);
    code.0
}

/// On entry: `rdi` the buffer, `rsi` the save area, and the return address at `[rsp]`.
pub(super) fn setjmp(vectors: bool) -> Vec<u8> {
    let mut code = Code::default();
    code.saved_registers(STORE, vectors.then_some(STORE_VECTOR), RSI);
    code.memory(STORE, RBP, RSI, area::FRAME_POINTER);
    code.memory(STORE, RSI, RSI, area::FIRST_RETURN);
    code.memory(STORE, RSI, RDI, FRAME_POINTER);
    // `rbx` is saved, so it can be borrowed.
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

    // The second half. `rbp` is the save area.
    code.memory(LOAD, RSP, RBP, area::STACK_POINTER);
    code.memory(STORE, RAX, RBP, area::PAYLOAD);
    code.memory(STORE, RDX, RBP, area::PAYLOAD + 8);
    code.memory(STORE_IMMEDIATE, 0, RBP, area::FIRST_RETURN);
    code.0.extend(0_u32.to_le_bytes());
    code.saved_registers(LOAD, vectors.then_some(LOAD_VECTOR), RBP);
    code.memory(LOAD, RCX, RBP, area::RETURN_ADDRESS);
    code.memory(LOAD, RBP, RBP, area::FRAME_POINTER);
    code.0.extend(JMP_RCX);
    code.0
}
