//! The intrinsics and the helpers. Nothing moves on the oracle's heap, and its chains are words
//! that no throw looks at.

use cranelift_sjlj::codegen::ir::Function;
use cranelift_sjlj::runtime::Exception;

use super::{Frame, HEAP, OUTSIDE_HEAD, Oracle, Stop};
use crate::generate::Helper;

#[derive(Clone, Copy)]
pub(super) enum Callee<'a> {
    Function(&'a Function),
    Throw { is_first: bool },
    CaughtTag,
    Helper(Helper),
}

impl Oracle<'_> {
    pub(super) fn throw(&mut self, frame: &Frame, args: &[u128], is_first: bool) -> Stop {
        let exception = Exception::new(args[0] as u32, [args[1] as usize, args[2] as usize]);
        if frame.caught == Some(exception) {
            self.note("rethrow");
        }
        if self.throws.is_empty() {
            self.memory_at_first_throw = Some(self.memory());
        }
        self.throws.push(exception);
        self.first_throws.extend(is_first.then_some(exception));
        self.left_inlined_context = false;
        Stop::Threw(exception)
    }

    pub(super) fn help(&mut self, frame: &Frame, helper: Helper, args: &[u128]) -> Option<u128> {
        match helper {
            Helper::SwapChain => {
                let parked = args[0] as usize;
                let [old, new] = [OUTSIDE_HEAD, parked].map(|head| self.load(head, 8));
                self.store(OUTSIDE_HEAD, 8, new);
                self.store(parked, 8, old);
            }
            Helper::Allocate => {
                let object = HEAP + self.heap.len();
                self.heap.extend((args[0] as u64).to_le_bytes());
                return Some(object as u128);
            }
            Helper::ShadowPush => self.shadow_stack.push(args[1] as u64),
            Helper::ShadowPop => drop(self.shadow_stack.pop()),
            Helper::ShadowHash => {
                if frame.catch_trimmed_shadow_stack && self.shadow_stack.len() > frame.shadow_depth
                {
                    self.note("a catcher finds itself on a trimmed shadow stack");
                }
                let step = |hash: u64, &id| hash.wrapping_mul(31).wrapping_add(id);
                return Some(self.shadow_stack.iter().fold(0, step).into());
            }
        }
        None
    }
}
