//! macOS as far as Linux can have it. On a Mac, its own architecture needs none of this.
//!
//! | On a Mac | Here |
//! |---|---|
//! | the linker | `ld64.lld`, or Apple's open-source `ld64` |
//! | dyld | `macos/loader.c`, natively or under `qemu-user` |
//! | the SDK and the system library | glibc, `macos/system.c`, and the names in `libSystem.tbd` |
//! | the unwinder | LLVM's libunwind, from which Apple's comes, compiled for Darwin |
//! | libc++abi | `macos/cxx.c` |

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::build::once_per_run;
use super::{AARCH64, Model, Need, Result, Run, Target, X86_64, fixture, project_root};

const IS_INTEL_MAC: bool = cfg!(all(target_os = "macos", target_arch = "x86_64"));
const IS_ARM_MAC: bool = cfg!(all(target_os = "macos", target_arch = "aarch64"));
const CLANG_X86_64: &[&str] = &["clang-16", "--target=x86_64-apple-macos11"];
const CLANG_AARCH64: &[&str] = &["clang-16", "--target=arm64-apple-macos11"];

pub const MACOS_X86_64: Target = Target {
    name: "macos_x86_64",
    triple: "x86_64-apple-darwin",
    cc: if IS_INTEL_MAC { &["cc"] } else { CLANG_X86_64 },
    runner: Some(&[]),
};

pub const MACOS_AARCH64: Target = Target {
    name: "macos_aarch64",
    triple: "aarch64-apple-darwin",
    cc: if IS_ARM_MAC { &["cc"] } else { CLANG_AARCH64 },
    runner: Some(&[]),
};

/// The same two, linked by `ld64`.
pub const LD64_X86_64: Target = Target {
    name: "macos_x86_64_ld64",
    cc: CLANG_X86_64,
    ..MACOS_X86_64
};

pub const LD64_AARCH64: Target = Target {
    name: "macos_aarch64_ld64",
    cc: CLANG_AARCH64,
    ..MACOS_AARCH64
};

/// These are from conda-forge, and `.ci/run` and `.ci/apple` install them.
const RUST_TOOLS: &str = "target/tools/bin";
const RUST_SOURCES: &str = "target/tools/lib/rustlib/src/rust";
const LD64: [(&Target, &str); 2] = [
    (&LD64_X86_64, "target/ld64/bin/x86_64-apple-darwin13.4.0-ld"),
    (&LD64_AARCH64, "target/ld64/bin/arm64-apple-darwin20.0.0-ld"),
];

/// Rust's sources include LLVM's libunwind.
fn unwinder_root() -> PathBuf {
    (project_root().join(RUST_SOURCES)).join("src/llvm-project/libunwind")
}

/// A macOS target that this machine only imitates.
#[derive(Clone, Copy)]
pub struct Imitation<'a> {
    target: &'a Target,
    /// The Linux that the loader is built for.
    linux: &'static Target,
}

impl<'a> Imitation<'a> {
    pub fn of(target: &'a Target) -> Option<Self> {
        let linux = match target.cc {
            CLANG_X86_64 => &X86_64,
            CLANG_AARCH64 => &AARCH64,
            _ => return None,
        };
        Some(Self { target, linux })
    }

