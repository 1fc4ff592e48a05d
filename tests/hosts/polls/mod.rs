//! Stack overflow and interrupts, from polls.

pub mod careless;

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;

use corosensei::stack::{DefaultStack, Stack};
use corosensei::{Coroutine, CoroutineResult};
use cranelift_sjlj::runtime::{
    self, Backtrace, Chain, Exception, Limit, PollWord, Stop, hold_interrupts, with_chain,
};
use cranelift_sjlj::{ChainLocation, Config, Model};

use crate::jit::{Program, module};

cases![
    every_location_overflows_and_is_interrupted,
    without_a_limit_a_poll_does_nothing,
    every_overflow_runs_every_cleanup_at_the_same_depth,
    a_runaway_cleanup_is_stopped,
    a_cleanup_that_always_runs_away_ends,
    each_thread_has_its_own_stack,
    a_loop_without_calls_is_interrupted,
    no_interrupt_is_lost_while_limits_are_entered_and_left,
    a_limit_can_be_interrupted_after_its_thread_has_ended,
    a_handler_can_let_the_program_go_on,
    a_handler_can_run_code_that_polls,
    a_handlers_panic_crosses_generated_code,
    held_interrupts_wait,
    a_limit_can_be_entered_again_only_as_the_innermost,
    hooks_see_a_polls_throw,
    a_handler_can_capture_a_backtrace,
    a_fiber_overflows_its_own_stack,
    a_fiber_polls_the_thread_that_it_has_moved_to,
    a_threads_interrupt_reaches_its_fiber,
];

const OVERFLOW: Exception = Exception::new(1, [11, 12]);
const INTERRUPT: Exception = Exception::new(2, [21, 22]);
const FOR_EVER: u64 = u64::MAX;

fn usual(stop: Stop) -> Result<(), Exception> {
    Err(match stop {
        Stop::Overflow => OVERFLOW,
        Stop::Interrupt => INTERRUPT,
    })
}

/// As `polls.clif` knows it.
#[repr(C)]
#[derive(Default)]
struct Vm<'a> {
    chain: Chain,
    word: PollWord,
    entered: Cell<u64>,
    cleaned: Cell<u64>,
    host: Option<&'a dyn Fn()>,
}

extern "C" fn host(vm: &Vm) {
    vm.host.unwrap()();
}

fn compile(config: Config, is_pinned: bool) -> Arc<Program> {
    let mut source = include_str!("../clif/polls.clif").to_owned();
    let mut flags = Vec::new();
    if is_pinned {
        source = source
            .replace("; PIN", "v9 = get_pinned_reg.i64\n set_pinned_reg v0")
            .replace("; UNPIN", "set_pinned_reg v9");
        flags.push("enable_pinned_reg");
    }
    let module = module(config, &flags, &[("host", host as *const u8)]);
    Arc::new(Program::new(module, &[&source]))
}

fn program(model: Model) -> Arc<Program> {
    compile(Config::default().model(model), false)
}

/// Calls a function, which may throw.
fn start(program: &Program, vm: &Vm, name: &str, argument: u64) -> u64 {
    // SAFETY: this is the signature of `start`, which takes the others by address.
    let (start, function): (extern "C" fn(&Vm, usize, u64) -> u64, _) =
        unsafe { (program.function("start"), program.function(name)) };
    start(vm, function, argument)
}

fn run(program: &Program, vm: &Vm, name: &str, argument: u64) -> Result<u64, Exception> {
    // SAFETY: the closure owns nothing.
    unsafe { runtime::catch(|| start(program, vm, name, argument)) }
}

fn within<T>(
    limit: &Limit,
    handler: impl Fn(Stop) -> Result<(), Exception>,
    body: impl FnOnce() -> T,
) -> T {
    // SAFETY: every `body` catches, and suspends only the fibers that it resumes.
    unsafe { limit.enter(handler, body) }
}

/// A limit for the next 128 KiB of the stack, which makes an overflow quick.
fn small_limit() -> Limit {
    let here = 0_u8;
    let high = &raw const here as usize;
    Limit::new(high - (128 << 10)..high)
}

