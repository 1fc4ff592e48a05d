//! A language's runtime as a Rust static library, for `guide_objects.rs`.

use cranelift_sjlj_runtime::{Exception, catch, throwing};

unsafe extern "C" {
    /// Generated code.
    fn fail() -> u64;
}

/// Doubles the first word of what `fail` throws.
#[unsafe(no_mangle)]
extern "C" fn think() -> u64 {
    let double = |e: Exception| Exception::new(e.tag, [2 * e.payload[0], 0]);
    // SAFETY: no frame here owns anything.
    unsafe { throwing(|| catch(|| fail()).map_err(double)) }
}
