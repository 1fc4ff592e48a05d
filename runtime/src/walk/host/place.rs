//! Where the stack ends, and where some code is.

use core::ffi::CStr;
use core::fmt;

/// An address above the running stack. On Windows a fiber's unwind tables can lead on into the stack of whoever
/// has resumed it, and the thread's information block tells the two apart.
#[inline(always)]
pub(in crate::walk) fn end_of_stack() -> usize {
    cfg_select! {
        windows => {{
            let base;
            // SAFETY: reads `NT_TIB::StackBase`.
            unsafe { core::arch::asm!("mov {}, gs:[8]", out(reg) base, options(readonly, nostack, preserves_flags)) };
            base
        }}
        _ => { usize::MAX }
    }
}

/// Whether it is where a signal handler returns to.
///
/// # Safety
///
/// `address` is the return address of a live frame.
pub(in crate::walk) unsafe fn ends_a_signal(address: usize) -> bool {
    let code = core::ptr::with_exposed_provenance::<u8>(address);
    cfg_select! {
        // Not every system has unwind tables for it, but all keep its instructions, by which debuggers know it.
        target_os = "linux" => {{
            const CALL_OF_SIGRETURN: &[u8] = cfg_select! {
                // mov rax, 15; syscall
                target_arch = "x86_64" => { &[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05] }
                // mov x8, 139; svc 0
                target_arch = "aarch64" => { &[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4] }
            };
            // SAFETY: code is at that address, and goes on for as long as it matches.
            (0..).zip(CALL_OF_SIGRETURN).all(|(index, &byte)| unsafe { code.add(index).read() } == byte)
        }}
        target_vendor = "apple" => {
            // SAFETY: it is the name of a function that has a frame, and so stays loaded.
            crate::loader::file_of(code.cast())
                .is_some_and(|it| !it.dli_sname.is_null() && unsafe { CStr::from_ptr(it.dli_sname) } == c"_sigtramp")
        }
        _ => {{
            _ = code;
            false
        }}
    }
}

/// The address, and its file with the offset there, which is what `addr2line` wants.
pub(in crate::walk) fn place_of(address: usize) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        write!(f, "{address:#x}")?;
        let name = &mut [0; 512];
        match file_of(address, name) {
            Some((file, start)) => write!(f, " ({file:?} + {:#x})", address - start),
            None => Ok(()),
        }
    })
}

#[cfg(unix)]
fn file_of(address: usize, _: &mut [u8]) -> Option<(&CStr, usize)> {
    let file = crate::loader::file_of(core::ptr::without_provenance(address))?;
    // SAFETY: it is the name of a file that has a frame, and so stays loaded.
    let name = (!file.dli_fname.is_null()).then(|| unsafe { CStr::from_ptr(file.dli_fname) })?;
    Some((name, file.dli_fbase.addr()))
}

#[cfg(windows)]
fn file_of(address: usize, name: &mut [u8]) -> Option<(&CStr, usize)> {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleFileNameA(image: usize, name: *mut u8, size: u32) -> u32;
    }
    let image = Some(super::windows::image_of(address)).filter(|&image| image != 0)?;
    // SAFETY: the pointer and the size are the buffer's.
    unsafe { GetModuleFileNameA(image, name.as_mut_ptr(), name.len() as u32) };
    Some((CStr::from_bytes_until_nul(name).ok()?, image))
}
