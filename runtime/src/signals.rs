//! Keeping signal handlers out while this thread has the lock of the system's unwinder.
//!
//! A profiler's handler would wait for that lock for ever, and so would a try in a handler.

/// Runs `body` while the signals wait that do not come from its own instructions.
pub(crate) fn postponed<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: the sets are plain data, and the old mask is put back on the same thread.
    #[cfg(unix)]
    let _restore = unsafe {
        let [mut held, mut old]: [libc::sigset_t; 2] = core::mem::zeroed();
        libc::sigfillset(&mut held);
        for fault in [
            libc::SIGSEGV,
            libc::SIGBUS,
            libc::SIGILL,
            libc::SIGFPE,
            libc::SIGTRAP,
            libc::SIGSYS,
        ] {
            libc::sigdelset(&mut held, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &held, &mut old);
        crate::on_exit::OnExit(move || {
            _ = libc::pthread_sigmask(libc::SIG_SETMASK, &old, core::ptr::null_mut())
        })
    };
    body()
}
