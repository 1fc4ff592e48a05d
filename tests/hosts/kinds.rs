//! The language's own exceptions, panics and foreign exceptions, and the clause that tells them apart.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use cranelift_sjlj::builder::Clause;
use cranelift_sjlj::runtime::{Exception, ExceptionKind};
use cranelift_sjlj::{Config, Model};

use crate::frames::{Frames, ONE, TWO, catch, throw, throwing};
use crate::guide::front_end::{define, import, jit, link};
use crate::jit::{Program, module};

cases![
    a_native_clause_takes_the_languages_own,
    a_panic_passes_a_native_clause,
    a_foreign_exception_passes_a_native_clause,
    the_builders_native_clause_leaves_a_panic_to_the_next,
    a_native_clause_does_not_end_a_foreign_search,
    a_matcher_is_asked_about_the_others_unless_spared,
];

type Closure<'a> = &'a dyn Fn();
type Callback = extern "C" fn(&Closure);
type Frame = extern "C" fn(Callback, &Closure, Callback, &Closure) -> u32;

/// The functions of `kinds.clif`, under the contract of [`Frames`].
#[derive(Clone, Copy)]
pub struct Rethrowers {
    catch_native: Frame,
    clean_up: Frame,
}

impl Rethrowers {
    pub fn new(config: Config) -> Self {
        let module = module(config, &[], &[("matches", matches as _)]);
        let program = Program::new(module, &[include_str!("clif/kinds.clif")]);
        // SAFETY: the fields have the file's signatures.
        unsafe {
            Self {
                catch_native: program.function("catch_native"),
                clean_up: program.function("clean_up"),
            }
        }
    }

    fn catch_native(self, body: impl Fn(), cleanup: impl Fn()) -> u32 {
        (self.catch_native)(call, &(&body as Closure), call, &(&cleanup as Closure))
    }

    pub fn clean_up(self, body: impl Fn(), cleanup: impl Fn()) {
        (self.clean_up)(call, &(&body as Closure), call, &(&cleanup as Closure));
    }
}

extern "C" fn call(closure: &Closure) {
    closure();
}

thread_local!(static ASKED: RefCell<Vec<ExceptionKind>> = const { RefCell::new(Vec::new()) });

extern "C" fn matches(_: usize, clause: u32, thrown: u32, exn0: usize, exn1: usize) -> bool {
    ASKED.with_borrow_mut(|asked| asked.push(Exception::new(thrown, [exn0, exn1]).kind()));
    clause == thrown
}

/// Without a matcher, with one, and with one that is spared.
fn each_way(model: Model) -> [Rethrowers; 3] {
    let plain = Config::default().model(model);
    let asking = plain.clone().matcher("matches");
    [plain, asking.clone().spare_matcher(false), asking].map(Rethrowers::new)
}

/// A helper that panics with the number 42.
pub fn panic_in_a_helper() {
    throwing(|| resume_unwind(Box::new(42)))
}

/// Runs `body`, out of which [`panic_in_a_helper`]'s panic must come.
pub fn expect_the_panic<T>(body: impl FnOnce() -> T) {
    let panic = catch_unwind(AssertUnwindSafe(|| catch(body)))
        .err()
        .unwrap();
    assert_eq!(panic.downcast_ref(), Some(&42));
}

/// Another language's exception: an `_Unwind_Exception`.
#[repr(C, align(16))]
pub struct Foreign {
    class: u64,
    cleanup: extern "C" fn(c_int, &Foreign),
    private: Cell<[usize; 2]>,
    is_deleted: Cell<bool>,
}

unsafe extern "C" {
    fn _Unwind_SjLj_RaiseException(header: &Foreign) -> c_int;
    fn sjlj_unwind_delete_exception(header: usize);
}

impl Foreign {
    pub fn new() -> Self {
        extern "C" fn delete(_: c_int, foreign: &Foreign) {
            foreign.is_deleted.set(true);
        }
        Self {
            class: u64::from_be_bytes(*b"OTHRLANG"),
            cleanup: delete,
            private: Cell::default(),
            is_deleted: Cell::new(false),
        }
    }

