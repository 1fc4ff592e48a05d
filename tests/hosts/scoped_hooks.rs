//! Virtual machines with hooks of their own.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Barrier;
use std::{process, thread};

use corosensei::Coroutine;
use cranelift_sjlj::runtime::{self, Chain, Exception, Hooks, with_chain, with_hooks};
use cranelift_sjlj::{Config, Model};

use crate::cases::Case;
use crate::frames::{Frames, ONE, TWO, catch, stack_address, throw};
use crate::jit::{Program, module};
use crate::kinds::Rethrowers;
use crate::origins::throws_are_fast;

cases![
    each_method_runs_when_its_hook_does,
    a_throw_under_its_own_handler_is_seen,
    one_machine_calls_another,
    a_panic_restores_the_outer_hooks,
    process_wide_hooks_run_too,
    the_machine_hears_first_of_an_uncaught_exception,
    threads_come_and_go,
    fibers_have_the_hooks_of_whoever_resumes_them,
];

pub const ABORTING: &[Case] = &[cases!(@ the_abort_models_guard_holds in &[Model::Abort])];
pub const MISNESTED: Case = cases!(@ a_fiber_suspends_inside in &[Model::Direct]);

/// Notes a letter for the method, and the tag.
#[derive(Default)]
struct Vm(RefCell<String>);

impl Vm {
    fn note(&self, method: char, exception: &Exception) {
        *self.0.borrow_mut() += &format!("{method}{}", exception.tag);
    }
}

impl Hooks for Vm {
    fn first_throw(&self, exception: &Exception) {
        self.note('f', exception);
    }

    fn throw(&self, exception: &Exception) {
        self.note('t', exception);
    }

    fn jump(&self, exception: &Exception, frame: *const u8) {
        assert!(stack_address() < frame as usize);
        self.note('j', exception);
    }

    fn uncaught(&self, exception: &Exception) {
        self.note('u', exception);
    }
}

fn fail(exception: Exception) {
    assert_eq!(catch(|| throw(exception)), Err(exception));
}

fn each_method_runs_when_its_hook_does(model: Model) {
    let (vm, frames) = (Vm::default(), Frames::new(model));
    let rethrowers = Rethrowers::new(Config::default().model(model));
    let body = || rethrowers.clean_up(|| frames.pass(|| frames.throw(TWO)), || ());
    assert_eq!(with_hooks(&vm, || catch(body)), Err(TWO));
    // The personality model need not land in a frame to pass an exception on.
    let passing = if model == Model::Personality {
        ""
    } else {
        "j2"
    };
    assert_eq!(vm.0.take(), format!("f2t2{passing}j2t2j2"));

    assert!(throws_are_fast());
    assert_eq!((catch(body), vm.0.take()), (Err(TWO), String::new()));
}

fn a_throw_under_its_own_handler_is_seen(model: Model) {
    let module = module(Config::default().model(model), &[], &[]);
    let program = Program::new(module, &[include_str!("clif/own_handler.clif")]);
    // SAFETY: this is its signature.
    let function: extern "C" fn(u64) -> u64 = unsafe { program.function("throw_one") };
    let vm = Vm::default();
    assert_eq!(with_hooks(&vm, || function(5)), 105);
    assert_eq!(vm.0.take(), "f1t1j1");
}

/// The inner one calls back, and its exception then goes on in the outer.
fn one_machine_calls_another(model: Model) {
    let (outer, inner, frames) = (Vm::default(), Vm::default(), Frames::new(model));
    let in_inner = || {
        with_hooks(&outer, || fail(TWO));
        frames.throw(ONE);
    };
    let in_outer = || {
        let caught = with_hooks(&inner, || frames.catch_one(in_inner)).unwrap_err();
        // SAFETY: this closure owns nothing.
        unsafe { runtime::rethrow(caught) }
    };
    assert_eq!(with_hooks(&outer, || frames.catch_one(in_outer)), Err(ONE));
    assert_eq!([outer.0.take(), inner.0.take()], ["f2t2j2t1j1", "f1t1j1"]);
    assert!(throws_are_fast());
}

fn a_panic_restores_the_outer_hooks(_: Model) {
    let (outer, inner) = (Vm::default(), Vm::default());
    let panic_in = |vm: &Vm| {
        let body = || with_hooks(vm, || resume_unwind(Box::new(())));
        assert!(catch_unwind::<_, ()>(AssertUnwindSafe(body)).is_err());
    };
    with_hooks(&outer, || {
        panic_in(&inner);
        fail(ONE);
    });
    panic_in(&outer);
    fail(TWO);
    assert_eq!([outer.0.take(), inner.0.take()], ["f1t1j1", ""]);
    assert!(throws_are_fast());
}

