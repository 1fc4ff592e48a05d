//! The other linkers and unwinders of x86-64 Linux. `.ci/run` installs them.

use std::path::PathBuf;

use super::{Need, project_root};

/// A file that tests use if it is there.
#[derive(Clone, Copy)]
pub struct Installed {
    pub name: &'static str,
    /// Absolute, or under the project's root.
    file: &'static str,
}

pub const LINKERS: [Installed; 4] = [
    Installed::at("bfd", "/usr/bin/ld.bfd"),
    Installed::at("gold", "/usr/bin/ld.gold"),
    Installed::at("lld", "/usr/lib/llvm-16/bin/ld.lld"),
    Installed::at("mold", "target/mold/bin/ld.mold"),
];

pub const LIBUNWIND: Installed = Installed::at("libunwind", "/usr/lib/llvm-16/lib/libunwind.so.1");

/// To load ahead of the system's libgcc.
pub const UNWINDERS: [Installed; 2] = [
    Installed::at("libgcc_14_2", "target/libgcc/lib/libgcc_s.so.1"),
    LIBUNWIND,
];

impl Installed {
    const fn at(name: &'static str, file: &'static str) -> Self {
        Self { name, file }
    }

    pub fn need(self) -> Need {
        Need::Path(self.file)
    }

    pub fn path(self) -> PathBuf {
        project_root().join(self.file)
    }

    /// The options that have `cc` link with it.
    pub fn as_linker(self) -> [String; 2] {
        let folder = self.path().with_file_name("");
        [
            format!("-B{}", folder.display()),
            format!("-fuse-ld={}", self.name),
        ]
    }
}
