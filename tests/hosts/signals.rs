//! A try in a signal handler, wherever the signal arrives and wherever the handler's stack is.

use std::cell::{Cell, RefCell};
use std::ffi::CString;

use corosensei::Coroutine;
use cranelift_sjlj::Model;
use cranelift_sjlj::runtime::{Chain, Exception, Hooks, Limit, with_chain, with_hooks};

use crate::cases::JUMPING_MODELS;
use crate::frames::{Frames, ONE, TWO, catch, scribble, stack_address, throw};
use crate::stepped;
use crate::support::{self, Build, X86_64};
use crate::trap_flag::stepping;

cases!(
    a_handler_catches_at_every_instruction,
    a_handler_catches_on_a_lower_stack,
    a_handler_catches_on_a_higher_stack;
    direct_only: a_handler_catches_as_a_limit_comes_and_goes,
    a_handler_throws_through_a_library_while_its_thread_does,
    a_handler_throws_through_a_library_while_its_thread_forks,
    a_handler_keeps_its_throws_from_the_threads_hooks,
);

const STACK_SIZE: usize = 256 << 10;

struct NoHooks;

impl Hooks for NoHooks {}

/// Links a context of every kind, installs hooks, and resumes a fiber that is suspended in a try.
fn interrupted_code() -> impl Fn() {
    let throws = Vec::from_iter(JUMPING_MODELS.iter().copied().map(stepped::throws));
    let fiber = RefCell::new(Coroutine::<(), (), ()>::new(|yielder, ()| {
        loop {
            catch(|| yielder.suspend(())).unwrap();
        }
    }));
    // The fiber is never unwound, since that would need its chain.
    let (fiber, chain) = (&*Box::leak(Box::new(fiber)), Chain::new());
    move || {
        throws.iter().for_each(|throws| throws());
        with_hooks(&NoHooks, || catch(|| {})).unwrap();
        // SAFETY: the fiber's chain is current exactly while its stack runs.
        unsafe { with_chain(&chain, || fiber.borrow_mut().resume(())) };
    }
}

/// Catches in `model` what a helper throws through a cleanup of each model.
fn handler(model: Model) -> impl Fn(usize) {
    let frames = Frames::new(model);
    let all = Vec::from_iter(JUMPING_MODELS.iter().copied().map(Frames::new));
    move |_| {
        for inner in &all {
            let caught = frames.catch_one(|| inner.with_cleanup(|| throw(ONE), || {}));
            assert_eq!(caught, Err(ONE));
        }
        assert_eq!(catch(|| frames.throw(TWO)), Err(TWO));
    }
}

fn check(model: Model, stack: Option<&mut [u8]>) {
    let (body, handler) = (interrupted_code(), handler(model));
    // A first walk through a frame asks the unwinder, whose lock holds back any signal but a step's.
    body();
    // No context is to find its words left over from that.
    scribble();
    assert!(stepping(stack, &body, &handler) > 1000);
}

fn a_handler_catches_at_every_instruction(model: Model) {
    check(model, None);
}

fn a_handler_catches_on_a_lower_stack(model: Model) {
    let stack = &mut vec![0; STACK_SIZE];
    assert!(stack.as_ptr().addr() < stack_address());
    check(model, Some(stack));
}

fn a_handler_catches_on_a_higher_stack(model: Model) {
    let stack = &mut [0; STACK_SIZE];
    check(model, Some(stack));
}

/// A `catch` on a chain of one's own looks for a limit that the throw has left.
fn a_handler_catches_as_a_limit_comes_and_goes(_: Model) {
    let (limit, chain) = (Limit::for_thread().unwrap(), Chain::new());
    // SAFETY: neither closure owns anything.
    let enter = || unsafe { limit.enter(|_| Ok(()), || {}) };
    // SAFETY: the closure owns nothing, and the chain is the handler's alone.
    let handler = |_| assert_eq!(unsafe { chain.catch::<()>(|| chain.throw(ONE)) }, Err(ONE));
    assert!(stepping(None, &enter, &handler) > 50);
    assert!(stepping(Some(&mut [0; STACK_SIZE]), &enter, &handler) > 50);
}

/// A try whose walk asks the loader about a library each time. Waiting for a lock for ever ends the process.
fn try_through_a_library() -> impl Fn() {
    type Call = extern "C" fn(extern "C" fn());
    extern "C" fn fail() {
        throw(ONE);
    }
    let build = Build::new(&X86_64, support::Model::Walk).unwrap();
    let source = build.write("call.c", "void call(void (*callee)(void)) { callee(); }");
    let library = build.link_as("libcall.so", &[source.unwrap()], &["-shared", "-O0"]);
    let path = CString::new(library.unwrap().as_os_str().as_encoded_bytes()).unwrap();
    // SAFETY: that is the function's type, and the library stays.
    let call: Option<Call> = unsafe {
        libc::alarm(120);
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        std::mem::transmute(libc::dlsym(library, c"call".as_ptr()))
    };
    let (frames, call) = (Frames::new(Model::Walk), call.unwrap());
    let attempt = move || assert_eq!(frames.catch_one(|| call(fail)), Err(ONE));
    attempt();
    attempt
}

fn a_handler_throws_through_a_library_while_its_thread_does(_: Model) {
    let attempt = try_through_a_library();
    assert!(stepping(None, &attempt, &|_| attempt()) > 300);
}

fn a_handler_throws_through_a_library_while_its_thread_forks(_: Model) {
    let attempt = try_through_a_library();
    // SAFETY: the child does nothing but take steps and exit.
    let fork = || unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::_exit(0);
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    };
    assert!(stepping(None, &fork, &|_| attempt()) > 300);
}

fn a_handler_keeps_its_throws_from_the_threads_hooks(model: Model) {
    struct Jumps(Cell<u32>);
    impl Hooks for Jumps {
        fn jump(&self, _: &Exception, _: *const u8) {
            self.0.update(|count| count + 1);
        }
    }
    let (frames, jumps) = (Frames::new(model), Jumps(Cell::new(0)));
    let attempt = || assert_eq!(frames.catch_one(|| throw(ONE)), Err(ONE));
    let body = || with_hooks(&jumps, attempt);
    assert!(stepping(None, &body, &|_| with_hooks(&NoHooks, attempt)) > 300);
    assert_eq!(jumps.0.get(), 1);
}
