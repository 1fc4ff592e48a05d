//! Fibers that yield inside a try.

use std::cell::{Cell, RefCell};
use std::thread;

use corosensei::{Coroutine, CoroutineResult};
use cranelift_sjlj::Model;
use cranelift_sjlj::runtime::{Chain, Exception, with_chain};

use crate::frames::{Frames, ONE, TWO, catch, chain_head, throw};

cases![
    each_fiber_has_its_own_handlers,
    fiber_moves_inside_a_try,
    fiber_moves_in_every_round_of_a_loop,
    fiber_moves_inside_a_cleanup,
];

/// What a fiber is to throw when it resumes.
type Order = Option<Exception>;

struct Fiber<T> {
    coroutine: RefCell<Coroutine<Order, (), T>>,
    chain: Chain,
}

// SAFETY: the fibers in this file keep nothing on their stacks that is tied to a thread.
unsafe impl<T: Send> Send for Fiber<T> {}

impl<T: Send + 'static> Fiber<T> {
    /// Runs `body` until it first calls its argument, which yields and then follows the order.
    fn start(body: impl FnOnce(&dyn Fn()) -> T + 'static) -> Self {
        let coroutine = Coroutine::new(|yielder, _: Order| {
            body(&|| yielder.suspend(()).into_iter().for_each(throw))
        });
        let fiber = Self {
            coroutine: RefCell::new(coroutine),
            chain: Chain::new(),
        };
        assert!(fiber.resume(None).is_none());
        fiber
    }

    fn resume(&self, order: Order) -> Option<T> {
        let before = chain_head();
        // SAFETY: the fiber's chain is current exactly while its stack runs.
        let result =
            unsafe { with_chain(&self.chain, || self.coroutine.borrow_mut().resume(order)) };
        assert_eq!(chain_head(), before);
        let CoroutineResult::Return(value) = result else {
            return None;
        };
        assert!(self.chain.is_empty());
        Some(value)
    }

    /// Resumes on a new thread. Both threads are inside a try meanwhile, and throw afterwards.
    fn resume_elsewhere(&mut self, frames: Frames, order: Order) -> Option<T> {
        fn inside_a_try<T>(frames: Frames, body: impl FnOnce() -> T) -> T {
            let (body, result) = (Cell::new(Some(body)), Cell::new(None));
            let caught = frames.catch_one(|| {
                result.set(body.take().map(|body| body()));
                frames.throw(ONE);
            });
            assert_eq!((caught, chain_head()), (Err(ONE), 0));
            result.take().unwrap()
        }
        let there = move || inside_a_try(frames, move || self.resume(order));
        inside_a_try(frames, || {
            thread::scope(|scope| scope.spawn(there).join().unwrap())
        })
    }
}

fn each_fiber_has_its_own_handlers(model: Model) {
    let frames = Frames::new(model);
    let [first, second, third] =
        [(); 3].map(|()| Fiber::start(move |wait| catch(|| frames.catch_one(wait))));
    assert_eq!(frames.catch_one(|| throw(ONE)), Err(ONE));
    // Not the order in which one shared chain would pop them.
    assert_eq!(first.resume(Some(ONE)), Some(Ok(Err(ONE))));
    assert_eq!(third.resume(None), Some(Ok(Ok(()))));
    assert_eq!(second.resume(Some(TWO)), Some(Err(TWO)));
}

fn fiber_moves_inside_a_try(model: Model) {
    let frames = Frames::new(model);
    for (order, expected) in [
        (None, Ok(Ok(()))),
        (Some(ONE), Ok(Err(ONE))),
        (Some(TWO), Err(TWO)),
    ] {
        let mut fiber = Fiber::start(move |wait| catch(|| frames.catch_one(wait)));
        assert_eq!(fiber.resume_elsewhere(frames, order), Some(expected));
    }
}

/// One activation links its context again after every catch, each time on another thread.
fn fiber_moves_in_every_round_of_a_loop(model: Model) {
    let frames = Frames::new(model);
    let mut fiber = Fiber::start(move |wait| frames.count_throws(7, wait));
    for order in [Some(ONE), None, Some(ONE)] {
        assert_eq!(fiber.resume_elsewhere(frames, order), None);
        assert_eq!(fiber.resume(Some(ONE)), None);
    }
    assert_eq!(fiber.resume_elsewhere(frames, None), Some(5));
}

fn fiber_moves_inside_a_cleanup(model: Model) {
    let frames = Frames::new(model);
    let mut fiber =
        Fiber::start(move |wait| frames.catch_one(|| frames.with_cleanup(|| throw(ONE), wait)));
    assert_eq!(fiber.resume_elsewhere(frames, None), Some(Err(ONE)));
}
