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
    println!("cargo::rustc-check-cfg=cfg(can_walk)");
    let has_tables = match (target("OS").as_str(), target("ARCH").as_str()) {
        ("windows", arch) => arch == "x86_64",
        (os, arch) => {
            (os == "linux" || target("VENDOR") == "apple") && matches!(arch, "x86_64" | "aarch64")
        }
    };
    if has_tables && target("POINTER_WIDTH") == "64" && env::var_os("CARGO_FEATURE_STD").is_some() {
        println!("cargo::rustc-cfg=can_walk");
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