fn every_location_overflows_and_is_interrupted(model: Model) {
    use ChainLocation::*;
    let (in_vmctx, pinned) = (VmContext { offset: 8 }, PinnedRegister { offset: 8 });
    let mut locations = vec![
        (ThreadLocal, None),
        (ThreadLocalByCall, None),
        (ThreadLocal, Some(Global)),
        (ThreadLocal, Some(in_vmctx)),
        (ThreadLocal, Some(pinned)),
    ];
    if model == Model::Direct {
        locations.extend([
            (Global, None),
            (VmContext { offset: 0 }, Some(in_vmctx)),
            (VmContext { offset: 0 }, Some(ThreadLocal)),
            (PinnedRegister { offset: 0 }, Some(pinned)),
        ]);
    }
    for (chain, word) in locations {
        let config = Config::default().model(model).chain(chain);
        let config = word.into_iter().fold(config, Config::poll_word);
        let (program, vm) = (compile(config, word == Some(pinned)), Vm::default());
        let limit = small_limit();
        // SAFETY: these are the chain and the word that the code was compiled for, the closures own
        // nothing, and there is one thread.
        let run = |name, argument| unsafe {
            let body = || start(&program, &vm, name, argument);
            let catching = || match chain {
                ThreadLocal | ThreadLocalByCall => runtime::catch(body),
                Global => Chain::global().catch(body),
                _ => vm.chain.catch(body),
            };
            match word.unwrap_or(chain) {
                ThreadLocal | ThreadLocalByCall => limit.enter(usual, catching),
                Global => limit.enter_on(PollWord::global(), usual, catching),
                _ => limit.enter_on(&vm.word, usual, catching),
            }
        };
        let place = format!("{chain:?}, {word:?}");
        assert_eq!(run("dive", 100), Ok(100), "{place}");
        assert_eq!(run("dive", FOR_EVER), Err(OVERFLOW), "{place}");
        assert_eq!(run("owning", 10), Err(OVERFLOW), "{place}");
        assert_eq!(vm.entered, vm.cleaned, "{place}");
        limit.interrupt();
        assert_eq!(run("spin", 0), Err(INTERRUPT), "{place}");
        limit.interrupt();
        assert_eq!(run("spin_and_catch", 0), Ok(21), "{place}");
    }
}

fn without_a_limit_a_poll_does_nothing(model: Model) {
    let (program, vm, limit) = (program(model), Vm::default(), small_limit());
    let dive = || run(&program, &vm, "dive", 20_000);
    assert_eq!(dive(), Ok(20_000));
    assert_eq!(within(&limit, usual, dive), Err(OVERFLOW));
    within(&limit, usual, || limit.interrupt());
    assert_eq!(dive(), Ok(20_000));
    assert!(!hold_interrupts(true) && !hold_interrupts(false));
}

fn every_overflow_runs_every_cleanup_at_the_same_depth(model: Model) {
    let (program, vm) = (program(model), Vm::default());
    let mut first = None;
    within(&small_limit(), usual, || {
        for _ in 0..1000 {
            assert_eq!(run(&program, &vm, "owning", 3), Err(OVERFLOW));
            let (entered, cleaned) = (vm.entered.take(), vm.cleaned.take());
            assert_eq!((cleaned, entered), (entered, *first.get_or_insert(entered)));
        }
    });
    assert!(first > Some(100));
}

fn a_runaway_cleanup_is_stopped(model: Model) {
    let (program, vm, overflows) = (program(model), Vm::default(), Cell::new(0));
    let counting = |stop| {
        overflows.set(overflows.get() + 1);
        usual(stop)
    };
    let result = within(&small_limit(), counting, || {
        run(&program, &vm, "runaway_cleanup", 3)
    });
    assert_eq!((result, overflows.get()), (Err(OVERFLOW), 2));
    // It had room to run, and its own cleanups had too.
    assert!(vm.entered.get() > 10);
    assert_eq!(vm.entered, vm.cleaned);
}

