//! Straight-line code. Floats only ever have their bits moved, so NaNs compare exactly.

use cranelift_sjlj::codegen::cursor::FuncCursor;
use cranelift_sjlj::codegen::ir::immediates::{Ieee16, Ieee32, Ieee64};
use cranelift_sjlj::codegen::ir::{
    Endianness, InstBuilder, MemFlagsData, Opcode, Type, Value, types::*,
};

use super::control::Body;
use super::helpers::Helper;
use super::{Kind, POINTEE, memory};

pub(super) const ACCESS: MemFlagsData = MemFlagsData::new().with_notrap();
const LANE_ORDER: MemFlagsData = MemFlagsData::new().with_endianness(Endianness::Little);

/// So few that handlers and normal code often build the same one, for the optimiser to merge.
const CONSTANTS: [u128; 4] = [
    0x0123_4567_89ab_cdef_fedc_ba98_7654_3211,
    0xfff8_0000_dead_beef_7ff0_0001_8000_80f3,
    42,
    0,
];

impl Body<'_, '_> {
    /// A value from the scope, or sometimes a new one.
    pub fn value(&mut self, kind: Kind) -> Value {
        let fitting = self.scope.values.iter().rev().filter(|v| v.1 == kind);
        match self.dice.pick_any(fitting) {
            Some(&(value, _)) if kind == Kind::Memory || !self.dice.one_in(5) => value,
            _ => self.new_value(kind),
        }
    }

    pub fn word(&mut self) -> Value {
        self.value(Kind::Data(I64))
    }

    pub fn any_kind(&mut self) -> Kind {
        match self.dice.one_in(2) {
            true => self.dice.pick(&self.scope.values).1,
            false => Kind::Data(self.dice.pick(self.dialect.types())),
        }
    }

    /// Puts a value in scope.
    pub fn bind(&mut self, value: Value, kind: Kind) {
        self.scope.values.push((value, kind));
        if kind == Kind::Reference {
            self.references.push(value);
        }
    }

    /// Puts data in scope.
    pub fn define(&mut self, values: &[Value]) {
        let dfg = &self.cursor.func.dfg;
        let with_kind = |&value| (value, Kind::Data(dfg.value_type(value)));
        self.scope.values.extend(values.iter().map(with_kind));
    }

    fn new_value(&mut self, kind: Kind) -> Value {
        let value = match kind {
            Kind::Data(ty) => match self.dice.below(3) {
                0 => self.load(ty),
                1 => self.constant(ty),
                _ => {
                    let word = self.unpredictable_word();
                    self.widen_or_narrow(word, ty)
                }
            },
            Kind::Memory => self.value(kind),
            Kind::Pointer => match self.dice.pick_any(&self.slots) {
                Some(&slot) if !self.dice.one_in(3) => self.ins().stack_addr(I64, slot, 0),
                _ => self.pointer_into_memory(),
            },
            Kind::Code(callee) => {
                let callee = self.import(callee);
                self.ins().func_addr(I64, callee)
            }
            Kind::Reference => {
                let word = self.unpredictable_word();
                self.call_helper(Helper::Allocate, &[word])[0]
            }
        };
        self.bind(value, kind);
        value
    }

    pub fn pointer_into_memory(&mut self) -> Value {
        let last = memory::WORDS - POINTEE as usize / 8;
        let word = self.dice.within(memory::DATA as usize / 8..=last);
        let memory = self.value(Kind::Memory);
        self.ins().iadd_imm_u(memory, 8 * word as i64)
    }

    fn place(&mut self) -> (Value, i32) {
        (self.value(Kind::Pointer), self.dice.pick(&[0, 8, 16]))
    }

    fn load(&mut self, ty: Type) -> Value {
        let (pointer, offset) = self.place();
        self.ins().load(ty, ACCESS, pointer, offset)
    }

    pub fn store(&mut self) {
        let value = self.any_data();
        let (pointer, offset) = self.place();
        self.ins().store(ACCESS, value, pointer, offset);
    }

    /// Allocates an object, or changes one.
    pub fn use_heap(&mut self) {
        if self.dice.one_in(3) {
            let (word, object) = (self.word(), self.value(Kind::Reference));
            self.ins().store(ACCESS, word, object, 0);
        } else {
            self.new_value(Kind::Reference);
        }
    }

    /// The words of up to three objects.
    fn load_objects(&mut self) -> Vec<Value> {
        let objects = self.scope.values.iter().filter(|v| v.1 == Kind::Reference);
        let objects = Vec::from_iter(objects.map(|v| v.0));
        let load = |_| {
            let object = self.dice.pick(&objects);
            self.ins().load(I64, ACCESS, object, 0)
        };
        (0..objects.len().min(3)).map(load).collect()
    }

    fn constant(&mut self, ty: Type) -> Value {
        let bits = self.dice.pick(&CONSTANTS) & (u128::MAX >> (128 - ty.bits()));
        match ty {
            I8 | I16 | I32 | I64 => self.ins().iconst(ty, bits as i64),
            I128 => {
                let [low, high] =
                    [bits, bits >> 64].map(|half| self.ins().iconst(I64, half as i64));
                self.ins().iconcat(low, high)
            }
            F16 => self.ins().f16const(Ieee16::with_bits(bits as u16)),
            F32 => self.ins().f32const(Ieee32::with_bits(bits as u32)),
            F64 => self.ins().f64const(Ieee64::with_bits(bits as u64)),
            _ => {
                let pool = &mut self.cursor.func.dfg.constants;
                let constant = pool.insert(bits.to_le_bytes()[..].into());
                match ty {
                    F128 => self.ins().f128const(constant),
                    _ => self.ins().vconst(ty, constant),
                }
            }
        }
    }

