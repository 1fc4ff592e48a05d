//! The file that a command writes.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Makes a write beyond `ulimit -f` fail. Otherwise it ends the process before it can clean up.
pub fn survive_size_limit() {
    #[cfg(unix)]
    // SAFETY: ignoring a signal installs no handler.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
}

/// Refuses an output that is the input, under whatever name.
pub fn spare_input(input: &Path, output: &Path) -> Result<()> {
    // The comparison opens both, which would block on a pipe.
    let is_input = input.is_file()
        && output.is_file()
        && same_file::is_same_file(input, output).unwrap_or(false);
    ensure!(
        !is_input,
        "cannot write {}: it is the input file, {}",
        output.display(),
        input.display()
    );
    Ok(())
}

/// Replaces the file in one step, or not at all.
pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        // A link is followed, and a device such as /dev/null is written to, not replaced.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if path.exists() && !path.is_file() {
            return fs::write(path, bytes);
        }
        let folder = path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        // Unlike `tempfile`'s own, this file gets the usual permissions.
        let mut file =
            tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
        // The inner file's errors do not name the temporary path.
        file.as_file_mut().write_all(bytes)?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
