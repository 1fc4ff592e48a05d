//! What a JIT needs in place of a linker: addresses, and a way to keep the models apart.
//!
//! Abort-model code has lost its handlers, so a jump over it would skip them silently. A process
//! therefore holds either that model's code or the other two's, and while abort-model code can run,
//! no throw may jump, not even a host's.

use core::sync::atomic::{AtomicIsize, Ordering};

use crate::abi::{message, symbol};
use crate::exception::Exception;
use crate::fatal::fatal;
use crate::hooks::{allow_jumps, forbid_jumps};
use crate::lock::Lock;
use crate::notify::{self, Origin};

#[cfg(feature = "std")]
pub use crate::backtrace::Registration;
#[cfg(feature = "std")]
pub use crate::registry::{UnwindTable, UnwindTables};
pub use crate::shadow_stack::has_hardware_shadow_stack;
pub use crate::signature::address_mask;

/// What some code was compiled for, as far as the runtime can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    /// A model that jumps, on any chain but the global one.
    Jumping,
    /// The direct model, on the global chain.
    JumpingOnGlobalChain,
    /// The abort model.
    Aborting,
}

impl Code {
    /// The address of one of the runtime's symbols, for this code.
    pub fn symbol(self, name: &str) -> Option<*const u8> {
        #[cfg(feature = "std")]
        if let Some(address) = crate::backtrace::symbol(name) {
            return Some(address);
        }
        match (self, name) {
            (Self::Aborting, symbol::THROW) => Some(throw_in_abort_model as *const u8),
            (Self::Aborting, symbol::RETHROW) => Some(rethrow_in_abort_model as *const u8),
            // Only whether it resolves matters.
            (Self::Aborting, symbol::ABORT_MODEL) => Some(message::ABORT_MODEL.as_ptr()),
            #[cfg(can_jump)]
            (_, symbol::FOREIGN_UNWIND) => Some(crate::guard::sjlj_v1_foreign_unwind as *const u8),
            #[cfg(can_jump)]
            _ => {
                let address = crate::exports::symbol(name, self == Self::JumpingOnGlobalChain);
                let address = address.or_else(|| crate::limit::symbol(name));
                #[cfg(feature = "std")]
                let address = address.or_else(|| crate::unwind::symbol(name));
                address
            }
            #[cfg(not(can_jump))]
            _ => None,
        }
    }

    fn weight(self) -> isize {
        if self == Self::Aborting { -1 } else { 1 }
    }
}

/// How many [`Tenant`]s have a place: negative for the abort model, positive for the others.
static TENANTS: AtomicIsize = AtomicIsize::new(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stay {
    Absent,
    /// Its place is kept, but it has no code that can run.
    Expected,
    Loaded,
}

/// The code of one JIT or loader, in this process.
///
/// If it is dropped while loaded it keeps its place for good, because the code can still run.
#[derive(Debug)]
pub struct Tenant {
    code: Code,
    stay: Lock<Stay>,
}

impl Tenant {
    /// One that has no place yet.
    pub const fn new(code: Code) -> Self {
        Self {
            code,
            stay: Lock::new(Stay::Absent),
        }
    }

    /// What its code was compiled for.
    pub fn code(&self) -> Code {
        self.code
    }

    /// Keeps a place for it. False if the process holds code that it cannot mix with.
    #[must_use]
    pub fn reserve(&self) -> bool {
        self.stay.with(|stay| self.enter(stay))
    }

    /// Says that its code can run from now on. False as for [`reserve`](Self::reserve).
    #[must_use]
    pub fn load(&self) -> bool {
        self.stay.with(|stay| {
            let has_place = self.enter(stay);
            if *stay == Stay::Expected {
                *stay = Stay::Loaded;
                if self.code == Code::Aborting {
                    forbid_jumps(refuse_to_jump);
                }
            }
            has_place
        })
    }

    /// Says that none of its code can run any more, and gives up its place.
    pub fn leave(&self) {
        self.stay.with(|stay| {
            if *stay == Stay::Loaded && self.code == Code::Aborting {
                allow_jumps();
            }
            if *stay != Stay::Absent {
                TENANTS.fetch_sub(self.code.weight(), Ordering::AcqRel);
            }
            *stay = Stay::Absent;
        });
    }

    fn enter(&self, stay: &mut Stay) -> bool {
        let weight = self.code.weight();
        let join = |count: isize| (count.signum() != -weight).then_some(count + weight);
        if *stay == Stay::Absent
            && (TENANTS.fetch_update(Ordering::AcqRel, Ordering::Acquire, join)).is_ok()
        {
            *stay = Stay::Expected;
        }
        *stay != Stay::Absent
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        if self.stay.with(|stay| *stay == Stay::Expected) {
            self.leave();
        }
    }
}

extern "C" fn refuse_to_jump(exception: &Exception, _frame: *const u8) {
    fatal(format_args!("{}{}", message::ABORT_MODEL, exception.tag))
}

extern "C" fn throw_in_abort_model(tag: u32, first: usize, second: usize) {
    abort_with(Exception::new(tag, [first, second]), Origin::Thrown);
}

extern "C" fn rethrow_in_abort_model(tag: u32, first: usize, second: usize) {
    abort_with(Exception::new(tag, [first, second]), Origin::Rethrown);
}

fn abort_with(exception: Exception, origin: Origin) {
    notify::on_throw(&exception, origin);
    refuse_to_jump(&exception, core::ptr::null());
}

/// [`Code::symbol`] for [`Code::Jumping`].
pub fn symbol(name: &str) -> Option<*const u8> {
    Code::Jumping.symbol(name)
}

/// Where every thread has this runtime's thread-locals, on Windows.
#[derive(Clone, Copy, Debug)]
pub struct ThreadBlock {
    /// The block's place in the thread's array of them.
    pub index: u32,
    /// How far the chain is from its start.
    pub head_offset: i32,
}

/// `None` on other systems.
pub fn thread_block() -> Option<ThreadBlock> {
    cfg_select! {
        all(can_jump, windows, target_arch = "x86_64") => {
            use crate::thread_block::{head_offset, index};
            Some(ThreadBlock { index: index(), head_offset: head_offset() })
        }
        _ => { None }
    }
}

/// How far every thread's chain is from its thread pointer, where that is a constant. In a library
/// that was opened at run time it may not be.
pub fn thread_head_offset() -> Option<isize> {
    cfg_select! {
        all(can_jump, target_os = "linux") => {
            crate::elf_tls::place_of!("sjlj_v1_thread_head").fixed_offset()
        }
        _ => { None }
    }
}

/// The same for every thread's poll word. On Windows it is the offset in the [`ThreadBlock`].
pub fn thread_poll_word_offset() -> Option<isize> {
    cfg_select! {
        all(can_jump, target_os = "linux") => {
            crate::elf_tls::place_of!("sjlj_v1_thread_poll_word").fixed_offset()
        }
        all(can_jump, windows, target_arch = "x86_64") => {
            Some(crate::thread_block::poll_word_offset() as isize)
        }
        _ => { None }
    }
}
