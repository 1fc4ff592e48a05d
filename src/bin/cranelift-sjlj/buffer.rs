//! The arguments and results of a run line, as generated code loads and stores them.

use cranelift_sjlj::codegen::data_value::DataValue;
use cranelift_sjlj::codegen::ir::{AbiParam, Endianness, Type};

/// The room for each value: the widest type.
pub const STRIDE: usize = 16;

pub fn holds(ty: Type) -> bool {
    !ty.is_dynamic_vector() && ty.bytes() as usize <= STRIDE
}

pub fn encode(values: &[DataValue], types: &[AbiParam], order: Endianness) -> Vec<u8> {
    let mut bytes = vec![0; STRIDE * values.len().max(1)];
    for ((value, param), room) in values.iter().zip(types).zip(bytes.chunks_mut(STRIDE)) {
        value.write_to_slice_le(room);
        reorder(room, param.value_type, order);
    }
    bytes
}

pub fn decode(mut room: [u8; STRIDE], ty: Type, order: Endianness) -> DataValue {
    reorder(&mut room, ty, order);
    DataValue::read_from_slice_le(&room, ty)
}

/// Converts between little-endian and `order`. A vector's first lane comes first in both.
fn reorder(room: &mut [u8], ty: Type, order: Endianness) {
    if order == Endianness::Big {
        room.chunks_mut(ty.lane_type().bytes() as usize)
            .for_each(<[u8]>::reverse);
    }
}
