//! Calls of functions outside the program, none of which throws.

use cranelift_sjlj::codegen::ir::{
    AbiParam, FuncRef, InstBuilder, StackSlotData, StackSlotKind, Value, types::I64,
};

use super::calls::Call;
use super::control::Body;
use super::{Kind, Prototype};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Helper {
    /// `fn(parked)`
    SwapChain,
    /// `fn(word) -> reference`, which moves every other object.
    Allocate,
    /// `fn(address, id)`, which pushes an entry on the shadow stack.
    ShadowPush,
    /// `fn()`
    ShadowPop,
    /// `fn() -> word`, a hash of the ids on the shadow stack.
    ShadowHash,
}

impl Helper {
    pub const ALL: [Self; 5] = [
        Self::SwapChain,
        Self::Allocate,
        Self::ShadowPush,
        Self::ShadowPop,
        Self::ShadowHash,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::SwapChain => "sjlj_swap_chain",
            Self::Allocate => "allocate",
            Self::ShadowPush => "shadow_push",
            Self::ShadowPop => "shadow_pop",
            Self::ShadowHash => "shadow_hash",
        }
    }

    fn has_result(self) -> bool {
        matches!(self, Self::Allocate | Self::ShadowHash)
    }
}

impl Body<'_, '_> {
    fn import_helper(&mut self, helper: Helper, arity: usize) -> FuncRef {
        *self.helpers.entry(helper).or_insert_with(|| {
            let (name, params) = (helper.name().into(), vec![Kind::Data(I64); arity]);
            let convention = self.dialect.host_convention();
            let mut prototype = Prototype::new(self.dialect, name, convention, params);
            let result = helper.has_result().then(|| AbiParam::new(I64));
            prototype.signature.returns.extend(result);
            prototype.import_into(self.cursor.func, false)
        })
    }

    pub fn prepare_helper(&mut self, helper: Helper, args: &[Value]) -> Call {
        let callee = self.import_helper(helper, args.len());
        let is_indirect = self.dice.one_in(4);
        Call {
            callee,
            signature: self.cursor.func.dfg.ext_funcs[callee].signature,
            address: is_indirect.then(|| self.ins().func_addr(I64, callee)),
            args: args.to_vec(),
        }
    }

    pub fn call_helper(&mut self, helper: Helper, args: &[Value]) -> Vec<Value> {
        let call = self.prepare_helper(helper, args);
        self.plain_call(&call)
    }

    /// Registers the address of one of this function's slots, which a throw leaves for the jump
    /// hook to drop.
    pub fn push_shadow(&mut self) {
        let slot = self.dice.pick_any(&self.slots).copied().unwrap_or_else(|| {
            let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, 8, 3);
            self.cursor.func.create_sized_stack_slot(slot)
        });
        let id = self.index as i64 + 1;
        let args = [
            self.ins().stack_addr(I64, slot, 0),
            self.ins().iconst(I64, id),
        ];
        self.call_helper(Helper::ShadowPush, &args);
        self.is_on_shadow_stack = true;
    }

    pub fn pop_shadow(&mut self) {
        if self.is_on_shadow_stack {
            self.call_helper(Helper::ShadowPop, &[]);
        }
    }

    pub fn observe_shadow_stack(&mut self) {
        let hash = self.call_helper(Helper::ShadowHash, &[]);
        self.observe(&hash);
    }
}
