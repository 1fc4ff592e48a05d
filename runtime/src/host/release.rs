//! Ending what an exception's words stand for.

use core::mem::transmute;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::abi::CXX_MARK;
use crate::abi::symbol::{self, name};
use crate::hooks::table::HOOKS;

type CxxRelease = Option<unsafe extern "C" fn(usize)>;

/// Drops the owned value, the panic or the C++ exception that these words stand for, if any.
#[unsafe(export_name = name!(RELEASE))]
extern "C" fn release(_tag: u32, first: usize, second: usize) {
    crate::foreign_unwind::refuse_to_end(second);
    #[cfg(feature = "std")]
    drop(super::owned::OwnedException::from(crate::Exception::new(
        0,
        [first, second],
    )));
    // SAFETY: the word is 0 or the function of `sjlj.h`, which accepts any ticket.
    unsafe {
        let cxx = transmute::<usize, CxxRelease>(HOOKS.cxx_release.load(Acquire));
        if let Some(release) = cxx.filter(|_| second as u64 == CXX_MARK) {
            release(first);
        }
    }
}

/// For words that the program has never seen, so that it cannot end a foreign exception either.
#[unsafe(export_name = name!(DISCARD))]
extern "C" fn discard(first: usize, second: usize) {
    release(0, first, second);
    #[cfg(feature = "std")]
    crate::personality::end_if_foreign(&crate::Exception::new(
        crate::abi::RESERVED_TAG,
        [first, second],
    ));
}

#[unsafe(export_name = name!(SET_CXX_RELEASE))]
unsafe extern "C" fn set_cxx_release(function: usize) {
    HOOKS.cxx_release.store(function, Release);
}

pub(crate) fn symbol(name: &str) -> Option<*const u8> {
    match name {
        symbol::RELEASE => Some(release as _),
        symbol::DISCARD => Some(discard as _),
        _ => None,
    }
}
