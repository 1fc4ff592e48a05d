//! Keeping the chain right when another unwinder passes a try.
//!
//! The unwind table of each function with a context names the routine here, and gives it an `UnlinkInfo`.
//! The unwinder calls it as it leaves the function's frame, and it takes the context off the chain. It
//! runs no handler. At a call that is not listed there, it stops the process.

use core::ffi::c_int;

use crate::Chain;
use crate::abi::message;
use crate::abi::symbol::name;
use crate::fatal::fatal;

/// # Safety
///
/// `info` is that of the function whose frame is at `frame`, and which has got as far as `offset`.
#[cfg(any(windows, all(unix, feature = "std")))]
unsafe fn leave(info: *const crate::abi::UnlinkInfo, frame: *const u8, offset: usize) {
    use crate::abi::{DirectContext, LLVM_LINK, UnlinkInfo};

    // SAFETY: the caller's contract. A context that is linked has its fields filled in.
    unsafe {
        let (first_call, info) = (info.add(1).cast::<u32>(), *info);
        if info.calls != UnlinkInfo::ANYWHERE {
            let calls = core::slice::from_raw_parts(first_call, info.calls as usize);
            match calls.binary_search_by_key(&offset, |call| (call >> 1) as usize) {
                Ok(index) if calls[index] & UnlinkInfo::LINKED == 0 => return,
                Ok(_) => {}
                Err(_) => fatal(format_args!("{}", message::CANNOT_PASS)),
            }
        }
        let context = frame.offset(info.context as isize);
        let chain = match info.chain {
            UnlinkInfo::WALKED => return,
            UnlinkInfo::THREAD => crate::chain::thread_chain(),
            UnlinkInfo::GLOBAL => Chain::global(),
            _ => {
                let field = context.offset(info.field as isize).cast::<*const Chain>();
                &*(*field).wrapping_byte_offset(info.offset as isize)
            }
        };
        if chain.head.get() & !LLVM_LINK == context as u64 {
            chain.head.set((*context.cast::<DirectContext>()).previous);
        }
    }
}

cfg_select! {
    windows => {
        /// The start of `DISPATCHER_CONTEXT`.
        #[repr(C)]
        pub(crate) struct Dispatcher {
            control_pc: usize,
            image_base: usize,
            unused: [usize; 5],
            /// The function's start in the image, and then its `UnlinkInfo`.
            handler_data: *const u32,
        }

        /// A termination handler, which Windows calls only as it unwinds.
        #[unsafe(export_name = name!(FOREIGN_UNWIND))]
        pub(crate) unsafe extern "system" fn foreign_unwind(
            _record: *const u8,
            frame: *const u8,
            _registers: *const u8,
            dispatcher: &Dispatcher,
        ) -> c_int {
            const CONTINUE_SEARCH: c_int = 1;
            // SAFETY: the unwinder found these in the function's table.
            unsafe {
                let start = dispatcher.image_base + *dispatcher.handler_data as usize;
                leave(dispatcher.handler_data.add(1).cast(), frame, dispatcher.control_pc - start);
            }
            CONTINUE_SEARCH
        }
    }
    _ => {
        /// A personality routine of the Itanium ABI.
        #[unsafe(export_name = name!(FOREIGN_UNWIND))]
        pub(crate) unsafe extern "C" fn foreign_unwind(
            _version: c_int,
            actions: c_int,
            _class: u64,
            _exception: *mut u8,
            unwinder: *mut u8,
        ) -> c_int {
            const CLEANUP_PHASE: c_int = 2;
            const CONTINUE_UNWIND: c_int = 8;
            if actions & CLEANUP_PHASE != 0 {
                // SAFETY: the unwinder is at a function that names this routine.
                unsafe { clean_up(actions, unwinder) }
            }
            CONTINUE_UNWIND
        }
    }
}

/// # Safety
///
/// `unwinder` is the `_Unwind_Context` of a frame that names this routine.
#[cfg(all(unix, feature = "std"))]
unsafe fn clean_up(_actions: c_int, unwinder: *mut u8) {
    unsafe extern "C" {
        fn _Unwind_GetGR(unwinder: *mut u8, register: c_int) -> *const u8;
        fn _Unwind_GetIP(unwinder: *mut u8) -> usize;
        fn _Unwind_GetRegionStart(unwinder: *mut u8) -> usize;
        fn _Unwind_GetLanguageSpecificData(unwinder: *mut u8) -> *const crate::abi::UnlinkInfo;
    }
    /// Its number in DWARF.
    const FRAME_POINTER: c_int = cfg_select! {
        target_arch = "x86_64" => { 6 }
        target_arch = "aarch64" => { 29 }
        target_arch = "riscv64" => { 8 }
    };
    // SAFETY: the caller's contract.
    unsafe {
        leave(
            _Unwind_GetLanguageSpecificData(unwinder),
            _Unwind_GetGR(unwinder, FRAME_POINTER),
            _Unwind_GetIP(unwinder) - _Unwind_GetRegionStart(unwinder),
        );
    }
}

/// Without `std` no unwinder is linked, so there is nobody to ask for the frame. A forced unwind ends
/// its thread, and with it every context of that thread.
///
/// # Safety
///
/// An unwinder is leaving a frame of this thread.
#[cfg(not(any(windows, all(unix, feature = "std"))))]
unsafe fn clean_up(actions: c_int, _unwinder: *mut u8) {
    const FORCE_UNWIND: c_int = 8;
    if actions & FORCE_UNWIND == 0 {
        fatal(format_args!("{}", message::NO_ACCESSORS));
    }
    // SAFETY: the reference is used at once.
    let chain: &Chain = unsafe { super::exports::default_chain() };
    chain.head.set(0);
}