    fn ld64(self) -> Option<&'static str> {
        LD64.into_iter()
            .find_map(|(target, path)| (target == self.target).then_some(path))
    }

    pub(super) fn needs(self, model: Model) -> Vec<Need> {
        let linker = self.ld64().map_or(Need::Program("ld64.lld-16"), Need::Path);
        let own = [
            Need::Program(self.target.cc[0]),
            Need::Program("llvm-ar-16"),
            linker,
            Need::Path(RUST_SOURCES),
        ];
        let mut needs = [&own[..], &self.linux.needs(Model::Direct)].concat();
        if model.needs_crate() && !self.builds_own_std() {
            needs.push(Need::RustFor(self.target.triple));
        }
        needs
    }

    /// Gives clang glibc's headers, since that is what the program's calls reach.
    pub(super) fn add_headers(self, clang: &mut Command) {
        let system = format!("{}-linux-gnu", self.target.architecture());
        let directories = match self.linux.cc {
            ["cc"] => vec![format!("/usr/include/{system}"), "/usr/include".into()],
            _ => vec![format!("/usr/{system}/include")],
        };
        // Not every input is compiled. On Darwin, clang has a macro with the name of one of glibc's.
        clang.args(["-Qunused-arguments", "-nostdlibinc", "-U__nonnull"]);
        // The SDK's <unwind.h> is libunwind's, and clang's own defers to it.
        for directory in [
            unwinder_root().join("include"),
            fixture("support/macos/include"),
        ] {
            clang.arg("-idirafter").arg(directory);
        }
        clang.args(directories.iter().map(|path| format!("-idirafter{path}")));
    }

    /// With these alone, a program can import only what macOS is known to have.
    pub(super) fn add_linker(self, clang: &mut Command) {
        match self.ld64() {
            Some(path) => {
                let linker = format!("--ld-path={}", project_root().join(path).display());
                // `-Z` is for no search of the SDK's directories.
                clang.args([&linker, "-mlinker-version=956", "-Wl,-Z"])
            }
            None => clang.arg("-fuse-ld=lld"),
        };
        clang.arg("-nostdlib").arg(fixture("support/libSystem.tbd"));
    }

    /// What a link line needs for C++ that throws and catches.
    pub fn cxx_library() -> [String; 2] {
        let source = fixture("support/macos/cxx.c");
        ["-nostdinc++".into(), source.display().to_string()]
    }

    /// Lets C and Rust import whatever the loader can find.
    pub(super) fn add_libraries(self, clang: &mut Command, inputs: &[PathBuf]) -> Result<()> {
        if !(inputs.iter()).all(|input| input.extension().is_some_and(|kind| kind == "o")) {
            clang.arg(self.unwinder()?);
            clang.args(["-Wl,-undefined,dynamic_lookup", "-Wl,-dead_strip"]);
        }
        Ok(())
    }

    pub(super) fn command(self, executable: &Path) -> Command {
        let name = format!("mach-o-loader-{}", self.linux.name);
        let loader = once_per_run(&name, |loader| {
            let sources = ["loader.c", "system.c", "outermost.S", "thread_local.S"];
            (self.linux.cc().args(["-O1", "-Wall", "-Wextra", "-o"]))
                .arg(loader)
                .args(sources.map(|name| fixture("support/macos").join(name)))
                .args(["-Wl,--no-as-needed", "-lm"])
                .run()?
                .clean()
        });
        let mut command = self.linux.command(&loader.expect("the loader compiles"));
        command.arg(executable);
        command
    }

    fn unwinder(self) -> Result<PathBuf> {
        once_per_run(&format!("libunwind-{}.a", self.target.triple), |library| {
            let root = unwinder_root();
            let objects = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
            let sources = [
                "libunwind.cpp",
                "UnwindLevel1.c",
                "UnwindLevel1-gcc-ext.c",
                "UnwindRegistersRestore.S",
                "UnwindRegistersSave.S",
            ];
            (self.target.cc().current_dir(&objects))
                .args([
                    "-c",
                    "-w",
                    "-funwind-tables",
                    "-fno-exceptions",
                    "-fno-rtti",
                ])
                .args(["-nostdinc++", "-DNDEBUG", "-D_GNU_SOURCE"])
                .arg("-D_LIBUNWIND_IS_NATIVE_ONLY")
                .args([Path::new("-I"), &root.join("include")])
                .args(sources.map(|name| root.join("src").join(name)))
                .run()?
                .clean()?;
            drop(fs::remove_file(library));
            Command::new("llvm-ar-16")
                .arg("qcs")
                .arg(library)
                .args(sources.map(|name| objects.path().join(name).with_extension("o")))
                .run()?
                .clean()
        })
    }

    /// Whether there is no packaged standard library, so that it is built from Rust's sources.
    pub(super) fn builds_own_std(self) -> bool {
        *self.linux == X86_64
    }

    /// The Cargo and the compiler that go with those sources.
    pub(super) fn rust_tools(self) -> [PathBuf; 2] {
        ["cargo", "rustc"].map(|name| project_root().join(RUST_TOOLS).join(name))
    }
}
