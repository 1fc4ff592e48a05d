//! The same helpers by hand and by the macro, for `rustc.rs` to compare.

use cranelift_sjlj_runtime::{Chain, Exception, helpers, throwing};

/// The chain is first, or LLVM would add its offset at another point in each twin's cold path.
#[repr(C)]
pub struct Vm {
    chain: Chain,
    fuel: u64,
}

unsafe extern "C-unwind" {
    safe fn may_panic(number: u64) -> u64;
}

fn subtract(x: u64, y: u64) -> Result<u64, Exception> {
    let short = Exception::new(1, [x as usize, y as usize]);
    x.checked_sub(y).ok_or(short)
}

#[unsafe(no_mangle)]
extern "C" fn plain_by_hand(x: u64, y: u64) -> u64 {
    unsafe { throwing(|| subtract(x, y)) }
}

#[unsafe(no_mangle)]
extern "C" fn calling_by_hand(x: u64, y: u64) -> u64 {
    unsafe { throwing(|| subtract(may_panic(x), y)) }
}

#[unsafe(no_mangle)]
extern "C" fn chained_by_hand(vm: &Vm, cost: u64) -> u64 {
    unsafe { vm.chain.throwing(|| subtract(vm.fuel, cost)) }
}

helpers! {
    #[unsafe(no_mangle)]
    fn plain_by_macro(x: u64, y: u64) -> Result<u64, Exception> {
        subtract(x, y)
    }

    #[unsafe(no_mangle)]
    fn calling_by_macro(x: u64, y: u64) -> Result<u64, Exception> {
        subtract(may_panic(x), y)
    }
}

helpers! {
    chain = &vm.chain;

    #[unsafe(no_mangle)]
    fn chained_by_macro(vm: &Vm, cost: u64) -> Result<u64, Exception> {
        subtract(vm.fuel, cost)
    }
}
