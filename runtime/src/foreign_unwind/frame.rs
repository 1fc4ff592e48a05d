//! A frame that an unwinder is leaving, as its `UnwindData` describes it.

use crate::Chain;
use crate::abi::{DirectContext, LLVM_LINK, UnwindCall, UnwindData, message};
use crate::chain::{global_chain, thread_chain};
use crate::fatal::fatal;

pub(super) struct Frame {
    pub(super) data: UnwindData,
    pub(super) context: *mut u8,
    /// That of the running call.
    pub(super) state: u32,
}

impl Frame {
    /// It stops the process at a call that is not listed.
    ///
    /// # Safety
    ///
    /// `data` is that of the function whose frame is at `base`, and which has got as far as `offset`. The frame
    /// stays live.
    pub(super) unsafe fn at(data: *const UnwindData, base: *mut u8, offset: usize) -> Self {
        // SAFETY: the caller's contract.
        unsafe {
            let state = match (*data).calls {
                UnwindData::ANYWHERE => UnwindCall::LINKED,
                count => {
                    let calls: &[UnwindCall] =
                        core::slice::from_raw_parts(data.add(1).cast(), count as usize);
                    match calls.binary_search_by_key(&offset, |call| call.offset as usize) {
                        Ok(index) => calls[index].state,
                        Err(_) => fatal(format_args!("{}", message::CANNOT_PASS)),
                    }
                }
            };
            Self {
                data: *data,
                context: base.offset((*data).context as isize),
                state,
            }
        }
    }

    pub(super) fn cleans_up(&self) -> bool {
        self.state & UnwindCall::CLEANS_UP != 0
    }

    /// The chain that the context may be on.
    pub(super) fn chain(&self) -> Option<&Chain> {
        // SAFETY: the contract of `at`. A context that is linked has its fields filled in.
        unsafe {
            match self.data.kind {
                _ if self.state & UnwindCall::LINKED == 0 => None,
                UnwindData::THREAD | UnwindData::PERSONALITY => Some(thread_chain()),
                UnwindData::GLOBAL => Some(global_chain()),
                UnwindData::BEHIND_FIELD => {
                    let field = self.context.offset(self.data.field as isize);
                    let address = field.cast::<*const Chain>().read();
                    Some(&*address.wrapping_byte_offset(self.data.offset as isize))
                }
                _ => None,
            }
        }
    }

    /// Takes the context off the chain, if it is the head.
    pub(super) fn unlink(&self) {
        if let Some(chain) = self.chain()
            && chain.head.get() & !LLVM_LINK == self.context as u64
        {
            // SAFETY: it is linked, and every context that can be starts with this field.
            (chain.head).set(unsafe { (*self.context.cast::<DirectContext>()).previous });
        }
    }
}