fn a_cleanup_that_always_runs_away_ends(model: Model) {
    let (program, vm) = (program(model), Vm::default());
    within(&small_limit(), usual, || {
        let depth = |cleanup| {
            assert_eq!(run(&program, &vm, "owning", cleanup), Err(OVERFLOW));
            (vm.entered.take(), vm.cleaned.take())
        };
        let [(before, _), runaway, after] = [0, FOR_EVER, 0].map(depth);
        assert_eq!((runaway, after), ((before, 0), (before, before)));
    });
}

fn each_thread_has_its_own_stack(model: Model) {
    let program = program(model);
    let depth = move || {
        let (vm, limit) = (Vm::default(), Limit::for_thread().unwrap());
        let result = within(&limit, usual, || run(&program, &vm, "owning", 0));
        assert_eq!((result, &vm.cleaned), (Err(OVERFLOW), &vm.entered));
        vm.entered.get()
    };
    let threads = [1, 16].map(|size| {
        let builder = thread::Builder::new().stack_size(size << 20);
        builder.spawn(depth.clone()).unwrap()
    });
    let on_main = depth();
    let [small, large] = threads.map(|thread| thread.join().unwrap());
    // The C library may reuse a stack of up to four times the size that is asked for.
    assert!(large > 3 * small);
    assert!(on_main > small / 2);
}

fn a_loop_without_calls_is_interrupted(model: Model) {
    let (program, limit) = (program(model), small_limit());
    for (name, expected) in [("spin", Err(INTERRUPT)), ("spin_and_catch", Ok(21))] {
        // The loop has polled before the interrupt that ends it is sent.
        let (has_polled, wait) = mpsc::channel();
        let has_polled = Cell::new(Some(has_polled));
        let handler = |stop| match has_polled.take() {
            Some(_hang_up) => Ok(()),
            None => usual(stop),
        };
        limit.interrupt();
        thread::scope(|scope| {
            let limit = &limit;
            scope.spawn(move || {
                assert_eq!(wait.recv().ok(), None::<()>);
                thread::sleep(std::time::Duration::from_millis(5));
                limit.interrupt();
            });
            let result = within(limit, handler, || run(&program, &Vm::default(), name, 0));
            assert_eq!(result, expected);
        });
    }
}

/// The sender waits for each to arrive, so this ends only if none is lost.
fn no_interrupt_is_lost_while_limits_are_entered_and_left(model: Model) {
    const ROUNDS: u64 = 300;
    let (program, vm) = (program(model), Vm::default());
    let (outer, inner, arrived) = (small_limit(), small_limit(), AtomicU64::new(0));
    let count = |_| {
        arrived.fetch_add(1, SeqCst);
        Ok(())
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            for round in 0..ROUNDS {
                [&outer, &inner][round as usize % 2].interrupt();
                while arrived.load(SeqCst) == round {
                    thread::yield_now();
                }
            }
        });
        within(&outer, count, || {
            while arrived.load(SeqCst) < ROUNDS {
                assert_eq!(
                    within(&inner, count, || run(&program, &vm, "dive", 1)),
                    Ok(1)
                );
            }
        });
    });
    assert_eq!(arrived.into_inner(), ROUNDS);
}

fn a_limit_can_be_interrupted_after_its_thread_has_ended(model: Model) {
    let program = program(model);
    let work = move || {
        let limit = Arc::new(Limit::for_thread().unwrap());
        let result = within(&limit, usual, || run(&program, &Vm::default(), "dive", 5));
        assert_eq!(result, Ok(5));
        limit
    };
    // So large that the C library does not keep the stack, which has the thread's word in it.
    let builder = thread::Builder::new().stack_size(64 << 20);
    let limit = builder.spawn(work).unwrap().join().unwrap();
    limit.interrupt();
    assert!(limit.cancel_interrupt() && !limit.cancel_interrupt());
}

fn a_handler_can_let_the_program_go_on(model: Model) {
    let (program, limit, polls) = (program(model), small_limit(), Cell::new(0));
    let at_every_poll = |_| {
        polls.set(polls.get() + 1);
        limit.interrupt();
        Ok(())
    };
    limit.interrupt();
    let result = within(&limit, at_every_poll, || {
        run(&program, &Vm::default(), "dive", 9)
    });
    assert_eq!((result, polls.get()), (Ok(9), 10));
}

