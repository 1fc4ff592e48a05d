//! The direct model's entry points for generated code and for C. `sjlj.h` and `docs/abi.md`
//! describe them. Each requires the [safety rules](crate#safety-rules) and valid pointers.

use core::ffi::{c_int, c_void};

use crate::abi::symbol;
use crate::host::catch_exceptions;
use crate::raise::{Origin, raise};
use crate::storage::{GLOBAL_CHAIN, HOOKS};
use crate::thread::thread_chain;
use crate::{Chain, Exception};

#[unsafe(export_name = "sjlj_v1_runtime_for_direct_model")]
static DIRECT_MODEL: u8 = 0;

#[unsafe(export_name = "sjlj_link_only_one_runtime")]
static ONE_RUNTIME: u8 = 0;

type Body = unsafe extern "C" fn(*mut c_void);

// Never inlined, so that a breakpoint here sees every throw.
#[unsafe(no_mangle)]
#[inline(never)]
pub(crate) unsafe extern "C" fn sjlj_throw(tag: u32, first: usize, second: usize) -> ! {
    // SAFETY: the module's contract.
    unsafe {
        raise(
            thread_chain(),
            Exception::new(tag, [first, second]),
            Origin::Thrown,
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sjlj_throw_on(chain: &Chain, tag: u32, first: usize, second: usize) -> ! {
    // SAFETY: the module's contract.
    unsafe { raise(chain, Exception::new(tag, [first, second]), Origin::Thrown) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sjlj_v1_pass_on(chain: &Chain, tag: u32, first: usize, second: usize) -> ! {
    // SAFETY: the module's contract.
    unsafe {
        raise(
            chain,
            Exception::new(tag, [first, second]),
            Origin::PassedOn,
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sjlj_v1_pass_on_thread(tag: u32, first: usize, second: usize) -> ! {
    // SAFETY: the module's contract.
    unsafe {
        raise(
            thread_chain(),
            Exception::new(tag, [first, second]),
            Origin::PassedOn,
        )
    }
}

/// Lets the hooks see a throw that the compiler made a branch, by throwing and catching it here.
#[unsafe(no_mangle)]
unsafe extern "C" fn sjlj_v1_run_hooks(chain: &Chain, exception: *mut Exception) {
    // SAFETY: the module's contract; the closure owns nothing.
    unsafe {
        let Exception {
            tag,
            payload: [first, second],
        } = *exception;
        let thrown = catch_exceptions(|| chain, || sjlj_throw_on(chain, tag, first, second));
        report(thrown, exception);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn sjlj_try(
    body: Body,
    argument: *mut c_void,
    caught: *mut Exception,
) -> c_int {
    // SAFETY: the module's contract; the closure owns nothing.
    unsafe {
        report(
            catch_exceptions(|| thread_chain(), || body(argument)),
            caught,
        )
    }
}

#[unsafe(no_mangle)]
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

#[unsafe(no_mangle)]
extern "C" fn sjlj_v1_thread_chain() -> *const Chain {
    // SAFETY: the reference ends here.
    unsafe { thread_chain() }
}

pub(crate) fn symbol(name: &str) -> Option<*const u8> {
    Some(match name {
        symbol::THROW => sjlj_throw as _,
        symbol::THROW_ON => sjlj_throw_on as _,
        symbol::PASS_ON => sjlj_v1_pass_on as _,
        symbol::PASS_ON_THREAD => sjlj_v1_pass_on_thread as _,
        symbol::RUN_HOOKS => sjlj_v1_run_hooks as _,
        symbol::TRY => sjlj_try as _,
        symbol::TRY_ON => sjlj_try_on as _,
        symbol::THREAD_CHAIN => sjlj_v1_thread_chain as _,
        symbol::SWAP_CHAIN => crate::swap_chain as _,
        symbol::SET_THROW_HOOK => crate::set_throw_hook as _,
        symbol::SET_JUMP_HOOK => crate::set_jump_hook as _,
        symbol::SET_UNCAUGHT_HOOK => crate::set_uncaught_hook as _,
        symbol::GLOBAL_HEAD => (&raw const GLOBAL_CHAIN).cast(),
        symbol::HOOKS => (&raw const HOOKS).cast(),
        #[cfg(feature = "std")]
        _ => return crate::unwind::symbol(name),
        #[cfg(not(feature = "std"))]
        _ => return None,
    })
}
