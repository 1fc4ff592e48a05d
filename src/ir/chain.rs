//! Code that finds the chain's head and the hooks.

use cranelift_codegen::ir::{ArgumentPurpose, InstBuilder, Type, Value};
use cranelift_sjlj_runtime::abi::{HookTable, symbol};

use super::editor::Editor;
use crate::abi::layout::offset;
use crate::abi::names::local;
use crate::abi::thread_local::ThreadLocal;
use crate::plan::{Chain, ThreadAccess};

impl Editor<'_> {
    /// The address of a thread-local. Unless that takes a call, the optimiser may merge or hoist
    /// it, past a point where a fiber changes threads.
    pub(crate) fn thread_local(&mut self, variable: ThreadLocal, access: ThreadAccess) -> Value {
        let pointer = self.pointer;
        match access {
            ThreadAccess::Call => self.ask(variable.getter(), &[], pointer),
            ThreadAccess::Variable => {
                let global = self.global(variable.symbol(), true);
                self.ins().tls_value(pointer, global)
            }
            ThreadAccess::Offset(head_offset) => {
                let thread_pointer = self.data_address(local::THREAD_POINTER);
                let offset = variable.offset(head_offset);
                self.ins().iadd_imm_s(thread_pointer, i64::from(offset))
            }
        }
    }

    pub(crate) fn thread_head(&mut self, access: ThreadAccess) -> Value {
        self.thread_local(ThreadLocal::Head, access)
    }

    /// A base and an offset for the chain's head or the poll word. Where that is the runtime's, it is
    /// one of these two variables.
    pub(super) fn locate(
        &mut self,
        place: Chain,
        variable: ThreadLocal,
        global: &str,
    ) -> (Value, i32) {
        let pointer = self.pointer;
        match place {
            Chain::Unused => unreachable!("code that needs a word which has no place is refused"),
            Chain::Thread(access) => (self.thread_local(variable, access), 0),
            Chain::Global => (self.data_address(global), 0),
            Chain::PinnedRegister { offset } => (self.ins().get_pinned_reg(pointer), offset),
            Chain::VmContext { offset } => {
                let vmctx = self.pos.func.special_param(ArgumentPurpose::VMContext);
                (vmctx.expect("validated"), offset)
            }
        }
    }

    /// The address of the head, in a form that the optimiser may be shown.
    pub(crate) fn chain(&mut self) -> Value {
        let place = match self.plan.chain {
            Chain::Thread(_) => Chain::Thread(ThreadAccess::Call),
            place => place,
        };
        let head = self.locate(place, ThreadLocal::Head, symbol::GLOBAL_HEAD);
        self.displace(head)
    }

    /// The same in its cheapest form, for code that the optimiser will not see.
    pub(crate) fn chain_after_optimiser(&mut self) -> Value {
        match self.plan.chain {
            Chain::Thread(access) => self.thread_head(access),
            _ => self.chain(),
        }
    }

    /// Nonzero if a throw that finds a handler has more to do than jump. Only the count's low half, which is an
    /// `i32`, matters to a throw that stays in its function.
    pub(crate) fn active_hooks(&mut self, ty: Type) -> Value {
        let hooks = self.data_address(symbol::HOOKS);
        self.load(ty, hooks, offset!(HookTable, active))
    }
}