thread_local!(static SHARED: Vm = Vm::default());

extern "C" fn note<const LETTER: char>(exception: &Exception) {
    SHARED.with(|vm| vm.note(LETTER, exception));
}

fn process_wide_hooks_run_too(_: Model) {
    extern "C" fn on_jump(exception: &Exception, _: *const u8) {
        note::<'J'>(exception);
    }
    // SAFETY: the hooks accept any exception.
    let set = |on: bool| unsafe {
        assert_eq!(
            runtime::set_throw_hook(on.then_some(note::<'T'>)).is_none(),
            on
        );
        assert_eq!(
            runtime::set_first_throw_hook(on.then_some(note::<'F'>)).is_none(),
            on
        );
        assert_eq!(runtime::set_jump_hook(on.then_some(on_jump)).is_none(), on);
    };
    SHARED.with(|vm| {
        with_hooks(vm, || {
            set(true);
            fail(ONE);
        });
        fail(TWO);
        assert_eq!(vm.0.take(), "F1f1T1t1J1j1F2T2J2");
        with_hooks(vm, || {
            set(false);
            fail(ONE);
        });
        assert_eq!(vm.0.take(), "f1t1j1");
    });
    assert!(throws_are_fast());
}

fn the_machine_hears_first_of_an_uncaught_exception(model: Model) {
    extern "C" fn finish(_: &Exception) {
        assert_eq!(SHARED.with(|vm| vm.0.take()), "f2t2u2");
        println!("finished");
        process::exit(0);
    }
    let frames = Frames::new(model);
    // SAFETY: the hook accepts any exception.
    unsafe { runtime::set_uncaught_hook(Some(finish)) };
    SHARED.with(|vm| with_hooks(vm, || frames.throw(TWO)));
    unreachable!();
}

/// Each thread is at times the first to have hooks, and at times the last.
fn threads_come_and_go(model: Model) {
    let (frames, start) = (Frames::new(model), Barrier::new(4));
    thread::scope(|scope| {
        for tag in 1..=4 {
            let start = &start;
            scope.spawn(move || {
                let (vm, thrown) = (Vm::default(), Exception::new(tag, [0, 0]));
                let fail = || assert_eq!(frames.catch_all(|| frames.throw(thrown)), Err(thrown));
                start.wait();
                for _ in 0..5000 {
                    with_hooks(&vm, fail);
                    fail();
                    assert_eq!(vm.0.take(), format!("f{tag}t{tag}j{tag}"));
                }
            });
        }
    });
    assert!(throws_are_fast());
}

fn fibers_have_the_hooks_of_whoever_resumes_them(model: Model) {
    let frames = Frames::new(model);
    let mut fiber = Coroutine::<(), (), _>::new(move |yielder, ()| {
        frames.catch_one(|| {
            fail(TWO);
            yielder.suspend(());
            frames.throw(ONE);
        })
    });
    let (vms, chain) = ([Vm::default(), Vm::default()], Chain::new());
    for vm in &vms {
        // SAFETY: the fiber's chain is current exactly while its stack runs.
        with_hooks(vm, || unsafe { with_chain(&chain, || fiber.resume(())) });
    }
    assert_eq!(vms.map(|vm| vm.0.take()), ["f2t2j2", "f1t1j1"]);
}

fn a_fiber_suspends_inside(_: Model) {
    let mut fiber = Coroutine::<(), (), ()>::new(|yielder, ()| {
        with_hooks(&Vm::default(), || yielder.suspend(()));
    });
    with_hooks(&Vm::default(), || fiber.resume(()));
}

/// It is set and lifted while the hooks are in force, and no hook hears of the jump that it refuses.
fn the_abort_models_guard_holds(model: Model) {
    struct Printer;
    impl Hooks for Printer {
        fn jump(&self, exception: &Exception, _: *const u8) {
            println!("caught {}", exception.tag);
        }
    }
    with_hooks(&Printer, || {
        crate::abort::free(crate::abort::loaded(model));
        fail(ONE);
    });
    assert!(throws_are_fast());
    let _module = with_hooks(&Printer, || crate::abort::loaded(model));
    with_hooks(&Printer, || fail(TWO));
}
