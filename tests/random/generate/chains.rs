//! Functions that switch to a chain of their own, as a scheduler does around a fiber.
//!
//! Each block starts on a known chain, and an edge joins only blocks that agree. A function gives
//! its caller's chain back before it leaves, so until then it catches every exception.

use cranelift_sjlj::codegen::ir::{
    AtomicRmwOp, ExternalName, GlobalValueData, InstBuilder, StackSlot, StackSlotData,
    StackSlotKind, Value, types::I64,
};

use super::control::Body;
use super::helpers::Helper;
use super::values::ACCESS;
use super::{Chain, Kind, memory};

const GLOBAL_HEAD: &str = "sjlj_v1_global_head";

/// The chain that a protected call would be protected on.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Current {
    #[default]
    Callers,
    /// The function's own, with the caller's parked in its place.
    Swapped,
    /// The function's own, which the pinned register points to.
    Repinned,
    /// None: the pinned register holds data, so nothing may throw or be protected.
    Garbage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    CallSwap,
    LoadAndStore,
    AtomicExchange,
    SetPinned,
}

#[derive(Clone)]
pub(super) struct OwnChain {
    /// Has a chain where the shared memory has one.
    slot: StackSlot,
    /// Mostly just one, so that the lowering has to notice each by itself.
    ways: Vec<Way>,
    callers_pinned: Option<Value>,
    callers_head: Option<Value>,
}

