//! Many threads, deep chains, many throws, and what they cost in memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, thread};

use cranelift_sjlj::runtime::Exception;
use cranelift_sjlj::{Config, Model};

use crate::frames::{self, Frames, ONE, TWO, catch, chain_head, stack_address, throwing};
use crate::jit::{Program, module};

cases![
    a_throw_does_not_allocate,
    capturing_into_a_buffer_does_not_allocate,
    many_threads_throw_at_once,
    threads_exit_inside_a_try,
    a_million_nested_contexts,
    nested_cleanups_take_linear_work,
    throws_run_in_constant_memory,
];

struct Counting;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

// SAFETY: `System` does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations(body: impl FnOnce()) -> u64 {
    let before = ALLOCATIONS.get();
    body();
    ALLOCATIONS.get() - before
}

fn a_throw_does_not_allocate(model: Model) {
    assert_eq!(allocations(|| drop(std::hint::black_box(Box::new(0)))), 1);
    let frames = Frames::new(model);
    for thrower in [&(|| frames.throw(TWO)) as &dyn Fn(), &|| {
        throwing(|| Err(TWO))
    }] {
        let body = || frames.with_cleanup(|| frames.pass(thrower), || ());
        assert_eq!(allocations(|| assert_eq!(catch(body), Err(TWO))), 0);
        assert_eq!(
            allocations(|| assert_eq!(frames.catch_all_but_one(body), Err(TWO))),
            0
        );
    }
}

fn capturing_into_a_buffer_does_not_allocate(model: Model) {
    use cranelift_sjlj::runtime::{Backtrace, Frame};

    let traced = crate::backtraces::Traced::new(model);
    let capture = || assert_eq!(Backtrace::capture_into(&mut [Frame::default(); 8]), 3);
    assert_eq!(allocations(|| traced.descend(2, capture)), 0);
}

fn many_threads_throw_at_once(model: Model) {
    const THREADS: usize = 32;
    let frames = Frames::new(model);
    let barrier = &Barrier::new(THREADS);
    let throw_own_number = move |thread| {
        for round in 0..2000 {
            let own = Exception::new(1, [thread, round]);
            // Now and then, all threads are in a try and then all in a cleanup, on any machine.
            let meet = || _ = (round % 100 == 0).then(|| barrier.wait());
            let thrower = || {
                meet();
                frames.throw(own);
            };
            assert_eq!(
                frames.catch_one(|| frames.with_cleanup(thrower, meet)),
                Err(own)
            );
        }
    };
    thread::scope(|scope| {
        for thread in 0..THREADS {
            scope.spawn(move || throw_own_number(thread));
        }
    });
}

/// The C library hands a dead thread's stack and thread-local storage to the next one.
#[cfg(target_os = "linux")]
fn threads_exit_inside_a_try(model: Model) {
    use crate::frames::throw;

    extern "C" fn run(frames: *mut libc::c_void) -> *mut libc::c_void {
        // SAFETY: the pointer is to a `Frames` that outlives the thread.
        let frames = unsafe { *frames.cast::<Frames>() };
        assert_eq!(chain_head(), 0);
        assert_eq!(frames.catch_one(|| throw(ONE)), Err(ONE));
        // SAFETY: no frame of this thread owns anything. `pthread_exit` would unwind Rust's.
        frames.pass(|| frames.pass(|| _ = unsafe { libc::syscall(libc::SYS_exit, 0) }));
        unreachable!()
    }
    let frames = Frames::new(model);
    let result = frames.catch_one(|| {
        for _ in 0..20 {
            let (mut thread, argument) = (0, (&raw const frames).cast_mut().cast());
            // SAFETY: the thread is joined before its argument ends.
            unsafe {
                assert_eq!(
                    libc::pthread_create(&mut thread, std::ptr::null(), run, argument),
                    0
                );
                assert_eq!(libc::pthread_join(thread, std::ptr::null_mut()), 0);
            }
        }
        throw(ONE);
    });
    assert_eq!(result, Err(ONE));
}

#[cfg(not(target_os = "linux"))]
fn threads_exit_inside_a_try(_: Model) {
    panic!("this test needs Linux");
}

const NESTED: &str = include_str!("clif/nested.clif");
const FROM_THE_BOTTOM: Exception = Exception::new(1, [0, 0]);

/// How many cleanups run when a throw crosses `depth` of them.
fn cross_cleanups(program: &Program, depth: u64) -> u64 {
    // SAFETY: this is the file's signature.
    let nest: extern "C" fn(u64, &mut u64) = unsafe { program.function("nest_cleanups") };
    let mut cleanups = 0;
    assert_eq!(catch(|| nest(depth, &mut cleanups)), Err(FROM_THE_BOTTOM));
    cleanups
}

fn a_million_nested_contexts(model: Model) {
    const DEPTH: u64 = 1_000_000;
    let program = Program::new(module(Config::default().model(model), &[], &[]), &[NESTED]);
    // SAFETY: this is the file's signature.
    let nest_handlers: extern "C" fn(u64) = unsafe { program.function("nest_handlers") };
    let deep = thread::Builder::new().stack_size(512 << 20).spawn(move || {
        assert_eq!(catch(|| nest_handlers(DEPTH)), Err(FROM_THE_BOTTOM));
        assert_eq!(cross_cleanups(&program, DEPTH), DEPTH);
        assert_eq!(chain_head(), 0);
    });
    deep.unwrap().join().unwrap();
}

/// A matcher counts how often frames are searched. A new search after each cleanup is quadratic.
fn nested_cleanups_take_linear_work(model: Model) {
    const DEPTH: u64 = 1000;
    static QUESTIONS: AtomicU64 = AtomicU64::new(0);
    extern "C" fn matches(_: usize, clause: u32, thrown: u32, _: usize, _: usize) -> bool {
        QUESTIONS.fetch_add(1, Relaxed);
        clause == thrown
    }
    let config = Config::default().model(model).matcher("matches");
    let program = Program::new(module(config, &[], &[("matches", matches as _)]), &[NESTED]);
    assert_eq!(cross_cleanups(&program, DEPTH), DEPTH);
    let questions = QUESTIONS.load(Relaxed);
    assert!((DEPTH..=3 * DEPTH).contains(&questions), "{questions}");
}

fn peak_resident_kib() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let mut words = status
        .split_whitespace()
        .skip_while(|&word| word != "VmHWM:");
    words.nth(1).unwrap().parse().unwrap()
}

fn throws_run_in_constant_memory(model: Model) {
    // The unwinder is not optimised here; the linked programs take it to a hundred million too.
    let throws = if model == Model::Direct {
        100_000_000
    } else {
        1_000_000
    };
    let module = module(Config::default().model(model), &[], &[]);
    let program = Program::new(module, &[frames::SOURCE, NESTED]);
    // SAFETY: these are the files' signatures.
    let (count_throws, thrower): (extern "C" fn(usize, u64, u64) -> u64, usize) = unsafe {
        (
            program.function("count_throws"),
            program.function("throw_at_once"),
        )
    };
    let before = peak_resident_kib();
    assert_eq!(
        allocations(|| assert_eq!(count_throws(thrower, 0, throws), throws)),
        0
    );
    assert!(peak_resident_kib() < before + 1024);

    let (frames, stack) = (Frames::new(model), Cell::new(None));
    let thrower = || {
        let here = stack_address();
        assert_eq!(stack.replace(Some(here)).unwrap_or(here), here);
        frames.throw(ONE);
    };
    assert_eq!(frames.count_throws(1000, thrower), 1000);
}
