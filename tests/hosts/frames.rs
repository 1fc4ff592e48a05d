//! Generated frames around Rust closures.
//!
//! Throws skip those closures, so the tests let them borrow and never own. That is the first safety
//! rule of the runtime, and the contract of every function here.

use cranelift_sjlj::runtime::{self, Chain, Exception, swap_chain};
use cranelift_sjlj::{Config, Model};

use crate::jit::{Program, module};

pub const SOURCE: &str = include_str!("clif/frames.clif");

/// What [`Frames::catch_one`] catches.
pub const ONE: Exception = Exception::new(1, [11, usize::MAX]);
/// What it lets pass.
pub const TWO: Exception = Exception::new(2, [21, 22]);

type Closure<'a> = &'a dyn Fn();
type Callback = extern "C-unwind" fn(&Closure);
type Try = extern "C-unwind" fn(Callback, &Closure, &mut Exception) -> i32;

extern "C-unwind" fn call(closure: &Closure) {
    closure();
}

/// The functions of `frames.clif`.
#[derive(Clone, Copy)]
pub struct Frames {
    throw: extern "C" fn(u32, usize, usize) -> !,
    catch_one: Try,
    catch_all: Try,
    catch_all_but_one: Try,
    with_cleanup: extern "C-unwind" fn(Callback, &Closure, Callback, &Closure),
    count_throws: extern "C-unwind" fn(Callback, &Closure, u64) -> u64,
}

impl Frames {
    pub fn new(model: Model) -> Self {
        let program = Program::new(module(Config::default().model(model), &[], &[]), &[SOURCE]);
        // SAFETY: the fields have the file's signatures.
        unsafe {
            Self {
                throw: program.function("throw_from_clif"),
                catch_one: program.function("catch_one"),
                catch_all: program.function("catch_all"),
                catch_all_but_one: program.function("catch_all_but_one"),
                with_cleanup: program.function("with_cleanup"),
                count_throws: program.function("count_throws"),
            }
        }
    }

    pub fn throw(self, Exception { tag, payload }: Exception) {
        (self.throw)(tag, payload[0], payload[1])
    }

    pub fn catch_one(self, body: impl Fn()) -> Result<(), Exception> {
        attempt(self.catch_one, &body)
    }

    pub fn catch_all(self, body: impl Fn()) -> Result<(), Exception> {
        attempt(self.catch_all, &body)
    }

    pub fn catch_all_but_one(self, body: impl Fn()) -> Result<(), Exception> {
        attempt(self.catch_all_but_one, &body)
    }

    /// Runs `body` under a handler for [`ONE`] that must not run.
    pub fn pass(self, body: impl Fn()) {
        assert_eq!(self.catch_one(body), Ok(()));
    }

    pub fn with_cleanup(self, body: impl Fn(), cleanup: impl Fn()) {
        (self.with_cleanup)(call, &(&body as Closure), call, &(&cleanup as Closure));
    }

    pub fn count_throws(self, rounds: u64, body: impl Fn()) -> u64 {
        (self.count_throws)(call, &(&body as Closure), rounds)
    }
}

fn attempt(frame: Try, body: Closure) -> Result<(), Exception> {
    let mut caught = Exception::new(u32::MAX, [0, 0]);
    match frame(call, &body, &mut caught) {
        0 => Ok(()),
        _ => Err(caught),
    }
}

pub fn catch<T>(body: impl FnOnce() -> T) -> Result<T, Exception> {
    // SAFETY: the module's contract.
    unsafe { runtime::catch(body) }
}

pub fn throwing<T>(body: impl FnOnce() -> Result<T, Exception>) -> T {
    // SAFETY: the module's contract. `body` may own values, since it returns before the throw.
    unsafe { runtime::throwing(body) }
}

pub fn throw(exception: Exception) {
    // SAFETY: the module's contract.
    unsafe { runtime::throw(exception) }
}

/// The newest context of this thread, or 0.
pub fn chain_head() -> usize {
    let borrowed = Chain::new();
    // SAFETY: a chain is one word, and nothing throws before it is back.
    unsafe {
        swap_chain(&borrowed);
        let head = (&raw const borrowed).cast::<usize>().read();
        swap_chain(&borrowed);
        head
    }
}

/// An address just below the caller's frame.
#[inline(never)]
pub fn stack_address() -> usize {
    let local = 0u8;
    std::hint::black_box(&raw const local) as usize
}

/// Overwrites the frames that have been left.
#[inline(never)]
pub fn scribble() {
    std::hint::black_box(&mut [0x41_u8; 16 << 10]);
}