    /// Returns if there is no handler.
    pub fn raise(&self) {
        const END_OF_STACK: c_int = 5;
        // SAFETY: the header outlives its handlers, and the frames keep the contract of `Frames`.
        assert_eq!(unsafe { _Unwind_SjLj_RaiseException(self) }, END_OF_STACK);
    }

    pub fn is_deleted(&self) -> bool {
        self.is_deleted.take()
    }

    /// Runs `body`, out of which this exception must come, and ends it.
    pub fn expect<T>(&self, body: impl FnOnce() -> T) {
        let caught = catch(body).err().unwrap();
        assert_eq!(caught.kind(), ExceptionKind::Foreign);
        // SAFETY: this handler holds it.
        unsafe { sjlj_unwind_delete_exception(caught.payload[0]) };
        assert!(self.is_deleted.take());
    }
}

fn a_native_clause_takes_the_languages_own(model: Model) {
    for frames in each_way(model) {
        let near_the_reserved = Exception::new(u32::MAX - 1, [0, 0]);
        for (thrown, clause) in [(ONE, 1), (TWO, 2), (near_the_reserved, 2)] {
            assert_eq!(thrown.kind(), ExceptionKind::Native);
            assert_eq!(
                frames.catch_native(|| throw(thrown), || unreachable!()),
                clause
            );
        }
    }
}

fn a_panic_passes_a_native_clause(model: Model) {
    for frames in each_way(model) {
        let cleanups = Cell::new(0);
        expect_the_panic(|| frames.catch_native(panic_in_a_helper, || cleanups.update(|n| n + 1)));
        assert_eq!(cleanups.get(), 1);
    }
    let caught = Frames::new(model).catch_all(panic_in_a_helper).unwrap_err();
    assert_eq!(caught.kind(), ExceptionKind::Panic);
}

fn a_foreign_exception_passes_a_native_clause(model: Model) {
    for frames in each_way(model) {
        let (foreign, cleanups) = (Foreign::new(), Cell::new(0));
        foreign.expect(|| frames.catch_native(|| foreign.raise(), || cleanups.update(|n| n + 1)));
        assert_eq!(cleanups.get(), 1);
    }
}

/// The frame is the personality model's, since any direct-model frame ends a search.
fn a_native_clause_does_not_end_a_foreign_search(_: Model) {
    for frames in each_way(Model::Personality) {
        let foreign = Foreign::new();
        assert_eq!(
            frames.catch_native(|| foreign.raise(), || unreachable!()),
            0
        );
    }
}

fn a_matcher_is_asked_about_the_others_unless_spared(model: Model) {
    use ExceptionKind::{Foreign as OtherLanguage, Native, Panic};
    let [_, asking, spared] = each_way(model);
    for (frames, expected) in [
        (asking, &[Native, Panic, OtherLanguage][..]),
        (spared, &[Native]),
    ] {
        let foreign = Foreign::new();
        frames.catch_native(|| throw(TWO), || ());
        expect_the_panic(|| frames.catch_native(panic_in_a_helper, || ()));
        foreign.expect(|| frames.catch_native(|| foreign.raise(), || ()));
        let mut asked = ASKED.take();
        asked.dedup();
        assert_eq!(asked, expected);
    }
}

fn the_builders_native_clause_leaves_a_panic_to_the_next(model: Model) {
    let module = &mut jit(model, &[("call", call as _)]);
    let callee = import(module, "call", 1, 0);
    let which = define(module, "which", 1, |f| {
        f.begin_try(&[Clause::CatchNative, Clause::CatchAll])?;
        f.call(callee, &[f.params[0]])?;
        for clause in 0..3 {
            if clause > 0 {
                f.begin_catch()?;
            }
            let number = f.int(clause);
            f.return_(&[number])?;
        }
        f.end_last_try()
    });
    // SAFETY: this is its signature.
    let which: extern "C" fn(&Closure) -> u64 = unsafe { link(module, which) };
    let bodies: [Closure; 3] = [&|| (), &|| throw(ONE), &panic_in_a_helper];
    assert_eq!(bodies.map(|body| which(&body)), [0, 1, 2]);
}
