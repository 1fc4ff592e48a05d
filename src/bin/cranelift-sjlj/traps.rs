//! Naming the run line whose code trapped, in place of dying by a signal.

cfg_select! {
    unix => {
        use std::ffi::c_int;
        use std::sync::atomic::{AtomicPtr, Ordering};

        const SIGNALS: [c_int; 5] = [libc::SIGILL, libc::SIGFPE, libc::SIGSEGV, libc::SIGBUS, libc::SIGTRAP];

        static MESSAGE: AtomicPtr<String> = AtomicPtr::new(std::ptr::null_mut());

        extern "C" fn report(_signal: c_int) {
            // SAFETY: the handler is only installed while the message is alive, and both calls are
            // safe in a signal handler.
            unsafe {
                let message = &*MESSAGE.load(Ordering::Acquire);
                libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
                libc::_exit(1);
            }
        }

        /// Runs `work`. If it traps, prints `message` and exits with status 1.
        pub fn reporting<T>(mut message: String, work: impl FnOnce() -> T) -> T {
            MESSAGE.store(&raw mut message, Ordering::Release);
            // SAFETY: zero is a valid `sigaction`, and the old handlers are back before the message
            // is dropped. Rust's runtime has made the alternate stack that an overflow needs.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                action.sa_sigaction = report as *const () as usize;
                action.sa_flags = libc::SA_ONSTACK;
                let old = SIGNALS.map(|signal| {
                    let mut old = std::mem::zeroed();
                    libc::sigaction(signal, &action, &mut old);
                    old
                });
                let result = work();
                for (signal, old) in SIGNALS.into_iter().zip(old) {
                    libc::sigaction(signal, &old, std::ptr::null_mut());
                }
                result
            }
        }
    }
    _ => {
        /// Runs `work`. The system reports a trap.
        pub fn reporting<T>(_message: String, work: impl FnOnce() -> T) -> T {
            work()
        }
    }
}