impl Body<'_, '_> {
    pub fn create_own_chain(&mut self) {
        use Way::*;
        let possible: &[Way] = match self.dialect.chain {
            Chain::ThreadLocal | Chain::ThreadLocalByCall => &[CallSwap],
            Chain::Global => &[CallSwap, LoadAndStore, AtomicExchange],
            Chain::VmContext => &[LoadAndStore, AtomicExchange],
            Chain::PinnedRegister => &[SetPinned, SetPinned, LoadAndStore, AtomicExchange],
        };
        let ways = Vec::from_iter((0..=self.dice.count(0, 3)).map(|_| self.dice.pick(possible)));
        let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, memory::CHAIN as u32 + 8, 3);
        let slot = self.cursor.func.create_sized_stack_slot(slot);
        let (empty, base) = (
            self.ins().iconst(I64, 0),
            self.ins().stack_addr(I64, slot, 0),
        );
        self.ins().store(ACCESS, empty, base, memory::CHAIN);
        let is_pinned = self.dialect.chain == Chain::PinnedRegister;
        self.own_chain = Some(OwnChain {
            slot,
            callers_pinned: is_pinned.then(|| self.ins().get_pinned_reg(I64)),
            callers_head: ways.contains(&LoadAndStore).then(|| self.load_head()),
            ways,
        });
    }

    /// Leaves the caller's chain, or goes back to it.
    pub fn change_chain(&mut self) {
        let Some(own) = self.own_chain.clone() else {
            return;
        };
        let suits = |way: &Way| match self.scope.chain {
            Current::Callers => true,
            Current::Swapped => *way != Way::SetPinned,
            Current::Repinned | Current::Garbage => *way == Way::SetPinned,
        };
        let ways = Vec::from_iter(own.ways.iter().copied().filter(suits));
        let way = self.dice.pick(&ways);
        if way == Way::SetPinned {
            return self.repin(&own);
        }
        let parked = self.parked(&own);
        if way == Way::CallSwap {
            self.call_helper(Helper::SwapChain, &[parked]);
        } else {
            let new = self.ins().load(I64, ACCESS, parked, 0);
            let old = self.exchange_head(way, new);
            self.ins().store(ACCESS, old, parked, 0);
        }
        self.note_swap();
    }

    fn parked(&mut self, own: &OwnChain) -> Value {
        self.ins().stack_addr(I64, own.slot, memory::CHAIN)
    }

    /// The argument for `sjlj_swap_chain`, if this function may call it.
    pub fn swap_argument(&mut self) -> Option<Value> {
        let own = self.own_chain.clone()?;
        own.ways.contains(&Way::CallSwap).then(|| self.parked(&own))
    }

    pub fn note_swap(&mut self) {
        self.scope.chain = match self.scope.chain {
            Current::Callers => Current::Swapped,
            _ => Current::Callers,
        };
    }

    fn repin(&mut self, own: &OwnChain) {
        // The inliner would make a protected call of an allocation.
        let features = self.dialect.features;
        let allows_garbage = !(features.inlines && features.collects);
        let (pinned, chain) = match self.scope.chain {
            Current::Callers if allows_garbage && self.dice.one_in(3) => {
                (self.word(), Current::Garbage)
            }
            Current::Callers => (self.ins().stack_addr(I64, own.slot, 0), Current::Repinned),
            _ => (own.callers_pinned.unwrap(), Current::Callers),
        };
        self.ins().set_pinned_reg(pinned);
        self.scope.chain = chain;
    }

    pub fn restore_chain(&mut self) {
        if self.scope.chain != Current::Callers {
            self.change_chain();
        }
    }

    /// Makes calls possible.
    pub fn ensure_chain(&mut self) {
        if self.scope.chain == Current::Garbage {
            self.change_chain();
        }
    }

    /// The head word's address, as a base and an offset.
    fn head(&mut self) -> (Value, i32) {
        let base = match self.dialect.chain {
            Chain::VmContext => self.value(Kind::Memory),
            Chain::PinnedRegister => self.ins().get_pinned_reg(I64),
            _ => {
                let head = GlobalValueData::Symbol {
                    name: ExternalName::testcase(GLOBAL_HEAD),
                    offset: 0.into(),
                    colocated: false,
                    tls: false,
                };
                let head = self.cursor.func.create_global_value(head);
                return (self.ins().symbol_value(I64, head), 0);
            }
        };
        match self.dice.pick(&[0, memory::CHAIN, 8]) {
            0 => (base, memory::CHAIN),
            added => (
                self.ins().iadd_imm_s(base, i64::from(added)),
                memory::CHAIN - added,
            ),
        }
    }

    fn load_head(&mut self) -> Value {
        let (base, offset) = self.head();
        self.ins().load(I64, ACCESS, base, offset)
    }

    fn exchange_head(&mut self, way: Way, new: Value) -> Value {
        let (base, offset) = self.head();
        if way == Way::AtomicExchange {
            let head = match offset {
                0 => base,
                _ => self.ins().iadd_imm_s(base, i64::from(offset)),
            };
            return self
                .ins()
                .atomic_rmw(I64, ACCESS, AtomicRmwOp::Xchg, head, new);
        }
        let old = self.ins().load(I64, ACCESS, base, offset);
        self.ins().store(ACCESS, new, base, offset);
        old
    }

    /// Observes words that are 0 unless a context has been left where the function can see it, or
    /// a landing has restored the wrong pinned register.
    pub fn observe_chain(&mut self) {
        let Some(own) = self.own_chain.clone() else {
            return;
        };
        let chain = self.scope.chain;
        let mut zeros = Vec::new();
        if chain != Current::Swapped {
            let parked = self.parked(&own);
            zeros.push(self.ins().load(I64, ACCESS, parked, 0));
        }
        match (chain, own.callers_head) {
            (Current::Garbage, _) | (_, None) => {}
            (Current::Callers, Some(expected)) => {
                let head = self.load_head();
                zeros.push(self.ins().isub(head, expected));
            }
            _ => zeros.push(self.load_head()),
        }
        if let Some(callers) = own.callers_pinned {
            let pinned = self.ins().get_pinned_reg(I64);
            let expected = match chain {
                Current::Callers | Current::Swapped => callers,
                Current::Repinned => self.ins().stack_addr(I64, own.slot, 0),
                // It is data, and can be observed as it is.
                Current::Garbage => self.ins().iconst(I64, 0),
            };
            zeros.push(self.ins().isub(pinned, expected));
        }
        self.observe(&zeros);
    }
}
