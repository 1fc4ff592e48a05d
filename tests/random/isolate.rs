//! Runs machine code that may be wrong without risking the test process.

use std::process::ExitStatus;

use anyhow::{Result, ensure};

pub struct Ending {
    pub status: ExitStatus,
    pub stderr: String,
}

impl Ending {
    pub fn is_abort(&self) -> bool {
        cfg_select! {
            unix => { std::os::unix::process::ExitStatusExt::signal(&self.status) == Some(libc::SIGABRT) }
            _ => { false }
        }
    }

    pub fn success(self) -> Result<()> {
        ensure!(self.status.success(), "{}\n{}", self.status, self.stderr);
        Ok(())
    }
}

/// Runs `check` in a fork of this process, where a crash or an endless loop is only an ending,
/// and where the runtime's hooks and global chain belong to it alone.
///
/// # Safety
///
/// `check` takes no lock that another thread may hold, other than the allocator's.
#[cfg(unix)]
pub unsafe fn isolated(check: impl FnOnce() -> Result<()>) -> Result<Ending> {
    use std::io::{self, Read, Write};
    use std::os::fd::AsRawFd;
    use std::os::unix::process::ExitStatusExt;

    /// Ends a miscompiled loop. A right program takes microseconds.
    const CPU_SECONDS: libc::rlim_t = 2;

    let (mut reader, mut writer) = io::pipe()?;
    // SAFETY: the caller's contract; the child leaves by `_exit`.
    let child = unsafe { libc::fork() };
    ensure!(child >= 0, io::Error::last_os_error());
    if child == 0 {
        // SAFETY: plain system calls, with valid arguments.
        unsafe {
            for (resource, limit) in [(libc::RLIMIT_CPU, CPU_SECONDS), (libc::RLIMIT_CORE, 0)] {
                libc::setrlimit(
                    resource,
                    &libc::rlimit {
                        rlim_cur: limit,
                        rlim_max: limit,
                    },
                );
            }
            libc::dup2(writer.as_raw_fd(), libc::STDERR_FILENO);
            let result = check().inspect_err(|error| drop(write!(writer, "{error:#}")));
            libc::_exit(result.is_err().into())
        }
    }
    drop(writer);
    let (mut message, mut status) = (Vec::new(), 0);
    reader.read_to_end(&mut message)?;
    // SAFETY: `status` is writable.
    while unsafe { libc::waitpid(child, &mut status, 0) } != child {
        let error = io::Error::last_os_error();
        ensure!(error.kind() == io::ErrorKind::Interrupted, error);
    }
    Ok(Ending {
        status: ExitStatus::from_raw(status),
        stderr: String::from_utf8_lossy(&message).into_owned(),
    })
}

/// Without `fork`, the checks only take turns, and a crash ends every test. So the tests that expect
/// one need Unix.
///
/// # Safety
///
/// No other code in the process throws, or sets a hook.
#[cfg(not(unix))]
pub unsafe fn isolated(check: impl FnOnce() -> Result<()>) -> Result<Ending> {
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = TURN.lock();
    check().map(|()| Ending {
        status: ExitStatus::default(),
        stderr: String::new(),
    })
}
