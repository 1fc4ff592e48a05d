//! Names the target properties that the source selects on, reads the ABI's version from the C header, and
//! tells dependents where that is.

use std::env;

fn main() {
    let target = |key| env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    println!("cargo::rustc-check-cfg=cfg(can_jump)");
    if matches!(target("ARCH").as_str(), "x86_64" | "aarch64" | "riscv64")
        && target("POINTER_WIDTH") == "64"
    {
        println!("cargo::rustc-cfg=can_jump");
    }
    let version = include_str!("include/sjlj.h")
        .lines()
        .find_map(|line| line.strip_prefix("#define SJLJ_ABI_VERSION "))
        .expect("the header defines it");
    println!("cargo::rustc-env=SJLJ_ABI_VERSION={version}");
    let root = env::var("CARGO_MANIFEST_DIR").expect("Cargo sets this");
    println!("cargo::metadata=include={root}/include");
    println!("cargo::rerun-if-changed=build.rs");
}
