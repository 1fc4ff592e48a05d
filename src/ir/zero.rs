//! A value for where any will do.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::immediates::Ieee16;
use cranelift_codegen::ir::{InstBuilder, Type, Value, types};

pub(crate) fn zero(pos: &mut FuncCursor<'_>, ty: Type) -> Value {
    let lane = match ty.lane_type() {
        types::F16 => pos.ins().f16const(Ieee16::with_bits(0)),
        types::F32 => pos.ins().f32const(0.0),
        types::F64 => pos.ins().f64const(0.0),
        types::F128 => {
            let bytes = pos.func.dfg.constants.insert([0; 16][..].into());
            pos.ins().f128const(bytes)
        }
        types::I128 => {
            let half = pos.ins().iconst(types::I64, 0);
            pos.ins().uextend(types::I128, half)
        }
        int => pos.ins().iconst(int, 0),
    };
    if ty == ty.lane_type() {
        lane
    } else {
        pos.ins().splat(ty, lane)
    }
}