    fn type_of(&self, value: Value) -> Type {
        self.cursor.func.dfg.value_type(value)
    }

    fn bitcast(&mut self, value: Value, ty: Type) -> Value {
        match self.type_of(value) == ty {
            true => value,
            false => self.ins().bitcast(ty, LANE_ORDER, value),
        }
    }

    fn widen_or_narrow(&mut self, word: Value, ty: Type) -> Value {
        let bits = match ty.bits() {
            64 => word,
            128 => {
                let high = self.ins().rotl_imm_u(word, 29);
                if ty.is_vector() {
                    let lanes = self.ins().splat(I64X2, word);
                    self.ins().insertlane(lanes, high, 1)
                } else {
                    self.ins().iconcat(word, high)
                }
            }
            _ => self.ins().ireduce(ty.as_int(), word),
        };
        self.bitcast(bits, ty)
    }

    /// A word that depends on every bit of `value`.
    fn digest(&mut self, value: Value) -> Value {
        let ty = self.type_of(value);
        let bits = self.bitcast(value, if ty.is_vector() { I64X2 } else { ty.as_int() });
        let (low, high) = match self.type_of(bits) {
            I64 => return bits,
            I128 => self.ins().isplit(bits),
            I64X2 => (
                self.ins().extractlane(bits, 0),
                self.ins().extractlane(bits, 1),
            ),
            _ => return self.ins().uextend(I64, bits),
        };
        mix(&mut self.cursor, low, high)
    }

    fn data_in_scope(&self) -> Vec<Value> {
        let data = self
            .scope
            .values
            .iter()
            .rev()
            .filter(|v| matches!(v.1, Kind::Data(_)));
        data.map(|v| v.0).collect()
    }

    fn any_data(&mut self) -> Value {
        let data = self.data_in_scope();
        self.dice.pick_any(data).unwrap_or_else(|| self.word())
    }

    pub fn compute(&mut self) {
        let kind = self.any_kind();
        let [a, b] = [(); 2].map(|()| self.value(kind));
        let opcodes: &[Opcode] = match kind {
            Kind::Data(F32 | F64) => &[Opcode::Fcopysign],
            Kind::Data(ty) if ty.lane_type().is_int() => {
                &[Opcode::Iadd, Opcode::Isub, Opcode::Bxor]
            }
            _ => &[],
        };
        let result = match self.dice.pick_any(opcodes) {
            Some(&opcode) if !self.dice.one_in(6) => {
                let (inst, dfg) = self.ins().Binary(opcode, kind.ty(), a, b);
                dfg.first_result(inst)
            }
            _ => {
                let condition = self.condition();
                self.ins().select(condition, a, b)
            }
        };
        let result = if self.dice.one_in(8) {
            self.alias(result)
        } else {
            result
        };
        self.bind(result, kind);
    }

    /// `FunctionBuilder` leaves aliases behind, and with no optimiser they reach the lowering.
    fn alias(&mut self, original: Value) -> Value {
        let alias = self.ins().select(original, original, original);
        let function = &mut *self.cursor.func;
        let placeholder = function.dfg.value_def(alias).unwrap_inst();
        function.layout.remove_inst(placeholder);
        function.dfg.clear_results(placeholder);
        function.dfg.change_to_alias(alias, original);
        alias
    }

    /// Loads more values than there are registers. They cannot be recomputed later.
    pub fn crowd_registers(&mut self) {
        for _ in 0..self.dice.count(6, 40) {
            let ty = self.dice.pick(self.dialect.types());
            let value = self.load(ty);
            self.define(&[value]);
        }
    }

    /// Some bits that differ from one visit to the next.
    pub fn unpredictable_word(&mut self) -> Value {
        let memory = self.value(Kind::Memory);
        let trace = self.ins().load(I64, ACCESS, memory, memory::TRACE);
        let trace = self.ins().imul_imm_u(trace, 0x2545_f491_4f6c_dd1d);
        let rotation = self.dice.within(8..=32);
        self.ins().rotl_imm_u(trace, rotation as i64)
    }

    pub fn condition(&mut self) -> Value {
        let bits = if self.dice.one_in(3) {
            let value = self.any_data();
            self.digest(value)
        } else {
            self.unpredictable_word()
        };
        self.ins().band_imm_u(bits, 1)
    }

    /// Mixes values into the trace.
    pub fn observe(&mut self, values: &[Value]) {
        let memory = self.value(Kind::Memory);
        let trace = self.ins().load(I64, ACCESS, memory, memory::TRACE);
        // The trace records the path too.
        let place = self.cursor.func.dfg.num_insts();
        let mut trace = self.ins().iadd_imm_u(trace, place as i64);
        for &value in values {
            let word = self.digest(value);
            trace = mix(&mut self.cursor, trace, word);
        }
        self.ins().store(ACCESS, trace, memory, memory::TRACE);
    }

    /// Observes the newest values and a few others, or now and then all of them.
    pub fn observe_some(&mut self) {
        let mut data = self.data_in_scope();
        if !self.dice.one_in(8) {
            let older = data.split_off(self.dice.count(3, 12).min(data.len()));
            let count = self.dice.within(0..=3);
            data.extend((0..count).filter_map(|_| self.dice.pick_any(&older)));
        }
        data.extend(self.load_objects());
        self.observe(&data);
    }
}

/// One step of a hash; a change in either word changes the result.
pub(super) fn mix(cursor: &mut FuncCursor, hash: Value, word: Value) -> Value {
    let rotated = cursor.ins().rotl_imm_u(hash, 7);
    cursor.ins().iadd(rotated, word)
}
