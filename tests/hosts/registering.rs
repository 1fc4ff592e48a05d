//! Unwind tables that come and go while others are in use.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, TryRecvError};
use std::thread;

use cranelift_sjlj::{Config, Model};

use crate::jit::module;
use crate::system_unwinder::{a_panic_passes, define_line};

cases!(
    modules_may_interleave_and_go_in_any_order;
    direct_only: a_thread_unwinds_while_another_defines,
);

fn modules_may_interleave_and_go_in_any_order(model: Model) {
    let mut modules =
        [(); 3].map(|()| (module(Config::default().model(model), &[], &[]), Vec::new()));
    for _ in 0..150 {
        for (module, lines) in &mut modules {
            lines.push(define_line(module));
        }
    }
    let [(first, old), (second, freed), (third, new)] = modules;
    assert!(freed.iter().copied().all(a_panic_passes));
    // SAFETY: its lines are not used again.
    unsafe { second.free_memory() };
    // The code of a module that is dropped stays.
    drop(first);
    assert!(old.iter().chain(&new).copied().all(a_panic_passes));
    // SAFETY: likewise.
    unsafe { third.free_memory() };
    assert!(old.into_iter().all(a_panic_passes));
}

fn a_thread_unwinds_while_another_defines(_: Model) {
    let mut module = module(Config::default(), &[], &[]);
    let (line, passes) = (define_line(&mut module), AtomicUsize::new(0));
    thread::scope(|scope| {
        let (_running, stopped) = mpsc::channel::<()>();
        let passes = &passes;
        let unwinder = scope.spawn(move || {
            while stopped.try_recv() == Err(TryRecvError::Empty) {
                assert!(a_panic_passes(line));
                passes.fetch_add(1, Ordering::Relaxed);
            }
        });
        for _ in 0..200 {
            // The other thread unwinds at least once for each definition, however they are scheduled.
            let before = passes.load(Ordering::Relaxed);
            define_line(&mut module);
            while passes.load(Ordering::Relaxed) == before {
                assert!(!unwinder.is_finished());
                thread::yield_now();
            }
        }
    });
    assert!(passes.into_inner() >= 200);
}
