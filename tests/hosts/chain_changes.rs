//! Functions that change their own chain between the rounds of a loop.

use cranelift_sjlj::runtime::abi::symbol;
use cranelift_sjlj::runtime::{Chain, Exception};
use cranelift_sjlj::{ChainLocation, Config, Model};

use crate::frames::{catch, chain_head};
use crate::jit::{Program, module};

cases![
    by_swap_chain,
    through_the_threads_head;
    direct_only: by_swap_chain_when_global,
    through_the_global_head,
    through_the_vmctx,
    through_the_pinned_register,
    by_setting_the_pinned_register,
];

#[repr(C)]
#[derive(Default)]
struct Vm {
    /// Zero, for an empty chain to swap in.
    spare: u64,
    chain: Chain,
}

/// Three rounds catch 10 each on another chain, between `$ENTER` and `$LEAVE`. Then a throw of tag 2
/// with their sum must reach the host, on the first chain.
const ROUNDS: &str = "
function %task(i64 vmctx, i32, i64) {
    fn0 = %sjlj_throw(i32, i64, i64)
block0(v0: i64, v1: i32, v2: i64):
    call fn0(v1, v2, v2)
    trap user1
}

function %rounds(i64 vmctx, i64) {
    gv0 = symbol %sjlj_v1_global_head
    sig0 = (i64 vmctx, i32, i64)
    fn0 = colocated %task sig0
    fn1 = %sjlj_swap_chain(i64)
    fn2 = %$THREAD_CHAIN() -> i64
block0(v0: i64, v1: i64):
    v2 = iconst.i64 0
    v3 = iconst.i32 1
    v4 = iconst.i64 10
    jump block1(v2)
block1(v5: i64):
    $ENTER
    try_call fn0(v0, v3, v4), sig0, block4, [tag1: block2(exn0)]
block2(v6: i64):
    $LEAVE
    v7 = iadd v5, v6
    v8 = iconst.i64 30
    v9 = icmp ult v7, v8
    brif v9, block1(v7), block3
block3:
    v10 = iconst.i32 2
    try_call fn0(v0, v10, v7), sig0, block4, [tag1: block4]
block4:
    trap user1
}

function %enter(i64 vmctx, i64) {
    fn0 = colocated %rounds(i64 vmctx, i64)
block0(v0: i64, v1: i64):
    set_pinned_reg v0
    call fn0(v0, v1)
    trap user1
}";

const VMCTX: ChainLocation = ChainLocation::VmContext { offset: 8 };
const PINNED: ChainLocation = ChainLocation::PinnedRegister { offset: 8 };

fn check(model: Model, location: ChainLocation, enter: &str, leave: &str) {
    let config = Config::default().model(model).chain(location);
    let source = ROUNDS.replace("$ENTER", enter).replace("$LEAVE", leave);
    let source = source.replace("$THREAD_CHAIN", symbol::THREAD_CHAIN);
    let program = Program::new(module(config, &["enable_pinned_reg"], &[]), &[&source]);
    let (mut vm, mut other) = (Vm::default(), Vm::default());
    let (vm, other) = (&raw mut vm, &raw mut other);
    // SAFETY: this is the signature, each chain is the one that the code was compiled for, and the
    // closure owns nothing. A catch restores the register that the code pins.
    unsafe {
        let enter: extern "C" fn(*mut Vm, *mut Vm) = program.function("enter");
        let body = || enter(vm, other);
        let result = match location {
            ChainLocation::Global => Chain::global().catch(body),
            VMCTX | PINNED => (*vm).chain.catch(body),
            _ => catch(body),
        };
        assert_eq!(result, Err(Exception::new(2, [30, 30])), "{source}");
        let chains = [&(*vm).chain, &(*other).chain, Chain::global()];
        assert!(chains.iter().all(|chain| chain.is_empty()));
        assert_eq!(((*vm).spare, chain_head()), (0, 0));
    }
}

/// Parks the head by plain accesses, and then by atomic ones. `find` makes `v20`, the head's address.
fn check_accesses(model: Model, location: ChainLocation, find: &str) {
    for (enter, leave) in [
        ("v21 = load.i64 v20\n store v2, v20", "store v21, v20"),
        ("v21 = atomic_rmw.i64 xchg v20, v2", "atomic_store v21, v20"),
    ] {
        check(model, location, &format!("{find}\n {enter}"), leave);
    }
}

fn by_swap_chain(model: Model) {
    for location in [ChainLocation::ThreadLocal, ChainLocation::ThreadLocalByCall] {
        check(model, location, "call fn1(v0)", "call fn1(v0)");
    }
}

fn by_swap_chain_when_global(model: Model) {
    // The swap must have taken the host's catch off the global chain.
    let enter = "call fn1(v0)\n v20 = load.i64 v0\n trapz v20, user2";
    check(model, ChainLocation::Global, enter, "call fn1(v0)");
}

fn through_the_threads_head(model: Model) {
    check_accesses(model, ChainLocation::ThreadLocal, "v20 = call fn2()");
}

fn through_the_global_head(model: Model) {
    check_accesses(model, ChainLocation::Global, "v20 = symbol_value.i64 gv0");
}

fn through_the_vmctx(model: Model) {
    check(
        model,
        VMCTX,
        "v21 = load.i64 v0+8\n store v2, v0+8",
        "store v21, v0+8",
    );
    for find in [
        "v22 = iconst.i64 8\n v20 = iadd v22, v0",
        "v22 = iconst.i64 -8\n v23 = select v0, v0, v1\n v20 = isub v23, v22",
        "v22 = iconst.i64 8\n v23 = iadd v0, v22\n jump block9(v23)\n block9(v20: i64):",
    ] {
        check_accesses(model, VMCTX, find);
    }
}

fn through_the_pinned_register(model: Model) {
    let find = "v22 = get_pinned_reg.i64\n v23 = iconst.i64 8\n v20 = iadd v22, v23";
    check_accesses(model, PINNED, find);
}

/// On the way back the register points nowhere for a while, and nothing may follow it then.
fn by_setting_the_pinned_register(model: Model) {
    let leave = "set_pinned_reg v2\n brif v5, block8, block9\n block8:\n jump block9\n block9:\n set_pinned_reg v0";
    check(model, PINNED, "set_pinned_reg v1", leave);
}
