//! Microsoft's toolchain as far as Linux can have it: clang, `lld-link`, and the stand-ins for its
//! libraries that `msvc/make.sh` writes. On Windows, clang finds Microsoft's own libraries and `link.exe`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::{Need, Run, Target, WINDOWS, fixture};

pub const MSVC: Target = Target {
    name: "msvc",
    triple: "x86_64-pc-windows-msvc",
    cc: &[
        if cfg!(windows) { "clang" } else { "clang-16" },
        "--target=x86_64-pc-windows-msvc",
    ],
    ..WINDOWS
};

pub(super) const NEEDS: [Need; 4] = [
    Need::Program("lld-link-16"),
    Need::Program("llvm-ar-16"),
    Need::Program("llvm-dlltool-16"),
    Need::Program(WINDOWS.cc[0]),
];

/// Where the libraries go, and the DLL that Rust's `std` needs to start under Wine 8.
pub(super) fn directory() -> PathBuf {
    let tests = Path::new(env!("CARGO_TARGET_TMPDIR")).join(env!("CARGO_CRATE_NAME"));
    tests.join("msvc")
}

pub(super) fn add_libraries(clang: &mut Command) {
    if cfg!(windows) {
        // The C library that Rust's `std` is built for.
        clang.args([
            "-fms-runtime-lib=dll",
            "-Wl,/nodefaultlib:libcmt",
            "-D_CRT_SECURE_NO_WARNINGS",
        ]);
    } else {
        add_stand_ins(clang);
    }
    // The usual 1 MiB is too little for the tests of large frames.
    clang
        .arg("-Wl,/stack:0x800000")
        .args(["msvcrt", "kernel32", "ntdll", "userenv", "ws2_32"].map(|name| format!("-l{name}")));
}

fn add_stand_ins(clang: &mut Command) {
    static MADE: OnceLock<()> = OnceLock::new();
    MADE.get_or_init(|| {
        let mut make = Command::new("sh");
        make.arg(fixture("support/msvc/make.sh")).arg(directory());
        make.run().and_then(|made| made.clean()).unwrap();
    });
    clang
        .args(["-fuse-ld=lld", "-nostdlib", "-isystem"])
        .arg(fixture("support/msvc/include"))
        .arg("-L")
        .arg(directory());
}
