//! The instructions that neither branch nor call.

use cranelift_sjlj::codegen::ir::condcodes::IntCC;
use cranelift_sjlj::codegen::ir::{AtomicRmwOp, Inst, InstructionData as Data, Opcode, Type};

use super::{Frame, OUTSIDE_HEAD, Oracle};

impl Oracle<'_> {
    /// The caller trims the result to its type.
    pub(super) fn evaluate(&mut self, frame: &Frame, inst: Inst, args: &[u128]) -> u128 {
        let dfg = &frame.function.dfg;
        let ty = dfg.ctrl_typevar(inst);
        let size = ty.bytes() as usize;
        let address = |base: u128, offset| base as usize + i32::from(offset) as usize;
        match (dfg.insts[inst], args) {
            (Data::UnaryImm { imm, .. }, []) => imm.bits() as u128,
            (Data::UnaryIeee16 { imm, .. }, []) => imm.bits().into(),
            (Data::UnaryIeee32 { imm, .. }, []) => imm.bits().into(),
            (Data::UnaryIeee64 { imm, .. }, []) => imm.bits().into(),
            (
                Data::UnaryConst {
                    constant_handle, ..
                },
                [],
            ) => {
                let bytes = dfg.constants.get(constant_handle).as_slice();
                u128::from_le_bytes(bytes.try_into().unwrap())
            }
            (Data::FuncAddr { func_ref, .. }, []) => {
                self.address_of(frame.function, func_ref) as u128
            }
            (
                Data::StackAddr {
                    stack_slot, offset, ..
                },
                [],
            ) => address(frame.slots[stack_slot.as_u32() as usize] as u128, offset) as u128,
            // The only symbol that a program takes the address of is the global chain.
            (Data::UnaryGlobalValue { .. }, []) => OUTSIDE_HEAD as u128,
            (Data::Load { arg, offset, .. }, &[base]) => {
                self.note_load(frame, arg);
                self.load(address(base, offset), size)
            }
            (Data::Store { offset, .. }, &[bits, base]) => {
                self.store(address(base, offset), size, bits);
                0
            }
            (
                Data::AtomicRmw {
                    op: AtomicRmwOp::Xchg,
                    ..
                },
                &[place, bits],
            ) => {
                let old = self.load(place as usize, size);
                self.store(place as usize, size, bits);
                old
            }
            (Data::IntCompare { cond, .. }, &[a, b]) => u128::from(match cond {
                IntCC::Equal => a == b,
                IntCC::UnsignedLessThan => a < b,
                IntCC::SignedLessThan => (a ^ sign(ty)) < (b ^ sign(ty)),
                _ => unreachable!("the generator does not use `icmp {cond}`"),
            }),
            // The generator reaches lanes only in `i64x2`.
            (Data::BinaryImm8 { imm: lane, .. }, &[lanes]) => lanes >> (64 * lane),
            (Data::TernaryImm8 { imm: lane, .. }, &[lanes, word]) => {
                lanes & !(u128::from(u64::MAX) << (64 * lane)) | word << (64 * lane)
            }
            (data, _) => match (data.opcode(), args) {
                (Opcode::GetPinnedReg, []) => self.pinned,
                (Opcode::SetPinnedReg, &[bits]) => std::mem::replace(&mut self.pinned, bits),
                (Opcode::Bitcast | Opcode::Ireduce | Opcode::Uextend | Opcode::Isplit, &[bits]) => {
                    bits
                }
                (Opcode::Splat, &[word]) => word << 64 | word,
                (Opcode::Iconcat, &[low, high]) => high << 64 | low,
                (Opcode::Iadd, &[a, b]) => lanewise(ty, a, b, u128::wrapping_add),
                (Opcode::Isub, &[a, b]) => lanewise(ty, a, b, u128::wrapping_sub),
                (Opcode::Imul, &[a, b]) => lanewise(ty, a, b, u128::wrapping_mul),
                (Opcode::Band, &[a, b]) => a & b,
                (Opcode::Bxor, &[a, b]) => a ^ b,
                (Opcode::Rotl, &[word, count]) => (word as u64).rotate_left(count as u32).into(),
                (Opcode::Fcopysign, &[a, b]) => a & !sign(ty) | b & sign(ty),
                (Opcode::Select, &[condition, a, b]) => {
                    if condition != 0 {
                        a
                    } else {
                        b
                    }
                }
                _ => unreachable!("no program runs `{}`", dfg.display_inst(inst)),
            },
        }
    }
}

pub(super) fn mask(ty: Type) -> u128 {
    u128::MAX >> (128 - ty.bits())
}

fn sign(ty: Type) -> u128 {
    1 << (ty.bits() - 1)
}

fn lanewise(ty: Type, a: u128, b: u128, operation: fn(u128, u128) -> u128) -> u128 {
    let shifts = (0..ty.bits()).step_by(ty.lane_bits() as usize);
    shifts
        .map(|at| (operation(a >> at, b >> at) & mask(ty.lane_type())) << at)
        .sum()
}
