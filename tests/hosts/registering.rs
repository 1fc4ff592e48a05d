//! Unwind tables that come and go while others are in use.

use std::sync::atomic::{AtomicBool, Ordering};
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
    let (line, is_done) = (define_line(&mut module), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                assert!(a_panic_passes(line));
            }
        });
        (0..200).for_each(|_| _ = define_line(&mut module));
        is_done.store(true, Ordering::Relaxed);
    });
}
