//! The aarch64 JIT with the Rust runtime, under an emulator.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::Context;
use libtest_mimic::Trial;

use crate::jit::{ISA_FLAGS, TRIPLE};
use crate::support::{
    AARCH64, MACOS_AARCH64, Model, Result, Run, fixture, project_root, runs_whole_matrices,
    rustc_for, trial,
};

/// Each configuration takes a third of the cases.
pub fn trials() -> [Trial; 3] {
    let mut parts = 0..;
    [
        ("aarch64::jit", AARCH64.triple, ""),
        (
            "aarch64::jit_with_bti_and_signed_returns",
            AARCH64.triple,
            "use_bti,has_pauth,sign_return_address,sign_return_address_all",
        ),
        // What `cranelift-native` chooses there. The triple brings Apple's calling convention, and a
        // chain that takes a call to find.
        (
            "aarch64::jit_as_on_apple_silicon",
            MACOS_AARCH64.triple,
            "has_lse,has_pauth,sign_return_address,sign_return_address_with_bkey",
        ),
    ]
    .map(|(name, triple, flags)| {
        let part = parts.next().filter(|_| !runs_whole_matrices());
        trial(name, &AARCH64.needs(Model::Personality), move || {
            let ran = AARCH64
                .command(&cross_compile()?)
                .args(part.map(|part: usize| part.to_string()))
                .envs([(TRIPLE, triple), (ISA_FLAGS, flags)])
                .current_dir(env!("CARGO_TARGET_TMPDIR"))
                .run()?;
            let convention = match triple == AARCH64.triple {
                true => "system_v",
                false => "apple_aarch64",
            };
            let ran = ran.success()?.stdout_has(&format!("in {convention}"))?;
            ran.stdout_has("::personality").map(drop)
        })
    })
}

/// Builds `emulated.rs` as a package of its own, which spares it the other tests' dependencies.
/// Nothing is optimised, and later runs reuse the directory.
fn cross_compile() -> Result<PathBuf> {
    static PACKAGE: Mutex<()> = Mutex::new(());
    let _writing = PACKAGE.lock();
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("aarch64-jit");
    let (root, main) = (project_root(), fixture("hosts/emulated.rs"));
    let manifest = format!(
        r#"
        workspace = {{}}
        package = {{ name = "emulated", edition = "2024" }}
        bin = [{{ name = "emulated", path = {main:?} }}]
        profile.dev = {{ debug = false, incremental = false }}

        [dependencies]
        cranelift-sjlj = {{ path = {root:?}, default-features = false, features = ["frontend", "jit"] }}
        # The copied lock file chooses the versions.
        anyhow = "*"
        corosensei = "*"
        cranelift-native = "*"
        cranelift-reader = "*"
        fastrand = "*"
        libc = "*"
        tempfile = "*"
        "#
    );
    fs::create_dir_all(&directory)?;
    fs::write(directory.join("Cargo.toml"), manifest)?;
    fs::copy(root.join("Cargo.lock"), directory.join("Cargo.lock"))?;
    Command::new(env!("CARGO"))
        .args([
            "build",
            "--target",
            AARCH64.triple,
            "--target-dir",
            "target",
        ])
        .current_dir(&directory)
        .env(
            "RUSTC",
            rustc_for(AARCH64.triple).context("no Rust compiler")?,
        )
        .env(
            "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER",
            AARCH64.cc[0],
        )
        .run()?
        .success()?;
    Ok(directory
        .join("target")
        .join(AARCH64.triple)
        .join("debug/emulated"))
}
