//! The entry points for generated code and for C. `sjlj.h` and `docs/abi.md` describe them.
//! Each requires the [safety rules](crate#safety-rules) and valid pointers.

use core::ffi::{c_int, c_void};

use super::raise::raise;
use crate::abi::symbol::{self, name};
use crate::abi::{RESERVED_TAG, UNWIND_MARK};
use crate::chain::{
    GLOBAL_HEAD, catch_exceptions, global_chain, thread_chain, thread_chain_address,
};
use crate::hooks::notify::Origin;
use crate::hooks::table::HOOKS;
use crate::{Chain, Exception};

#[unsafe(export_name = name!(DIRECT_MODEL))]
static DIRECT_MODEL: u8 = 0;

#[unsafe(export_name = name!(ONE_RUNTIME))]
static ONE_RUNTIME: u8 = 0;

#[unsafe(export_name = name!(PROGRAMS_OWN_CHAIN))]
static PROGRAMS_OWN_CHAIN: u8 = 0;

unsafe extern "C" {
    #[link_name = name!(ONE_CHAIN_LOCATION)]
    safe static CHAIN_IS_GLOBAL: bool;
}
// A common symbol is zero, unless an object of the program defines it.
core::arch::global_asm!(".comm {}, 1", sym CHAIN_IS_GLOBAL);

/// The chain of the entries that are given none: the global one if the program's objects were
/// compiled for that, as in a runtime that is emitted for it.
#[inline(always)]
pub(crate) unsafe fn default_chain<'thread>() -> &'thread Chain {
    // SAFETY: the module's contract; each caller uses the reference at once.
    unsafe {
        if CHAIN_IS_GLOBAL {
            global_chain()
        } else {
            thread_chain()
        }
    }
}

/// It is here because a linker takes only the parts of a static library that something refers to.
#[cfg(all(feature = "std", target_os = "linux"))]
#[unsafe(link_section = ".init_array")]
#[used]
static MEET_NEIGHBOUR: extern "C" fn() = crate::neighbour::introduce;

type Body = unsafe extern "C" fn(*mut c_void);

#[inline(always)]
unsafe fn raise_on_default_chain(exception: Exception, origin: Origin) -> ! {
    // SAFETY: the module's contract.
    unsafe {
        let mut chain = thread_chain();
        // Only a throw that would be uncaught pays for the question.
        if chain.is_empty() {
            core::hint::cold_path();
            chain = default_chain();
        }
        raise(chain, exception, origin)
    }
}

// Never inlined, so that a breakpoint here sees every throw.
#[unsafe(export_name = name!(THROW))]
#[inline(never)]
pub(crate) unsafe extern "C" fn sjlj_throw(tag: u32, first: usize, second: usize) -> ! {
    // SAFETY: the module's contract.
    unsafe { raise_on_default_chain(Exception::new(tag, [first, second]), Origin::Thrown) }
}

#[unsafe(export_name = name!(RETHROW))]
#[inline(never)]
pub(crate) unsafe extern "C" fn sjlj_rethrow(tag: u32, first: usize, second: usize) -> ! {
    // SAFETY: the module's contract.
    unsafe { raise_on_default_chain(Exception::new(tag, [first, second]), Origin::Rethrown) }
}

#[unsafe(export_name = name!(THROW_ON))]
unsafe extern "C" fn sjlj_throw_on(chain: &Chain, tag: u32, first: usize, second: usize) -> ! {
    // SAFETY: the module's contract.
    unsafe { raise(chain, Exception::new(tag, [first, second]), Origin::Thrown) }
}

#[unsafe(export_name = name!(RETHROW_ON))]
unsafe extern "C" fn sjlj_rethrow_on(chain: &Chain, tag: u32, first: usize, second: usize) -> ! {
    let exception = Exception::new(tag, [first, second]);
    // SAFETY: the module's contract.
    unsafe { raise(chain, exception, Origin::Rethrown) }
}

#[unsafe(export_name = name!(PASS_ON))]
unsafe extern "C" fn pass_on(chain: &Chain, tag: u32, first: usize, second: usize) -> ! {
    let exception = Exception::new(tag, [first, second]);
    // SAFETY: the module's contract.
    unsafe { raise(chain, exception, Origin::PassedOn) }
}

#[unsafe(export_name = name!(PASS_ON_THREAD))]
unsafe extern "C" fn pass_on_thread(tag: u32, first: usize, second: usize) -> ! {
    let exception = Exception::new(tag, [first, second]);
    // SAFETY: the module's contract.
    unsafe { raise(thread_chain(), exception, Origin::PassedOn) }
}

/// Lets the hooks see a throw that the compiler made a branch, by throwing and catching it here. A foreign
/// unwind that goes on to its next cleanup is no throw.
unsafe fn show_hooks(chain: &Chain, exception: *mut Exception, origin: Origin) {
    // SAFETY: the module's contract; the closure owns nothing.
    unsafe {
        let thrown = *exception;
        if thrown.tag == RESERVED_TAG && thrown.payload[1] as u64 == UNWIND_MARK {
            return;
        }
        let caught = catch_exceptions(|| chain, || raise(chain, thrown, origin));
        report(caught, exception);
    }
}

#[unsafe(export_name = name!(RUN_HOOKS))]
unsafe extern "C" fn run_hooks(chain: &Chain, exception: *mut Exception) {
    // SAFETY: the module's contract.
    unsafe { show_hooks(chain, exception, Origin::Thrown) }
}

#[unsafe(export_name = name!(RUN_RETHROW_HOOKS))]
unsafe extern "C" fn run_rethrow_hooks(chain: &Chain, exception: *mut Exception) {
    // SAFETY: the module's contract.
    unsafe { show_hooks(chain, exception, Origin::Rethrown) }
}

