//! Telling the system's unwinder of code that a JIT has made.

#[cfg(unix)]
mod dwarf;
#[cfg(unix)]
mod libunwind;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod new_libgcc;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod old_libgcc;
mod table;
mod tables;
#[cfg(all(windows, target_arch = "x86_64"))]
mod windows;

pub use table::UnwindTable;
pub use tables::UnwindTables;
