//! The unwinder's entry points; `sjlj.h` describes them.
//!
//! The accessors have our prefix because libgcc defines `_Unwind_GetIP` and its like for another
//! kind of context, and Rust's own panics depend on those.

use core::ffi::{c_int, c_void};

use super::itanium::{Header, Stop};
use super::phases::{self, llvm_context};
use super::record;
use super::routines::{__gcc_personality_sj0, default_personality, is_ours, receive};
use crate::Exception;
use crate::abi::itanium::Reason;
use crate::abi::symbol::{self, name};
use crate::abi::{LLVM_LINK, LlvmContext, PersonalityContext, SELECTOR};
use crate::chain::thread_chain;
use crate::hooks::{notify, table};

#[unsafe(export_name = name!(PERSONALITY_MODEL))]
static PERSONALITY_MODEL: u8 = 0;

#[unsafe(no_mangle)]
unsafe extern "C" fn _Unwind_SjLj_Register(context: *mut LlvmContext) {
    // SAFETY: the module's contract.
    unsafe { (*context).previous = thread_chain().head.replace(context as u64 | LLVM_LINK) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _Unwind_SjLj_Unregister(context: *mut LlvmContext) {
    // SAFETY: the module's contract.
    unsafe { thread_chain().head.set((*context).previous) }
}

/// Shows the first-throw hooks another language's exception. One of ours has been thrown before.
unsafe fn announce(header: *const Header) {
    // SAFETY: the module's contract.
    unsafe {
        if table::any_is_active() && record::native(header).is_none() {
            notify::on_first_throw(&record::view(header));
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _Unwind_SjLj_RaiseException(header: *mut Header) -> Reason {
    // SAFETY: the module's contract.
    unsafe {
        announce(header);
        phases::raise(thread_chain(), header, None)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _Unwind_SjLj_Resume(mut header: *mut Header) -> ! {
    // SAFETY: the module's contract. Clang is still registered when it resumes.
    unsafe {
        let chain = thread_chain();
        if let Some(context) = llvm_context(chain.head.get()) {
            header = (*context).widen(header);
        }
        phases::failed(phases::unwind(chain, header))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _Unwind_SjLj_Resume_or_Rethrow(header: *mut Header) -> Reason {
    // SAFETY: the module's contract.
    unsafe { phases::resume_or_raise(thread_chain(), header, None) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _Unwind_SjLj_ForcedUnwind(
    header: *mut Header,
    stop: Stop,
    argument: *mut c_void,
) -> Reason {
    // SAFETY: the module's contract.
    unsafe {
        announce(header);
        (*header).stop = stop as usize as u64;
        (*header).handler = argument as u64;
        phases::unwind(thread_chain(), header)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sjlj_unwind_delete_exception(header: *mut Header) {
    // SAFETY: the module's contract.
    unsafe { record::delete(header) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sjlj_unwind_get_exception(
    header: *const Header,
    out: *mut Exception,
) -> c_int {
    // SAFETY: the module's contract.
    unsafe {
        out.write(record::view(header));
        record::native(header).is_some().into()
    }
}

#[unsafe(no_mangle)]
extern "C" fn sjlj_unwind_get_ip(context: &LlvmContext) -> isize {
    context.call_site as isize + 1
}

#[unsafe(no_mangle)]
extern "C" fn sjlj_unwind_set_ip(context: &mut LlvmContext, ip: isize) {
    context.call_site = (ip - 1) as i32;
}

#[unsafe(no_mangle)]
extern "C" fn sjlj_unwind_get_gr(context: &LlvmContext, index: c_int) -> usize {
    match index {
        0 => context.exception_pointer() as usize,
        _ => context.data[SELECTOR].cast_signed() as usize,
    }
}

#[unsafe(no_mangle)]
extern "C" fn sjlj_unwind_set_gr(context: &mut LlvmContext, index: c_int, value: usize) {
    match index {
        0 => context.set_exception_pointer(value as *mut Header),
        _ => context.data[SELECTOR] = value as u32,
    }
}

#[unsafe(no_mangle)]
extern "C" fn sjlj_unwind_get_lsda(context: &LlvmContext) -> *const u8 {
    context.lsda as *const u8
}

#[unsafe(no_mangle)]
extern "C" fn sjlj_unwind_get_cfa(context: &LlvmContext) -> usize {
    context.jump.stack_pointer as usize
}

/// Called on landing by a function with a personality routine of its own.
#[unsafe(export_name = name!(LAND))]
unsafe extern "C" fn land(context: *mut PersonalityContext) {
    // SAFETY: the module's contract.
    unsafe {
        // The routine that the function names may be the default, which has done this already. So has a foreign
        // unwind, which leaves no exception object.
        if !is_ours(context.cast()) && !(*context).llvm.exception_pointer().is_null() {
            receive(context);
        }
    }
}

pub(crate) fn symbol(name: &str) -> Option<*const u8> {
    macro_rules! by_name {
        ($($function:ident),* $(,)?) => {
            match name {
                $(stringify!($function) => Some($function as *const u8),)*
                symbol::PERSONALITY => Some(default_personality as *const u8),
                symbol::LAND => Some(land as *const u8),
                _ => None,
            }
        };
    }
    by_name![
        _Unwind_SjLj_Register,
        _Unwind_SjLj_Unregister,
        _Unwind_SjLj_RaiseException,
        _Unwind_SjLj_Resume,
        _Unwind_SjLj_Resume_or_Rethrow,
        _Unwind_SjLj_ForcedUnwind,
        __gcc_personality_sj0,
        sjlj_unwind_delete_exception,
        sjlj_unwind_get_exception,
        sjlj_unwind_get_ip,
        sjlj_unwind_set_ip,
        sjlj_unwind_get_gr,
        sjlj_unwind_set_gr,
        sjlj_unwind_get_lsda,
        sjlj_unwind_get_cfa,
    ]
}
