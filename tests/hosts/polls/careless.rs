//! Limits for the wrong stack, frames that are too large for it, and throws that leave a limit.

use std::cell::Cell;
use std::thread;

use corosensei::Coroutine;
use corosensei::stack::{DefaultStack, Stack};
use cranelift_sjlj::runtime::{Chain, ExceptionKind, Limit, Stop, hold_interrupts, with_chain};
use cranelift_sjlj::{Config, Model};

use super::{FOR_EVER, INTERRUPT, OVERFLOW, Vm, program, run, small_limit, start, usual, within};
use crate::frames::{TWO, catch, scribble, throw};
use crate::jit::{Program, module};

cases![
    a_frame_of_any_size_overflows_inside_its_stack,
    a_threads_limit_serves_another_thread,
    a_handler_that_runs_away_gets_an_overflow,
    a_hold_ends_with_its_limit,
    a_throw_leaves_the_limit_that_it_passes,
];

stopping![
    a_stack_is_too_small => "too small",
    a_fiber_runs_under_its_threads_limit => "each fiber needs a limit of its own",
    a_fibers_limit_is_used_on_the_thread => "each fiber needs a limit of its own",
];

fn on_fiber<T: 'static>(
    stack: DefaultStack,
    limit: &Limit,
    body: impl FnOnce() -> T + 'static,
) -> T {
    let mut fiber = Coroutine::<(), (), T>::with_stack(stack, move |_, ()| body());
    // SAFETY: the closure only runs the fiber's stack.
    let resume = || unsafe { with_chain(&Chain::new(), || fiber.resume(())) };
    within(limit, usual, resume).as_return().unwrap()
}

/// The limit has the top of a larger stack, so that a step beyond it shows and does no harm.
fn a_frame_of_any_size_overflows_inside_its_stack(model: Model) {
    const BELOW: usize = 4 << 20;
    for frame in [3_000, 4_200, 20_480, 90_000, 1_000_000] {
        let source = include_str!("../clif/polls.clif").replace("20480", &frame.to_string());
        let imports = [("host", super::host as _)];
        let module = module(Config::default().model(model), &[], &imports);
        let program = &*Box::leak(Box::new(Program::new(module, &[&source])));
        for size in [32 << 10, 256 << 10] {
            let stack = DefaultStack::new(BELOW + size).unwrap();
            let low = stack.base().get() - size;
            let (result, is_untouched) = on_fiber(stack, &Limit::new(low..low + size), move || {
                // SAFETY: the memory is this stack's, and no frame is there yet, or any longer.
                let below = || unsafe {
                    std::slice::from_raw_parts_mut((low - BELOW / 2) as *mut u8, BELOW / 2)
                };
                if cfg!(windows) {
                    // It commits a stack's pages only from the top down.
                    return (run(program, &Vm::default(), "large", FOR_EVER), true);
                }
                below().fill(7);
                let result = run(program, &Vm::default(), "large", FOR_EVER);
                (result, below().iter().all(|&byte| byte == 7))
            });
            assert_eq!(
                (result, is_untouched),
                (Err(OVERFLOW), true),
                "{frame} in {size}"
            );
        }
    }
}

fn a_threads_limit_serves_another_thread(model: Model) {
    let (program, limit) = (program(model), Limit::for_thread().unwrap());
    let dive = || {
        let dive = |depth| {
            within(&limit, usual, || {
                run(&program, &Vm::default(), "dive", depth)
            })
        };
        assert_eq!([3, FOR_EVER].map(dive), [Ok(3), Err(OVERFLOW)]);
    };
    thread::scope(|scope| _ = scope.spawn(dive));
    dive();
}

fn a_handler_that_runs_away_gets_an_overflow(model: Model) {
    let (program, caught) = (program(model), Cell::new(Vec::new()));
    let dive = || run(&program, &Vm::default(), "dive", FOR_EVER);
    let handler = |_: Stop| {
        let exception = dive().unwrap_err();
        caught.set([caught.take(), vec![exception.kind()]].concat());
        Err(OVERFLOW)
    };
    let limit = Limit::for_thread().unwrap();
    for _ in 0..2 {
        assert_eq!(within(&limit, handler, dive), Err(OVERFLOW));
        assert_eq!(
            caught.take(),
            [ExceptionKind::Foreign, ExceptionKind::Native]
        );
    }
}

fn a_hold_ends_with_its_limit(model: Model) {
    let (program, limit) = (program(model), small_limit());
    let hold_and_throw = || {
        hold_interrupts(true);
        throw(TWO)
    };
    assert_eq!(within(&limit, usual, || catch(hold_and_throw)), Err(TWO));
    limit.interrupt();
    let result = within(&limit, usual, || run(&program, &Vm::default(), "dive", 3));
    assert_eq!(result, Err(INTERRUPT));
}

fn a_throw_leaves_the_limit_that_it_passes(model: Model) {
    let (program, limit, vm) = (program(model), small_limit(), Vm::default());
    for _ in 0..2 {
        let result = catch(|| within(&limit, usual, || start(&program, &vm, "dive", FOR_EVER)));
        assert_eq!(result, Err(OVERFLOW));
        scribble();
        assert_eq!(run(&program, &vm, "dive", 20_000), Ok(20_000));
    }
}

fn a_stack_is_too_small(_: Model) {
    let stack = DefaultStack::new(16 << 10).unwrap();
    let top = stack.base().get();
    on_fiber(stack, &Limit::new(top - (16 << 10)..top), || ());
}

fn a_fiber_runs_under_its_threads_limit(model: Model) {
    let (program, stack) = (program(model), DefaultStack::new(256 << 10).unwrap());
    let dive = move || run(&program, &Vm::default(), "dive", 3);
    _ = on_fiber(stack, &Limit::for_thread().unwrap(), dive);
}

fn a_fibers_limit_is_used_on_the_thread(model: Model) {
    let (program, stack) = (program(model), DefaultStack::new(256 << 10).unwrap());
    let limit = Limit::new(stack.limit().get()..stack.base().get());
    _ = within(&limit, usual, || run(&program, &Vm::default(), "dive", 3));
}
