//! Running programs and judging how they ended.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};

/// The `cranelift-sjlj` tool, with logging off.
pub fn tool() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cranelift-sjlj"));
    command.env_remove("RUST_LOG");
    command
}

/// Running a command to its end.
pub trait Run {
    /// Fails only if the program cannot be started.
    fn run(&mut self) -> Result<Outcome>;
}

impl Run for Command {
    fn run(&mut self) -> Result<Outcome> {
        // Files rather than pipes, which Wine's server would hold open after the program ends.
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let command = format!("{self:?}");
        let status = (self.stdin(Stdio::null()))
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?)
            .status()
            .with_context(|| format!("cannot start {command}"))?;
        Ok(Outcome {
            command,
            status,
            stdout: text(stdout)?,
            stderr: text(stderr)?,
        })
    }
}

fn text(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// How a program ended. Each check returns it, so that checks chain; a failure shows all of it.
pub struct Outcome {
    command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn success(self) -> Result<Self> {
        self.exits_with(0)
    }

    /// Success with no warning.
    pub fn clean(self) -> Result<Self> {
        ensure!(self.stderr.is_empty(), "expected no diagnostics: {self}");
        self.success()
    }

    pub fn failure(self) -> Result<Self> {
        ensure!(!self.status.success(), "expected a failure: {self}");
        Ok(self)
    }

    pub fn exits_with(self, code: i32) -> Result<Self> {
        ensure!(
            self.status.code() == Some(code),
            "expected exit code {code}: {self}"
        );
        Ok(self)
    }

    /// Ended by `abort`: `SIGABRT`, or on Windows the exit code of C's or of Rust's.
    pub fn aborts(self) -> Result<Self> {
        #[cfg(unix)]
        if std::os::unix::process::ExitStatusExt::signal(&self.status) == Some(libc::SIGABRT) {
            return Ok(self);
        }
        // Wine passes on the low byte.
        const FAST_FAIL: u32 = 0xc000_0409 & if cfg!(windows) { u32::MAX } else { 0xff };
        let code = self.status.code().map(i32::cast_unsigned);
        ensure!(
            matches!(code, Some(3 | FAST_FAIL)),
            "expected an abort: {self}"
        );
        Ok(self)
    }

    pub fn stdout_has(self, text: &str) -> Result<Self> {
        ensure!(
            self.stdout.contains(text),
            "expected {text:?} on stdout: {self}"
        );
        Ok(self)
    }

    pub fn stderr_has(self, text: &str) -> Result<Self> {
        ensure!(
            self.stderr.contains(text),
            "expected {text:?} on stderr: {self}"
        );
        Ok(self)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            command,
            status,
            stdout,
            stderr,
        } = self;
        write!(
            f,
            "{command}\n{status}\n--- stdout\n{stdout}--- stderr\n{stderr}"
        )
    }
}
