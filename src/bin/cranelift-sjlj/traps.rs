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
    windows => {
        use std::ffi::c_void;
        use std::sync::atomic::{AtomicPtr, Ordering};

        /// A breakpoint, an access violation, an illegal instruction, a division by zero and its
        /// overflow, a privileged instruction and a stack overflow.
        const TRAPS: [u32; 7] =
            [0x8000_0003, 0xc000_0005, 0xc000_001d, 0xc000_0094, 0xc000_0095, 0xc000_0096, 0xc000_00fd];
        const STANDARD_ERROR: i32 = -12;
        const CONTINUE_SEARCH: i32 = 0;

        /// Its argument starts with a pointer to a record, which starts with the exception's code.
        type Handler = extern "system" fn(&&u32) -> i32;
        type Handle = *mut c_void;

        #[link(name = "kernel32")]
        unsafe extern "system" {
            fn AddVectoredExceptionHandler(first: u32, handler: Handler) -> Handle;
            fn RemoveVectoredExceptionHandler(handler: Handle) -> u32;
            fn GetStdHandle(which: i32) -> Handle;
            fn WriteFile(file: Handle, bytes: *const u8, length: u32, written: &mut u32, overlapped: usize) -> i32;
            fn GetCurrentProcess() -> Handle;
            fn TerminateProcess(process: Handle, status: u32) -> i32;
        }

        static MESSAGE: AtomicPtr<String> = AtomicPtr::new(std::ptr::null_mut());

        extern "system" fn report(code: &&u32) -> i32 {
            if TRAPS.contains(code) {
                // SAFETY: the handler is only installed while the message is alive. These calls take
                // no lock, and fit in the stack that Rust's runtime keeps for an overflow.
                unsafe {
                    let message = &*MESSAGE.load(Ordering::Acquire);
                    WriteFile(GetStdHandle(STANDARD_ERROR), message.as_ptr(), message.len() as u32, &mut 0, 0);
                    TerminateProcess(GetCurrentProcess(), 1);
                }
            }
            CONTINUE_SEARCH
        }

        /// Runs `work`. If it traps, prints `message` and exits with status 1.
        pub fn reporting<T>(mut message: String, work: impl FnOnce() -> T) -> T {
            MESSAGE.store(&raw mut message, Ordering::Release);
            // SAFETY: the handler is gone before the message is dropped.
            unsafe {
                let handler = AddVectoredExceptionHandler(1, report);
                let result = work();
                RemoveVectoredExceptionHandler(handler);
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