#[unsafe(export_name = name!(TRY))]
unsafe extern "C-unwind" fn sjlj_try(
    body: Body,
    argument: *mut c_void,
    caught: *mut Exception,
) -> c_int {
    // SAFETY: the module's contract; the closure owns nothing.
    unsafe {
        report(
            catch_exceptions(|| default_chain(), || body(argument)),
            caught,
        )
    }
}

#[unsafe(export_name = name!(TRY_ON))]
unsafe extern "C-unwind" fn sjlj_try_on(
    chain: &Chain,
    body: Body,
    argument: *mut c_void,
    caught: *mut Exception,
) -> c_int {
    // SAFETY: the module's contract; the closure owns nothing.
    unsafe { report(catch_exceptions(|| chain, || body(argument)), caught) }
}

unsafe fn report(result: Result<(), Exception>, caught: *mut Exception) -> c_int {
    let Err(exception) = result else { return 0 };
    // SAFETY: the module's contract.
    unsafe { caught.write(exception) };
    1
}

/// The throws of a personality-model function that has cleanups. Its context remembers the last search.
#[cfg(feature = "std")]
mod from_context {
    use super::{Exception, Origin, name, sjlj_rethrow, sjlj_throw, thread_chain};
    use crate::abi::PersonalityContext;
    use crate::hooks::notify;

    type Context = *const PersonalityContext;

    #[unsafe(export_name = name!(THROW_FROM))]
    pub(super) unsafe extern "C" fn throw(
        from: Context,
        tag: u32,
        first: usize,
        second: usize,
    ) -> ! {
        // SAFETY: the outer module's contract.
        unsafe { raise(from, Exception::new(tag, [first, second]), Origin::Thrown) }
    }

    #[unsafe(export_name = name!(RETHROW_FROM))]
    pub(super) unsafe extern "C" fn rethrow(
        from: Context,
        tag: u32,
        first: usize,
        second: usize,
    ) -> ! {
        // SAFETY: the outer module's contract.
        unsafe { raise(from, Exception::new(tag, [first, second]), Origin::Rethrown) }
    }

    #[inline(always)]
    unsafe fn raise(from: Context, exception: Exception, origin: Origin) -> ! {
        let [first, second] = exception.payload;
        // SAFETY: the outer module's contract. `caught` is written by the time a handler is pending.
        unsafe {
            match ((*from).pending_handler, origin) {
                (0, Origin::Thrown) => sjlj_throw(exception.tag, first, second),
                (0, _) => sjlj_rethrow(exception.tag, first, second),
                _ => notify::on_throw(&exception, origin),
            }
            crate::personality::throw(thread_chain(), &exception, Some(from))
        }
    }
}

/// What JIT code gets for the entries that are given no chain, when it uses the global one.
mod on_global_chain {
    use core::ffi::{c_int, c_void};

    use super::{
        Body, Chain, Exception, global_chain, sjlj_rethrow_on, sjlj_throw_on, sjlj_try_on,
    };

    pub(super) unsafe extern "C" fn throw(tag: u32, first: usize, second: usize) -> ! {
        // SAFETY: the outer module's contract.
        unsafe { sjlj_throw_on(global_chain(), tag, first, second) }
    }

    pub(super) unsafe extern "C" fn rethrow(tag: u32, first: usize, second: usize) -> ! {
        // SAFETY: the outer module's contract.
        unsafe { sjlj_rethrow_on(global_chain(), tag, first, second) }
    }

    pub(super) unsafe extern "C" fn attempt(
        body: Body,
        argument: *mut c_void,
        caught: *mut Exception,
    ) -> c_int {
        // SAFETY: the outer module's contract.
        unsafe { sjlj_try_on(global_chain(), body, argument, caught) }
    }

    pub(super) unsafe extern "C" fn swap(parked: &Chain) {
        // SAFETY: the outer module's contract.
        unsafe { global_chain().swap(parked) }
    }
}

pub(crate) fn symbol(name: &str, chain_is_global: bool) -> Option<*const u8> {
    Some(match name {
        symbol::THROW if chain_is_global => on_global_chain::throw as _,
        symbol::RETHROW if chain_is_global => on_global_chain::rethrow as _,
        symbol::TRY if chain_is_global => on_global_chain::attempt as _,
        symbol::SWAP_CHAIN if chain_is_global => on_global_chain::swap as _,
        symbol::THROW => sjlj_throw as _,
        symbol::THROW_ON => sjlj_throw_on as _,
        symbol::RETHROW => sjlj_rethrow as _,
        symbol::RETHROW_ON => sjlj_rethrow_on as _,
        symbol::PASS_ON => pass_on as _,
        symbol::PASS_ON_THREAD => pass_on_thread as _,
        #[cfg(feature = "std")]
        symbol::THROW_FROM => from_context::throw as _,
        #[cfg(feature = "std")]
        symbol::RETHROW_FROM => from_context::rethrow as _,
        symbol::RUN_HOOKS => run_hooks as _,
        symbol::RUN_RETHROW_HOOKS => run_rethrow_hooks as _,
        symbol::TRY => sjlj_try as _,
        symbol::TRY_ON => sjlj_try_on as _,
        symbol::THREAD_CHAIN => thread_chain_address as _,
        symbol::SET_THROW_HOOK => crate::set_throw_hook as _,
        symbol::SET_FIRST_THROW_HOOK => crate::set_first_throw_hook as _,
        symbol::SET_JUMP_HOOK => crate::set_jump_hook as _,
        symbol::SET_UNCAUGHT_HOOK => crate::set_uncaught_hook as _,
        symbol::GLOBAL_HEAD => GLOBAL_HEAD.as_ptr().cast(),
        symbol::HOOKS => (&raw const HOOKS).cast(),
        _ => return None,
    })
}
