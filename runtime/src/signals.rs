//! Living with signal handlers.

/// Runs `body` while the signals wait that do not come from its own instructions.
///
/// That keeps handlers out while this thread has the lock of the system's unwinder. A profiler's would wait for that
/// lock for ever, and so would a try in a handler.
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

/// Whether the caller runs on the stack that the thread has set aside for handlers.
#[cfg(can_jump)]
pub(crate) fn is_on_their_stack() -> bool {
    cfg_select! {
        // SAFETY: the structure is plain data, and the call only fills it in.
        unix => { unsafe {
            let mut stack: libc::stack_t = core::mem::zeroed();
            libc::sigaltstack(core::ptr::null(), &mut stack);
            stack.ss_flags & libc::SS_ONSTACK != 0
        } }
        _ => { false }
    }
}
