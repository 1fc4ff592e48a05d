//! The host's side of the programs' helpers, in the JIT.

pub mod collector;
pub mod shadow;

use cranelift_sjlj::runtime;

use crate::generate::{COLLECT, Helper};

/// Another name for `sjlj_swap_chain`.
pub const SWAP_IN_DISGUISE: &str = "swap_in_disguise";

pub fn symbols() -> [(&'static str, *const u8); 5] {
    [
        (SWAP_IN_DISGUISE, runtime::swap_chain as _),
        (COLLECT, collector::collect_and_allocate as _),
        (Helper::ShadowPush.name(), shadow::push as _),
        (Helper::ShadowPop.name(), shadow::pop as _),
        (Helper::ShadowHash.name(), shadow::hash as _),
    ]
}
