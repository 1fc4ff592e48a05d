//! A library with a JIT, as a Python or Node extension is, and more thread-locals than a loader keeps
//! room for. `c/plug_in_host.c` opens it. A check that fails aborts.

use std::cell::Cell;
use std::mem::transmute;
use std::thread;

use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::jit::JITBuilder;
use cranelift_sjlj::module::{Linkage, Module, default_libcall_names};
use cranelift_sjlj::runtime::{Backtrace, Exception, Limit, Stop, catch, jit, throwing};
use cranelift_sjlj::{Config, Model, SjljModule};

thread_local! {
    static BALLAST: Cell<[u8; 4096]> = const { Cell::new([0; 4096]) };
    static LAST_THROW: Cell<Backtrace> = Cell::default();
}

/// `guard` catches tag 1 from `dive`, which polls its way down and then fails, or with no tag spins.
const PROGRAM: &str = "
function %dive(i64, i64) -> i64 {
    fn0 = %sjlj_poll()
    fn1 = %dive(i64, i64) -> i64
    fn2 = %fail(i64) -> i64
block0(v0: i64, v1: i64):
    call fn0()
    brif v0, block1, block2
block1:
    v2 = iconst.i64 1
    v3 = isub v0, v2
    v4 = call fn1(v3, v1)
    return v4
block2:
    call fn0()
    brif v1, block3, block2
block3:
    v5 = call fn2(v1)
    return v5
}

function %guard(i64, i64) -> i64 {
    sig0 = (i64, i64) -> i64
    fn0 = %dive sig0
block0(v0: i64, v1: i64):
    try_call fn0(v0, v1), sig0, block1(ret0), [tag1: block1(exn0)]
block1(v2: i64):
    return v2
}";

type Guard = extern "C" fn(depth: usize, tag: usize) -> usize;

fn traced(tag: u32, payload: usize) -> Exception {
    LAST_THROW.set(Backtrace::capture());
    Exception::new(tag, [payload, 0])
}

fn functions_at_last_throw() -> Vec<String> {
    let backtrace = LAST_THROW.take();
    let calls = backtrace.frames().iter().map(|it| it.resolve().unwrap());
    calls.map(|call| call.function.to_string()).collect()
}

extern "C" fn fail(tag: usize) -> usize {
    BALLAST.with(|ballast| _ = std::hint::black_box(ballast));
    // SAFETY: this frame owns nothing.
    unsafe { throwing(|| Err(traced(tag as u32, tag + 40))) }
}

#[unsafe(no_mangle)]
extern "C" fn compile(has_personality: bool) -> Guard {
    let mut builder = JITBuilder::new(default_libcall_names()).unwrap();
    builder.symbol("fail", fail as *const u8);
    let model = [Model::Direct, Model::Personality][usize::from(has_personality)];
    let config = Config::default().model(model).backtraces(true);
    let mut module = SjljModule::jit(builder, config).unwrap();
    let options = cranelift_reader::ParseOptions {
        default_calling_convention: module.isa().default_call_conv(),
        ..Default::default()
    };
    let mut last = None;
    for (func, _) in (cranelift_reader::parse_test(PROGRAM, options).unwrap()).functions {
        let name = func.name.to_string().split_off(1);
        let id = (module.declare_function(&name, Linkage::Export, &func.signature)).unwrap();
        (module.define_function(id, &mut Context::for_function(func))).unwrap();
        last = Some(id);
    }
    module.finalize_definitions().unwrap();
    // SAFETY: that is its signature, and the module's memory is never freed.
    unsafe { transmute::<*const u8, Guard>(module.get_finalized_function(last.unwrap())) }
}

/// Throws, overflows and is interrupted on the calling thread.
#[unsafe(no_mangle)]
extern "C" fn exercise(guard: Guard) {
    // Generated code is the first to want this thread's chain and poll word.
    assert_eq!(guard(2, 1), 41);
    assert_eq!(functions_at_last_throw(), ["dive", "dive", "dive", "guard"]);
    // SAFETY: the closure owns nothing.
    let run = |depth, tag| unsafe { catch(|| guard(depth, tag)) };
    assert_eq!(run(0, 2), Err(Exception::new(2, [42, 0])));

    let limit = Limit::for_thread().unwrap();
    // No other thread's handler gives this payload.
    let own = &raw const limit as usize;
    let handler = |stop| match stop {
        Stop::Overflow => Err(traced(1, own)),
        Stop::Interrupt => Err(traced(3, own)),
    };
    let under_limit = || {
        assert_eq!(run(usize::MAX, 1), Ok(own));
        assert_eq!(functions_at_last_throw(), ["dive"; 128]);
        thread::scope(|scope| {
            scope.spawn(|| limit.interrupt());
            assert_eq!(run(0, 0), Err(Exception::new(3, [own, 0])));
        });
        assert_eq!(functions_at_last_throw(), ["dive", "guard"]);
        assert_eq!(run(1, 1), Ok(41));
    };
    // SAFETY: `run` lets no throw out.
    unsafe { limit.enter(handler, under_limit) }
}

#[unsafe(no_mangle)]
extern "C" fn jit_needs_a_call() -> bool {
    jit::thread_head_offset().is_none()
}
