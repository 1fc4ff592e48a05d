//! Every place that the chain can be.

use std::cell::Cell;
use std::mem::offset_of;

use cranelift_sjlj::runtime::{Chain, Exception};
use cranelift_sjlj::{ChainLocation, Config, Model};

use crate::frames::{catch, chain_head, throwing};
use crate::jit::{Program, module};

cases![
    thread_local,
    thread_local_by_call;
    direct_only: vmctx,
    pinned_register,
    global,
];

#[repr(C)]
struct Vm<'a> {
    /// The handler reads this through the pinned register.
    marker: u64,
    chain: Chain,
    /// The chain that the code was compiled for; `None` for the thread's.
    in_use: Cell<Option<&'a Chain>>,
}

const OFFSET: i32 = offset_of!(Vm, chain) as i32;

type Thrower = extern "C" fn(&Vm, u32);

extern "C" fn throw_in_host(vm: &Vm, tag: u32) {
    let body = || Err(Exception::new(tag, [7, 7]));
    let Some(chain) = vm.in_use.get() else {
        return throwing(body);
    };
    assert_eq!((chain.is_empty(), chain_head()), (false, 0));
    // SAFETY: the code was compiled for this chain, and no skipped frame owns anything.
    unsafe { chain.throwing(body) }
}

extern "C" fn do_not_throw(_: &Vm, _: u32) {}

fn check(model: Model, location: ChainLocation) {
    let vm = Vm {
        marker: 1000,
        chain: Chain::new(),
        in_use: Cell::new(None),
    };
    let chain = match location {
        ChainLocation::ThreadLocal | ChainLocation::ThreadLocalByCall => None,
        // SAFETY: no other thread uses it.
        ChainLocation::Global => Some(unsafe { Chain::global() }),
        _ => Some(&vm.chain),
    };
    vm.in_use.set(chain);

    let config = Config::default().model(model).chain(location);
    let module = module(
        config,
        &["enable_pinned_reg"],
        &[("throw_in_host", throw_in_host as _)],
    );
    let program = Program::new(module, &[include_str!("clif/chains.clif")]);
    // SAFETY: these are the file's signatures.
    let (enter, in_clif, clobbering): (extern "C" fn(&Vm, Thrower, u32) -> i64, Thrower, Thrower) = unsafe {
        (
            program.function("enter"),
            program.function("throw_in_clif"),
            program.function("clobber_and_throw"),
        )
    };
    let run = |thrower, tag| match chain {
        // SAFETY: the code was compiled for this chain, and the closure owns nothing.
        Some(chain) => unsafe { chain.catch(|| enter(&vm, thrower, tag)) },
        None => catch(|| enter(&vm, thrower, tag)),
    };

    assert_eq!(run(do_not_throw, 1), Ok(-1));
    for thrower in [in_clif, throw_in_host, clobbering] {
        assert_eq!(run(thrower, 1), Ok(1007));
        assert_eq!(run(thrower, 2), Err(Exception::new(2, [7, 7])));
        assert!(chain.is_none_or(Chain::is_empty) && chain_head() == 0);
    }
}

fn thread_local(model: Model) {
    check(model, ChainLocation::ThreadLocal);
}

fn thread_local_by_call(model: Model) {
    check(model, ChainLocation::ThreadLocalByCall);
}

fn vmctx(model: Model) {
    check(model, ChainLocation::VmContext { offset: OFFSET });
}

fn pinned_register(model: Model) {
    check(model, ChainLocation::PinnedRegister { offset: OFFSET });
}

fn global(model: Model) {
    check(model, ChainLocation::Global);
}
