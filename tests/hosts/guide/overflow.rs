//! "Stack overflow and interrupts".

use cranelift_sjlj::Model;
use cranelift_sjlj::builder::Clause;

use super::front_end::{Writer, Written, define, events, import, install, jit, link, words, write};

// The guide begins.
use cranelift_sjlj::Intrinsic;
use cranelift_sjlj::codegen::ir::{FuncRef, Function};
use cranelift_sjlj::module::{Linkage, Module, ModuleResult};

/// Afterwards, `scopes.call(builder, poll, &[])` polls.
fn import_poll(module: &mut dyn Module, function: &mut Function) -> ModuleResult<FuncRef> {
    let signature = module.make_signature();
    let id = module.declare_function(Intrinsic::Poll.name(), Linkage::Import, &signature)?;
    Ok(module.declare_func_in_func(id, function))
}
// The guide ends.

// The guide begins.
use cranelift_sjlj::runtime::{Exception, Limit, Stop, catch};

const STACK_OVERFLOW: u32 = 1;
const INTERRUPTED: u32 = 2;

fn handler(stop: Stop) -> Result<(), Exception> {
    match stop {
        Stop::Overflow => Err(Exception::new(STACK_OVERFLOW, [0, 0])),
        Stop::Interrupt => Err(Exception::new(INTERRUPTED, [0, 0])),
    }
}

/// `Limit::for_thread()` makes the limit for the running thread's own stack.
fn run(limit: &Limit, main: extern "C" fn() -> u64) -> Result<u64, Exception> {
    // SAFETY: `catch` lets no throw out, and its closure owns nothing.
    unsafe { limit.enter(handler, || catch(|| main())) }
}
// The guide ends.

// The guide begins.
use std::sync::{OnceLock, mpsc};
use std::{thread, time::Duration};

fn run_for(time: Duration, main: extern "C" fn() -> u64) -> Result<u64, Exception> {
    let limit = &Limit::for_thread().expect("the system knows the stack");
    thread::scope(|scope| {
        let (_running, finished) = mpsc::channel::<()>();
        scope.spawn(move || {
            let _ = finished.recv_timeout(time);
            limit.interrupt();
        });
        run(limit, main)
    })
}

/// Call this on the thread that will run the program.
fn limit_with_ctrl_c() -> &'static Limit {
    static LIMIT: OnceLock<Limit> = OnceLock::new();
    extern "C" fn on_ctrl_c(_: libc::c_int) {
        LIMIT.get().map(Limit::interrupt);
    }
    let limit = LIMIT.get_or_init(|| Limit::for_thread().expect("the system knows the stack"));
    // SAFETY: all that the handler does is safe in a signal handler.
    unsafe { libc::signal(libc::SIGINT, on_ctrl_c as *const () as libc::sighandler_t) };
    limit
}
// The guide ends.

// The guide begins.
use corosensei::stack::{DefaultStack, Stack};
use corosensei::{Coroutine, CoroutineResult};
use cranelift_sjlj::runtime::{Chain, with_chain};

fn run_on_a_fiber(main: extern "C" fn() -> u64) -> CoroutineResult<(), Result<u64, Exception>> {
    const SIZE: usize = 256 << 10;
    let stack = DefaultStack::new(SIZE).expect("there is memory for a stack");
    let top = stack.base().get();
    let (limit, chain) = (Limit::new(top - SIZE..top), Chain::new());
    // SAFETY: the inner closure owns nothing.
    let mut fiber = Coroutine::with_stack(stack, move |_, ()| unsafe { catch(|| main()) });
    // SAFETY: the closures only run the fiber's stack.
    unsafe { limit.enter(handler, || with_chain(&chain, || fiber.resume(()))) }
}
// The guide ends.

cases![a_recursion_overflows, a_loop_times_out, ctrl_c_ends_a_loop];

const OVERFLOWED: Result<u64, Exception> = Err(Exception::new(STACK_OVERFLOW, [0, 0]));
const STOPPED: Result<u64, Exception> = Err(Exception::new(INTERRUPTED, [0, 0]));

fn poll(f: &mut Writer) -> Written {
    let poll = import_poll(f.module, f.b.func).unwrap();
    f.scopes.call(&mut f.b, poll, &[]).map(drop)
}

extern "C" fn press_ctrl_c() {
    // SAFETY: the test has set a handler.
    assert_eq!(unsafe { libc::raise(libc::SIGINT) }, 0);
}

/// `main() { try { body } finally { note(1); } }`
fn main_with(model: Model, body: impl FnOnce(&mut Writer) -> Written) -> extern "C" fn() -> u64 {
    let mut module = jit(model, &[("press_ctrl_c", press_ctrl_c as *const u8)]);
    let main = define(&mut module, "main", 0, |f| {
        f.begin_try(&[Clause::Finally])?;
        body(f)?;
        f.begin_finally()?;
        f.note_int(1)?;
        f.end_last_try()
    });
    // SAFETY: this is its signature.
    unsafe { link(&mut module, main) }
}

fn loop_for_ever(f: &mut Writer) -> Written {
    use cranelift_sjlj::codegen::ir::InstBuilder;
    let again = f.b.create_block();
    f.b.ins().jump(again, &[]);
    f.b.switch_to_block(again);
    poll(f)?;
    f.b.ins().jump(again, &[]);
    Ok(())
}

fn a_recursion_overflows(model: Model) {
    let main = main_with(model, |f| {
        let (itself, signature) = (import(f.module, "recurse", 0, 1), words(f.module, 0, 1));
        let recurse = write(f.module, "recurse", signature, |f| {
            poll(f)?;
            let results = f.call(itself, &[])?;
            f.return_(&results)
        });
        install(f.module, recurse);
        let results = f.call(itself, &[])?;
        f.return_(&results)
    });
    assert_eq!(run(&Limit::for_thread().unwrap(), main), OVERFLOWED);
    assert_eq!(run_on_a_fiber(main), CoroutineResult::Return(OVERFLOWED));
    assert_eq!(events(), [1, 1]);
}

fn a_loop_times_out(model: Model) {
    let endless = main_with(model, loop_for_ever);
    assert_eq!(run_for(Duration::from_millis(10), endless), STOPPED);
    let quick = main_with(model, |f| {
        poll(f)?;
        let answer = f.int(42);
        f.return_(&[answer])
    });
    assert_eq!(run_for(Duration::from_secs(1 << 20), quick), Ok(42));
    assert_eq!(events(), [1, 1]);
}

fn ctrl_c_ends_a_loop(model: Model) {
    let main = main_with(model, |f| {
        let press = import(f.module, "press_ctrl_c", 0, 0);
        f.call(press, &[])?;
        loop_for_ever(f)
    });
    assert_eq!(run(limit_with_ctrl_c(), main), STOPPED);
    assert_eq!(events(), [1]);
}
