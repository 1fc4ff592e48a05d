//! "Fibers".

use std::cell::RefCell;

use cranelift_sjlj::Model;
use cranelift_sjlj::builder::Clause;

use super::front_end::{catching, define, events, import, jit, link, note};
use crate::catching::{panic_of, panic_with};
use crate::frames::{self, Frames, ONE, TWO, chain_head};

cases![
    a_fiber_yields_inside_a_try,
    a_helper_drops_a_suspended_fiber,
    a_panic_drops_a_suspended_fiber,
    a_fiber_drops_a_suspended_fiber,
    a_panic_leaves_resume,
];

// The guide begins.
use corosensei::{Coroutine, CoroutineResult, Yielder};
use cranelift_sjlj::runtime::{Chain, Exception, catch, throwing, with_chain};

struct Fiber {
    stack: Coroutine<(), u64, Result<u64, Exception>>,
    chain: Chain,
}

impl Fiber {
    fn new(generated: extern "C" fn(&Yielder<(), u64>) -> u64) -> Self {
        // SAFETY: the inner closure owns nothing.
        let stack = Coroutine::new(move |yielder, ()| unsafe { catch(|| generated(yielder)) });
        let chain = Chain::new();
        Self { stack, chain }
    }

    fn resume(&mut self) -> CoroutineResult<u64, Result<u64, Exception>> {
        // SAFETY: the closure only runs the fiber's stack.
        unsafe { with_chain(&self.chain, || self.stack.resume(())) }
    }
}

impl Drop for Fiber {
    fn drop(&mut self) {
        // SAFETY: as in `resume`.
        unsafe { with_chain(&self.chain, || self.stack.force_unwind()) }
    }
}

/// The helper by which generated code yields.
extern "C" fn pause(yielder: &Yielder<(), u64>, value: u64) {
    let body = || {
        yielder.suspend(value);
        Ok(())
    };
    // SAFETY: this frame owns nothing but `body`.
    unsafe { throwing(body) }
}
// The guide ends.

type Entry = extern "C" fn(&Yielder<(), u64>) -> u64;

const INNER_FINALLY: u64 = 1;
const DESTRUCTOR: u64 = 2;
const OUTER_FINALLY: u64 = 3;
const UNWOUND: [u64; 3] = [INNER_FINALLY, DESTRUCTOR, OUTER_FINALLY];

type Action = Box<dyn FnOnce() -> Result<(), Exception>>;

// What the next fiber to be resumed does.
thread_local!(static ACTION: RefCell<Option<Action>> = RefCell::default());

extern "C" fn act() {
    frames::throwing(|| ACTION.take().map_or(Ok(()), |action| action()))
}

/// A helper that owns a value while it calls back into generated code.
extern "C" fn holding(yielder: &Yielder<(), u64>, inner: Entry) -> u64 {
    struct Noted;
    impl Drop for Noted {
        fn drop(&mut self) {
            note(DESTRUCTOR);
        }
    }
    frames::throwing(|| {
        let _noted = Noted;
        frames::catch(|| inner(yielder))
    })
}

/// ```text
/// inner() { try { pause(5); act(); pause(6); return 7; } finally { .. } }
/// outer() { try { return holding(inner); } catch 1(word) { return word; } finally { .. } }
/// ```
fn program(model: Model) -> Entry {
    let helpers = [
        ("pause", pause as *const u8),
        ("act", act as _),
        ("holding", holding as _),
    ];
    let module = &mut jit(model, &helpers);
    let (pause, act) = (import(module, "pause", 2, 0), import(module, "act", 0, 0));
    let holding = import(module, "holding", 2, 1);
    let inner = define(module, "inner", 1, |f| {
        let [five, six, seven] = [5, 6, 7].map(|value| f.int(value));
        f.begin_try(&[Clause::Finally])?;
        f.call(pause, &[f.params[0], five])?;
        f.call(act, &[])?;
        f.call(pause, &[f.params[0], six])?;
        f.return_(&[seven])?;
        f.begin_finally()?;
        f.note_int(INNER_FINALLY)?;
        f.end_last_try()
    });
    // SAFETY: this is its signature.
    let inner: Entry = unsafe { link(module, inner) };
    let outer = define(module, "outer", 1, |f| {
        let inner = f.int(inner as usize as u64);
        f.begin_try(&[catching(ONE.tag), Clause::Finally])?;
        let results = f.call(holding, &[f.params[0], inner])?;
        f.return_(&results)?;
        let word = f.begin_catch()?;
        f.return_(&[word])?;
        f.begin_finally()?;
        f.note_int(OUTER_FINALLY)?;
        f.end_last_try()
    });
    // SAFETY: this is its signature.
    unsafe { link(module, outer) }
}

fn suspended(program: Entry) -> Fiber {
    let mut fiber = Fiber::new(program);
    assert_eq!(fiber.resume(), CoroutineResult::Yield(5));
    fiber
}

fn on_resuming(action: impl FnOnce() -> Result<(), Exception> + 'static) {
    ACTION.set(Some(Box::new(action)));
}

/// Runs `body` in a helper below a generated catch-all, which must get only the helper's own throw.
fn in_a_helper(model: Model, body: impl Fn()) {
    let helper = || {
        frames::throwing(|| {
            let before = chain_head();
            body();
            assert_eq!(chain_head(), before);
            Err(TWO)
        })
    };
    assert_eq!(Frames::new(model).catch_all(helper), Err(TWO));
    assert_eq!(chain_head(), 0);
}

fn a_fiber_yields_inside_a_try(model: Model) {
    let program = program(model);
    in_a_helper(model, || {
        let [mut returns, mut catches, mut fails] = [program; 3].map(suspended);
        assert_eq!(returns.resume(), CoroutineResult::Yield(6));
        on_resuming(|| Err(ONE));
        assert_eq!(catches.resume(), CoroutineResult::Return(Ok(11)));
        assert_eq!(returns.resume(), CoroutineResult::Return(Ok(7)));
        on_resuming(|| Err(TWO));
        assert_eq!(fails.resume(), CoroutineResult::Return(Err(TWO)));
    });
    assert_eq!(events(), UNWOUND.repeat(3));
}

fn a_helper_drops_a_suspended_fiber(model: Model) {
    let program = program(model);
    in_a_helper(model, || drop(Fiber::new(program)));
    assert_eq!(events(), []);
    in_a_helper(model, || drop(suspended(program)));
    assert_eq!(events(), UNWOUND);
}

fn a_panic_drops_a_suspended_fiber(model: Model) {
    let program = program(model);
    in_a_helper(model, || {
        let owner = || {
            let _fiber = suspended(program);
            panic_with::<()>(4)
        };
        assert_eq!(panic_of(owner), Some(4));
    });
    assert_eq!(events(), UNWOUND);
}

fn a_fiber_drops_a_suspended_fiber(model: Model) {
    let program = program(model);
    in_a_helper(model, || {
        let [mut owner, owned] = [program; 2].map(suspended);
        on_resuming(|| {
            drop(owned);
            Err(ONE)
        });
        assert_eq!(owner.resume(), CoroutineResult::Return(Ok(11)));
    });
    assert_eq!(events(), UNWOUND.repeat(2));
}

fn a_panic_leaves_resume(model: Model) {
    let program = program(model);
    in_a_helper(model, || {
        let mut fiber = suspended(program);
        on_resuming(|| panic_with(8));
        assert_eq!(panic_of(|| fiber.resume()), Some(8));
        assert!(fiber.chain.is_empty());
    });
    assert_eq!(events(), UNWOUND);
}
