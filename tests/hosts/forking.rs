//! A child that is forked while other threads use the runtime.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use cranelift_sjlj::runtime::{Backtrace, OwnedException, catch_owned};
use cranelift_sjlj::{Config, Model};

use crate::backtraces::Traced;
use crate::frames::throwing;
use crate::jit::module;
use crate::system_unwinder::define_line;

cases!(a_child_goes_on_throwing_capturing_and_compiling);

fn a_child_goes_on_throwing_capturing_and_compiling(model: Model) {
    let (traced, is_done) = (&Traced::new(model), &AtomicBool::new(false));
    let capture = || {
        let expected = "  in descend at @0011\n";
        traced.descend(0, || assert_eq!(Backtrace::capture().to_string(), expected));
    };
    let compile = || {
        let mut module = module(Config::default().model(model).backtraces(true), &[], &[]);
        define_line(&mut module);
        // SAFETY: nothing of it is running.
        unsafe { module.free_memory() };
    };
    let throw = || {
        let thrower = || throwing::<()>(|| Err(OwnedException::new(1, 7_u8).into()));
        // SAFETY: the closure owns nothing.
        assert!(unsafe { catch_owned(thrower) }.is_err());
    };
    let jobs: [&(dyn Fn() + Sync); 3] = [&capture, &compile, &throw];
    // Cranelift and the standard library have things of their own to set up once.
    jobs.iter().for_each(|job| job());

    let child_finishes = |_| {
        let mut status = 0;
        // SAFETY: the child calls only what is under test, and never returns from here.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(30);
                // More threads than there are shards, so that some use those of the parent's threads.
                (0..65).for_each(|_| thread::scope(|scope| _ = scope.spawn(throw)));
                jobs.iter().for_each(|job| job());
                libc::_exit(0);
            }
            libc::waitpid(child, &mut status, 0) == child && status == 0
        }
    };
    // A thread holds a lock of the standard library's as it starts, which a child's threads would wait for.
    let started = &Barrier::new(jobs.len() + 1);
    thread::scope(|scope| {
        for job in jobs {
            scope.spawn(move || {
                started.wait();
                while !is_done.load(Relaxed) {
                    job();
                }
            });
        }
        started.wait();
        let all_finish = (0..40).all(child_finishes);
        is_done.store(true, Relaxed);
        assert!(all_finish);
    });
}