fn a_handler_can_run_code_that_polls(model: Model) {
    let (program, vm, limit) = (program(model), Vm::default(), small_limit());
    let constructing = |stop| {
        limit.interrupt();
        let object = run(&program, &vm, "dive", 50)?;
        assert!(limit.cancel_interrupt());
        Err(Exception::new(stop as u32, [object as usize, 0]))
    };
    within(&limit, constructing, || {
        // These use up all the room that cleanups have.
        let thrown = run(&program, &vm, "owning", FOR_EVER);
        assert_eq!(thrown, Err(Exception::new(Stop::Overflow as u32, [50, 0])));
        limit.interrupt();
        let thrown = run(&program, &vm, "spin", 0);
        assert_eq!(thrown, Err(Exception::new(Stop::Interrupt as u32, [50, 0])));
    });
}

fn a_handlers_panic_crosses_generated_code(model: Model) {
    let (program, vm, limit) = (program(model), Vm::default(), small_limit());
    let panicking = |_| resume_unwind(Box::new(7));
    let work = || within(&limit, panicking, || run(&program, &vm, "owning", 0));
    let panic = catch_unwind(AssertUnwindSafe(work)).unwrap_err();
    assert_eq!((panic.downcast_ref(), &vm.cleaned), (Some(&7), &vm.entered));
    // The panic has left the limit.
    assert_eq!(run(&program, &vm, "dive", 20_000), Ok(20_000));
}

fn held_interrupts_wait(model: Model) {
    let (program, vm, limit) = (program(model), Vm::default(), small_limit());
    within(&limit, usual, || {
        assert!(!hold_interrupts(true));
        limit.interrupt();
        assert_eq!(run(&program, &vm, "dive", 5), Ok(5));
        assert_eq!(run(&program, &vm, "dive", FOR_EVER), Err(OVERFLOW));
        let nested = within(&small_limit(), usual, || run(&program, &vm, "dive", 5));
        assert_eq!(nested, Ok(5));
        assert!(hold_interrupts(false));
        assert_eq!(run(&program, &vm, "dive", 5), Err(INTERRUPT));
        assert_eq!(run(&program, &vm, "dive", 5), Ok(5));
    });
}

fn a_limit_can_be_entered_again_only_as_the_innermost(model: Model) {
    let (program, vm, limit) = (program(model), Vm::default(), small_limit());
    let (overflow, other) = (
        || run(&program, &vm, "dive", FOR_EVER),
        Exception::new(5, [0, 0]),
    );
    within(&limit, usual, || {
        assert_eq!(within(&limit, |_| Err(other), overflow), Err(other));
        assert_eq!(overflow(), Err(OVERFLOW));
        let enter = || within(&limit, usual, || ());
        thread::scope(|scope| assert!(scope.spawn(enter).join().is_err()));
        within(&small_limit(), usual, || {
            assert!(catch_unwind(enter).is_err())
        });
        assert_eq!(overflow(), Err(OVERFLOW));
    });
}

fn hooks_see_a_polls_throw(model: Model) {
    thread_local!(static SEEN: RefCell<Vec<Exception>> = RefCell::default());
    extern "C" fn record(exception: &Exception) {
        SEEN.with_borrow_mut(|seen| seen.push(*exception));
    }
    let (program, vm, limit) = (program(model), Vm::default(), small_limit());
    // SAFETY: it accepts any exception.
    let old = unsafe { runtime::set_throw_hook(Some(record)) };
    within(&limit, usual, || {
        assert_eq!(run(&program, &vm, "dive", FOR_EVER), Err(OVERFLOW));
        limit.interrupt();
        assert_eq!(run(&program, &vm, "spin_and_catch", 0), Ok(21));
    });
    // SAFETY: it was the hook before.
    unsafe { runtime::set_throw_hook(old) };
    assert_eq!(SEEN.take(), [OVERFLOW, INTERRUPT]);
}

