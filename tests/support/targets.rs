//! The targets that tests build for, and the programs that link and run their executables.

use std::env;
use std::path::Path;
use std::process::Command;
use std::sync::Once;

use super::macos::{Imitation, MACOS_AARCH64, MACOS_X86_64};
use super::{MSVC, Model, Need, Run, msvc};

#[derive(Debug, PartialEq, Eq)]
pub struct Target {
    /// For the names of tests.
    pub name: &'static str,
    /// As the tool's `--target` takes it.
    pub triple: &'static str,
    /// The C compiler, which also links, and its arguments.
    pub cc: &'static [&'static str],
    /// What goes before an executable's path to run it; `None` where nothing can.
    pub runner: Option<&'static [&'static str]>,
}

const HOST_IS_X86_64_LINUX: bool = cfg!(all(target_arch = "x86_64", target_os = "linux"));
const HOST_IS_AARCH64_LINUX: bool = cfg!(all(target_arch = "aarch64", target_os = "linux"));

pub const X86_64: Target = Target {
    name: "x86_64",
    triple: "x86_64-unknown-linux-gnu",
    cc: if HOST_IS_X86_64_LINUX {
        &["cc"]
    } else {
        &["x86_64-linux-gnu-gcc"]
    },
    runner: Some(if HOST_IS_X86_64_LINUX {
        &[]
    } else {
        &["qemu-x86_64", "-L", "/usr/x86_64-linux-gnu"]
    }),
};

pub const AARCH64: Target = Target {
    name: "aarch64",
    triple: "aarch64-unknown-linux-gnu",
    cc: &["aarch64-linux-gnu-gcc"],
    runner: Some(if HOST_IS_AARCH64_LINUX {
        &[]
    } else {
        QEMU_AARCH64
    }),
};

const QEMU_AARCH64: &[&str] = &[
    "qemu-aarch64",
    // The architecture's own pointer-signing cipher is very slow to emulate.
    "-cpu",
    "max,pauth-impdef=on",
    "-L",
    "/usr/aarch64-linux-gnu",
    // With multiarch libraries installed, the loader would otherwise pick another build's libc.
    "-E",
    "LD_LIBRARY_PATH=/usr/aarch64-linux-gnu/lib",
];

pub const RISCV64: Target = Target {
    name: "riscv64",
    triple: "riscv64gc-unknown-linux-gnu",
    cc: &["riscv64-linux-gnu-gcc"],
    runner: Some(&[
        "qemu-riscv64",
        "-cpu",
        "rv64,v=true,vlen=128,vext_spec=v1.0",
        "-L",
        "/usr/riscv64-linux-gnu",
    ]),
};

pub const WINDOWS: Target = Target {
    name: "windows",
    triple: "x86_64-pc-windows-gnu",
    cc: &["x86_64-w64-mingw32-gcc"],
    runner: Some(if cfg!(windows) { &[] } else { &["wine"] }),
};

pub const TARGETS: [&Target; 6] = [
    &X86_64,
    &AARCH64,
    &RISCV64,
    &WINDOWS,
    &MACOS_X86_64,
    &MACOS_AARCH64,
];

impl Target {
    /// As [`std::env::consts::ARCH`] spells it.
    pub fn architecture(&self) -> &'static str {
        let (architecture, _) = self.triple.split_once('-').expect("a triple has parts");
        architecture.trim_end_matches("gc")
    }

    pub fn is_linux(&self) -> bool {
        self.triple.contains("linux")
    }

    pub fn is_windows(&self) -> bool {
        self.triple.contains("windows")
    }

    pub fn is_macos(&self) -> bool {
        self.triple.contains("darwin")
    }

    /// What it takes to link a program of this model and, where possible, to run it.
    pub fn needs(&self, model: Model) -> Vec<Need> {
        if let Some(macos) = Imitation::of(self) {
            return macos.needs(model);
        }
        let mut needs = vec![Need::Program(self.cc[0])];
        needs.extend(
            self.runner
                .and_then(<[_]>::first)
                .copied()
                .map(Need::Program),
        );
        needs.extend(
            msvc::NEEDS
                .into_iter()
                .filter(|_| *self == MSVC && !cfg!(windows)),
        );
        needs.extend(model.needs_crate().then_some(Need::RustFor(self.triple)));
        needs
    }

    /// The C compiler, able to find `sjlj.h`.
    pub fn cc(&self) -> Command {
        let mut cc = Command::new(self.cc[0]);
        cc.args(&self.cc[1..])
            .arg("-I")
            .arg(super::project_root().join("runtime/include"));
        if let Some(macos) = Imitation::of(self) {
            macos.add_headers(&mut cc);
        }
        cc
    }

    /// The command that runs `executable`.
    pub fn command(&self, executable: &Path) -> Command {
        if let Some(macos) = Imitation::of(self) {
            return macos.command(executable);
        }
        let mut command = match self
            .runner
            .expect("this target's programs can only be linked")
        {
            [] => return Command::new(executable),
            ["wine"] => wine(),
            [emulator, arguments @ ..] => {
                let mut command = Command::new(emulator);
                command.args(arguments);
                command
            }
        };
        command.arg(executable);
        command
    }
}

/// Wine, silent, and kept out of the user's own prefix unless `WINEPREFIX` names one.
fn wine() -> Command {
    let prefix = env::var_os("WINEPREFIX").map_or_else(
        || Path::new(env!("CARGO_TARGET_TMPDIR")).join("wine"),
        Into::into,
    );
    let command = |program| {
        let mut command = Command::new(program);
        command
            .env("WINEPREFIX", &prefix)
            .env("WINEDEBUG", "-all")
            .env("WINEPATH", format!("Z:{}", msvc::directory().display()))
            // No prompts to install .NET or a browser, and no debugger waiting after a crash.
            .env(
                "WINEDLLOVERRIDES",
                "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=",
            );
        command
    };
    // The first run creates the prefix, which others must not race. A failure shows in their runs.
    static PREFIX: Once = Once::new();
    PREFIX.call_once(|| {
        drop(std::fs::create_dir_all(&prefix));
        // Debian's server stops with its last program, and drops one that connects just then.
        drop(command("wineserver").arg("-p60").run());
        drop(command("wine").args(["cmd", "/c", "exit"]).run());
    });
    command("wine")
}
