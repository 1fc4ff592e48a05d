//! The entry points for walk-model code. `docs/abi.md` describes them.
//! Each requires the [safety rules](crate#safety-rules) and valid pointers.

use super::raise::raise_slowly;
use crate::abi::backtrace::Table;
use crate::abi::symbol::{self, name};
use crate::chain::thread_chain;
use crate::hooks::notify::Origin;
use crate::hooks::table;
use crate::walk::walkers::{self, Walker};
use crate::walk::{Lifetime, land_among_cached_frames, lifetime_of, registry};
use crate::{Chain, Exception};

#[unsafe(export_name = name!(WALK_MODEL))]
static WALK_MODEL: u8 = 0;

macro_rules! entries {
    ($($function:ident: $symbol:ident, $origin:ident;)*) => {
        // Never inlined, so that a breakpoint here sees every throw.
        $(
            #[unsafe(export_name = name!($symbol))]
            #[inline(never)]
            unsafe extern "C" fn $function(
                thrower: usize,
                chain: Option<&Chain>,
                tag: u32,
                first: usize,
                second: usize,
            ) -> ! {
                // SAFETY: the module's contract.
                unsafe { raise(thrower, chain, Exception::new(tag, [first, second]), Origin::$origin) }
            }
        )*

        pub(crate) fn symbol(name: &str) -> Option<*const u8> {
            match name {
                $(symbol::$symbol => Some($function as _),)*
                // Only whether it resolves matters.
                symbol::WALK_NEEDS_TABLE => Some(throw as _),
                _ => None,
            }
        }
    };
}

entries! {
    throw: WALK_THROW, Thrown;
    rethrow: WALK_RETHROW, Rethrown;
    pass_on: WALK_PASS_ON, PassedOn;
}

/// `thrower` is the frame pointer of the entry's caller, whose call has no handlers. With no `chain`, it is the thread's.
#[inline(always)]
unsafe fn raise(
    mut thrower: usize,
    chain: Option<&Chain>,
    exception: Exception,
    origin: Origin,
) -> ! {
    let [first, second] = exception.payload;
    // SAFETY: the module's contract.
    unsafe {
        if !table::concerns_every_throw() {
            thrower = land_among_cached_frames(thrower, exception);
        }
        raise_far(exception.tag, first, second, chain, origin, thrower)
    }
}

/// Finding the thread's chain may take a call, for which the usual way should save no registers.
#[cold]
#[inline(never)]
unsafe extern "C" fn raise_far(
    tag: u32,
    first: usize,
    second: usize,
    chain: Option<&Chain>,
    origin: Origin,
    left: usize,
) -> ! {
    // SAFETY: the module's contract.
    unsafe {
        raise_slowly(
            tag,
            first,
            second,
            chain.unwrap_or_else(|| thread_chain()),
            origin,
            left,
        )
    }
}

/// Counts a walker, and lets the runtimes that share this one's hooks but cannot walk find its frames.
pub(crate) fn add_walker(walker: Walker) {
    #[cfg(target_os = "linux")]
    {
        use core::sync::atomic::Ordering::{AcqRel, Acquire};

        unsafe extern "C" fn walk(exception: &Exception, chain: &Chain) {
            // SAFETY: the module's contract.
            unsafe { super::raise::land_in_walked_frame(exception, chain, 0) }
        }
        let own = walk as *const ();
        if (table::HOOKS
            .walk
            .compare_exchange(0, own.expose_provenance(), AcqRel, Acquire))
        .is_ok()
        {
            keep_loaded(own);
        }
    }
    walkers::add(walker);
}

/// Keeps the library that has `code` from being unloaded.
#[cfg(target_os = "linux")]
fn keep_loaded(code: *const ()) {
    type Open = unsafe extern "C" fn(*const libc::c_char, libc::c_int) -> *mut libc::c_void;
    let _forks = crate::fork::postpone();
    // SAFETY: that is the type of `dlopen`, which a static link warns of if it is imported. The name is a loaded file's.
    unsafe {
        let open = libc::dlsym(libc::RTLD_DEFAULT, c"dlopen".as_ptr());
        if let Some(open) = core::mem::transmute::<*mut libc::c_void, Option<Open>>(open)
            && let Some(file) = crate::loader::file_of(code.cast())
        {
            open(
                file.dli_fname,
                libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE,
            );
        }
        // It fails for the program itself, which stays anyway.
        libc::dlerror();
    }
}

/// An object stays a walker, since other threads may still be in its code as the process exits.
#[unsafe(export_name = name!(REGISTER_WALKED_CALLS))]
unsafe extern "C" fn register(table: *mut Table) {
    // SAFETY: the module's contract.
    unsafe { registry::add(table) };
    add_walker(Walker::Module);
}

/// For the same reason, a table goes only if its code can.
#[unsafe(export_name = name!(UNREGISTER_WALKED_CALLS))]
unsafe extern "C" fn unregister(table: *const Table) {
    // SAFETY: the module's contract. An object's table has a function, whose row starts with its address.
    unsafe {
        if lifetime_of(table.add(1).cast::<usize>().read()) != Lifetime::Permanent {
            registry::remove(table);
        }
    }
}