fn a_handler_can_capture_a_backtrace(model: Model) {
    let program = compile(Config::default().model(model).backtraces(true), false);
    let (vm, limit, names) = (Vm::default(), small_limit(), RefCell::new(Vec::new()));
    let capturing = |stop| {
        let backtrace = Backtrace::capture();
        let calls = backtrace
            .frames()
            .iter()
            .filter_map(|frame| frame.resolve());
        names.replace(
            calls
                .take(3)
                .map(|call| call.function.to_string())
                .collect(),
        );
        usual(stop)
    };
    within(&limit, capturing, || {
        assert_eq!(run(&program, &vm, "dive", FOR_EVER), Err(OVERFLOW));
        assert_eq!(names.take(), ["dive"; 3]);
        limit.interrupt();
        assert_eq!(run(&program, &vm, "spin_and_catch", 0), Ok(21));
        assert_eq!(names.take(), ["spin_and_catch", "start"]);
    });
}

/// One that yields whenever its code calls the host.
struct Fiber {
    stack: Coroutine<(), (), Result<u64, Exception>>,
    chain: Chain,
    limit: Limit,
}

// SAFETY: nothing on its stack is tied to a thread.
unsafe impl Send for Fiber {}

impl Fiber {
    fn new(program: &Arc<Program>, name: &'static str, argument: u64) -> Self {
        let (program, stack) = (program.clone(), DefaultStack::new(256 << 10).unwrap());
        let limit = Limit::new(stack.base().get() - (256 << 10)..stack.base().get());
        let stack = Coroutine::with_stack(stack, move |yielder, ()| {
            let vm = Vm {
                host: Some(&|| yielder.suspend(())),
                ..Vm::default()
            };
            let result = run(&program, &vm, name, argument);
            assert_eq!(vm.entered, vm.cleaned);
            result
        });
        let chain = Chain::new();
        Self {
            stack,
            chain,
            limit,
        }
    }

    fn resume(&mut self) -> Option<Result<u64, Exception>> {
        // SAFETY: the closure only runs the fiber's stack.
        let resume = || unsafe { with_chain(&self.chain, || self.stack.resume(())) };
        match within(&self.limit, usual, resume) {
            CoroutineResult::Yield(()) => None,
            CoroutineResult::Return(result) => Some(result),
        }
    }
}

fn a_fiber_overflows_its_own_stack(model: Model) {
    let program = program(model);
    within(&small_limit(), usual, || {
        assert_eq!(Fiber::new(&program, "dive", 1000).resume(), Some(Ok(1000)));
        assert_eq!(
            Fiber::new(&program, "owning", 10).resume(),
            Some(Err(OVERFLOW))
        );
        assert_eq!(run(&program, &Vm::default(), "dive", 100), Ok(100));
        assert_eq!(run(&program, &Vm::default(), "dive", 20_000), Err(OVERFLOW));
    });
}

fn a_fiber_polls_the_thread_that_it_has_moved_to(model: Model) {
    let program = program(model);
    let (mut moved, mut other) = (
        Fiber::new(&program, "visit", 2),
        Fiber::new(&program, "visit", 1),
    );
    assert_eq!((moved.resume(), other.resume()), (None, None));
    moved.limit.interrupt();
    assert_eq!(other.resume(), Some(Ok(1)));
    let result = thread::spawn(move || moved.resume()).join().unwrap();
    assert_eq!(result, Some(Err(INTERRUPT)));
}

fn a_threads_interrupt_reaches_its_fiber(model: Model) {
    let (program, limit, timeout) = (program(model), small_limit(), Exception::new(5, [0, 0]));
    let handler = |_| Err(timeout);
    within(&limit, handler, || {
        let mut fiber = Fiber::new(&program, "visit", 2);
        assert_eq!(fiber.resume(), None);
        limit.interrupt();
        assert_eq!(fiber.resume(), Some(Err(timeout)));

        // One that the fiber has no chance to take is still there afterwards.
        within(&fiber.limit, usual, || limit.interrupt());
        assert_eq!(run(&program, &Vm::default(), "dive", 0), Err(timeout));
    });
}
