//! The build script of each manifest in this folder. The root's needs none.
//!
//! The package `cranelift-sjlj-137` gets `cranelift_since = "0.136"` and `cranelift_since = "0.137"`.

/// The root manifest's Cranelift.
const OLDEST: u32 = 135;

fn main() {
    let own: u32 = env!("CARGO_PKG_NAME")
        .rsplit_once('-')
        .and_then(|(_, minor)| minor.parse().ok())
        .expect("the package's name ends with Cranelift's minor version");
    for minor in OLDEST + 1..=own {
        println!("cargo::rustc-cfg=cranelift_since=\"0.{minor}\"");
    }
    println!("cargo::rerun-if-changed={}", file!());
}
