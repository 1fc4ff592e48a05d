//! The personality routines of the Itanium ABI, which every system but Windows has.

use core::arch::naked_asm;
use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use super::HAS_LANDED;
use super::frame::Frame;
use crate::Exception;
use crate::abi::itanium::{CLEANUP_PHASE, CONTINUE_UNWIND, INSTALL_CONTEXT};
use crate::abi::symbol::name;
use crate::abi::{
    DirectContext, LLVM_LINK, PersonalityContext, RESERVED_TAG, StubResult, UNWIND_MARK, UnwindCall,
    UnwindData, WalkContext,
};
use crate::hooks::notify;

/// DWARF's numbers for the frame pointer, and for the first of the two registers that carry a payload.
const REGISTERS: [c_int; 2] = cfg_select! {
    target_arch = "x86_64" => { [6, 0] }
    target_arch = "aarch64" => { [29, 0] }
    target_arch = "riscv64" => { [8, 10] }
};

unsafe extern "C" {
    fn _Unwind_GetGR(unwinder: *mut u8, register: c_int) -> *mut u8;
    fn _Unwind_SetGR(unwinder: *mut u8, register: c_int, value: usize);
    fn _Unwind_GetIP(unwinder: *mut u8) -> usize;
    fn _Unwind_SetIP(unwinder: *mut u8, address: usize);
    fn _Unwind_GetRegionStart(unwinder: *mut u8) -> usize;
    fn _Unwind_GetLanguageSpecificData(unwinder: *mut u8) -> *const UnwindData;
}

// Rust's own landing pads call it too, and would inherit a promise that it does not unwind.
unsafe extern "C-unwind" {
    fn _Unwind_Resume(exception: *mut u8) -> !;
}

/// # Safety
///
/// `unwinder` is the `_Unwind_Context` of a frame that names this routine or the next.
#[unsafe(export_name = name!(FOREIGN_UNWIND))]
pub(super) unsafe extern "C" fn foreign_unwind(
    _version: c_int,
    actions: c_int,
    _class: u64,
    header: usize,
    unwinder: *mut u8,
) -> c_int {
    if actions & CLEANUP_PHASE == 0 {
        return CONTINUE_UNWIND;
    }
    let [frame_pointer, first_register] = REGISTERS;
    // SAFETY: the caller's contract.
    unsafe {
        let (start, base) = (
            _Unwind_GetRegionStart(unwinder),
            _Unwind_GetGR(unwinder, frame_pointer),
        );
        let data = _Unwind_GetLanguageSpecificData(unwinder);
        let frame = Frame::at(data, base, _Unwind_GetIP(unwinder) - start);
        if !frame.cleans_up() {
            frame.unlink();
            return CONTINUE_UNWIND;
        }
        let exception = Exception::new(RESERVED_TAG, [header, UNWIND_MARK as usize]);
        HAS_LANDED.store(true, Relaxed);
        notify::on_jump(&exception, base.sub(frame.data.depth as usize));
        land(&frame, exception);
        for (register, word) in (first_register..).zip(exception.payload) {
            _Unwind_SetGR(unwinder, register, word);
        }
        _Unwind_SetIP(unwinder, start + frame.data.entry as usize);
        INSTALL_CONTEXT
    }
}

/// A function with cleanups names this, for the sake of runtimes that cannot ask the unwinder.
///
/// # Safety
///
/// As for [`foreign_unwind`].
#[unsafe(export_name = name!(FOREIGN_CLEANUP))]
pub(super) unsafe extern "C" fn foreign_cleanup(
    version: c_int,
    actions: c_int,
    class: u64,
    header: usize,
    unwinder: *mut u8,
) -> c_int {
    // SAFETY: the caller's contract.
    unsafe { foreign_unwind(version, actions, class, header, unwinder) }
}

/// Leaves the context and the chain as a throw and the function's landing would.
///
/// # Safety
///
/// The frame's call has a cleanup.
unsafe fn land(frame: &Frame, exception: Exception) {
    let context = frame.context;
    // SAFETY: the data says what kind of context it is, and a call with a cleanup has filled that in.
    unsafe {
        let head = match frame.data.kind {
            UnwindData::WALKED => {
                context.cast::<WalkContext>().write(WalkContext {
                    tag: exception.tag,
                    call_site: frame.state >> UnwindCall::PAD_SHIFT,
                });
                0
            }
            UnwindData::PERSONALITY => {
                let own = context.cast::<PersonalityContext>();
                (*own).llvm.call_site -= 1;
                // The selector of a cleanup, and no exception object to unpack.
                (*own).llvm.data = [0; 4];
                (*own).caught = exception.into();
                (*own).pending_handler = 0;
                context as u64 | LLVM_LINK
            }
            _ => {
                let own = context.cast::<DirectContext>();
                (*own).tag = exception.tag;
                (*own).previous
            }
        };
        frame.chain().inspect(|chain| chain.head.set(head));
        if frame.data.stub_result != 0 {
            let result = context.add(frame.data.stub_result as usize);
            result.cast::<StubResult>().write(StubResult {
                first_return: 0,
                payload: exception.payload.map(|word| word as u64),
            });
        }
    }
}

/// It has no frame, since one of Rust's would end the process under `panic = "abort"`.
///
/// # Safety
///
/// Its argument is the exception for which the caller has landed.
#[unsafe(naked)]
#[unsafe(export_name = name!(RESUME_UNWIND))]
pub(super) unsafe extern "C-unwind" fn resume_unwind(header: *mut u8) -> ! {
    naked_asm!(
        ".cfi_startproc",
        #[cfg(target_arch = "x86_64")]
        "jmp {}",
        // The hint is `bti c`.
        #[cfg(target_arch = "aarch64")]
        "hint 34
         b {}",
        #[cfg(target_arch = "riscv64")]
        "tail {}",
        ".cfi_endproc",
        sym _Unwind_Resume,
    )
}
